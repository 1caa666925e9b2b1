//! What a program calls: a [`Job`] to set up, and a [`Step`] to communicate.

mod access;
mod collective;
mod group;
mod gsync;
mod handle;
mod injection;
mod job;
mod local;
mod output;
mod repair;
mod step;
mod step_loop;
mod sync;

pub use access::Fetch;
pub use group::Group;
pub use handle::{Array, Protected, Value, Window};
pub use job::Job;
pub use local::{Local, LocalMut};
pub use step::{Phase, Step};
pub use sync::Lock;
