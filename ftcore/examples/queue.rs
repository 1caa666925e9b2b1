//! A work queue on one atomic counter. Each task counts the primes in a range.

use std::collections::BTreeMap;

use ftcore::{Group, Job, Op, Phase, Rank, Result};

const NUMBERS_PER_TASK: u64 = 1000;
/// A checkpoint can only come between steps, so a step takes a bounded share of the work.
const TASKS_PER_STEP: usize = 4;

fn main() -> std::process::ExitCode {
    ftcore::main(|job| queue(job, 1000))
}

/// Draws tasks until none is left.
pub fn queue(job: &mut Job, tasks: u64) -> Result<()> {
    let home = Rank::new(0);
    let next = job.window::<u64>("next", 1)?;
    let counts = job.object("counts", BTreeMap::<u64, u64>::new())?;

    job.phases(u64::MAX, |step| match step.phase() {
        Phase::Step(_) => {
            let mut highest = [0];
            for _ in 0..TASKS_PER_STEP {
                // This takes effect exactly once, whichever rank dies and whenever.
                let ticket = step.fetch_and_op(&next, home, 0, 1, Op::Sum)?;
                step.flush(home)?;
                let task = step.take(ticket)?[0];
                if task < tasks {
                    step.local_mut(&counts)?.insert(task, count_primes(task));
                }
                highest = [task];
            }
            step.close_with(&mut highest, Op::Max)?;
            if highest[0] + 1 >= tasks {
                step.stop();
            }
            Ok(())
        }
        Phase::Finish => {
            let own: Vec<_> = step.local(&counts)?.iter().map(|(&task, &n)| [task, n]).collect();
            let mut all = step.gather(&Group::all(), home, &own)?.concat();
            if step.rank() == home {
                all.sort_unstable();
                let is_whole = all.iter().map(|[task, _]| *task).eq(0..tasks);
                step.verify(is_whole, "a task was lost, or done twice");
                step.result("primes", all.iter().map(|[_, primes]| primes).sum::<u64>());
            }
            Ok(())
        }
        _ => Ok(()),
    })
}

fn count_primes(task: u64) -> u64 {
    let is_prime = |&n: &u64| n >= 2 && (2..=n.isqrt()).all(|divisor| n % divisor != 0);
    (task * NUMBERS_PER_TASK..(task + 1) * NUMBERS_PER_TASK).filter(is_prime).count() as u64
}
