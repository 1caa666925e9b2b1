//! Runs jobs as child `ftrma` commands, for the commands that run many.

mod answer;
mod arguments;
mod process;
mod workload;

pub use self::answer::Answer;
pub use self::arguments::{sort_arguments, take};
pub use self::process::{Ended, Runner, Timed};
pub use self::workload::Workload;
