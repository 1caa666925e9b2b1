//! Keeps what the layer leaves on the stack out of the program's sight.
//!
//! A program may send a local buffer that it has only partly filled, as NWChem does. The layer's frames differ in a
//! replay, and so would that message. So the layer runs far below the program, and clears the registers as it returns.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Resource, getrlimit};

const GAP: usize = 1 << 20;
/// What the layer, the program's callbacks and its signal handlers may need below that.
const ROOM: usize = 2 << 20;
const LONGEST_STACK: u64 = 1 << 30;

/// The part of the first thread's stack that has both below it. Other stacks may be of any size.
static LOWEST: AtomicUsize = AtomicUsize::new(0);
static SPAN: AtomicUsize = AtomicUsize::new(0);

/// For the library's constructor, which runs near the top of that stack.
pub(crate) fn note_top() {
    // The arguments and the environment are above it, and may take a quarter of the limit.
    let limit =
        getrlimit(Resource::Stack).current.unwrap_or(u64::MAX).min(LONGEST_STACK) as usize / 4 * 3;
    let top = (&raw const limit).addr();
    LOWEST.store(top.saturating_sub(limit) + GAP + ROOM, Relaxed);
    // The loader's frames may be deeper than the program's first ones.
    SPAN.store((limit + (64 << 10)).saturating_sub(GAP + ROOM), Relaxed);
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn far_below<T, F: FnOnce() -> T>(work: F) -> T {
    use std::mem::{ManuallyDrop, MaybeUninit};

    unsafe extern "C-unwind" fn run<T, F: FnOnce() -> T>(work: *mut u8, value: *mut u8) {
        // SAFETY: these are the two below, and each is used once.
        unsafe { value.cast::<T>().write(work.cast::<F>().read()()) }
    }

    /// Calls `run` with the first two, `gap` bytes further down.
    #[unsafe(naked)]
    unsafe extern "C-unwind" fn descend(
        work: *mut u8,
        value: *mut u8,
        run: unsafe extern "C-unwind" fn(*mut u8, *mut u8),
        gap: usize,
    ) {
        std::arch::naked_asm!(
            ".cfi_startproc; push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
            "mov rbp, rsp; .cfi_def_cfa_register rbp",
            "sub rsp, rcx; call rdx; leave; .cfi_def_cfa rsp, 8",
            ".irp r, eax, ecx, edx, esi, edi, r8d, r9d, r10d, r11d; xor \\r, \\r; .endr",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7; xorps xmm\\n, xmm\\n; .endr",
            "ret; .cfi_endproc",
        )
    }

    let (mut work, mut value) = (ManuallyDrop::new(work), MaybeUninit::<T>::uninit());
    let (work, to) = ((&raw mut work).cast::<u8>(), value.as_mut_ptr().cast());
    let has_room = work.addr().wrapping_sub(LOWEST.load(Relaxed)) < SPAN.load(Relaxed);
    // SAFETY: the stack has the room, and `run` writes the value.
    unsafe {
        descend(work, to, run::<T, F>, if has_room { GAP } else { 0 });
        value.assume_init()
    }
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
pub fn far_below<T>(work: impl FnOnce() -> T) -> T {
    work()
}
