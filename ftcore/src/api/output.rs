//! What a step tells the world.

use std::fmt::Display;

use bytemuck::Pod;
use ftcore_proto::control::StepOutput;
use serde::Serialize;

use super::step::Step;

/// # Output
///
/// All of it leaves when the step completes, and counts once however often the step is run.
impl Step<'_> {
    fn tell(&self, output: StepOutput) {
        self.outputs.borrow_mut().push(output);
    }

    /// Prints a line.
    pub fn print(&self, line: impl Display) {
        self.tell(StepOutput::Print(line.to_string()));
    }

    /// Prints a warning, and puts it in the report.
    pub fn warn(&self, warning: impl Display) {
        self.tell(StepOutput::Warn(warning.to_string()));
    }

    /// Adds part of the result to the report's `digest`. That is a sum of hashes, so it does not
    /// matter which rank adds a `key`, or when.
    pub fn digest<T: Pod>(&self, key: u64, data: &[T]) {
        let hash = twox_hash::XxHash3_128::oneshot_with_seed(key, bytemuck::cast_slice(data));
        let mut outputs = self.outputs.borrow_mut();
        match outputs.last_mut() {
            Some(StepOutput::Digest(sum)) => *sum = sum.wrapping_add(hash),
            _ => outputs.push(StepOutput::Digest(hash)),
        }
    }

    /// Reports a check of the result. If any fails, the job ends with status 1 and that `reason`.
    pub fn verify(&self, ok: bool, reason: impl Display) {
        self.tell(StepOutput::Verified(ok, if ok { String::new() } else { reason.to_string() }));
    }

    /// Sets a field of the report's `result`. A value that JSON cannot hold becomes `null`.
    pub fn result(&self, name: &str, value: impl Serialize) {
        self.tell(StepOutput::Result(
            name.to_owned(),
            serde_json::to_value(value).unwrap_or_default(),
        ));
    }

    /// The whole job's work. The report's `rate` is `amount` over `seconds`, and has this `unit`.
    pub fn work(&self, amount: f64, unit: &str) {
        if amount.is_finite() {
            self.tell(StepOutput::Work(amount, unit.to_owned()));
        }
    }

    /// Starts the report's `seconds`, on rank 0. Only the first start counts, so that recovery is
    /// timed too. Without it they start at step 0.
    pub fn start_timer(&self) {
        self.mark(StepOutput::TimerStarted);
    }

    /// Stops the report's `seconds`, on rank 0. Only the last stop counts.
    pub fn stop_timer(&self) {
        self.mark(StepOutput::TimerStopped);
    }

    fn mark(&self, output: fn(std::time::Duration) -> StepOutput) {
        if self.job.position_of(self.rank()) == 0 {
            let now = self.job.runtime.lock().now();
            self.tell(output(now));
        }
    }
}
