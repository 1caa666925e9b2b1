//! A processor on which no image is taken, so that none of the other functions is reached.

use super::SwapStep;

pub const IS_SUPPORTED: bool = false;
pub const RSEQ_SIGNATURE: usize = 0;

pub fn features() -> Vec<String> {
    Vec::new()
}

pub fn thread_pointer() -> usize {
    0
}

pub fn set_thread_pointer(_: usize) -> SwapStep {
    unreachable!("no image is taken on this processor")
}

pub fn with_context(_: &mut dyn FnMut(usize)) -> bool {
    unreachable!("no image is taken on this processor")
}

pub unsafe fn start_thread(_: usize, _: usize) -> isize {
    unreachable!("no image is taken on this processor")
}

pub unsafe extern "C" fn swap(_: *const SwapStep) -> ! {
    unreachable!("no image is taken on this processor")
}

pub unsafe fn restart_call(_: &mut libc::ucontext_t, _: Option<(i64, usize)>) {}

pub fn jump_to(_: usize) -> Vec<u8> {
    Vec::new()
}
