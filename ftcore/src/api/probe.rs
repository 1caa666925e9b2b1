//! How [`Sim::check`](crate::sim::Sim::check) looks into a job.

use std::cell::RefCell;
use std::rc::Rc;

use ftcore_proto::error::Result;
use ftcore_proto::ids::StepId;
use ftcore_proto::settings::Protocol;

use super::job::{Job, Trace};

impl Job {
    pub(crate) fn attach_probe(&mut self, trace: Rc<RefCell<Trace>>) {
        self.probe = Some(trace);
    }

    /// A replay from further back would compute again what the program forgot to protect, and so
    /// hide the mistake. A program that repairs itself chooses its own checkpoints.
    pub(super) fn probe_before_step(&mut self) {
        if self.probe.is_some() && self.protocol() != Protocol::Abft {
            self.loop_state().wants_checkpoint = true;
        }
    }

    pub(super) fn probe_after_step(&self, step: StepId) -> Result<()> {
        let Some(trace) = self.probe.as_ref().filter(|_| step != StepId::REPAIR) else {
            return Ok(());
        };
        let hashes = self.runtime.lock().state.hash_state()?;
        trace.borrow_mut().insert((step, self.rank), hashes);
        Ok(())
    }
}
