//! Lets each byte of a rank's output through once.

use std::collections::{BTreeSet, VecDeque};

use super::command::Commands;
use crate::event::Event;
use crate::hash;
use crate::printed::{Place, Printed};

/// The most lines of a set-up that are remembered, and the most of the latest ones.
const SETUP_LINES: usize = 10_000;
const RECENT_LINES: usize = 100_000;

#[derive(Clone, Default)]
pub(super) struct OutputStream {
    delivered: Place,
    /// The wording of each of the last lines that were delivered, if it came whole.
    recent: VecDeque<Option<u64>>,
    /// The hashes of the set-up's lines.
    setup: BTreeSet<u64>,
}

/// A hash that leaves out numbers, such as timings, and their padding.
fn wording(line: &[u8]) -> u64 {
    let is_word = |word: &&[u8]| !word.is_empty() && !word.iter().any(u8::is_ascii_digit);
    let words = line.split(u8::is_ascii_whitespace).filter(is_word);
    hash::of_bytes(&words.collect::<Vec<_>>().join(&b' '))
}

impl OutputStream {
    pub fn handle(&mut self, printed: &Printed, commands: &mut Commands) {
        let mut place = printed.place;
        for line in printed.text.bytes().split_inclusive(|&byte| byte == b'\n') {
            let is_known = printed.is_setup && self.remember(line);
            match place {
                Some(start) => place = Some(self.handle_line(start, line, commands)),
                None if is_known => {}
                None => commands.announce(event_of(line)),
            }
        }
    }

    /// Returns the place after it.
    fn handle_line(&mut self, start: Place, line: &[u8], commands: &mut Commands) -> Place {
        let end = start.after(line);
        let own = (start.column == 0 && end.column == 0).then(|| wording(line));
        let behind = self.delivered.line.saturating_sub(start.line) as usize;
        let index = self.recent.len().checked_sub(behind);
        let earlier = index.and_then(|index| *self.recent.get(index)?);
        // A run that has gone back and taken another course must not lose its lines to the old ones.
        if own.zip(earlier).is_some_and(|(own, earlier)| own != earlier) {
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
            commands.announce(event_of(&line[(old as usize).min(line.len() - 1)..]));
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

fn event_of(bytes: &[u8]) -> Event {
    match bytes.strip_suffix(b"\n").map(str::from_utf8) {
        Some(Ok(text)) => Event::Output { text: text.into() },
        _ => Event::Bytes { bytes: bytes.into() },
    }
}
