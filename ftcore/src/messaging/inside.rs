//! Whether a thread runs the program's code or the library's, and a stack for each.
//!
//! A program may send a local buffer that it has only partly filled, as NWChem does. The library takes another
//! course in a replay, so what it left on the program's stack would make that message differ. The thread that
//! joins therefore runs the library on a stack of its own, and comes back with its scratch registers cleared
//! and its `errno` as it was.

use std::cell::Cell;
use std::io;

use ftcore_os::apart::{self, Holder};
use rustix::mm::{MprotectFlags, ProtFlags, mprotect};

/// The program's signal handlers may run there too.
const STACK: usize = 8 << 20;
const GUARD: usize = 64 << 10;

struct Sides {
    is_inside: Cell<bool>,
    /// The free end of the stack that is not in use, or 0 if the thread has only one.
    other_stack: Cell<usize>,
}

thread_local! {
    static SIDES: Sides = const { Sides { is_inside: Cell::new(false), other_stack: Cell::new(0) } };
}

/// A thread's own state. Finding it is a call in a shared library.
#[derive(Clone, Copy)]
pub struct ThisThread(*const Sides);

impl ThisThread {
    /// It cannot be sent to another thread.
    #[inline(always)]
    pub fn get() -> Self {
        Self(SIDES.with(std::ptr::from_ref))
    }

    #[inline(always)]
    fn sides(&self) -> &Sides {
        // SAFETY: it has no destructor, and so lasts as long as its thread.
        unsafe { &*self.0 }
    }

    #[inline(always)]
    pub fn is_inside(self) -> bool {
        self.sides().is_inside.get()
    }

    /// As [`inside`], from the program's code.
    ///
    /// A signal handler changes stacks only if it finds the thread outside. So the thread counts as inside
    /// for as long as it is between the two.
    #[inline(always)]
    pub fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        let Sides { is_inside, other_stack } = self.sides();
        is_inside.set(true);
        let value = switch::on_other_stack(
            other_stack,
            #[inline(always)]
            || keeping_errno(work),
        );
        is_inside.set(false);
        value
    }
}

#[inline(always)]
fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the pointer is to this thread's `errno`. No reference is made, since `work` writes there.
    let (errno, before) = unsafe { (libc::__errno_location(), libc::__errno_location().read()) };
    let value = work();
    // SAFETY: the same thread has the same `errno`.
    unsafe { errno.write(before) };
    value
}

/// Whether this thread is running the library's code, whose calls a layer must not take for the
/// program's.
#[inline]
pub fn is_inside() -> bool {
    ThisThread::get().is_inside()
}

/// Where this thread has that, for its agent to read.
pub fn inside_flag() -> *const bool {
    SIDES.with(|sides| sides.is_inside.as_ptr().cast_const())
}

#[inline]
pub fn inside<T>(work: impl FnOnce() -> T) -> T {
    let thread = ThisThread::get();
    let Sides { is_inside, other_stack } = thread.sides();
    let (was_inside, none) = (is_inside.replace(true), Cell::new(0));
    let other = if was_inside { &none } else { other_stack };
    let value = switch::on_other_stack(other, || keeping_errno(work));
    is_inside.set(was_inside);
    value
}

/// For what may call back into the program.
pub fn outside<T>(work: impl FnOnce() -> T) -> T {
    let thread = ThisThread::get();
    let Sides { is_inside, other_stack } = thread.sides();
    let (was_inside, none) = (is_inside.get(), Cell::new(0));
    switch::on_other_stack(if was_inside { other_stack } else { &none }, || {
        is_inside.set(false);
        let value = work();
        is_inside.set(was_inside);
        value
    })
}

/// Runs a call of the program's on the library's stack, since it leaves there what would differ in a replay.
pub fn without_traces<T>(work: impl FnOnce() -> T) -> T {
    let thread = ThisThread::get();
    let Sides { is_inside, other_stack } = thread.sides();
    if is_inside.get() {
        return work();
    }
    is_inside.set(true);
    let value = switch::on_other_stack(other_stack, || {
        other_stack.set(0);
        is_inside.set(false);
        let value = work();
        is_inside.set(true);
        value
    });
    is_inside.set(false);
    value
}

/// From now on this thread, which is outside, runs the library on a stack of its own. An image has that stack.
pub fn use_own_stack() -> io::Result<()> {
    let start = apart::map(GUARD + STACK, ProtFlags::READ | ProtFlags::WRITE, Holder::Program)?;
    // SAFETY: the memory has just been mapped, and nothing uses it.
    unsafe { mprotect(start.as_ptr().cast(), GUARD, MprotectFlags::empty()) }?;
    switch::prepare();
    SIDES.with(|sides| sides.other_stack.set(start.as_ptr().expose_provenance() + GUARD + STACK));
    Ok(())
}

#[cfg(target_arch = "x86_64")]
mod switch {
    use std::cell::Cell;
    use std::mem::{ManuallyDrop, MaybeUninit};
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;

    static HAS_AVX: AtomicBool = AtomicBool::new(false);
    static HAS_AVX512: AtomicBool = AtomicBool::new(false);

    pub fn prepare() {
        HAS_AVX.store(is_x86_feature_detected!("avx"), Relaxed);
        HAS_AVX512.store(is_x86_feature_detected!("avx512vl"), Relaxed);
    }

    type Function = unsafe extern "C-unwind" fn(*mut u8, *mut u8);

    unsafe extern "C-unwind" fn run<T, F: FnOnce() -> T>(work: *mut u8, value: *mut u8) {
        // SAFETY: these are the two locals of `on_other_stack`, and each is used once.
        unsafe { value.cast::<T>().write(work.cast::<F>().read()()) }
    }

    /// Calls `run` with the first two arguments, on the stack that `other` has if any, and leaves this one there.
    ///
    /// Registers are cleared both ways, since functions save them on the stack. The loader saves even the vector
    /// registers there when it binds a symbol.
    #[unsafe(naked)]
    unsafe extern "C-unwind" fn call(
        work: *mut u8,
        value: *mut u8,
        run: Function,
        other: *mut usize,
    ) {
        std::arch::naked_asm!(
            ".cfi_startproc",
            "mov rax, [rcx]; test rax, rax; jnz 2f; jmp rdx",
            "2: push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
            "mov rbp, rsp; .cfi_def_cfa_register rbp",
            "push rbx; push r12; push r13; push r14; push r15; sub rsp, 8",
            ".cfi_offset rbx, -24; .cfi_offset r12, -32; .cfi_offset r13, -40",
            ".cfi_offset r14, -48; .cfi_offset r15, -56",
            "mov [rcx], rsp; mov rsp, rax",
            ".irp r, ebx, ecx, r8d, r9d, r10d, r11d, r12d, r13d, r14d, r15d; xor \\r, \\r; .endr",
            "call rdx",
            "lea rsp, [rbp - 40]; pop r15; pop r14; pop r13; pop r12; pop rbx",
            "pop rbp; .cfi_def_cfa rsp, 8",
            ".irp r, eax, ecx, edx, esi, edi, r8d, r9d, r10d, r11d; xor \\r, \\r; .endr",
            "cmp byte ptr [rip + {avx}], 0; je 3f; vzeroupper",
            "cmp byte ptr [rip + {avx512}], 0; je 3f",
            ".irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31",
            "vpxord xmm\\n, xmm\\n, xmm\\n; .endr",
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7; kxorw k\\n, k\\n, k\\n; .endr",
            "3: .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15; xorps xmm\\n, xmm\\n; .endr",
            "ret; .cfi_endproc",
            avx = sym HAS_AVX,
            avx512 = sym HAS_AVX512,
        )
    }

    /// Gives the stack back, also when an exception passes.
    struct Loan<'c>(&'c Cell<usize>, usize);

    impl Drop for Loan<'_> {
        #[inline(always)]
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }

    #[inline(always)]
    pub fn on_other_stack<T, F: FnOnce() -> T>(other: &Cell<usize>, work: F) -> T {
        let (mut work, mut value) = (ManuallyDrop::new(work), MaybeUninit::<T>::uninit());
        let _loan = Loan(other, other.get());
        // SAFETY: nothing else uses the memory below that address, and `run` writes the value.
        unsafe {
            call((&raw mut work).cast(), value.as_mut_ptr().cast(), run::<T, F>, other.as_ptr());
            value.assume_init()
        }
    }
}

/// Other processors have no images, and keep to one stack.
#[cfg(not(target_arch = "x86_64"))]
mod switch {
    pub fn prepare() {}

    #[inline(always)]
    pub fn on_other_stack<T>(_: &std::cell::Cell<usize>, work: impl FnOnce() -> T) -> T {
        work()
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    #[inline(never)]
    fn stack_address() -> usize {
        let local = 0_u8;
        std::hint::black_box(&raw const local).addr()
    }

    #[test]
    fn each_side_keeps_to_its_stack_also_when_they_nest_and_after_an_exception() {
        let program = stack_address();
        use_own_stack().unwrap();
        let top = SIDES.with(|sides| sides.other_stack.get());
        let side = || ((top - STACK..top).contains(&stack_address()), is_inside());
        let nested = || [side(), inside(side), outside(side), outside(|| inside(side))];
        assert_eq!(inside(nested), [(true, true), (true, true), (false, false), (true, true)]);
        assert_eq!(without_traces(|| [side(), inside(side)]), [(true, false), (true, true)]);
        assert!(inside(|| outside(stack_address)) < program);

        let fail = |path| _ = std::fs::File::open(path);
        fail("/absent");
        inside(|| fail("/dev/null/below"));
        assert_eq!(io::Error::last_os_error().kind(), io::ErrorKind::NotFound);
        without_traces(|| fail("/dev/null/below"));
        assert_eq!(io::Error::last_os_error().kind(), io::ErrorKind::NotADirectory);

        let throw = || std::panic::resume_unwind(Box::new(()));
        assert!(std::panic::catch_unwind(|| inside(|| outside(throw))).is_err());
        assert_eq!((side(), SIDES.with(|sides| sides.other_stack.get())), ((false, false), top));
    }
}
