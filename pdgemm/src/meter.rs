//! Where the time goes: encoding, multiplying and verifying, by the clock and by the processor.

use std::collections::BTreeMap;
use std::time::Instant;

use ftcore::{Group, Op, Protocol, Result, Step};

#[derive(Clone, Copy)]
pub(crate) enum Activity {
    Encode,
    /// Panels, and whatever recovery comes between them.
    Multiply,
    Verify,
}

const NAMES: [&str; 3] = ["encode", "multiply", "verify"];

/// The seconds that this process has spent. They are no part of the protected state: what a
/// killed process spent is not counted.
pub(crate) struct Meter {
    /// A replay must send what was sent the first time, so times stay out of logged messages.
    may_send: bool,
    running: Option<(Activity, Instant, f64)>,
    elapsed: [f64; 3],
    processor: [f64; 3],
}

impl Meter {
    pub fn new(protocol: Protocol) -> Self {
        let may_send = matches!(protocol, Protocol::None | Protocol::Checkpoint | Protocol::Abft);
        Self { may_send, running: None, elapsed: [0.0; 3], processor: [0.0; 3] }
    }

    pub fn start(&mut self, activity: Activity) {
        self.stop();
        self.running = Some((activity, Instant::now(), processor_seconds()));
    }

    pub fn stop(&mut self) {
        if let Some((activity, since, processor)) = self.running.take() {
            self.elapsed[activity as usize] += since.elapsed().as_secs_f64();
            self.processor[activity as usize] += processor_seconds() - processor;
        }
    }

    /// Adds the longest elapsed times and the summed processor times to the job's result.
    pub fn report(&self, step: &mut Step) -> Result<()> {
        let (mut elapsed, mut processor) = (self.elapsed, self.processor);
        if self.may_send {
            step.all_reduce(&Group::all(), &mut elapsed, Op::Max)?;
            step.all_reduce(&Group::all(), &mut processor, Op::Sum)?;
        }
        if step.rank().index() == 0 {
            step.result("encode_seconds", elapsed[Activity::Encode as usize]);
            step.result("verify_seconds", elapsed[Activity::Verify as usize]);
            if self.may_send {
                let named: BTreeMap<_, _> = NAMES.into_iter().zip(processor).collect();
                step.result("processor_seconds", named);
            }
        }
        Ok(())
    }
}

/// User and system time of all threads of this process.
fn processor_seconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}
