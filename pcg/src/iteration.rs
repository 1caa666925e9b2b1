//! The conjugate gradient recurrence of Hestenes and Stiefel.
//!
//! ```text
//! p = z + βp      q = A·p      α = ρ / p·q
//! x = x + αp      r = r − αq   z = M⁻¹·r      β = r·z / ρ      ρ = r·z
//! ```
//!
//! The arithmetic is the textbook's; only its schedule differs. x is updated in the next iteration's pass over
//! p. Ranks exchange the halo of z, not of p, and turn their copies of p's halo themselves, so the exchange
//! rides on the reduction that gives β and an iteration synchronises twice.

use bytemuck::Zeroable;
use ftcore::{Array, Group, Op, Result, Step};

use crate::kernels::{dot, turn};
use crate::operator::Operand;
use crate::settings::Preconditioner;
use crate::simd::BLOCK;
use crate::state::{Cg, Product, Progress};

/// What completes an iteration's exchange of halos.
#[derive(Clone, Copy)]
pub(crate) enum Fence {
    /// The gsync that ends the step, which carries the reduction too.
    Close,
    Gsync,
}

impl Cg<'_> {
    pub fn iterate(&self, step: &mut Step, fence: Fence) -> Result<()> {
        let mut progress = *step.local(&self.progress)?;
        let [mut rho, mut squares, mut broken] = [0.0; 3];
        if step.rank().index() < step.ranks() {
            let mut curvature = [self.turn_and_multiply(step, &progress)?];
            step.all_reduce(&self.computing, &mut curvature, Op::Sum)?;
            [progress.curvature] = curvature;
            if progress.curvature > 0.0 && progress.curvature.is_finite() {
                progress.alpha = progress.rho / progress.curvature;
                [rho, squares] = self.descend(step, progress.alpha)?;
                let z = step.local(&self.z)?;
                self.halo.send(step, |row| z[row])?;
                step.inject_corruption(&mut step.local_mut(&self.x)?[..z.len()]);
            } else {
                (progress.alpha, broken) = (0.0, 1.0);
            }
        }
        let mut sums = [rho, squares, broken];
        match (fence, self.product) {
            (Fence::Close, _) => step.close_with(&mut sums, Op::Sum)?,
            (Fence::Gsync, Product::Closure(_)) => {
                step.all_reduce(&Group::all(), &mut sums, Op::Sum)?
            }
            (Fence::Gsync, _) => {
                step.gsync()?;
                step.all_reduce(&Group::all(), &mut sums, Op::Sum)?;
            }
        }
        [rho, squares, broken] = sums;
        if broken > 0.0 {
            *step.local_mut(&self.progress)? = Progress { broken: 1, ..progress };
            return Ok(());
        }
        progress.iteration += 1;
        progress.roundings += 1.0;
        (progress.beta, progress.rho) = (rho / progress.rho, rho);
        progress.running = self.relative(step, squares)?;
        {
            let (inbox, mut p) = (step.local(&self.halo.inbox)?, step.local_mut(&self.p)?);
            p.iter_mut()
                .rev()
                .zip(inbox.iter().rev())
                .for_each(|(p, z)| *p = z + progress.beta * *p);
        }
        self.record(step, progress)
    }

    /// Begins at iteration 0, from constant data alone.
    pub fn start(&self, step: &mut Step) -> Result<()> {
        {
            let (mut x, guess) = (step.local_mut(&self.x)?, step.local(&self.guess)?);
            x.fill(0.0);
            x[..guess.len()].copy_from_slice(&guess);
        }
        self.restart(step, Progress::zeroed())
    }

    /// Begins the recurrence anew from a settled x and its true residual, with the counts of `before`.
    pub fn restart(&self, step: &mut Step, before: Progress) -> Result<()> {
        step.local_mut(&self.p)?.fill(0.0);
        step.local_mut(&self.r)?.copy_from_slice(&step.local(&self.b)?);
        self.multiply_x(step)?;
        let [rho, squares] = self.descend(step, 1.0)?;
        let mut sums = [rho, squares, self.magnitude_squared(step)?];
        step.all_reduce(&Group::all(), &mut sums, Op::Sum)?;
        let running = self.relative(step, sums[1])?;
        let Progress { iteration, restarts, .. } = before;
        let (rho, magnitude) = (sums[0], sums[2].sqrt());
        self.record(
            step,
            Progress { iteration, restarts, rho, running, magnitude, ..Progress::zeroed() },
        )?;
        self.turn_halo(step)
    }

    /// Fetches the next direction's halo, which an iteration keeps up by itself.
    pub fn turn_halo(&self, step: &mut Step) -> Result<()> {
        {
            let (z, p, beta) =
                (step.local(&self.z)?, step.local(&self.p)?, step.local(&self.progress)?.beta);
            self.halo.send(step, |row| z[row] + beta * p[row])?;
        }
        self.halo.receive(step, &self.p)
    }

    /// Brings x up to date, which changes no later bit.
    pub fn settle(&self, step: &Step) -> Result<()> {
        let alpha = std::mem::take(&mut step.local_mut(&self.progress)?.alpha);
        if alpha != 0.0 {
            let (mut x, p) = (step.local_mut(&self.x)?, step.local(&self.p)?);
            x.iter_mut().zip(p.iter()).for_each(|(x, p)| *x += alpha * p);
        }
        Ok(())
    }

    /// z = M⁻¹·r, bit for bit as the iteration left it.
    pub fn precondition(&self, step: &Step) -> Result<()> {
        step.local_mut(&self.z)?.fill(0.0);
        self.descend(step, 0.0).map(drop)
    }

    /// z = A·x. Collective.
    pub fn multiply_x(&self, step: &mut Step) -> Result<()> {
        {
            let x = step.local(&self.x)?;
            self.halo.send(step, |row| x[row])?;
        }
        self.halo.receive(step, &self.x)?;
        self.multiply(step, &self.x)
    }

    /// z = A·`vector`, whose halo is in place.
    pub fn multiply(&self, step: &mut Step, vector: &Array<f64>) -> Result<()> {
        match self.product {
            Product::Stored => {
                let (vector, mut z) = (step.local(vector)?, step.local_mut(&self.z)?);
                let matrix = self.matrix.borrow(step)?;
                let blocks = z.chunks_mut(BLOCK).enumerate();
                blocks.for_each(|(block, z)| matrix.view().multiply(block, &vector, z));
            }
            Product::Operator(operator) => {
                let (vector, mut z) = (step.local(vector)?, step.local_mut(&self.z)?);
                let (rows, halo_columns) = (self.rows(step)?, &step.local(&self.halo.columns)?);
                let (own, halo) = vector.split_at(rows.len());
                let operand = Operand { first: rows.start, own, halo, halo_columns };
                if !rows.is_empty() {
                    operator.apply(rows, &operand, &mut z);
                }
            }
            // It gets copies, since it may wait for other ranks and no borrow can last that long.
            Product::Closure(apply) => {
                let vector = step.local(vector)?.to_vec();
                let mut product = vec![0.0; vector.len()];
                apply(step, &vector, &mut product)?;
                step.local_mut(&self.z)?.copy_from_slice(&product);
            }
        }
        Ok(())
    }

    /// This rank's part of ‖D^½·x‖² + ‖D^-½·b‖².
    pub fn magnitude_squared(&self, step: &Step) -> Result<f64> {
        let (x, b, inverse) =
            (step.local(&self.x)?, step.local(&self.b)?, step.local(&self.inverse_diagonal)?);
        let rows = x.iter().zip(&*b).zip(&*inverse);
        Ok(rows.map(|((x, b), inverse)| x / inverse * x + b * inverse * b).sum())
    }

    /// The norm whose square is given, over ‖b‖.
    pub fn relative(&self, step: &Step, squares: f64) -> Result<f64> {
        Ok(if squares == 0.0 { 0.0 } else { squares.sqrt() / step.local(&self.system)?.b_norm })
    }

    /// Moves x and p on, overwrites z with q = A·p, and returns this rank's part of p·q.
    fn turn_and_multiply(
        &self,
        step: &mut Step,
        &Progress { alpha, beta, .. }: &Progress,
    ) -> Result<f64> {
        let (mut x, mut p) = (step.local_mut(&self.x)?, step.local_mut(&self.p)?);
        let mut z = step.local_mut(&self.z)?;
        if matches!(self.product, Product::Stored) {
            let matrix = self.matrix.borrow(step)?;
            let (matrix, x, p, z) = (matrix.view(), &mut *x, &mut *p, &mut *z);
            return Ok(self.threads.run((step.threads(), z.len()), |kernels| {
                kernels.turn_and_multiply(matrix, (alpha, beta), x, p, z)
            }));
        }
        turn(alpha, beta, &mut x, &mut p, &z);
        drop((x, p, z));
        self.multiply(step, &self.p)?;
        let q = step.local(&self.z)?;
        Ok(dot(&step.local(&self.p)?[..q.len()], &q))
    }

    /// r -= α·q, where z holds q; then z = M⁻¹·r. Returns this rank's parts of r·z and r·r.
    fn descend(&self, step: &Step, alpha: f64) -> Result<[f64; 2]> {
        let (mut r, mut z) = (step.local_mut(&self.r)?, step.local_mut(&self.z)?);
        let inverse_diagonal = step.local(&self.inverse_diagonal)?;
        let scale = (self.preconditioner == Preconditioner::Jacobi).then_some(&*inverse_diagonal);
        let (r, z) = (&mut *r, &mut *z);
        let mut sums = self
            .threads
            .run((step.threads(), r.len()), |kernels| kernels.descend(alpha, r, z, scale));
        if self.preconditioner == Preconditioner::BlockCholesky {
            self.factors.solve(step, z)?;
            sums[0] = dot(r, z);
        }
        Ok(sums)
    }

    fn record(&self, step: &mut Step, progress: Progress) -> Result<()> {
        *step.local_mut(&self.progress)? = progress;
        if self.keeps_history {
            let at = progress.iteration as usize;
            if at >= step.local(&self.history)?.len() {
                step.resize_array(&self.history, (2 * at).max(64))?;
            }
            step.local_mut(&self.history)?[at] = progress.running;
        }
        Ok(())
    }
}
