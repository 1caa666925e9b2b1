//! Prints the speed of the parity code's arithmetic, in GB/s of data, on one core: 8 shards of
//! 8 MiB, with the kernel that checkpoints use. Its argument is the number of parities.

#[allow(dead_code, reason = "only encoding is timed")]
#[path = "../src/parity/code.rs"]
mod code;
#[path = "../src/parity/kernel.rs"]
mod kernel;

use std::hint::black_box;
use std::time::Instant;

use code::Coefficient;
use kernel::Multiplier;

const SHARDS: usize = 8;
const SHARD: usize = 8 << 20;
/// Short enough that the processor reads all the shards at once, as ISA-L's encoder does.
const BLOCK: usize = 256;
const STAGGER: usize = 192;

fn main() {
    let parities = std::env::args().nth(1).and_then(|count| count.parse().ok()).unwrap_or(2);
    // Staggered, so that the shards do not fall on the same cache sets.
    let mut memory: Vec<u8> =
        (0..(SHARDS + parities) * (SHARD + STAGGER) + 64).map(|_| fastrand::u8(..)).collect();
    let start = memory.as_ptr().align_offset(64);
    let mut shards = memory[start..].chunks_exact_mut(SHARD + STAGGER);
    let data: Vec<_> = shards.by_ref().take(SHARDS).collect();
    let mut parity: Vec<_> = shards.collect();
    let weights: Vec<Vec<_>> = (0..parities)
        .map(|p| (0..SHARDS).map(|d| Multiplier::new(Coefficient::weight(p, d))).collect())
        .collect();
    let mut once = || {
        let start = Instant::now();
        for offset in (0..SHARD).step_by(BLOCK) {
            for (parity, weights) in parity.iter_mut().zip(&weights) {
                let sum = &mut parity[offset..][..BLOCK];
                sum.fill(0);
                for (shard, &weight) in data.iter().zip(weights) {
                    weight.add_to(sum, &shard[offset..][..BLOCK]);
                }
            }
        }
        black_box(&parity);
        start.elapsed()
    };
    let best = (0..20).map(|_| once()).min().unwrap_or_default();
    println!("{:.2}", (SHARDS * SHARD) as f64 / best.as_secs_f64() / 1e9);
}
