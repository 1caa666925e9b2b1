//! The benchmark, in the simulator.

use dht::Config;
use dht::benchmark::{Benchmark, Keys};
use ftcore::sim::Sim;
use ftcore::{Options, Protocol, Report, Rung, Status};

const ZIPF: Keys = Keys::Zipf { exponent: 0.99 };

fn sim(ranks: usize, protocol: Protocol, seed: u64) -> Sim {
    let mut options = Options::new(ranks);
    options.protocol = protocol;
    Sim::new(options).seed(seed)
}

fn verified(sim: Sim, benchmark: Benchmark) -> Report {
    let report = sim.run(|job| benchmark.run(job));
    let outcome = (report.status, report.verified);
    assert_eq!(outcome, (Status::Done, Some(true)), "{benchmark:?}: {:?}", report.error);
    report
}

fn variant(keys: Keys, seed: u64) -> Benchmark {
    let table = Config::new(600).with([1, 5, 64][seed as usize % 3], seed % 2 == 1);
    let mut benchmark = mixed(600, [0.0, 0.3][seed as usize / 6 % 2], 0);
    (benchmark.keys, benchmark.table) = (keys, table);
    benchmark
}

fn mixed(inserts: u64, lookups: f64, seed: u64) -> Benchmark {
    let mut benchmark = Benchmark::new(inserts);
    (benchmark.lookups, benchmark.seed) = (lookups, seed);
    benchmark
}

#[test]
fn the_digest_depends_on_the_entries_alone() {
    let digests = [Keys::Uniform, ZIPF].map(|keys| {
        let alone = verified(sim(1, Protocol::None, 0), variant(keys, 0));
        for seed in 0..20 {
            let protocol =
                [Protocol::None, Protocol::LogPuts, Protocol::Log, Protocol::Ml][seed as usize / 5];
            let report = verified(sim(2 + seed as usize % 5, protocol, seed), variant(keys, seed));
            assert_eq!(report.digest, alone.digest, "seed {seed}");
            assert_eq!(report.result["entries"], alone.result["entries"]);
        }
        assert_eq!(alone.result["entries"] == 600, keys == Keys::Uniform);
        alone.digest
    });
    let reseeded = verified(sim(1, Protocol::None, 0), mixed(600, 0.0, 1));
    assert!(digests[0] != digests[1] && digests[0] != reseeded.digest);
}

#[test]
fn a_kill_at_any_moment_leaves_the_same_table() {
    for keys in [Keys::Uniform, ZIPF] {
        let clean = verified(sim(1, Protocol::None, 0), variant(keys, 0)).digest;
        let mut local = 0;
        for seed in 0..48 {
            let protocol = [Protocol::Log, Protocol::Ml][seed as usize / 24];
            let report = verified(sim(4, protocol, seed).random_kills(1), variant(keys, seed));
            assert_eq!(report.digest, clean, "seed {seed}");
            local +=
                report.recoveries.iter().filter(|recovery| recovery.kind == Rung::Local).count();
        }
        assert!(local >= 24, "only {local} local recoveries");
    }
}

#[test]
fn lookups_make_up_their_share() {
    let report = verified(sim(3, Protocol::Log, 0), mixed(1000, 0.75, 0));
    assert_eq!(report.result["lookups"], 3000);
}

#[test]
fn fewer_inserts_than_steps_and_ranks_all_arrive() {
    let report = verified(sim(5, Protocol::Log, 0), mixed(3, 0.5, 0));
    assert_eq!(report.result["entries"], 3);
}

#[test]
fn batched_inserts_stay_within_the_published_count_on_average() {
    let report = verified(sim(2, Protocol::None, 0), Benchmark::new(40_000));
    let count = |name: &str| report.result[name].as_u64().unwrap();
    let (collisions, clear) = (count("collisions"), 40_000 - count("collisions"));
    assert!(collisions > 10_000);
    assert!(count("insert_gets") <= clear + 4 * collisions);
    assert!(count("insert_puts") <= 2 * clear + 6 * collisions);
}
