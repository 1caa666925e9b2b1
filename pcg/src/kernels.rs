//! The two passes over memory that make an iteration.
//!
//! Both are bound by memory, so each reads an array once and asks for it ahead of time. Sums are formed within
//! fixed runs of rows and then over them in order, and nothing is fused into a multiply-add, so neither the
//! number of threads nor the processor changes a bit.

use std::cell::RefCell;
use std::hint::black_box;
use std::sync::Arc;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::simd::{BLOCK, LANES, prefetch, vectorised};
use crate::sliced::View;

/// The rows that are worth handing to another thread.
const TASK: usize = 1 << 14;

/// How many elements ahead of their use the vectors are requested.
const AHEAD: usize = 192;

#[inline(always)]
pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        (0..LANES).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    a_rest.iter().zip(b_rest).fold(total(sums), |sum, (a, b)| sum + a * b)
}

/// x += αp, then p = z + βp, over the length of `z`.
#[inline(always)]
pub(crate) fn turn(alpha: f64, beta: f64, x: &mut [f64], p: &mut [f64], z: &[f64]) {
    let (x, x_rest) = x[..z.len()].as_chunks_mut::<LANES>();
    let (p, p_rest) = p[..z.len()].as_chunks_mut::<LANES>();
    let (z, z_rest) = z.as_chunks::<LANES>();
    let turn = |x: &mut [f64], p: &mut [f64], z: &[f64]| {
        for ((x, p), z) in x.iter_mut().zip(p).zip(z) {
            *x += alpha * *p;
            *p = z + beta * *p;
        }
    };
    for ((x, p), z) in x.iter_mut().zip(p).zip(z) {
        for line in [&*x, &*p, z] {
            prefetch(line, AHEAD / LANES);
        }
        turn(x, p, z);
    }
    turn(x_rest, p_rest, z_rest);
}

/// Sets a block of q = A·p, and returns its part of p·q.
#[inline(always)]
fn multiply(matrix: View, block: usize, p: &[f64], q: &mut [f64]) -> f64 {
    matrix.multiply(block, p, q);
    dot(&p[block * BLOCK..][..q.len()], q)
}

/// r -= αq, then q = r times `scale`. Returns r·q and r·r.
#[inline(always)]
fn descend(alpha: f64, r: &mut [f64], q: &mut [f64], scale: &[f64]) -> [f64; 2] {
    let (scale, scale_rest) = scale[..r.len()].as_chunks::<LANES>();
    let ((r, r_rest), (q, q_rest)) = (r.as_chunks_mut::<LANES>(), q.as_chunks_mut::<LANES>());
    let (mut products, mut squares) = ([0.0; LANES], [0.0; LANES]);
    for ((r, q), scale) in r.iter_mut().zip(q).zip(scale) {
        for line in [&*r, &*q, scale] {
            prefetch(line, AHEAD / LANES);
        }
        *r = std::array::from_fn(|lane| r[lane] - alpha * q[lane]);
        *q = std::array::from_fn(|lane| r[lane] * scale[lane]);
        products = std::array::from_fn(|lane| products[lane] + r[lane] * q[lane]);
        squares = std::array::from_fn(|lane| squares[lane] + r[lane] * r[lane]);
    }
    for ((r, q), scale) in r_rest.iter_mut().zip(&mut *q_rest).zip(scale_rest) {
        *r -= alpha * *q;
        *q = *r * scale;
    }
    // Seeing the two sums side by side, the compiler would shuffle them together in every round above.
    let (products, squares) = (black_box(products), black_box(squares));
    [total(products) + dot(r_rest, q_rest), total(squares) + dot(r_rest, r_rest)]
}

/// Adds lanes that lie apart first, as vector registers do.
#[inline(always)]
fn total([a, b, c, d, e, f, g, h]: [f64; LANES]) -> f64 {
    ((a + e) + (c + g)) + ((b + f) + (d + h))
}

/// The threads that the kernels run on.
#[derive(Clone)]
pub(crate) struct Threads {
    /// Those of rayon's global pool.
    own: usize,
    /// A larger pool, while a replay has the cores of the ranks that sleep.
    borrowed: RefCell<Option<Arc<ThreadPool>>>,
}

impl Threads {
    pub fn new(own: usize) -> Self {
        Self { own, borrowed: RefCell::default() }
    }

    /// Runs `work` over so many `rows` on as many as `threads`.
    pub fn run<T: Send>(
        &self,
        (threads, rows): (usize, usize),
        work: impl FnOnce(Kernels) -> T + Send,
    ) -> T {
        let mut borrowed = self.borrowed.borrow_mut();
        let threaded = Kernels { threaded: true };
        if threads <= self.own || !threaded.splits(rows) {
            *borrowed = None;
        } else if borrowed.is_none() {
            // Without a pool the replay is only slower.
            *borrowed = ThreadPoolBuilder::new().num_threads(threads).build().ok().map(Arc::new);
        }
        match &*borrowed {
            Some(pool) => pool.install(|| work(threaded)),
            None => work(Kernels { threaded: self.own > 1 }),
        }
    }
}

/// Whether the kernels use rayon's threads.
#[derive(Clone, Copy)]
pub(crate) struct Kernels {
    threaded: bool,
}

impl Kernels {
    fn splits(self, rows: usize) -> bool {
        self.threaded && rows >= 2 * TASK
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
        if self.splits(rows) {
            let tasks = x.par_chunks_mut(TASK).zip(p.par_chunks_mut(TASK));
            tasks.zip(z.par_chunks(TASK)).for_each(|((x, p), z)| turn(alpha, beta, x, p, z));
            let blocks = z.par_chunks_mut(BLOCK).enumerate().with_min_len(TASK / BLOCK);
            let products = blocks.map(|(block, q)| {
                vectorised(
                    #[inline(always)]
                    || multiply(matrix, block, p, q),
                )
            });
            return products.collect::<Vec<_>>().iter().sum();
        }
        vectorised(
            #[inline(always)]
            || {
                let (mut turned, mut product) = (0, 0.0);
                for block in 0..rows.div_ceil(BLOCK) {
                    let reach = matrix.reach(block).max(turned);
                    turn(alpha, beta, &mut x[turned..], &mut p[turned..], &z[turned..reach]);
                    turned = reach;
                    product += multiply(
                        matrix,
                        block,
                        p,
                        &mut z[block * BLOCK..rows.min((block + 1) * BLOCK)],
                    );
                }
                product
            },
        )
    }

    /// r -= αq, then overwrites `q` with z: r times `scale`, or r itself. Returns r·z and r·r.
    pub fn descend(
        self,
        alpha: f64,
        r: &mut [f64],
        q: &mut [f64],
        scale: Option<&[f64]>,
    ) -> [f64; 2] {
        static ONES: [f64; TASK] = [1.0; TASK];
        let descend = |(task, (r, q)): (usize, (&mut [f64], &mut [f64]))| {
            let scale = scale.map_or(&ONES[..], |scale| &scale[task * TASK..]);
            vectorised(
                #[inline(always)]
                || descend(alpha, r, q, scale),
            )
        };
        let add = |sums: [f64; 2], task: [f64; 2]| [sums[0] + task[0], sums[1] + task[1]];
        if self.splits(r.len()) {
            let tasks = r.par_chunks_mut(TASK).zip(q.par_chunks_mut(TASK)).enumerate();
            return tasks.map(descend).collect::<Vec<_>>().into_iter().fold([0.0; 2], add);
        }
        r.chunks_mut(TASK).zip(q.chunks_mut(TASK)).enumerate().map(descend).fold([0.0; 2], add)
    }
}
