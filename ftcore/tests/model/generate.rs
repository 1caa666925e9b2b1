//! Random programs whose accesses to the data window never race.
//!
//! The window is cut into regions. In each scene every rank owns one region at every target, one
//! region is only read, and one is only added to.

use std::ops::Range;

use fastrand::Rng;
use ftcore::{Lock, Op};

use crate::program::{Access, Action, Collective, Completion, Kind, Pattern, Program, Race, Scene};

const COMMUTING: [Op; 7] = [Op::Sum, Op::Product, Op::Min, Op::Max, Op::And, Op::Or, Op::Xor];
const LOCKS: [Lock; 2] = [Lock::Shared, Lock::Exclusive];
const RACES: [Race; 12] = [
    Race::Ticket,
    Race::Ticket,
    Race::TicketBySwap,
    Race::Peek,
    Race::Exchange,
    Race::Write,
    Race::Write,
    Race::WriteLocally,
    Race::Read,
    Race::ReadUnderLockAll,
    Race::Clock,
    Race::Random,
];

/// A program for `ranks` ranks whose accesses cluster round a chunk of `chunk_words`.
pub fn program(random: &mut Rng, ranks: usize, chunk_words: usize) -> Program {
    // Programs of gsyncs alone need no determinants, and so are recovered differently.
    let passive = random.u32(..5) != 0;
    let region = 2 * chunk_words + 4;
    let mut generator = Generator { random, ranks, chunk_words, region, passive, turn: 0 };
    let steps = (0..generator.random.usize(2..8))
        .map(|_| (0..generator.random.usize(..4)).map(|_| generator.scene()).collect())
        .collect();
    Program { ranks, words: (ranks + 2) * region, steps }
}

struct Generator<'a> {
    random: &'a mut Rng,
    ranks: usize,
    chunk_words: usize,
    /// The length of a region.
    region: usize,
    passive: bool,
    /// Shifts the regions' roles from scene to scene.
    turn: usize,
}

impl Generator<'_> {
    fn scene(&mut self) -> Scene {
        self.turn = self.random.usize(..self.ranks + 2);
        let everyone: Vec<_> = (0..self.ranks).collect();
        match self.random.u32(..if self.passive { 16 } else { 8 }) {
            0..4 => Scene::Fence {
                accesses: self.by_rank(|this, origin| this.epoch(origin, &everyone)),
                tickets: self.by_rank(|this, _| this.random.bool().then(|| this.rank())),
            },
            4..7 => self.collective(),
            7 => Scene::Resize { extra: self.random.usize(..self.region) },
            8..10 => {
                let targets = self.by_rank(|this, _| this.subset());
                let accesses = self.by_rank(|this, origin| this.epoch(origin, &targets[origin]));
                Scene::Exposure { targets, accesses }
            }
            _ => Scene::Passive {
                actions: self.by_rank(|this, origin| {
                    (0..this.random.usize(..4)).map(|_| this.action(origin, &everyone)).collect()
                }),
                gsync: self.random.bool(),
            },
        }
    }

    fn collective(&mut self) -> Scene {
        let root = self.rank();
        let mut members =
            if self.random.bool() { self.subset() } else { (0..self.ranks).collect() };
        if let Err(at) = members.binary_search(&root) {
            members.insert(at, root);
        }
        let op = self.pick(&COMMUTING);
        let kind = self.pick(&[
            Collective::Barrier,
            Collective::Broadcast,
            Collective::Gather,
            Collective::AllGather,
            Collective::AllToAll,
            Collective::Reduce(op),
            Collective::AllReduce(op),
        ]);
        Scene::Collective { kind, members, root, len: self.len(self.region) }
    }

    fn action(&mut self, origin: usize, everyone: &[usize]) -> Action {
        // Favouring one target makes races common.
        let target = if self.random.bool() { self.turn % self.ranks } else { self.rank() };
        match self.random.u32(..10) {
            0 => Action::Borrow(self.region(origin)),
            1 => Action::Epoch(Completion::Lock(self.pick(&LOCKS)), self.epoch(origin, &[target])),
            2..5 => {
                let how =
                    self.pick(&[Completion::Flush, Completion::FlushAll, Completion::LockAll]);
                Action::Epoch(how, self.epoch(origin, everyone))
            }
            _ => match self.pick(&RACES) {
                race @ (Race::Peek | Race::WriteLocally) => Action::Race(race, origin),
                race => Action::Race(race, target),
            },
        }
    }

    /// The accesses of one epoch. Only atomics overlap, since only they keep their order.
    fn epoch(&mut self, origin: usize, targets: &[usize]) -> Vec<Access> {
        let mut free = vec![self.region(origin); self.ranks];
        let mut accesses = Vec::new();
        for _ in 0..self.random.usize(..5) {
            let Some(&target) = self.random.choice(targets) else { break };
            let (kind, room) = match self.random.u32(..8) {
                0 => (Kind::Get, self.region(self.ranks)),
                1 => {
                    let op = COMMUTING[self.turn % COMMUTING.len()];
                    (Kind::Accumulate(op), self.region(self.ranks + 1))
                }
                _ if free[target].is_empty() => continue,
                2..5 => (self.pick(&[Kind::Put, Kind::PutWith, Kind::Get]), free[target].clone()),
                _ => (self.atomic(), free[target].clone()),
            };
            let first = self.access(target, kind, room.clone());
            let span = room.start..first.words.iter().max().map_or(room.start, |last| last + 1);
            accesses.push(first);
            if room != free[target] {
                continue;
            }
            free[target].start = span.end;
            while !matches!(kind, Kind::Put | Kind::PutWith | Kind::Get)
                && self.random.u32(..3) == 0
            {
                let kind = self.atomic();
                accesses.push(self.access(target, kind, span.clone()));
            }
        }
        accesses
    }

    fn atomic(&mut self) -> Kind {
        let commuting = self.pick(&COMMUTING);
        let op = self.pick(&[commuting, commuting, Op::Sum, Op::Replace, Op::Keep]);
        self.pick(&[
            Kind::Accumulate(op),
            Kind::GetAccumulate(op),
            Kind::FetchAndOp(op),
            Kind::CompareAndSwap,
        ])
    }

    /// An access to distinct words within `room`, which is not empty.
    fn access(&mut self, target: usize, kind: Kind, room: Range<usize>) -> Access {
        let single = matches!(kind, Kind::FetchAndOp(_));
        let len = if single { 1 } else { self.len(room.len()) };
        let block = if self.random.bool() { self.random.usize(1..=len) } else { 1 };
        let blocks = len / block;
        let (pattern, starts) = match self.random.u32(..if single { 1 } else { 3 }) {
            0 => {
                let start = self.random.usize(room.start..=room.end - len);
                let words = (start..start + len).collect();
                return Access { target, kind, pattern: Pattern::Contiguous, words };
            }
            1 => {
                let stride = self.random.usize(block..=room.len() / blocks);
                (Pattern::Strided { block, stride }, room.step_by(stride).collect())
            }
            _ => {
                let mut starts: Vec<_> = (room.start..=room.end - block).step_by(block).collect();
                self.random.shuffle(&mut starts);
                (Pattern::Indexed { block }, starts)
            }
        };
        let words = starts[..blocks].iter().flat_map(|&start| start..start + block).collect();
        Access { target, kind, pattern, words }
    }

    /// A length up to `limit`: a few words, about one or two chunks, or anything.
    fn len(&mut self, limit: usize) -> usize {
        let chunk = self.chunk_words;
        let range = match self.random.u32(..5) {
            0 | 1 => 1..=3,
            2 => chunk.saturating_sub(10)..=chunk + 1,
            3 => (2 * chunk).saturating_sub(20)..=2 * chunk + 1,
            _ => 1..=limit,
        };
        self.random.usize(range).clamp(1, limit)
    }

    /// The region that has role `role` in this scene: a rank's own, the read one or the added-to one.
    fn region(&self, role: usize) -> Range<usize> {
        let start = (role + self.turn) % (self.ranks + 2) * self.region;
        start..start + self.region
    }

    fn by_rank<T>(&mut self, mut make: impl FnMut(&mut Self, usize) -> T) -> Vec<T> {
        (0..self.ranks).map(|rank| make(self, rank)).collect()
    }

    fn subset(&mut self) -> Vec<usize> {
        (0..self.ranks).filter(|_| self.random.bool()).collect()
    }

    fn rank(&mut self) -> usize {
        self.random.usize(..self.ranks)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }
}
