//! Prints the speed of the parity code's arithmetic, in GB/s of data, on one core: 8 shards of
//! 8 MiB, a block at a time as a checkpoint does it. Its argument is the number of parities.

#[allow(dead_code, reason = "only encoding is timed")]
#[path = "../src/parity/code.rs"]
mod code;

use std::hint::black_box;
use std::time::Instant;

use code::{Coefficient, add_multiple};

const SHARDS: usize = 8;
const SHARD: usize = 8 << 20;
const BLOCK: usize = 4096;

fn main() {
    let parities = std::env::args().nth(1).and_then(|count| count.parse().ok()).unwrap_or(2);
    let data: Vec<Vec<u8>> =
        (0..SHARDS).map(|_| (0..SHARD).map(|_| fastrand::u8(..)).collect()).collect();
    let mut parity = vec![vec![1_u8; SHARD]; parities];
    let weights: Vec<Vec<_>> =
        (0..parities).map(|p| (0..SHARDS).map(|d| Coefficient::weight(p, d)).collect()).collect();
    let mut once = || {
        let start = Instant::now();
        for offset in (0..SHARD).step_by(BLOCK) {
            for (parity, weights) in parity.iter_mut().zip(&weights) {
                let sum = &mut parity[offset..][..BLOCK];
                sum.fill(0);
                for (shard, &weight) in data.iter().zip(weights) {
                    add_multiple(sum, weight, &shard[offset..][..BLOCK]);
                }
            }
        }
        black_box(&parity);
        start.elapsed()
    };
    let best = (0..20).map(|_| once()).min().unwrap_or_default();
    println!("{:.2}", (SHARDS * SHARD) as f64 / best.as_secs_f64() / 1e9);
}
