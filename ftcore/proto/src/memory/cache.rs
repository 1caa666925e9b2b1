//! Copies, and hints to the processor's caches.

/// Asks for the cache line at `offset`, which need not lie inside `memory`.
#[inline(always)]
pub fn prefetch(memory: &[u8], offset: usize) {
    prefetch_at(memory.as_ptr().wrapping_add(offset));
}

/// The same for any address.
#[inline(always)]
pub fn prefetch_at(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

const LINE: usize = 64;

/// `copy_from_slice`, with no call for the few words that most short messages have.
#[inline(always)]
pub fn copy(to: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn ends<const N: usize>(to: &mut [u8], from: &[u8]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..].copy_from_slice(&from[last..]);
    }
    assert!(to.len() == from.len());
    match from.len() {
        8..=16 => ends::<8>(to, from),
        17..=32 => ends::<16>(to, from),
        _ => to.copy_from_slice(from),
    }
}

/// Asks for sole use of the cache lines of so many bytes, so that stores to them need not wait.
#[inline(always)]
pub fn prefetch_for_writing(start: *const u8, len: usize) {
    for offset in (0..len).step_by(LINE) {
        let address = start.wrapping_add(offset);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch never faults, and a processor that lacks this one ignores it.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
        }
        #[cfg(not(target_arch = "x86_64"))]
        prefetch_at(address);
    }
}

/// `out = a ⊕ b`, while fetching as much of each of `next`. The processor's own prefetching stops
/// at the end of a page.
pub fn xor_fetching(out: &mut [u8], [a, b]: [&[u8]; 2], next: [&[u8]; 2]) {
    let lines = a.as_chunks::<LINE>().0.iter().zip(b.as_chunks::<LINE>().0);
    for (index, (out, (a, b))) in out.as_chunks_mut::<LINE>().0.iter_mut().zip(lines).enumerate() {
        next.iter().for_each(|next| prefetch(next, index * LINE));
        *out = std::array::from_fn(|byte| a[byte] ^ b[byte]);
    }
}

/// The same for a copy.
pub fn copy_fetching(out: &mut [u8], from: &[u8], next: &[u8]) {
    (0..from.len()).step_by(LINE).for_each(|offset| prefetch(next, offset));
    out.copy_from_slice(from);
}

/// Copies whole, aligned cache lines that will not be read soon, without first fetching what they
/// overwrite. Meanwhile it fetches as much again from `next`.
///
/// # Safety
///
/// This thread must call [`finish_copies`] before `to` is used in any other way.
pub unsafe fn copy_past_cache(to: &mut [u8], from: &[u8], next: *const u8) {
    #[cfg(target_arch = "x86_64")]
    if let Ok(to) = bytemuck::try_cast_slice_mut::<u8, [std::arch::x86_64::__m128i; 4]>(to) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch, _mm_stream_si128};
        assert_eq!(size_of_val(to), from.len());
        for (index, (to, from)) in to.iter_mut().zip(from.as_chunks::<LINE>().0).enumerate() {
            // SAFETY: each store is to an aligned part of `to`, a prefetch never faults, SSE2 is
            // part of x86-64, and the caller sees to the fence.
            unsafe {
                _mm_prefetch::<_MM_HINT_T0>(next.wrapping_add(index * LINE).cast());
                for (to, from) in to.iter_mut().zip(from.as_chunks::<16>().0) {
                    _mm_stream_si128(to, bytemuck::cast(*from));
                }
            }
        }
        return;
    }
    let _ = next;
    to.copy_from_slice(from);
}

/// Orders this thread's copies past the cache before whatever it does next.
pub fn finish_copies() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
