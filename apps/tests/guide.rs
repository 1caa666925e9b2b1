//! The guide's examples as real jobs, with real kills.

// The examples' own `main` is not called.
#![allow(dead_code)]

#[path = "../../ftcore/examples/abft.rs"]
mod abft;
#[path = "../../ftcore/examples/bfs/main.rs"]
mod bfs;
mod harness;
#[path = "../../ftcore/examples/heat.rs"]
mod heat;
#[path = "../../ftcore/examples/queue.rs"]
mod queue;

use std::fs;
use std::path::PathBuf;

use harness::{Outcome, Running, be_program, own};

#[test]
fn the_stencil_prints_the_same_after_a_kill() {
    be_program(|job| heat::heat(job, 100));
    let pieces = |run: &Outcome| {
        let lines = run.stderr.lines().filter(|line| line.contains("degrees"));
        let mut lines: Vec<_> = lines.map(str::to_owned).collect();
        lines.sort();
        lines
    };
    let (clean, killed) = (own("-n 4").ok(), own("-n 4 --interval 20 --kill 2@50").ok());
    assert_eq!(killed.kinds(), ["local"]);
    assert_eq!((pieces(&killed).len(), pieces(&killed)), (4, pieces(&clean)));
}

#[test]
fn the_queue_survives_the_loss_of_a_worker_and_of_its_counter() {
    be_program(|job| queue::queue(job, 100));
    let run = own("-n 3 --spares 2 --interval 2 --kill 1@3 --kill 0@6").verified();
    assert_eq!((run.kinds().len(), &run.report["result"]["primes"]), (2, &9592.into()));
}

#[test]
fn the_search_survives_kills_while_it_reads_searches_and_writes() {
    be_program(|job| {
        let directory = PathBuf::from(std::env::var_os("GRAPH_DIRECTORY").unwrap());
        bfs::bfs(job, &directory.join("edges"), 0, &directory.join("distances"))
    });
    // A ring, on which the distance is that of the shorter way round.
    let directory = tempfile::tempdir().unwrap();
    let edges: String = (0..31).map(|v| format!("{v} {}\n", (v + 1) % 31)).collect();
    fs::write(directory.path().join("edges"), edges).unwrap();
    let flags = "-n 3 --spares 3 --interval 3 --kill 0@setup --kill 1@7 --kill 0@finish";
    let run = Running::own_with(flags, |command| {
        command.env("GRAPH_DIRECTORY", directory.path());
    });
    assert_eq!(run.finish().ok().kinds().len(), 3);
    let expected: String = (0..31).map(|v| format!("{v} {}\n", v.min(31 - v))).collect();
    assert_eq!(fs::read_to_string(directory.path().join("distances")).unwrap(), expected);
}

#[test]
fn the_ensemble_rebuilds_two_ranks_from_its_checksums() {
    be_program(|job| abft::ensemble(job, 40));
    let run = own("-n 3 --protocol abft --checksum-ranks 2 --spares 2 --kill 0,2@20").verified();
    assert_eq!(run.kinds(), ["abft"]);
}

#[test]
fn vectors_and_serde_values_are_read_after_a_loop_with_a_kill() {
    be_program(|job| {
        let squares = job.vector("squares", Vec::new())?;
        let text = job.object("text", String::new())?;
        job.steps(8, |step| {
            step.local_mut(&squares)?.push(step.index().pow(2));
            step.local_mut(&text)?.push_str(&step.index().to_string());
            Ok(())
        })?;
        println!("held {:?} {}", *job.local(&squares)?, *job.local(&text)?);
        Ok(())
    });
    let run = own("-n 2 --interval 2 --kill 1@5").ok();
    assert_eq!(run.kinds(), ["local"]);
    let held = run.stderr.matches("held [0, 1, 4, 9, 16, 25, 36, 49] 01234567");
    assert_eq!(held.count(), 2, "{}", run.stderr);
}
