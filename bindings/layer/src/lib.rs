//! What the layers for MPI and OpenSHMEM share. Nothing here is stable.
//!
//! A program that knows nothing of ftcore also deals with the world through the C library. So this
//! crate takes the place of some of that library's functions: it logs what clocks give, keeps the
//! place in each open file, and sends standard output to the supervisor. It also takes the images of the process.

#![allow(missing_docs, reason = "only the layers use it")]
#![allow(clippy::missing_safety_doc, reason = "each function's contract is the C library's")]

mod buffers;
mod clocks;
mod console;
mod current;
mod deadlines;
mod environment;
mod files;
pub mod gpu;
mod heap;
mod helpers;
mod images;
mod loaded;
mod next;
mod process_id;
mod program;
mod readings;
mod restarts;
mod segments;
mod sockets;
mod symbols;
mod thread_ids;

pub use clocks::monotonic_seconds;
pub use current::{OUTLET, in_turn, unlogged, wake_caller};
pub use files::{ProgramFiles, mpi_files};
pub use heap::has_made_room;
pub use loaded::imports;
pub use next::{Next, Wrapper};
pub use program::{Program, before_main, stand_aside};
pub use segments::SharedSegment;

/// AddressSanitizer insists on being the first library. It need not be, since this one passes every
/// allocation on.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const std::ffi::c_char {
    c"verify_asan_link_order=0".as_ptr()
}
