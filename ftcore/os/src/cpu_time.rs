//! Processor time, which other work on the host does not lengthen.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

pub fn of_thread() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

pub fn of_process() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}
