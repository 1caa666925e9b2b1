//! The whole public RMA API, in real jobs on both engines. Each program checks its own results
//! against a plain model, and a failed assertion ends its job.

#[path = "../harness/mod.rs"]
mod harness;

mod arithmetic;
mod collectives;
mod misuse;
mod shapes;
mod synchronisation;

use ftcore::{Job, Rank, Result, Step};

const ENGINES: [&str; 2] = ["messages", "windows"];
const RANKS: usize = 3;

/// Runs the calling test's program on each engine, over shared memory and over TCP.
fn conforms(program: fn(&mut Job) -> Result<()>) {
    harness::be_program(program);
    for engine in ENGINES {
        for network in ["auto", "tcp"] {
            println!("on {engine}, over {network}");
            let flags = format!("-n {RANKS} --engine {engine} --network {network}");
            let run = harness::own(&flags).verified();
            assert_eq!((run.report["engine"].as_str(), run.kinds()), (Some(engine), vec![]));
        }
    }
}

/// Runs `count` steps, each of which vouches for itself by returning.
fn steps(job: &mut Job, count: u64, mut body: impl FnMut(&mut Step) -> Result<()>) -> Result<()> {
    job.steps(count, |step| body(step).map(|()| step.verify(true, "")))
}

/// The rank this many places to the right.
fn neighbour(step: &Step, distance: usize) -> Rank {
    Rank::new((step.rank().index() + distance) % RANKS)
}
