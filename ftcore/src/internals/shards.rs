//! The parity code's arithmetic, with no job around it.

use ftcore_proto::parity::{Coefficient, Multiplier, sum_products};

/// A block of a checkpoint.
const RUN: usize = ftcore_proto::format::BLOCK;
/// Keeps the shards off each other's cache sets.
const STAGGER: usize = 192;
const LINE: usize = 64;

/// Random data shards and their parities.
pub struct Shards {
    memory: Vec<u8>,
    data: usize,
    length: usize,
    weights: Vec<Vec<Multiplier>>,
}

impl Shards {
    /// Each shard has `length` bytes, a multiple of 4,096.
    pub fn new(data: usize, parities: usize, length: usize) -> Self {
        let mut memory = vec![0; (data + parities) * (length + STAGGER) + LINE];
        fastrand::Rng::with_seed(0).fill(&mut memory);
        let row = |p| (0..data).map(|d| Multiplier::new(Coefficient::weight(p, d))).collect();
        Self { memory, data, length, weights: (0..parities).map(row).collect() }
    }

    /// Computes the parities, with the kernel that checkpoints use.
    pub fn encode(&mut self) {
        let start = self.memory.as_ptr().align_offset(LINE);
        let mut shards = self.memory[start..].chunks_exact_mut(self.length + STAGGER);
        let data: Vec<_> = shards.by_ref().take(self.data).collect();
        let mut parities: Vec<_> = shards.collect();
        let row = |weights: &Vec<_>| Vec::from_iter(weights.iter().map(|&it| (it, &[][..])));
        let mut rows = Vec::from_iter(self.weights.iter().map(row));
        for offset in (0..self.length).step_by(RUN) {
            for (parity, terms) in parities.iter_mut().zip(&mut rows) {
                for ((_, block), shard) in terms.iter_mut().zip(&data) {
                    *block = &shard[offset..][..RUN];
                }
                sum_products(&mut parity[offset..][..RUN], terms);
            }
        }
        std::hint::black_box(&parities);
    }
}
