//! The widths and instructions that the matrix and the vector passes share.

/// The rows in a slice of the matrix, and the partial sums of a dot product.
pub(crate) const LANES: usize = 8;

/// The rows that are multiplied between two turns of p. Few, so that all of a pass's streams flow at once.
pub(crate) const BLOCK: usize = 32;

/// Requests the cache line `ahead` items after `item`, which need not exist. The hardware's own prefetcher keeps
/// too few lines in flight to use a core's bandwidth.
#[inline(always)]
pub(crate) fn prefetch<T>(item: &T, ahead: usize) {
    let address = std::ptr::from_ref(item).wrapping_add(ahead);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and a prefetch of any address is only a hint.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Runs `kernel`, and all that is inlined into it, on the widest vectors that pay.
#[inline(always)]
pub(crate) fn vectorised<R>(kernel: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: the processor has AVX2.
        return unsafe { with_avx2(kernel) };
    }
    kernel()
}
