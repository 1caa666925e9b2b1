//! The hook by which a program repairs itself, under [`Protocol::Abft`](crate::Protocol::Abft).

use ftcore_proto::ids::{Rank, StepId};

use super::step::Step;

/// # Self-repair
///
/// Under [`Protocol::Abft`](crate::Protocol::Abft), a failure makes every survivor's next call
/// fail, and drops all messages and locks. Survivors keep their live state, and may be one step
/// apart. A replacement has its last exact checkpoint, or else the state that the set-up code
/// makes. Then all run [`Phase::Repair`](crate::Phase::Repair).
///
/// A failure during a repair starts it again, so it must keep the survivors' state valid at every
/// call. If it returns [`Error::beyond_repair`](crate::Error::beyond_repair), the job rolls back.
impl Step<'_> {
    /// The ranks to rebuild, in a repair.
    pub fn lost(&self) -> &[Rank] {
        &self.lost
    }

    /// In a repair, on all ranks: the loop goes on at this step, or at the finish if there is no
    /// such step.
    pub fn resume_at(&mut self, index: u64) {
        if self.id == StepId::REPAIR {
            self.next = Some(self.job.loop_state().numbered(index));
        }
    }

    /// Asks for a coordinated checkpoint, with exact parity, at the next closing gsync. Under
    /// `abft` the library takes no others, but for one after each repair.
    pub fn checkpoint(&mut self) {
        self.job.loop_state().wants_checkpoint = true;
    }

    /// Whether `--interval` has come round under `abft`, so that the program should take its own
    /// checkpoint now. It is the same on all ranks.
    pub fn checkpoint_due(&self) -> bool {
        self.job.loop_state.as_ref().is_some_and(|loop_state| loop_state.own_checkpoint_due)
    }
}
