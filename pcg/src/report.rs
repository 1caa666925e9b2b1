//! The last step: the files, the report and the verdict.

use std::fmt::Write;
use std::path::Path;

use ftcore::{Error, Group, Rank, Result, Step};

use crate::outcome::Ended;
use crate::partition;
use crate::problem::Problem;
use crate::state::{Cg, Product, SMALLEST_RESIDUAL};

/// The elements of x that travel to the writer at a time.
const PIECE: usize = 1 << 18;

/// Returns this rank's rows of x.
pub(crate) fn finish(step: &mut Step, cg: &Cg, problem: &Problem) -> Result<Vec<f64>> {
    step.stop_timer();
    let ended = cg.conclude(step)?;
    if !ended.x.is_empty() {
        step.digest(cg.rows(step)?.start as u64, &ended.x);
    }
    if let Some(path) = problem.out.filter(|_| ended.is_finite) {
        write_x(step, cg, path, &ended.x)?;
    }
    if step.rank().index() == 0 {
        if let Some(path) = problem.history {
            write_history(step, cg, path)?;
        }
        report(step, cg, &ended)?;
    }
    Ok(ended.x)
}

fn report(step: &Step, cg: &Cg, Ended { outcome, failure, .. }: &Ended) -> Result<()> {
    let (system, tolerance) = (*step.local(&cg.system)?, cg.stop.tolerance);
    if failure.is_none() && !outcome.tolerance_met {
        let is_unreachable =
            tolerance < SMALLEST_RESIDUAL || step.local(&cg.progress)?.running > tolerance;
        step.warn(format!(
            "rounding keeps the true residual at {:.3e}, above the tolerance {tolerance:e}{}",
            outcome.residual,
            if is_unreachable { ", before which the iteration underflows" } else { "" }
        ));
    }
    if outcome.corrected > 0 {
        let iteration = step.local(&cg.alarms)?.iteration;
        step.warn(format!("silent corruption was noticed at iteration {iteration} and undone"));
    }
    step.result("iterations", outcome.iterations);
    step.result("converged", failure.is_none());
    step.result("residual", outcome.residual);
    step.result("tolerance_met", outcome.tolerance_met);
    step.result("corrected", outcome.corrected);
    step.result("rows", system.order);
    if matches!(cg.product, Product::Stored) {
        step.result("nonzeros", system.nonzeros);
    }
    step.work(outcome.iterations as f64, "iterations/s");
    step.verify(failure.is_none(), failure.as_deref().unwrap_or_default());
    Ok(())
}

/// Streams x through rank 0.
fn write_x(step: &mut Step, cg: &Cg, path: &Path, x: &[f64]) -> Result<()> {
    let (root, bounds) = (Rank::new(0), step.local(&cg.bounds)?.to_vec());
    if step.rank() != root {
        let pair = Group::new([root, step.rank()]);
        return x.chunks(PIECE).try_for_each(|piece| step.gather(&pair, root, piece).map(drop));
    }
    let mut writer = mtx::Writer::create(path, bounds[step.ranks()], 1).map_err(Error::program)?;
    writer.write(x).map_err(Error::program)?;
    for rank in 1..step.ranks() {
        let pair = Group::new([root, Rank::new(rank)]);
        for _ in partition::rows_of(&bounds, rank).step_by(PIECE) {
            writer.write(&step.gather::<f64>(&pair, root, &[])?[1]).map_err(Error::program)?;
        }
    }
    writer.finish().map_err(Error::program)
}

fn write_history(step: &Step, cg: &Cg, path: &Path) -> Result<()> {
    let iterations = step.local(&cg.progress)?.iteration as usize;
    let mut text = String::from("iteration,residual\n");
    for (iteration, residual) in step.local(&cg.history)?.iter().take(iterations + 1).enumerate() {
        writeln!(text, "{iteration},{residual:e}").map_err(Error::program)?;
    }
    let mut file = mtx::NewFile::create(path).map_err(Error::program)?;
    file.write(text.as_bytes()).and_then(|()| file.finish()).map_err(Error::program)
}
