//! Verification by random vectors: the result times x must be αA(Bx) + βCx.
//!
//! The right-hand side is computed from the input as it was read, before any failure, with neither
//! checksums nor BLAS. So a wrong rebuild of A or B cannot vouch for the product that it led to.

use ftcore::{Group, Op, Result, Step};

use crate::layout::Line;
use crate::output::for_each_row;
use crate::process::{PROBES, Process};
use crate::random::uniform;
use crate::scales::{Scales, reciprocal};

/// The first probe weighs all columns alike. The second is divided by the scales of the columns, and
/// sees errors in small ones.
type Probes = [f64; PROBES];

/// A bound on the relative rounding error of a sum of `terms` products.
pub(crate) fn rounding(terms: usize, amplification: f64) -> f64 {
    (terms as f64 + 16.0) * f64::EPSILON * amplification
}

/// Whether an error is small enough. NaN never is.
pub(crate) fn within(error: f64, limit: f64) -> bool {
    error.abs() <= limit
}

/// Computes αA(Bx) + βCx, and keeps it on every process.
pub(crate) fn predict(step: &mut Step, process: &Process, scales: &Scales) -> Result<()> {
    let shape = process.layout.shape;
    let (rows, x) = (process.outer(Line::Column), own_probes(process, scales));

    let mut bx = vec![Probes::default(); shape.k];
    let inner = process.inner(Line::Column);
    for (row, &k) in step.local(&process.b.elements)?.chunks(process.width()).zip(&inner) {
        bx[k] = dot(row, &x);
    }
    step.all_reduce(&Group::all(), bx.as_flattened_mut(), Op::Sum)?;

    let mut abx = vec![Probes::default(); rows.len()];
    let inner = process.inner(Line::Row);
    for (column, &k) in step.local(&process.a.elements)?.chunks(process.a.width).zip(&inner) {
        abx.iter_mut().zip(column).for_each(|(sum, &a)| add(sum, a, bx[k]));
    }
    let mut expected = vec![Probes::default(); shape.m];
    if process.alpha != 0.0 {
        rows.iter().zip(abx).for_each(|(&i, abx)| add(&mut expected[i], process.alpha, abx));
    }
    for (row, &i) in step.local(&process.addend)?.chunks(process.width()).zip(&rows) {
        add(&mut expected[i], process.beta, dot(row, &x));
    }
    step.all_reduce(&Group::all(), expected.as_flattened_mut(), Op::Sum)?;
    step.local_mut(&process.expected)?.copy_from_slice(expected.as_flattened());
    Ok(())
}

/// The error of each row of the result times x, relative to the size of that row's terms. It is
/// infinite if the row is not finite, and the same on all processes.
pub(crate) fn measure(step: &mut Step, process: &Process, scales: &Scales) -> Result<Vec<f64>> {
    let x = own_probes(process, scales);
    let mut found = vec![Probes::default(); process.layout.shape.m];
    for_each_row(step, process, |i, row| found[i] = dot(row, &x))?;
    step.all_reduce(&Group::all(), found.as_flattened_mut(), Op::Sum)?;

    let (mut norm, mut scaled_norm) = (Probes::default(), Probes::default());
    for (j, &scale) in scales.columns.iter().enumerate() {
        let magnitudes = probes(j, scales).map(f64::abs);
        add(&mut norm, 1.0, magnitudes);
        add(&mut scaled_norm, scale, magnitudes);
    }
    let (alpha, beta) = (process.alpha.abs(), process.beta.abs());
    let expected = step.local(&process.expected)?;
    let mut errors = vec![0.0_f64; found.len()];
    for (i, (found, expected)) in found.iter().zip(expected.chunks(PROBES)).enumerate() {
        // Below the smallest normal number, rounding errors are absolute.
        let mut size = norm.map(|norm| f64::MIN_POSITIVE * (1.0 + alpha + beta) * (1.0 + norm));
        add(&mut size, alpha * scales.rows[i], scaled_norm);
        add(&mut size, beta * scales.addend[i], norm);
        // The second probe can overflow where the result does not.
        for probe in (0..PROBES).filter(|&probe| probe == 0 || size[probe].is_finite()) {
            let error = (found[probe] - expected[probe]).abs() / size[probe].min(f64::MAX);
            errors[i] = errors[i].max(if error.is_nan() { f64::INFINITY } else { error });
        }
    }
    Ok(errors)
}

/// Element `j` of the probes. None is near zero, where it would hide an error, and they are small
/// enough for a finite row times the first to be finite.
fn probes(j: usize, scales: &Scales) -> Probes {
    [(0, 1.0), (1, reciprocal(scales.columns[j]))].map(|(probe, factor)| {
        let random = uniform(u64::MAX, probe, j);
        (random + random.signum()) * 0.5 / scales.columns.len() as f64 * factor
    })
}

fn own_probes(process: &Process, scales: &Scales) -> Vec<Probes> {
    process.outer(Line::Row).into_iter().map(|j| probes(j, scales)).collect()
}

fn add(sum: &mut Probes, factor: f64, term: Probes) {
    sum.iter_mut().zip(term).for_each(|(sum, term)| *sum += factor * term);
}

fn dot(row: &[f64], x: &[Probes]) -> Probes {
    let mut sum = Probes::default();
    row.iter().zip(x).for_each(|(&element, &x)| add(&mut sum, element, x));
    sum
}
