//! Rounds of remote accesses: one indexed call for each target, then one flush for all.
//!
//! Every access to the table passes through here, and is counted here.

use std::ops::Range;

use ftcore::{At, Fetch, Op, Rank, Result, Step, Window};

use crate::layout::{Place, WORDS};

/// A count of remote accesses. As in the published figures, an atomic that both fetches and
/// writes counts as a get and as a put.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Accesses {
    /// Accesses that fetched.
    pub gets: u64,
    /// Accesses that wrote, or would have if a comparison had held.
    pub puts: u64,
    /// Inserts that found their slot taken by another key.
    pub collisions: u64,
}

/// One rank's way into the table. The vectors are work space.
pub struct Port {
    pub window: Window<u64>,
    pub accesses: Accesses,
    offsets: Vec<usize>,
    /// The accesses of each target, as a range of `offsets`.
    runs: Vec<(Rank, Range<usize>)>,
    operands: Vec<u64>,
    expected: Vec<u64>,
    fetches: Vec<Fetch<u64>>,
    replies: Vec<u64>,
}

impl Port {
    pub fn new(window: Window<u64>) -> Self {
        Self {
            window,
            accesses: Accesses::default(),
            offsets: Vec::new(),
            runs: Vec::new(),
            operands: Vec::new(),
            expected: Vec::new(),
            fetches: Vec::new(),
            replies: Vec::new(),
        }
    }

    /// Aims the next round at word `field` of each item's cell. The items are sorted by rank.
    pub fn aim<T>(&mut self, items: &[T], field: usize, place: impl Fn(&T) -> Place) -> &mut Self {
        self.offsets.clear();
        self.offsets.extend(items.iter().map(|item| place(item).cell as usize * WORDS + field));
        self.runs.clear();
        let mut start = 0;
        while let Some(first) = items.get(start) {
            let rank = place(first).rank;
            let end = start + items[start..].partition_point(|item| place(item).rank == rank);
            self.runs.push((Rank::new(rank as usize), start..end));
            start = end;
        }
        self
    }

    /// Reads `words` words at each address, each of them atomically.
    pub fn read(&mut self, step: &mut Step, words: usize) -> Result<&[u64]> {
        self.accesses.gets += self.offsets.len() as u64;
        refill(&mut self.operands, std::iter::repeat_n(0, self.offsets.len() * words));
        self.fetch(step, words, |port, step, rank, run| {
            let ignored = &port.operands[..run.len() * words];
            let at = At::indexed(&port.offsets[run], words);
            step.get_accumulate(&port.window, rank, at, ignored, Op::Keep)
        })
    }

    /// Applies `op` at each address, and returns the old words.
    pub fn fetch_and_op(
        &mut self,
        step: &mut Step,
        op: Op,
        operands: impl Iterator<Item = u64>,
    ) -> Result<&[u64]> {
        self.count_atomics();
        refill(&mut self.operands, operands);
        self.fetch(step, 1, |port, step, rank, run| {
            let at = At::indexed(&port.offsets[run.clone()], 1);
            step.get_accumulate(&port.window, rank, at, &port.operands[run], op)
        })
    }

    /// Swaps in `new` wherever the word is `expected`, and returns the old words.
    pub fn compare_and_swap(
        &mut self,
        step: &mut Step,
        expected: impl Iterator<Item = u64>,
        new: impl Iterator<Item = u64>,
    ) -> Result<&[u64]> {
        self.count_atomics();
        refill(&mut self.expected, expected);
        refill(&mut self.operands, new);
        self.fetch(step, 1, |port, step, rank, run| {
            let at = At::indexed(&port.offsets[run.clone()], 1);
            let (expected, new) = (&port.expected[run.clone()], &port.operands[run]);
            step.compare_and_swap(&port.window, rank, at, expected, new)
        })
    }

    /// Writes `words` words at each address, each of them atomically and in the order given.
    pub fn write(
        &mut self,
        step: &mut Step,
        words: usize,
        data: impl Iterator<Item = u64>,
    ) -> Result<()> {
        self.accesses.puts += self.offsets.len() as u64;
        refill(&mut self.operands, data);
        for (rank, run) in self.turns(step) {
            let data = &self.operands[run.start * words..run.end * words];
            let at = At::indexed(&self.offsets[run], words);
            step.accumulate(&self.window, rank, at, data, Op::Replace)?;
        }
        self.flush(step)
    }

    fn count_atomics(&mut self) {
        self.accesses.gets += self.offsets.len() as u64;
        self.accesses.puts += self.offsets.len() as u64;
    }

    /// The runs, starting after this rank: no target is everybody's first, and the others are at
    /// work while this rank serves itself.
    fn turns(&self, step: &Step) -> impl Iterator<Item = (Rank, Range<usize>)> + use<'_> {
        let (last, first) = self.runs.split_at(self.first_turn(step));
        first.iter().chain(last).cloned()
    }

    fn first_turn(&self, step: &Step) -> usize {
        let me = step.rank();
        self.runs.partition_point(|(rank, _)| *rank <= me)
    }

    fn flush(&self, step: &mut Step) -> Result<()> {
        match self.runs[..] {
            [] => Ok(()),
            [(rank, _)] => step.flush(rank),
            _ => step.flush_all(),
        }
    }

    fn fetch(
        &mut self,
        step: &mut Step,
        words: usize,
        issue: impl Fn(&Self, &Step, Rank, Range<usize>) -> Result<Fetch<u64>>,
    ) -> Result<&[u64]> {
        let mut fetches = std::mem::take(&mut self.fetches);
        for (rank, run) in self.turns(step) {
            fetches.push(issue(self, step, rank, run)?);
        }
        self.flush(step)?;
        fetches.rotate_right(self.first_turn(step));
        let len = self.offsets.len() * words;
        if self.replies.len() < len {
            self.replies.resize(len, 0);
        }
        for (fetch, (_, run)) in fetches.drain(..).zip(&self.runs) {
            step.take_into(fetch, &mut self.replies[run.start * words..run.end * words])?;
        }
        self.fetches = fetches;
        Ok(&self.replies[..len])
    }
}

/// Replaces a vector's contents and keeps its memory.
pub fn refill<T>(vector: &mut Vec<T>, items: impl Iterator<Item = T>) {
    vector.clear();
    vector.extend(items);
}
