//! Estimates π by throwing darts. It can do without any rank, so it suits `--on-failure blank`:
//!
//! ```sh
//! ftrma run -n 4 --on-failure blank --interval 10 --kill 0@25 -- monte_carlo
//! ```

use std::process::ExitCode;

use ftcore::{Op, Phase};

const DARTS: u64 = 20_000;

fn main() -> ExitCode {
    ftcore::main(|job| {
        let score = job.value("hits and darts", [0_u64; 2])?;
        job.phases(50, |step| {
            if let Phase::Step(index) = step.phase() {
                let mut random = fastrand::Rng::with_seed(index << 32 | step.rank().index() as u64);
                let hits = (0..DARTS).filter(|_| random.f64().hypot(random.f64()) < 1.0).count();
                let mut score = step.local_mut(&score)?;
                *score = [score[0] + hits as u64, score[1] + DARTS];
            } else if step.phase() == Phase::Finish {
                let mut total = *step.local(&score)?;
                step.close_with(&mut total, Op::Sum)?;
                let pi = 4.0 * total[0] as f64 / total[1] as f64;
                step.result("pi", pi);
                step.result("darts", total[1]);
                step.verify((pi - std::f64::consts::PI).abs() < 0.01, "the estimate is far from π");
            }
            Ok(())
        })
    })
}
