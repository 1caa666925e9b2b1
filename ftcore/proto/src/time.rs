//! Arithmetic on times.

use std::time::Duration;

/// In integers, since a program may trap floating-point exceptions on this thread, or test for them.
pub fn scaled(time: Duration, times: u64, over: u64) -> Duration {
    let nanoseconds = time.as_nanos() * u128::from(times) / u128::from(over);
    Duration::from_nanos(nanoseconds.try_into().unwrap_or(u64::MAX))
}
