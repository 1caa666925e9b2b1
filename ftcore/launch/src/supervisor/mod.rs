//! Launches a job, watches its processes, and carries out the coordinator's decisions.

mod agents;
mod connections;
mod description;
mod discovery;
mod embedded;
mod event_log;
mod event_loop;
mod files;
mod inputs;
mod job;
mod launch;
mod listener;
mod signals;
mod stall;
mod start;
mod store_relay;
mod survey;

pub use embedded::start_embedded;
pub use files::inspect;
pub use job::{Supervisor, is_launched, is_supervised};
pub use launch::EXIT_LIMIT;
pub use signals::Signals;
pub use start::Invitation;
