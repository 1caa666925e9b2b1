//! A Cauchy code over GF(2^16), whose first parity is a plain XOR.
//!
//! Every square part of a Cauchy matrix is invertible, so any `m` pieces of a stripe can be
//! rebuilt from the others. The field is `reed-solomon-simd`'s. Its encoder is not used,
//! because it needs a whole stripe at once, while parity here is updated with whichever
//! members' blocks have changed.

use reed_solomon_simd::engine::{GF_MODULUS, tables};

/// An element of the field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Coefficient(pub u16);

impl Coefficient {
    const ZERO: Self = Self(0);
    pub(super) const ONE: Self = Self(1);

    /// The weight of data piece `data` in parity `parity`.
    pub fn weight(parity: usize, data: usize) -> Self {
        if parity == 0 {
            return Self::ONE;
        }
        // 1 / (x + y) with the xs below 2^15 and the ys above, each column scaled by its first row.
        let y = 0x8000 | data as u16;
        Self(y).times(Self(y ^ parity as u16).inverse())
    }

    pub(super) fn log(self) -> u16 {
        tables::get_exp_log().log[usize::from(self.0)]
    }

    fn plus(self, other: Self) -> Self {
        Self(self.0 ^ other.0)
    }

    pub(super) fn times(self, other: Self) -> Self {
        if other == Self::ZERO {
            return Self::ZERO;
        }
        let field = tables::get_exp_log();
        Self(tables::mul(self.0, other.log(), &field.exp, &field.log))
    }

    fn inverse(self) -> Self {
        Self(tables::get_exp_log().exp[usize::from(GF_MODULUS - self.log())])
    }
}

/// The coefficients, over all `data` pieces and then all `parities`, whose sum is the piece
/// `wanted`, which is among the `lost`. Those get zero. `None` if too many are lost.
pub(super) fn recipe(
    data: usize,
    parities: usize,
    lost: &[usize],
    wanted: usize,
) -> Option<Vec<Coefficient>> {
    let unknowns: Vec<usize> = lost.iter().copied().filter(|&piece| piece < data).collect();
    // Each row says that a parity plus its weighted data is zero.
    let mut rows: Vec<Vec<Coefficient>> = (0..parities)
        .filter(|parity| !lost.contains(&(data + parity)))
        .take(unknowns.len())
        .map(|parity| {
            let weights = (0..data).map(|piece| Coefficient::weight(parity, piece));
            weights.chain((0..parities).map(|p| Coefficient(u16::from(p == parity)))).collect()
        })
        .collect();
    if rows.len() < unknowns.len() {
        return None;
    }
    // Gauss-Jordan elimination. No pivot is zero, since every leading minor is invertible.
    for (index, &unknown) in unknowns.iter().enumerate() {
        let scale = rows[index][unknown].inverse();
        let pivot: Vec<_> = rows[index].iter().map(|c| c.times(scale)).collect();
        for row in &mut rows {
            let factor = row[unknown];
            row.iter_mut().zip(&pivot).for_each(|(c, p)| *c = c.plus(p.times(factor)));
        }
        rows[index] = pivot;
    }
    if let Some(parity) = wanted.checked_sub(data) {
        // Its own weights, with each lost piece replaced by the row that gives it.
        let weight = |piece| {
            if piece < data { Coefficient::weight(parity, piece) } else { Coefficient::ZERO }
        };
        let mut sum: Vec<_> = (0..data + parities).map(weight).collect();
        for (&unknown, row) in unknowns.iter().zip(&rows) {
            let factor = sum[unknown];
            sum.iter_mut().zip(row).for_each(|(c, r)| *c = c.plus(r.times(factor)));
        }
        return Some(sum);
    }
    let mut row = rows.swap_remove(unknowns.iter().position(|&piece| piece == wanted)?);
    row[wanted] = Coefficient::ZERO;
    Some(row)
}
