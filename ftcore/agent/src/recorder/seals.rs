//! The calls that have been let go on, until they are known to have returned.
//!
//! The kernel does not tell the agent. A thread's next watched call shows it, and so does a look at
//! what the thread is doing.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::family::{self, ThreadActivity};

/// A thread, and the number of the call that it is making.
#[derive(Clone, Copy)]
pub struct CallingThread {
    pub thread: u32,
    pub number: u32,
}

struct PendingWrite {
    caller: CallingThread,
    path: PathBuf,
    /// What it writes. `None` for a truncation, which sets the date only at its end.
    range: Option<Range<u64>>,
    has_returned: bool,
    /// Whether it has been let go on since the last look at the threads. A busy thread needs no look.
    is_fresh: bool,
    /// The thread's processor time when it was first looked at.
    ticks: Option<u64>,
}

#[derive(Default)]
pub struct Unsealed(Vec<PendingWrite>);

impl Unsealed {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, caller: CallingThread, path: &Path, range: Option<Range<u64>>) {
        self.0.retain(|call| !(call.has_returned && call.path == path));
        let (has_returned, is_fresh) = (false, true);
        self.0.push(PendingWrite {
            caller,
            path: path.into(),
            range,
            has_returned,
            is_fresh,
            ticks: None,
        });
    }

    pub fn rename(&mut self, from: &Path, to: &Path) {
        for call in self.0.iter_mut().filter(|call| call.path == from) {
            call.path = to.into();
        }
    }

    /// The thread has made another call.
    pub fn note_return(&mut self, thread: u32) {
        for call in self.0.iter_mut().filter(|call| call.caller.thread == thread) {
            call.has_returned = true;
        }
    }

    pub fn look_at_threads(&mut self) {
        for call in self.0.iter_mut().filter(|call| !call.has_returned) {
            if std::mem::take(&mut call.is_fresh) {
                continue;
            }
            call.has_returned = match family::activity(call.caller.thread) {
                ThreadActivity::Gone => true,
                ThreadActivity::Waits(number) => number != i64::from(call.caller.number),
                ThreadActivity::Runs(ticks) => {
                    let is_reached = |range: &Range<u64>| {
                        call.path.symlink_metadata().is_ok_and(|it| it.len() >= range.end)
                    };
                    ticks > *call.ticks.get_or_insert(ticks) + 1
                        && call.range.as_ref().is_some_and(is_reached)
                }
            };
        }
    }

    /// Takes the files that have no call under way.
    pub fn take_finished(&mut self) -> Vec<PathBuf> {
        let mut paths =
            Vec::from_iter(self.0.extract_if(.., |call| call.has_returned).map(|call| call.path));
        paths.retain(|path| self.0.iter().all(|call| call.path != *path));
        paths
    }

    /// How many bytes other threads may be about to write to a file. They may move a position that they share.
    pub fn bytes_under_way(&self, path: &Path) -> u64 {
        let calls = self.0.iter().filter(|call| !call.has_returned && call.path == path);
        calls
            .filter_map(|call| call.range.as_ref())
            .fold(0, |sum, it| sum.saturating_add(it.end - it.start))
    }

    pub fn has(&self, path: &Path) -> bool {
        self.0.iter().any(|call| call.path == path)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
