//! RMA programs as plain data, which both the library and the sequential model can run.
//!
//! Each rank has a running hash, its *state*. Everything that it reads without a race goes into the
//! state and everything that it writes comes out of it, so one wrong word spoils the final result.

use std::ops::Range;

use ftcore::{Lock, Op};

/// A program: for each step, the scenes that all ranks go through.
#[derive(Debug)]
pub struct Program {
    pub ranks: usize,
    /// The length of each rank's data window at the start.
    pub words: usize,
    pub steps: Vec<Vec<Scene>>,
}

/// A stretch of a step that starts and ends with no access outstanding. Vectors are by rank.
#[derive(Debug)]
pub enum Scene {
    /// Ranks act on their own, and then meet in a gsync or else a barrier.
    Passive { actions: Vec<Vec<Action>>, gsync: bool },
    /// Accesses that only a gsync completes. `tickets` names a counter to draw from meanwhile.
    Fence { accesses: Vec<Vec<Access>>, tickets: Vec<Option<usize>> },
    /// Post, start, complete, wait. A rank reads its whole window as soon as its wait returns.
    Exposure { targets: Vec<Vec<usize>>, accesses: Vec<Vec<Access>> },
    /// A collective over `members`, who are sorted.
    Collective { kind: Collective, members: Vec<usize>, root: usize, len: usize },
    /// The data window gets `extra` words beyond its first length.
    Resize { extra: usize },
}

#[derive(Clone, Copy, Debug)]
pub enum Collective {
    Barrier,
    Broadcast,
    Gather,
    AllGather,
    AllToAll,
    Reduce(Op),
    AllReduce(Op),
}

/// Something that one rank does by itself.
#[derive(Debug)]
pub enum Action {
    Epoch(Completion, Vec<Access>),
    /// Reads and rewrites words of its own window through a borrow.
    Borrow(Range<usize>),
    Race(Race, usize),
}

/// What completes a passive epoch. With `Lock`, all accesses have one target.
#[derive(Clone, Copy, Debug)]
pub enum Completion {
    Flush,
    FlushAll,
    Lock(Lock),
    LockAll,
}

/// An action on a target's contended words, whose outcome depends on timing.
#[derive(Clone, Copy, Debug)]
pub enum Race {
    /// Draws a ticket from the counter by fetch-and-add.
    Ticket,
    /// Tries twice to draw one by compare-and-swap.
    TicketBySwap,
    /// Reads its own counter through a borrow.
    Peek,
    /// Swaps a fresh token for the one that is there.
    Exchange,
    /// Advances the ledger by a get and a put under an exclusive lock.
    Write,
    /// Advances its own ledger through a borrow, under an exclusive lock.
    WriteLocally,
    /// Reads the ledger's two words in two epochs under a shared lock.
    Read,
    /// The same under lock-all.
    ReadUnderLockAll,
    Clock,
    Random,
}

/// One call that accesses the data window.
#[derive(Debug)]
pub struct Access {
    pub target: usize,
    pub kind: Kind,
    pub pattern: Pattern,
    /// The words accessed, in the order of the data.
    pub words: Vec<usize>,
}

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Put,
    PutWith,
    Get,
    Accumulate(Op),
    GetAccumulate(Op),
    FetchAndOp(Op),
    CompareAndSwap,
}

/// How `Access::words` is described to the library.
#[derive(Clone, Copy, Debug)]
pub enum Pattern {
    Contiguous,
    Strided { block: usize, stride: usize },
    Indexed { block: usize },
}

/// A rank's running hash.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct State(pub u64);

impl State {
    pub fn absorb(&mut self, words: &[u64]) {
        for word in words.iter().chain([&(words.len() as u64)]) {
            self.0 = (self.0 ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29) ^ 1;
        }
    }

    /// Words to send. Half are 0 or 1, so that comparisons often hold.
    pub fn emit(&mut self, len: usize) -> Vec<u64> {
        let word = |_| {
            self.absorb(&[]);
            if self.0 & 2 == 0 { self.0 >> 63 } else { self.0 }
        };
        (0..len).map(word).collect()
    }

    /// Absorbs `words` and overwrites them.
    pub fn rewrite(&mut self, words: &mut [u64]) {
        self.absorb(words);
        words.copy_from_slice(&self.emit(words.len()));
    }

    /// The operands of an access, and the words that a compare-and-swap expects.
    pub fn operands(&mut self, access: &Access) -> (Vec<u64>, Vec<u64>) {
        let data = self.emit(access.words.len());
        let all_alike = self.0 & 4 == 0;
        let expected =
            data.iter().map(|word| if all_alike { 0 } else { (word >> 7) & 1 }).collect();
        (data, expected)
    }
}

/// How many words a member gives to a collective that allows any lengths.
pub fn uneven(len: usize, from: usize, to: usize) -> usize {
    len * ((from + 2 * to) % 3) / 2
}
