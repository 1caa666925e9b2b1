//! Lets each byte of a rank's output through once.

use std::collections::{BTreeSet, VecDeque};

use super::command::Commands;
use crate::event::Event;
use crate::hash;
use crate::ids::Rank;
use crate::printed::{Columns, OutputPosition, Printed, TimingFilter};

/// The most lines of a set-up that are remembered, and the most of the latest ones.
const SETUP_LINES: usize = 10_000;
const RECENT_LINES: usize = 100_000;

#[derive(Clone)]
pub(super) struct OutputStream {
    timings: &'static dyn TimingFilter,
    delivered: OutputPosition,
    /// Each of the last lines that were delivered, if it came whole.
    recent: VecDeque<Option<LineHashes>>,
    /// The hashes of the set-up's lines.
    setup: BTreeSet<u64>,
    columns: Columns,
    /// Whether the rank last went back in a replay, which is checked against the first run.
    pub is_replayed: bool,
}

/// Hashes of a line: without its timings, and without any numbers.
#[derive(Clone, Copy)]
struct LineHashes {
    columns: Columns,
    results: u64,
    wording: u64,
}

impl LineHashes {
    fn new(timings: &dyn TimingFilter, text: &str, columns: Columns) -> Self {
        let is_word = |word: &&str| !word.bytes().any(|byte| byte.is_ascii_digit());
        let words: Vec<_> = text.split_whitespace().filter(is_word).collect();
        let [results, wording] = [timings.results(columns, text), words.join(" ")]
            .map(|text| hash::of_bytes(text.as_bytes()));
        Self { columns, results, wording }
    }
}

impl OutputStream {
    pub fn new(timings: &'static dyn TimingFilter) -> Self {
        let (delivered, recent, setup, columns) = Default::default();
        Self { timings, delivered, recent, setup, columns, is_replayed: false }
    }

    pub fn handle(&mut self, rank: Rank, printed: &Printed, commands: &mut Commands) {
        let mut place = printed.place;
        for line in printed.text.bytes().split_inclusive(|&byte| byte == b'\n') {
            let text = String::from_utf8_lossy(line);
            let is_known = printed.is_setup && self.remember(&text);
            match place {
                Some(start) => place = Some(self.handle_line(rank, start, line, &text, commands)),
                None if is_known => {}
                None => commands.announce(event_of(rank, line)),
            }
            self.columns = self.timings.columns_after(self.columns, &text);
        }
    }

    /// Returns the place after it.
    fn handle_line(
        &mut self,
        rank: Rank,
        start: OutputPosition,
        line: &[u8],
        text: &str,
        commands: &mut Commands,
    ) -> OutputPosition {
        let end = start.after(line);
        let own = (start.column == 0 && end.column == 0)
            .then(|| LineHashes::new(self.timings, text, self.columns));
        let behind = self.delivered.line.saturating_sub(start.line) as usize;
        let index = self.recent.len().checked_sub(behind);
        let earlier = index.and_then(|index| *self.recent.get(index)?);
        let differs = |(own, earlier): (LineHashes, LineHashes)| match self.is_replayed {
            true => own.wording != earlier.wording,
            false => {
                LineHashes::new(self.timings, text, earlier.columns).results != earlier.results
            }
        };
        // A run that has gone back and taken another course must not lose its lines to the old ones.
        if own.zip(earlier).is_some_and(differs) {
            commands.warn(
                "the program prints other lines than before it went back, so some of what it printed \
                 then may no longer hold"
                    .into(),
            );
            self.recent.truncate(index.unwrap_or(0));
            self.delivered = start;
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
    fn remember(&mut self, line: &str) -> bool {
        self.setup.len() >= SETUP_LINES
            || !self.setup.insert(LineHashes::new(self.timings, line, self.columns).results)
    }
}

fn event_of(rank: Rank, bytes: &[u8]) -> Event {
    match bytes.strip_suffix(b"\n").map(str::from_utf8) {
        Some(Ok(text)) => Event::Output { text: text.into(), rank },
        _ => Event::Bytes { bytes: bytes.into(), rank },
    }
}
