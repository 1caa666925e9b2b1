//! Where a program with no marks stops for a checkpoint, and what a restored process takes over.
//!
//! Such a program can stop as a call begins, and in a wait that finds nothing. Timing decides where it
//! does, so each stop is a determinant. It then ends an iteration of a free loop. `README.md` has the argument.

use std::mem;

use super::RankState;
use crate::checkpoint::StoredProcess;
use crate::control::ToSupervisor;
use crate::error::Result;
use crate::log::Choice;

/// The contents of the messages that have been taken and not yet received, which lie in the log's memory.
pub struct UnreadMessages(Vec<Vec<u8>>);

impl RankState {
    /// Whether a stop may be due. It is all that a call looks at otherwise.
    #[inline(always)]
    pub fn may_want_stop(&self) -> bool {
        self.logs.bytes() >= self.boundaries.stops_from
    }

    /// Follows whatever may have changed that.
    pub(super) fn watch_for_stop(&mut self) {
        let can_stop = self.plan.stops_anywhere() && self.step().index().is_some();
        self.boundaries.stops_from = match self.would_wait_at_boundary() {
            _ if !can_stop => usize::MAX,
            true => 0,
            false => self.next_log_limit(),
        };
    }

    /// Has the rank stop as soon as it can, and ask the others to.
    pub fn wish_for_checkpoint(&mut self) {
        self.boundaries.has_wish = true;
        self.watch_for_stop();
    }

    /// Whether a replay has come to a place where the first run stopped.
    #[inline]
    pub fn is_stop_due(&self) -> bool {
        self.due() == Some(Choice::STOPPED)
    }

    /// Whether the rank would have to wait if it stopped now.
    pub fn wants_stop(&mut self) -> bool {
        if !self.may_want_stop() || self.is_catching_up() || !self.position.is_open {
            return false;
        }
        self.watch_for_stop();
        self.boundaries.stops_from == 0
    }

    /// The rank stops here. `None` if that has to wait for the guard.
    pub fn stop(&mut self) -> Option<()> {
        self.guarded(|rank| rank.choose(Choice::STOPPED))?;
        // With the supervisor it is safe even if the rank is lost together with its peers.
        self.logs.secure(&mut self.out);
        self.boundaries.is_idle = self.boundaries.activity == self.activity();
        Some(())
    }

    /// It grows whenever the program makes a call, or a packet comes.
    fn activity(&self) -> u64 {
        self.messaging.ticks() + self.logs.usage().events
    }

    /// The rank could stop, but no image can be taken of it.
    pub fn put_off_image(&mut self, why: String) {
        self.out.notify(ToSupervisor::NoImage(why));
        if self.plan.stops_anywhere() {
            self.boundaries.excuse();
        }
        self.watch_for_stop();
    }

    /// The rank goes on from a stop, whether or not the step has ended there.
    pub fn leave_stop(&mut self) {
        self.tick();
        self.tell_of_matches();
        self.boundaries.activity = self.activity();
        self.watch_for_stop();
    }

    /// Whether the checkpoint that this rank goes back to has an image of its process.
    pub fn has_process_image(&self) -> bool {
        self.checkpointer.as_ref().is_some_and(|it| it.has_process())
    }

    /// That image. `None` if it is damaged.
    pub fn process_image(&self) -> Option<StoredProcess<'_>> {
        self.checkpointer.as_ref()?.process()
    }

    pub fn unread_messages(&self) -> UnreadMessages {
        UnreadMessages(self.messaging.matcher.payloads())
    }

    /// Takes over what is the program's from the rank of an image: its receives and messages, its windows
    /// and their locks. `unread` is from when the image was taken.
    ///
    /// # Safety
    /// This process has been restored from that image, between two steps. Nothing else of `old` is used or dropped.
    pub unsafe fn take_over(&mut self, old: &mut Self, unread: UnreadMessages) -> Result<()> {
        mem::swap(&mut self.messaging.matcher, &mut old.messaging.matcher);
        self.messaging.matcher.replace_payloads(unread.0, &self.out.pool, self.out.chunk);
        self.messaging.is_between_calls = false;
        mem::swap(&mut self.target.locks, &mut old.target.locks);
        (self.direct.write_bars, self.image_bytes) = (old.direct.write_bars, old.image_bytes);
        self.size_log();
        // SAFETY: the windows' memory is where it was.
        unsafe { self.regions.take_over(&mut old.regions) }
    }
}
