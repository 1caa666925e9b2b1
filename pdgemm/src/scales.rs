//! The magnitudes of the rows and columns of the result.
//!
//! With d_k = max_j |B_kj|, let r_i ≥ Σ_k |A_ik|·d_k and c_j ≥ max_k |B_kj| / d_k. Then
//! Σ_k |A_ik|·|B_kj| ≤ r_i·c_j, however the rows, the columns and the inner dimension are scaled.
//! Checksums add rows divided by r and columns divided by c, so that a large one does not drown a
//! small one, and every tolerance is a multiple of r_i·c_j.

use ftcore::{Group, Op, Result, Step};

use crate::layout::Line;
use crate::process::Process;

/// Powers of two, by which scaling is exact, or 0 for a row or column that is exactly zero.
pub(crate) struct Scales {
    /// r, for every row of AB.
    pub rows: Vec<f64>,
    /// c, for every column of AB.
    pub columns: Vec<f64>,
    /// A bound on the elements in every row of the given C.
    pub addend: Vec<f64>,
    /// d, for every inner index, if A is summed along its rows.
    pub inner: Vec<f64>,
}

impl Scales {
    /// Measures the input, and keeps the scales on every process.
    pub fn measure(step: &mut Step, process: &Process) -> Result<()> {
        let shape = process.layout.shape;
        let (rows, columns) = (process.outer(Line::Column), process.outer(Line::Row));
        let (inner_a, inner_b) = (process.inner(Line::Row), process.inner(Line::Column));

        let mut inner = vec![0.0; shape.k];
        for (row, &k) in step.local(&process.b.elements)?.chunks(process.width()).zip(&inner_b) {
            inner[k] = power_of_two(largest(row));
        }
        step.all_reduce(&Group::all(), &mut inner, Op::Max)?;

        let mut sums = vec![0.0; rows.len()];
        for (column, &k) in step.local(&process.a.elements)?.chunks(process.a.width).zip(&inner_a) {
            sums.iter_mut().zip(column).for_each(|(sum, a)| *sum += a.abs() * inner[k]);
        }
        let mut maxima = vec![0.0_f64; columns.len()];
        for (row, &k) in step.local(&process.b.elements)?.chunks(process.width()).zip(&inner_b) {
            let factor = reciprocal(inner[k]);
            maxima.iter_mut().zip(row).for_each(|(max, b)| *max = max.max(b.abs() * factor));
        }

        let mut scales = vec![0.0; 2 * shape.m + shape.n];
        let (summed, maximal) = scales.split_at_mut(shape.m);
        rows.iter().zip(sums).for_each(|(&i, sum)| summed[i] = sum);
        columns.iter().zip(maxima).for_each(|(&j, max)| maximal[j] = max);
        for (row, &i) in step.local(&process.addend)?.chunks(process.width()).zip(&rows) {
            maximal[shape.n + i] = largest(row);
        }
        step.all_reduce(&Group::all(), summed, Op::Sum)?;
        step.all_reduce(&Group::all(), maximal, Op::Max)?;
        scales.extend(inner);
        let mut kept = step.local_mut(&process.scales)?;
        kept.iter_mut().zip(scales).for_each(|(kept, scale)| *kept = power_of_two(scale));
        Ok(())
    }

    /// The scales that [`Self::measure`] kept.
    pub fn load(step: &Step, process: &Process) -> Result<Self> {
        let scales = step.local(&process.scales)?;
        let (rows, rest) = scales.split_at(process.layout.shape.m);
        let (columns, rest) = rest.split_at(process.layout.shape.n);
        let (addend, inner) = rest.split_at(process.layout.shape.m);
        let [rows, columns, addend, inner] = [rows, columns, addend, inner].map(<[f64]>::to_vec);
        Ok(Self { rows, columns, addend, inner })
    }

    /// Whether parts of AB are so small that they underflow, though their checksums do not.
    pub fn underflow(&self) -> bool {
        let least = |scales: &[f64]| {
            scales.iter().copied().filter(|&scale| scale > 0.0).fold(f64::MAX, f64::min)
        };
        least(&self.rows) * least(&self.columns) < f64::MIN_POSITIVE / f64::EPSILON
    }
}

/// This process's share of scales that are dealt out along `line`, padded with zeros. A checksum
/// is stored as it was summed, and has `of_checksum` throughout.
pub(crate) fn share(process: &Process, line: Line, scales: &[f64], of_checksum: f64) -> Vec<f64> {
    let (layout, member) = (&process.layout, line.member(process.place));
    let mut own: Vec<f64> = layout.outer(line).indices(member).iter().map(|&i| scales[i]).collect();
    own.resize(layout.padded(line), if member < layout.data(line) { 0.0 } else { of_checksum });
    own
}

/// The factor that undoes a scale. Whatever has the scale 0 is zero, and any factor will do.
pub(crate) fn reciprocal(scale: f64) -> f64 {
    if scale == 0.0 { 1.0 } else { 1.0 / scale }
}

fn largest(elements: &[f64]) -> f64 {
    elements.iter().fold(0.0, |max, x| if x.abs() > max { x.abs() } else { max })
}

/// Rounds up to a power of two whose reciprocal is finite.
fn power_of_two(x: f64) -> f64 {
    const FRACTION: u64 = (1 << 52) - 1;
    f64::from_bits((x.min(f64::MAX / 2.0).to_bits() + FRACTION) & !FRACTION)
}
