//! Each rank has 1 MiB of state, and passes a sum to its right in every step. The result `step` is
//! the seconds that one of the steps 10 to 89 took.

use std::process::ExitCode;

use ftcore::Rank;

const STEPS: u64 = 120;
const TIMED: [u64; 2] = [10, 90];

fn main() -> ExitCode {
    ftcore::main(|job| {
        let (state, inbox) = (job.array::<u64>("state", 1 << 17)?, job.window::<u64>("inbox", 1)?);
        let start = job.value("start", 0.0)?;
        let (own, ranks) = (job.rank().index(), job.ranks());
        job.steps(STEPS, |step| {
            let (index, sum) = (step.index(), step.local(&inbox)?[0] + 1);
            if index % 100 == 0 {
                step.local_mut(&state)?.fill(sum);
            }
            if own == 0 && TIMED.contains(&index) {
                let now = step.now()?.as_secs_f64();
                let before = std::mem::replace(&mut *step.local_mut(&start)?, now);
                step.result("step", (now - before) / (TIMED[1] - TIMED[0]) as f64);
            }
            if index == STEPS - 1 {
                step.verify(sum == STEPS, "a sum was lost");
            }
            step.put(&inbox, Rank::new((own + 1) % ranks), 0, &[sum])
        })
    })
}
