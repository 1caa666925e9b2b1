//! A job for measuring checkpoints. Run it with `--interval 8`. Its arguments are a workload,
//! the checkpoints to take (4), and the MiB of each rank's state (256). The workloads:
//!
//! - `dense`: every page changes between checkpoints.
//! - `sparse`: the same with one page in 20.
//! - `phases`: the state is eight arrays, and each step works on the next, which suits speculation.
//! - `sweep`: the same with the eighths of one array, all of which a checkpoint has to read.
//! - `churn`: each step changes every page, which does not suit it.

use std::hint::black_box;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use ftcore::{Error, Group, Phase, Result, Step};

const PAGE: usize = 4096 / 8;
const INTERVAL: u64 = 8;
/// Over an eighth of the state, in each step.
const PASSES: usize = 32;
/// Lets a checkpoint complete well before the next, as it would in a job of real length.
const REST: Duration = Duration::from_millis(400);

/// The best time for a plain copy of the state, with all ranks copying at once.
fn copy_time(step: &mut Step, words: usize) -> Result<Duration> {
    let (from, mut to, mut best) = (vec![1_u64; words], vec![2; words], Duration::MAX);
    for _ in 0..5 {
        step.barrier(&Group::all())?;
        let start = Instant::now();
        black_box(&mut to).copy_from_slice(black_box(&from));
        best = best.min(start.elapsed());
    }
    Ok(best)
}

fn stir(words: &mut [u64]) {
    words.iter_mut().for_each(|word| *word = word.wrapping_mul(0x9E37_79B9).wrapping_add(1));
}

fn main() -> ExitCode {
    let workload = std::env::args().nth(1).unwrap_or_default();
    let number = |position| std::env::args().nth(position).and_then(|text| text.parse().ok());
    let checkpoints: u64 = number(2).unwrap_or(4);
    let words = (number(3).unwrap_or(256) << 20) as usize / 8;
    ftcore::main(|job| {
        let count = if workload == "phases" { INTERVAL as usize } else { 1 };
        let mut arrays = Vec::new();
        for index in 0..count {
            let array = job.array::<u64>(&format!("state {index}"), words / count)?;
            job.local_mut(&array)?.iter_mut().zip(1..).for_each(|(word, value)| *word = value);
            arrays.push(array);
        }
        job.phases(checkpoints * INTERVAL + 1, |step| {
            let turn = (step.index() % INTERVAL) as usize;
            let state = &arrays[turn % count];
            match (step.phase(), &*workload, turn) {
                (Phase::Setup, ..) => {
                    let seconds = copy_time(step, words)?.as_secs_f64();
                    step.result("memcpy_seconds", seconds);
                }
                (Phase::Finish, ..) => {}
                (_, "dense" | "sparse", 0) => std::thread::sleep(REST),
                (_, "dense", 1) => stir(&mut step.local_mut(state)?),
                (_, "churn", _) => {
                    let mut state = step.local_mut(state)?;
                    (0..PASSES / INTERVAL as usize).for_each(|_| stir(black_box(&mut state)));
                }
                (_, "sparse", 1) => {
                    let first = (step.index() / INTERVAL) as usize;
                    step.local_mut(state)?.chunks_mut(PAGE).skip(first).step_by(20).for_each(stir);
                }
                (_, "dense" | "sparse", _) => {}
                (_, "phases" | "sweep", _) => {
                    let eighth = words / INTERVAL as usize;
                    let mut state = step.local_mut(state)?;
                    let start = turn * eighth % state.len();
                    (0..PASSES).for_each(|_| stir(black_box(&mut state[start..][..eighth])));
                }
                _ => return Err(Error::input("expected dense, sparse, phases, sweep or churn")),
            }
            if turn == 3 && !matches!(&*workload, "dense" | "sparse") {
                std::thread::sleep(REST);
            }
            Ok(())
        })
    })
}
