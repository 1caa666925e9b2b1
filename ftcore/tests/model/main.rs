//! Random RMA programs, with kills at random moments, against a sequential model.
//!
//! `FTCORE_SEEDS=0..1000000 cargo test --release -p ftcore --test model -- --nocapture` runs a
//! million of them. The range leaves out its end, as in Rust.

mod checksums;
mod generate;
mod interpret;
mod invariants;
mod program;
mod races;
mod sequential;
mod trial;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, panic, thread};

use trial::Trial;

const USUAL_SEEDS: Range<u64> = 0..4000;

/// What any run of the usual length must reach: each rung of the ladder, and the end of logging.
const RUNGS: [&str; 6] = ["Abft", "Local", "Rollback", "Relaunch", "Lost", "Stopped logging"];
/// Where it must have killed a process.
const PLACES: [&str; 14] = [
    "start-up",
    "direct flush",
    "compute",
    "flush",
    "lock",
    "unlock",
    "start",
    "wait",
    "gsync",
    "all_reduce",
    "checkpoint",
    "trim",
    "replay",
    "repair",
];

#[test]
fn random_programs_agree_with_the_model_whatever_is_killed() {
    let seeds = seeds();
    let next = AtomicU64::new(seeds.start);
    let first_failure = AtomicU64::new(seeds.end);
    let reached = Mutex::new(BTreeMap::<String, u64>::new());
    let work = || {
        loop {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= first_failure.load(Ordering::Relaxed) {
                break;
            }
            let Ok(names) = panic::catch_unwind(|| Trial::new(seed).run()) else {
                first_failure.fetch_min(seed, Ordering::Relaxed);
                break;
            };
            let mut reached = reached.lock().unwrap();
            names.into_iter().for_each(|name| *reached.entry(name).or_default() += 1);
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });

    let seed = first_failure.into_inner();
    assert!(
        seed == seeds.end,
        "{:?} failed. Repeat it with\n    FTCORE_SEEDS={seed}..{} cargo test -p ftcore --test model",
        Trial::new(seed),
        seed + 1,
    );
    let reached = reached.into_inner().unwrap();
    println!("seeds that reached each path: {reached:#?}");
    if seeds.count() >= USUAL_SEEDS.count() {
        let wanted = RUNGS
            .map(String::from)
            .into_iter()
            .chain(["poisoned memory".into()])
            .chain(PLACES.map(|place| format!("kill in {place}")));
        let missed: Vec<_> = wanted.filter(|name| !reached.contains_key(name)).collect();
        assert!(missed.is_empty(), "no seed reached {missed:?}");
    }
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("FTCORE_SEEDS") else { return USUAL_SEEDS };
    text.split_once("..")
        .and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?))
        .filter(|seeds| !seeds.is_empty())
        .unwrap_or_else(|| panic!("FTCORE_SEEDS must be a range such as 0..1000, not {text:?}"))
}
