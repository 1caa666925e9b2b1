//! Finding and correcting silently corrupted elements of the product.
//!
//! The checksums along the process rows name the positions within a block where something is
//! wrong. Every process then computes its element at those positions again. That tells which of them
//! was wrong, and leaves it with none of a checksum's rounding errors.
//!
//! A rebuild along a process row copies an error so that the row's checksums agree with it. Then the
//! residual names the rows of the product, and those are computed again.

use std::collections::BTreeSet;

use ftcore::{Group, Result, Step};

use crate::code::{Coded, Plan};
use crate::layout::Line;
use crate::process::Process;
use crate::residual::{self, rounding, within};
use crate::scales::{Scales, share};

/// The most positions that one checksum process reports. Damage on a larger scale is left for the
/// residual to reject.
const MOST_SUSPECTS: usize = 1024;

/// The most rows that are computed again.
const MOST_ROWS: usize = 64;

/// Lets `--corrupt` strike an element of the product, and never its padding.
pub(crate) fn inject(step: &Step, process: &Process) -> Result<()> {
    let Process { layout, place, .. } = process;
    let rows = layout.outer(Line::Column).count(place.row);
    let columns = layout.outer(Line::Row).count(place.column);
    let mut product = step.local_mut(&process.product)?;
    let middle_row = &mut product[rows / 2 * process.width()..];
    step.inject_corruption(&mut middle_row[..if rows > 0 { columns } else { 0 }]);
    Ok(())
}

/// Corrects the finished product, if there are checksums, and returns the residual of the result and
/// the limit that rounding sets to it.
pub(crate) fn correct_and_measure(step: &mut Step, process: &Process) -> Result<(f64, f64)> {
    let Process { layout, .. } = process;
    let scales = Scales::load(step, process)?;
    let amplification = step.local(&process.progress)?.amplification;
    let limit = rounding(layout.shape.k + layout.shape.n, amplification);
    let tolerance = rounding(layout.shape.k, amplification);
    if layout.parity > 0 {
        let suspects = find_suspects(step, process, &scales, tolerance)?;
        correct(step, process, &scales, &suspects, tolerance)?;
    }
    let mut errors = residual::measure(step, process, &scales)?;
    let wrong = (0..errors.len()).filter(|&i| errors[i] > limit);
    let rows: BTreeSet<usize> = wrong.map(|i| layout.outer(Line::Column).local(i)).collect();
    if layout.sums_rows_only() && (1..=MOST_ROWS).contains(&rows.len()) {
        let suspects = rows.into_iter().flat_map(|i| (0..process.width()).map(move |j| [i, j]));
        correct(step, process, &scales, &suspects.collect::<Vec<_>>(), tolerance)?;
        errors = residual::measure(step, process, &scales)?;
    }
    Ok((errors.into_iter().fold(0.0, f64::max), limit))
}

/// Replaces those elements at the local rows and columns in `suspects` that are wrong.
fn correct(
    step: &mut Step,
    process: &Process,
    scales: &Scales,
    suspects: &[[usize; 2]],
    tolerance: f64,
) -> Result<()> {
    if suspects.is_empty() {
        return Ok(());
    }
    let rows = share(process, Line::Column, &scales.rows, process.layout.grid.rows as f64);
    let columns = share(process, Line::Row, &scales.columns, process.layout.grid.columns as f64);
    let fresh = compute_again(step, process, suspects)?;
    let mut product = step.local_mut(&process.product)?;
    let mut progress = step.local_mut(&process.progress)?;
    for (&[i, j], fresh) in suspects.iter().zip(fresh) {
        let element = &mut product[i * process.width() + j];
        let limit = tolerance * (rows[i] * columns[j] + f64::MIN_POSITIVE);
        if fresh.is_finite() && !within(*element - fresh, limit) {
            *element = fresh;
            progress.corrected += 1;
        }
    }
    Ok(())
}

/// The local rows and columns at which any process row disagrees with one of its checksums.
fn find_suspects(
    step: &mut Step,
    process: &Process,
    scales: &Scales,
    tolerance: f64,
) -> Result<Vec<[usize; 2]>> {
    let layout = &process.layout;
    let row_scales = share(process, Line::Column, &scales.rows, layout.grid.rows as f64);
    let checksums: Vec<_> = layout.places().filter(|at| at.column >= layout.grid.columns).collect();
    let plan = Plan::new(layout, Line::Row, layout.members(Line::Column), &checksums)?;
    let product = Coded::product(process, Line::Row, scales);
    let mut own = Vec::new();
    product.combine(step, process, &plan, |i, sums, checksums| {
        let limit = tolerance * layout.grid.columns as f64 * row_scales[i];
        let wrong = (0..sums.len()).filter(|&j| !within(sums[j] - checksums[j], limit));
        own.extend(wrong.map(|j| [i, j]).take(MOST_SUSPECTS - own.len()));
    })?;
    let mut suspects = step.all_gather(&Group::all(), &own)?.concat();
    suspects.sort_unstable();
    suspects.dedup();
    Ok(suspects)
}

/// SUMMA once more, for the given positions alone.
fn compute_again(step: &mut Step, process: &Process, at: &[[usize; 2]]) -> Result<Vec<f64>> {
    let mut sums = vec![0.0; at.len()];
    for panel in 0..process.layout.panels() {
        process.send_panel(step, panel)?;
        step.gsync()?;
        process.with_panel(step, panel, |[a, b]| {
            for (a, b) in a.rows().into_iter().zip(b.rows()) {
                sums.iter_mut().zip(at).for_each(|(sum, &[i, j])| *sum += a[i] * b[j]);
            }
        })?;
    }
    Ok(sums)
}
