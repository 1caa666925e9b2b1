//! The engines, which carry out remote accesses: each is a [`DataPath`].

use ftcore_proto::rank::RankState;

use self::windows::WindowsEngine;

mod data_path;
mod flusher;
mod messages;
mod windows;

pub(crate) use data_path::{DataPath, Operands};
pub(crate) use flusher::Flusher;
pub(crate) use windows::{NativeWindows, Transfer, WindowSlot};

/// The `windows` engine if there are `native` windows, and else the `messages` engine.
pub(crate) fn choose(
    state: &RankState,
    native: Option<Box<dyn NativeWindows>>,
) -> Box<dyn DataPath> {
    match native {
        Some(native) => {
            Box::new(WindowsEngine::new(native, state.rank(), state.plan().app_ranks()))
        }
        None => Box::new(Flusher::new(state)),
    }
}
