//! What a program calls: a [`Job`] to set up, and a [`Step`] to communicate.

mod access;
mod boundary;
mod buffer;
mod collective;
mod explicit;
mod free_loop;
mod group;
mod gsync;
mod handle;
mod holes;
mod image;
mod imager;
mod inheritance;
mod injection;
mod job;
mod local;
mod loop_state;
#[cfg(feature = "ndarray")]
mod nd_array;
mod object;
mod output;
mod probe;
mod repair;
mod step;
mod step_loop;
mod sync;
mod untyped;
mod vector;

pub use access::Fetch;
pub use boundary::{Boundary, Loop};
pub use buffer::{Buffer, Resizable};
pub use explicit::{Explicit, Standing};
pub use group::Group;
pub use handle::{Array, Object, Protected, Value, Vector, Window};
pub use imager::{Continuation, Handover, Imager, RestoreFailure};
pub use inheritance::Inheritance;
pub use job::Job;
pub(crate) use job::Trace;
pub use local::{Local, LocalMut};
pub(crate) use loop_state::POSITION;
#[cfg(feature = "ndarray")]
pub use nd_array::{NdArray, View, ViewMut};
pub use step::{Phase, Step};
pub use sync::Lock;
pub use untyped::UntypedWindow;
