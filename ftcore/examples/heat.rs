//! Heat spreads along a rod whose ends are kept cold. Each rank has one piece of it.

use ftcore::{Job, Rank, Result, Step};

const CELLS: usize = 32;

fn main() -> std::process::ExitCode {
    ftcore::main(|job| heat(job, 1000)) // fault tolerance
}

/// Runs one rank's piece. Every other piece starts hot.
pub fn heat(job: &mut Job, steps: u64) -> Result<()> {
    let (me, ranks) = (job.rank().index(), job.ranks());
    // The first and the last cell are halos: copies of the neighbours' edges.
    let rod = job.window::<f64>("rod", CELLS + 2)?; // fault tolerance
    job.local_mut(&rod)?[1..=CELLS].fill(if me % 2 == 0 { 100.0 } else { 0.0 });

    let time_step = |step: &mut Step| {
        if me > 0 {
            let edge = step.local(&rod)?[1];
            step.put(&rod, Rank::new(me - 1), CELLS + 1, &[edge])?;
        }
        if me + 1 < ranks {
            let edge = step.local(&rod)?[CELLS];
            step.put(&rod, Rank::new(me + 1), 0, &[edge])?;
        }
        step.close()?;

        let mut new = step.local_mut(&rod)?;
        let old = new.to_vec();
        for i in 1..=CELLS {
            new[i] = old[i] + 0.25 * (old[i - 1] - 2.0 * old[i] + old[i + 1]);
        }
        if step.index() + 1 == steps {
            let mean = new[1..=CELLS].iter().sum::<f64>() / CELLS as f64;
            step.print(format!("piece {me}: {mean:.9} degrees")); // fault tolerance
        }
        Ok(())
    };
    job.steps(steps, time_step) // fault tolerance
}

#[test]
fn survives_a_kill_at_every_step() -> Result<()> {
    let sim = ftcore::sim::Sim::new(ftcore::Options::new(3));
    sim.check(|job| heat(job, 10))?;
    Ok(())
}
