//! Slurm's notation for lists of names: `n[0-2,7],r[0-1]b[08-10],login`.

use ftcore_proto::error::{Error, Result};

use super::text::MOST_NAMES;

const LONGEST_NAME: usize = 253;

/// Expands the lists of one input, which share one limit.
pub(super) struct Expander {
    left: usize,
}

impl Expander {
    pub fn new() -> Self {
        Self { left: MOST_NAMES }
    }

    pub fn expand(&mut self, list: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for pattern in split(list) {
            names.extend(self.expand_one(pattern)?);
        }
        Ok(names)
    }

    /// Counts names against the limit.
    pub fn spend(&mut self, count: usize) -> Result<()> {
        self.left = self.left.checked_sub(count).ok_or_else(too_many)?;
        Ok(())
    }

    fn expand_one(&mut self, pattern: &str) -> Result<Vec<String>> {
        let bad = |why: &str| {
            let shown: String = pattern.chars().take(60).collect();
            Error::input(format!("{shown:?} {why}"))
        };
        let (mut names, mut rest) = (vec![String::new()], pattern);
        loop {
            let (text, group) = rest.split_once('[').map_or((rest, None), |(a, b)| (a, Some(b)));
            // A name goes on ssh's command line, where anything else could mean something.
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
            if !text.chars().all(is_plain) || pattern.starts_with('-') {
                return Err(bad("is not a name, or a list such as n[1-4]"));
            }
            if names[names.len() - 1].len() + text.len() > LONGEST_NAME {
                return Err(bad("is too long for a name"));
            }
            names.iter_mut().for_each(|name| name.push_str(text));
            let Some(group) = group else { break };
            let (ranges, after) = group.split_once(']').ok_or_else(|| bad("lacks a ]"))?;
            let mut numbers = Vec::new();
            for range in ranges.split(',') {
                let (low, high) = range.split_once('-').unwrap_or((range, range));
                let (width, low, high) = (low.trim().len(), number(low), number(high));
                let (low, high) = low.zip(high).ok_or_else(|| bad("has a bad range"))?;
                let span = high.checked_sub(low).ok_or_else(|| bad("has a descending range"))?;
                if span >= (self.left / names.len()).saturating_sub(numbers.len()) as u64 {
                    return Err(too_many());
                }
                numbers.extend((low..=high).map(|number| format!("{number:0width$}")));
            }
            let longer =
                names.iter().flat_map(|name| numbers.iter().map(move |n| name.clone() + n));
            (names, rest) = (longer.collect(), after);
        }
        self.spend(names.len())?;
        Ok(names)
    }
}

/// The patterns of a list, between the commas and blanks outside brackets.
pub(super) fn split(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let is_separator = move |c: char| {
        inside = c == '[' || inside && c != ']';
        !inside && (c == ',' || c.is_whitespace())
    };
    list.split(is_separator).filter(|pattern| !pattern.is_empty())
}

fn number(text: &str) -> Option<u64> {
    let text = text.trim();
    text.parse().ok().filter(|_| text.len() < 20 && !text.starts_with('+'))
}

fn too_many() -> Error {
    Error::input(format!("that makes more than {MOST_NAMES} names"))
}
