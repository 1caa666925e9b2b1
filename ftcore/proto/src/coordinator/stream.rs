//! Lets each byte of a rank's output through once.

use std::collections::{BTreeSet, VecDeque};

use super::command::Commands;
use crate::event::Event;
use crate::hash;
use crate::ids::Rank;
use crate::printed::{OutputPosition, Printed};

/// The most lines of a set-up that are remembered, and the most of the latest ones.
const SETUP_LINES: usize = 10_000;
const RECENT_LINES: usize = 100_000;
const OTHER_LINES: &str = "the program prints other lines than before the recovery, so some of its \
                           earlier lines may be out of date";

#[derive(Clone, Default)]
pub(super) struct OutputStream {
    delivered: OutputPosition,
    /// Each of the last lines that were delivered, if it came whole.
    recent: VecDeque<Option<LineHashes>>,
    /// The hashes of the set-up's lines.
    setup: BTreeSet<u64>,
    /// How far the rank has got since all last went back. Only a replay prints anything before that.
    reached: OutputPosition,
    /// The wordings of the lines that have had other numbers since then.
    changed: BTreeSet<u64>,
}

/// Hashes of a line: as it is, and without any numbers.
#[derive(Clone, Copy)]
struct LineHashes {
    whole: u64,
    wording: u64,
}

impl LineHashes {
    fn new(line: &[u8]) -> Self {
        let is_word = |word: &&[u8]| !word.is_empty() && !word.iter().any(u8::is_ascii_digit);
        let words = Vec::from_iter(line.split(u8::is_ascii_whitespace).filter(is_word));
        Self { whole: hash::of_bytes(line), wording: hash::of_bytes(&words.join(&b' ')) }
    }
}

impl OutputStream {
    pub fn roll_back(&mut self) {
        (self.reached, self.changed) = Default::default();
    }

    pub fn handle(&mut self, rank: Rank, printed: &Printed, commands: &mut Commands) {
        let mut place = printed.place;
        for line in printed.text.bytes().split_inclusive(|&byte| byte == b'\n') {
            let is_known = printed.is_setup && self.remember(line);
            match place {
                Some(start) => place = Some(self.handle_line(rank, start, line, commands)),
                None if is_known => {}
                None => commands.announce(event_of(rank, line)),
            }
        }
    }

    /// Returns the place after it.
    fn handle_line(
        &mut self,
        rank: Rank,
        start: OutputPosition,
        line: &[u8],
        commands: &mut Commands,
    ) -> OutputPosition {
        let end = start.after(line);
        let own = (start.column == 0 && end.column == 0).then(|| LineHashes::new(line));
        let behind = self.delivered.line.saturating_sub(start.line) as usize;
        let index = self.recent.len().checked_sub(behind);
        let earlier = index.and_then(|index| *self.recent.get(index)?);
        let is_replayed = end <= self.reached;
        self.reached = self.reached.max(end);
        if let Some(((own, earlier), index)) = own.zip(earlier).zip(index) {
            if own.wording != earlier.wording {
                // A run that has taken another course must not lose its lines to the old ones.
                commands.warn(OTHER_LINES.into());
                self.recent.truncate(index);
                (self.delivered, self.reached) = (start, end);
            } else if !is_replayed
                && (own.whole != earlier.whole || self.changed.contains(&own.wording))
            {
                commands.warn(OTHER_LINES.into());
                commands.announce(event_of(rank, line));
                self.changed.insert(own.wording);
                self.recent[index] = Some(own);
            }
        }
        if end > self.delivered {
            let is_begun = start.line == self.delivered.line;
            let old = self.delivered.column.saturating_sub(start.column) * u64::from(is_begun);
            // A line's end is always new, however short the line is this time.
            commands.announce(event_of(rank, &line[(old as usize).min(line.len() - 1)..]));
            self.recent.extend((end.column == 0).then_some(own));
            self.recent.drain(..self.recent.len().saturating_sub(RECENT_LINES));
            self.delivered = end;
        }
        end
    }

    /// True if the line was known.
    fn remember(&mut self, line: &[u8]) -> bool {
        self.setup.len() >= SETUP_LINES || !self.setup.insert(hash::of_bytes(line))
    }
}

fn event_of(rank: Rank, bytes: &[u8]) -> Event {
    match bytes.strip_suffix(b"\n").map(str::from_utf8) {
        Some(Ok(text)) => Event::Output { text: text.into(), rank },
        _ => Event::Bytes { bytes: bytes.into(), rank },
    }
}
