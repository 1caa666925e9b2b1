//! Hints to the processor's caches.

/// Asks for the cache line at `offset`, which need not lie inside `memory`.
#[inline(always)]
pub(crate) fn prefetch(memory: &[u8], offset: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(memory.as_ptr().wrapping_add(offset).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (memory, offset);
}

/// Copies bytes that will not be read soon, without first fetching what they overwrite.
pub(crate) fn copy_past_cache(to: &mut [u8], from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if let Ok(to) = bytemuck::try_cast_slice_mut::<u8, std::arch::x86_64::__m128i>(to) {
        use std::arch::x86_64::{_mm_sfence, _mm_stream_si128};
        assert_eq!(size_of_val(to), from.len());
        // SAFETY: each store is to an aligned element of `to`, the fence comes before any other
        // use of them, and SSE2 is part of x86-64.
        unsafe {
            for (to, from) in to.iter_mut().zip(from.as_chunks::<16>().0) {
                _mm_stream_si128(to, bytemuck::cast(*from));
            }
            return _mm_sfence();
        }
    }
    to.copy_from_slice(from);
}
