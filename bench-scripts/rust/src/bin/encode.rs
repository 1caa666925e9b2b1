//! Prints the speed of the parity code's arithmetic, in GB/s of data, on one core: 8 shards of
//! 8 MiB, as `bench-scripts/peers/isal.c` has. Its argument is the number of parities.

use std::time::Instant;

use ftcore::internals::Shards;

const SHARDS: usize = 8;
const SHARD: usize = 8 << 20;

fn main() {
    let parities = std::env::args().nth(1).and_then(|count| count.parse().ok()).unwrap_or(2);
    let mut shards = Shards::new(SHARDS, parities, SHARD);
    let mut once = || {
        let start = Instant::now();
        shards.encode();
        start.elapsed()
    };
    let best = (0..20).map(|_| once()).min().unwrap_or_default();
    println!("{:.2}", (SHARDS * SHARD) as f64 / best.as_secs_f64() / 1e9);
}
