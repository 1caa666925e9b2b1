//! Finding and correcting silently corrupted elements of the product.
//!
//! The checksums along the process rows name the positions within a block where something is
//! wrong. Lost blocks are rebuilt down the columns, so this holds even after a rebuild has copied
//! an error. Every process then computes its element at those positions again. That tells which
//! of them was wrong, and leaves it with none of a checksum's rounding errors.

use ftcore::{Group, Result, Step};

use crate::code::{Coded, Plan};
use crate::layout::Line;
use crate::process::Process;
use crate::residual::{rounding, within};
use crate::scales::{Scales, share};
use crate::summa;

/// The most positions that one checksum process reports. Damage on a larger scale is left for the
/// residual to reject.
const MOST_SUSPECTS: usize = 1024;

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

/// Checks the finished product against its checksums and corrects it.
pub(crate) fn correct(step: &mut Step, process: &Process, scales: &Scales) -> Result<()> {
    let Process { layout, .. } = process;
    let tolerance = rounding(layout.shape.k, step.local(&process.progress)?.amplification);
    let rows = share(process, Line::Column, &scales.rows, layout.grid.rows as f64);
    let columns = share(process, Line::Row, &scales.columns, layout.grid.columns as f64);

    let suspects = find_suspects(step, process, scales, &rows, tolerance)?;
    if suspects.is_empty() {
        return Ok(());
    }
    let fresh = compute_again(step, process, &suspects)?;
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
    row_scales: &[f64],
    tolerance: f64,
) -> Result<Vec<[usize; 2]>> {
    let layout = &process.layout;
    let checksums: Vec<_> = layout.places().filter(|at| at.column >= layout.grid.columns).collect();
    let plan = Plan::new(layout, Line::Row, layout.members(Line::Column), &checksums)?;
    let product = Coded::result(process, process.product, Line::Row, &scales.columns);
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
        summa::send(step, process, panel)?;
        step.gsync()?;
        summa::with_panel(step, process, panel, |a, b| {
            for (a, b) in a.chunks(process.a.width).zip(b.chunks(process.b.width)) {
                sums.iter_mut().zip(at).for_each(|(sum, &[i, j])| *sum += a[i] * b[j]);
            }
        })?;
    }
    Ok(sums)
}
