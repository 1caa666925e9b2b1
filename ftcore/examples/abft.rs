//! A program that repairs itself: run it with `--protocol abft --checksum-ranks 1`, or more.
//!
//! Each rank cools a rod of its own, and each checksum rank a weighted sum of those rods. Cooling
//! is linear, so the sums stay true at no cost, and a lost rod follows from the others.

use std::f64::consts::PI;

use ftcore::checksum::Weights;
use ftcore::{Array, Error, Group, Job, Op, Phase, Result, Step, Value};

const CELLS: usize = 64;

fn main() -> std::process::ExitCode {
    ftcore::main(|job| ensemble(job, 200))
}

/// Cools the rods, and verifies them against the closed form.
pub fn ensemble(job: &mut Job, steps: u64) -> Result<()> {
    let me = job.rank().index();
    let weights = Weights::new(job.ranks(), job.checksum_ranks());
    let rod =
        Rod { cells: job.array_from("cells", &exact(&weights, me, 0))?, age: job.value("age", 0)? };
    job.phases(steps, |step| match step.phase() {
        Phase::Setup => Ok(()),
        Phase::Step(index) => rod.cool_until(step, index + 1),
        Phase::Repair => rod.repair(step, &weights),
        Phase::Finish => {
            let (cells, expected) = (step.local(&rod.cells)?, exact(&weights, me, steps));
            let is_close = cells.iter().zip(expected).all(|(x, y)| (x - y).abs() < 1e-9);
            step.verify(is_close, format!("rod {me} is off the closed form"));
            Ok(())
        }
    })
}

struct Rod {
    cells: Array<f64>,
    /// The steps that the cells have been through.
    age: Value<u64>,
}

impl Rod {
    fn cool_until(&self, step: &Step, until: u64) -> Result<()> {
        // Any call can be cut short by a failure, so both are borrowed before either changes.
        let (mut cells, mut age) = (step.local_mut(&self.cells)?, step.local_mut(&self.age)?);
        while *age < until {
            let old = [&[0.0], &cells[..], &[0.0]].concat();
            for (cell, near) in cells.iter_mut().zip(old.windows(3)) {
                *cell = 0.25 * near[0] + 0.5 * near[1] + 0.25 * near[2];
            }
            *age += 1;
        }
        Ok(())
    }

    fn repair(&self, step: &mut Step, weights: &Weights) -> Result<()> {
        let (all, me) = (Group::all(), step.rank().index());
        let lost: Vec<_> = step.lost().iter().map(|rank| rank.index()).collect();
        let recipes = weights.rebuild(&lost);
        let recipes = recipes.ok_or_else(|| Error::beyond_repair("too few checksum ranks"))?;

        // Survivors may be a step apart, and the sums hold only between rods of one age.
        let mut age = [if lost.contains(&me) { 0 } else { *step.local(&self.age)? }];
        step.all_reduce(&all, &mut age, Op::Max)?;
        if !lost.contains(&me) {
            self.cool_until(step, age[0])?;
        }
        for recipe in recipes {
            let share = recipe.terms.iter().find(|term| term.0 == me).map_or(0.0, |term| term.1);
            let mut sum: Vec<_> = step.local(&self.cells)?.iter().map(|x| share * x).collect();
            step.all_reduce(&all, &mut sum, Op::Sum)?;
            if recipe.member == me {
                step.local_mut(&self.cells)?.copy_from_slice(&sum);
                *step.local_mut(&self.age)? = age[0];
            }
        }
        step.resume_at(age[0]);
        Ok(())
    }
}

/// What a rank holds after some steps. Rod `r` starts as a sine of `r + 1` half waves, which
/// cooling only scales.
fn exact(weights: &Weights, rank: usize, steps: u64) -> Vec<f64> {
    let sine = |rod: usize, cell: usize| {
        let angle = PI * (rod + 1) as f64 / (CELLS + 1) as f64;
        (angle * (cell + 1) as f64).sin() * (0.5 + 0.5 * angle.cos()).powf(steps as f64)
    };
    let value = |cell| match rank.checked_sub(weights.data()) {
        None => sine(rank, cell),
        Some(sum) => (0..weights.data()).map(|r| weights.weight(sum, r) * sine(r, cell)).sum(),
    };
    (0..CELLS).map(value).collect()
}
