//! `cargo bench -p ftrma-bench`: parity, logs, and each application's kernels.

#![allow(missing_docs, reason = "criterion's macros make a public function")]

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use ftcore::internals::{Conversation, Shards};
use ftcore::sim::Sim;
use ftcore::{Job, Options, Protocol, Result};

fn parity(criterion: &mut Criterion) {
    const DATA: usize = 8;
    let mut group = criterion.benchmark_group("parity");
    for (size, length) in [("64 KiB", 64 << 10), ("8 MiB", 8 << 20)] {
        group.throughput(Throughput::Bytes((DATA * length) as u64));
        for parities in [1, 2, 4] {
            let mut shards = Shards::new(DATA, parities, length);
            let name = format!("{DATA}+{parities} of {size}");
            group.bench_function(name, |bencher| bencher.iter(|| shards.encode()));
        }
    }
}

fn logs(criterion: &mut Criterion) {
    const BATCHES: usize = 256;
    let mut group = criterion.benchmark_group("log");
    for bytes in [64, 32 << 10] {
        let mut plain = Conversation::new(Protocol::None, BATCHES, bytes);
        let mut logged = Conversation::new(Protocol::Log, BATCHES, bytes);
        group.throughput(Throughput::Elements(2 * BATCHES as u64));
        group.bench_function(format!("unlogged, {bytes} B"), |b| b.iter(|| plain.run()));
        group.bench_function(format!("append, {bytes} B"), |b| b.iter(|| logged.run()));
        logged.run();
        group.bench_function(format!("replay, {bytes} B"), |b| b.iter(|| logged.replay()));
    }
}

/// An application on one unprotected rank, which leaves its set-up and its kernels.
fn kernels(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("kernels");
    let mut alone = |name: &str, program: &dyn Fn(&mut Job) -> Result<()>| {
        let mut options = Options::new(1);
        (options.protocol, options.threads) = (Protocol::None, Some(1));
        let sim = Sim::new(options);
        let run = || assert_eq!(sim.run(program).verified, Some(true));
        group.sample_size(20).bench_function(name, |bencher| bencher.iter(run));
    };
    alone("fft3d, class W", &|job| fft3d::run(job, fft3d::Class::W.problem()));
    alone("dht, 100000 inserts", &|job| dht::benchmark::Benchmark::new(100_000).run(job));
    let product = pdgemm::Problem::random("512".parse().expect("a shape"));
    alone("pdgemm, 512", &|job| pdgemm::run(job, &product));
    let system = pcg::Problem::new(pcg::Matrix::Poisson(40));
    alone("pcg, Poisson 40", &|job| pcg::solve(job, &system).map(drop));
}

criterion_group!(benches, parity, logs, kernels);
criterion_main!(benches);
