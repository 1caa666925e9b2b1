//! What the coordinator asks its driver to do.

use std::collections::VecDeque;

use crate::control::ToRank;
use crate::event::Event;
use crate::format::Manifest;
use crate::ids::{ProcessId, Rank, StepId, StoreId};

#[derive(Debug)]
pub enum Command {
    /// End every process there is, and start the job's anew as this launch.
    Launch(u32),
    Send(ProcessId, ToRank),
    /// Kill a process that has been declared dead but may still be there.
    Kill(ProcessId),
    Remove(StoreId),
    Announce(Event),
    /// Tell the user what protects the job, since that has changed.
    Introduce,
    Disk(DiskCommand),
    Files(FilesCommand),
}

/// What to do about the program's own files. A driver that does not watch them does nothing.
#[derive(Debug)]
pub enum FilesCommand {
    /// Put them back as these ranks had them at a boundary, or else answer with `handle_refusal`. It
    /// `is_in_place` if all go back within one launch.
    GoBack { ranks: Vec<(Rank, ProcessId)>, from: StepId, is_alone: bool, is_in_place: bool },
    /// The ranks that went back alone have caught up.
    EndReplay,
    /// No run will go back to another checkpoint than these, the last of which is the newest.
    Settle(Vec<StepId>),
}

/// What to do with the checkpoint directory.
#[derive(Debug)]
pub enum DiskCommand {
    /// Make room on disk for this checkpoint, and answer with `handle_write_prepared`.
    PrepareWrite(u64),
    /// Commit the last of these on disk, keep only these, and answer with `handle_published`.
    Publish(Vec<Manifest>),
    /// Find out whether this checkpoint is still on disk, and answer with `handle_confirmed`.
    Confirm(Box<Manifest>),
    /// Remove what a failed write has left on disk.
    DiscardPartial,
}

#[derive(Default)]
pub(super) struct Commands {
    queue: VecDeque<Command>,
    warnings: Vec<String>,
}

impl Commands {
    pub fn push(&mut self, command: Command) {
        self.queue.push_back(command);
    }

    pub fn pop(&mut self) -> Option<Command> {
        self.queue.pop_front()
    }

    pub fn announce(&mut self, event: Event) {
        self.push(Command::Announce(event));
    }

    /// The same text is announced only once.
    pub fn warn(&mut self, text: String) {
        if !self.warnings.contains(&text) {
            self.warnings.push(text.clone());
            self.announce(Event::Warning { text });
        }
    }

    pub fn remove(&mut self, stores: impl IntoIterator<Item = StoreId>) {
        self.queue.extend(stores.into_iter().map(Command::Remove));
    }

    pub fn cancel_launch(&mut self) {
        self.queue.retain(|command| !matches!(command, Command::Launch(_)));
    }

    pub fn into_warnings(self) -> Vec<String> {
        self.warnings
    }
}
