//! The two passes over memory that make an iteration.
//!
//! Both work a block at a time, so that what one operation wrote is in the first-level cache for the next.
//! Sums are formed within blocks and then over them in order, so the number of threads changes no bit.

use rayon::prelude::*;

use crate::sliced::View;

/// The rows in a slice of the matrix, and the partial sums of a dot product.
pub(crate) const LANES: usize = 8;

/// The rows in a block.
pub(crate) const BLOCK: usize = 256;

/// The blocks that are worth handing to another thread.
const TASK: usize = 64;

pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        (0..LANES).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    a_rest.iter().zip(b_rest).map(|(a, b)| a * b).chain(sums).sum()
}

/// x += αp, then p = z + βp, over the length of `z`.
pub(crate) fn turn(alpha: f64, beta: f64, x: &mut [f64], p: &mut [f64], z: &[f64]) {
    for ((x, p), z) in x.iter_mut().zip(p).zip(z) {
        *x += alpha * *p;
        *p = z + beta * *p;
    }
}

/// Whether the kernels use rayon's threads.
#[derive(Clone, Copy)]
pub(crate) struct Kernels {
    pub threaded: bool,
}

impl Kernels {
    fn splits(self, rows: usize) -> bool {
        self.threaded && rows >= 2 * TASK * BLOCK
    }

    /// [`turn`]s, overwrites `z` with q = A·p and returns p·q. The halo of `p` must have turned already.
    ///
    /// On one thread p turns just ahead of the rows that read it. Since that is never behind the rows being
    /// written, each element of z is used before q takes its place.
    pub fn turn_and_multiply(
        self,
        matrix: View,
        (alpha, beta): (f64, f64),
        x: &mut [f64],
        p: &mut [f64],
        z: &mut [f64],
    ) -> f64 {
        let rows = z.len();
        let multiply = |block: usize, p: &[f64], q: &mut [f64]| {
            matrix.multiply(block, p, q);
            dot(&p[block * BLOCK..][..q.len()], q)
        };
        if self.splits(rows) {
            let tasks = x.par_chunks_mut(TASK * BLOCK).zip(p.par_chunks_mut(TASK * BLOCK));
            tasks
                .zip(z.par_chunks(TASK * BLOCK))
                .for_each(|((x, p), z)| turn(alpha, beta, x, p, z));
            let blocks = z.par_chunks_mut(BLOCK).enumerate().with_min_len(TASK);
            return blocks.map(|(block, q)| multiply(block, p, q)).collect::<Vec<_>>().iter().sum();
        }
        let mut turned = 0;
        let blocks = (0..rows.div_ceil(BLOCK)).map(|block| {
            let reach = matrix.reach(block).max(turned);
            turn(alpha, beta, &mut x[turned..], &mut p[turned..], &z[turned..reach]);
            turned = reach;
            multiply(block, p, &mut z[block * BLOCK..rows.min((block + 1) * BLOCK)])
        });
        blocks.sum()
    }

    /// r -= αq, then overwrites `q` with z: r times `scale`, or r itself. Returns r·z and r·r.
    pub fn descend(
        self,
        alpha: f64,
        r: &mut [f64],
        q: &mut [f64],
        scale: Option<&[f64]>,
    ) -> [f64; 2] {
        let descend = |(block, (r, q)): (usize, (&mut [f64], &mut [f64]))| {
            let scale = scale.map_or(&[1.0; BLOCK][..], |scale| &scale[block * BLOCK..]);
            for ((r, q), scale) in r.iter_mut().zip(&mut *q).zip(scale) {
                *r -= alpha * *q;
                *q = *r * scale;
            }
            [dot(r, q), dot(r, r)]
        };
        let add = |sums: [f64; 2], block: [f64; 2]| [sums[0] + block[0], sums[1] + block[1]];
        if self.splits(r.len()) {
            let blocks =
                r.par_chunks_mut(BLOCK).zip(q.par_chunks_mut(BLOCK)).enumerate().with_min_len(TASK);
            return blocks.map(descend).collect::<Vec<_>>().into_iter().fold([0.0; 2], add);
        }
        r.chunks_mut(BLOCK).zip(q.chunks_mut(BLOCK)).enumerate().map(descend).fold([0.0; 2], add)
    }
}
