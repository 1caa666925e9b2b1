//! Solves within the caller's steps.

use std::cell::RefCell;

use bytemuck::Zeroable;
use ftcore::ndarray::{Ix1, aview1};
use ftcore::{Group, Job, Step};
use slices::{Input, Output, refuse_checksum_ranks};

use crate::arrays::{require_finite, store};
use crate::audit::Next;
use crate::iteration::Fence;
use crate::outcome::Outcome;
use crate::rows::{Csr, Rows};
use crate::settings::{Preconditioner, Stop};
use crate::state::{Cg, Product};

/// Why a solve failed. `?` turns it into an [`ftcore::Error`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A breakdown, or the iteration limit, on all ranks alike. x is the last iterate.
    #[error("{reason}")]
    #[non_exhaustive]
    NotConverged {
        /// What stopped it.
        reason: String,
        /// How far it came.
        outcome: Outcome,
    },
    /// Bad arguments, or a call into `ftcore` failed. Pass it up: this is how a rollback reaches the loop.
    #[error(transparent)]
    Job(#[from] ftcore::Error),
}

impl From<Error> for ftcore::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Job(error) => error,
            Error::NotConverged { reason, .. } => Self::program(reason),
        }
    }
}

/// Solves systems with a sparse matrix, any number of times, within the caller's steps.
///
/// The matrix and its preconditioner are protected state. The vectors of a solve exist only while it runs,
/// so no checkpoint holds them. Ranks have consecutive rows, any number each, in the order of the ranks.
///
/// ```
/// use ftcore::{Options, Phase, sim::Sim};
/// use pcg::{Csr, Preconditioner, Solver, Stop};
///
/// Sim::new(Options::new(2)).check(|job| {
///     let solver = Solver::new(job, "pair", Preconditioner::Jacobi)?;
///     let u = job.array_from("u", &[1.0])?;
///     job.phases(3, |step| match step.phase() {
///         Phase::Setup => {
///             let me = step.rank().index();
///             solver.set_matrix(step, &Csr::new(&[0, 2], &[me, 1 - me], &[3.0, -1.0]))
///         }
///         Phase::Step(index) => {
///             solver.solve(step, &u, &u, Stop::at(1e-12))?;
///             assert!((step.local(&u)?[0] - 0.5_f64.powi(index as i32 + 1)).abs() < 1e-12);
///             Ok(())
///         }
///         _ => Ok(()),
///     })
/// })?;
/// # Ok::<(), ftcore::Error>(())
/// ```
pub struct Solver(Cg<'static>);

impl Solver {
    /// Declares a solver in the job's set-up code, under a name of its own.
    pub fn new(job: &mut Job, name: &str, preconditioner: Preconditioner) -> ftcore::Result<Self> {
        refuse_checksum_ranks(job, "pcg::Solver")?;
        Cg::declare(job, &format!("{name}."), preconditioner).map(Self)
    }

    /// Copies this rank's rows of a symmetric positive definite A, in place of any before. Collective.
    pub fn set_matrix(&self, step: &mut Step, matrix: &Csr) -> ftcore::Result<()> {
        set_bounds(step, &self.0, matrix.rows())?;
        let rows = Rows::from_csr(self.0.rows(step)?.start, matrix)?;
        self.0.set_rows(step, &rows)
    }

    /// Solves A·x = b, starting from the given `x`. Both are this rank's rows, and may be the same
    /// protected array. Collective.
    pub fn solve(
        &self,
        step: &mut Step,
        b: impl Input<f64>,
        x: impl Output<f64>,
        stop: Stop,
    ) -> Result<Outcome, Error> {
        if step.local(&self.0.bounds)?.is_empty() {
            return Err(ftcore::Error::program("a solve needs set_matrix first").into());
        }
        run(step, &Cg { stop, ..self.0.clone() }, b, x)
    }
}

/// As [`Solver`], for a matrix that is given by a closure and never stored.
pub struct MatrixFree(Cg<'static>);

impl MatrixFree {
    /// Declares a solver in the job's set-up code, under a name of its own.
    pub fn new(job: &mut Job, name: &str) -> ftcore::Result<Self> {
        refuse_checksum_ranks(job, "pcg::MatrixFree")?;
        Cg::declare(job, &format!("{name}."), Preconditioner::Jacobi).map(Self)
    }

    /// Solves A·x = b, starting from the given `x`. All vectors are this rank's rows. Collective.
    ///
    /// `apply(step, v, y)` overwrites `y` with A·v. All ranks call it together, so it may communicate
    /// and call other routines. `diagonal` is A's, or a positive estimate: it is the preconditioner, and
    /// gives the scale of rounding errors.
    pub fn solve(
        &self,
        step: &mut Step,
        apply: impl FnMut(&mut Step, &[f64], &mut [f64]) -> ftcore::Result<()>,
        diagonal: impl Input<f64>,
        b: impl Input<f64>,
        x: impl Output<f64>,
        stop: Stop,
    ) -> Result<Outcome, Error> {
        let rows = diagonal.lend(step, |view| view.len())?;
        set_bounds(step, &self.0, rows)?;
        let diagonal = diagonal.read(step, ("the diagonal", Ix1(rows)), |view| view.to_vec())?;
        self.0.set_diagonal(step, &diagonal, 0)?;
        let apply = RefCell::new(apply);
        let apply = |step: &mut Step, v: &[f64], y: &mut [f64]| apply.borrow_mut()(step, v, y);
        let solved =
            run(step, &Cg { stop, product: Product::Closure(&apply), ..self.0.clone() }, b, x);
        step.resize_array(&self.0.inverse_diagonal, 0)?;
        solved
    }
}

fn set_bounds(step: &mut Step, cg: &Cg, rows: usize) -> ftcore::Result<()> {
    let mut bounds = vec![0];
    for count in step.all_gather(&Group::all(), &[rows])? {
        bounds.push(bounds[bounds.len() - 1] + count.iter().sum::<usize>());
    }
    store(step, &cg.bounds, &bounds)
}

fn run(
    step: &mut Step,
    cg: &Cg,
    b: impl Input<f64>,
    mut x: impl Output<f64>,
) -> Result<Outcome, Error> {
    cg.stop.check()?;
    let rows = cg.rows(step)?;
    let b = b.read(step, ("b", Ix1(rows.len())), |view| view.to_vec())?;
    let guess = x.read(step, ("x", Ix1(rows.len())), |view| view.to_vec())?;
    require_finite(&b, "b", rows.start)?;
    require_finite(&guess, "x", rows.start)?;
    cg.allocate(step)?;
    cg.set_vectors(step, b, guess)?;
    *step.local_mut(&cg.alarms)? = Zeroable::zeroed();

    cg.start(step)?;
    loop {
        match cg.next(step, false)? {
            Next::Iterate => cg.iterate(step, Fence::Gsync)?,
            Next::Undo => cg.start(step)?,
            Next::Stop => break,
        }
    }
    let ended = cg.conclude(step)?;
    x.write(step, ("x", Ix1(rows.len())), |mut view| view.assign(&aview1(&ended.x)))?;
    for vector in [&cg.b, &cg.guess, &cg.x, &cg.p, &cg.r, &cg.z] {
        step.resize_array(vector, 0)?;
    }
    match ended.failure {
        None => Ok(ended.outcome),
        Some(reason) => Err(Error::NotConverged { reason, outcome: ended.outcome }),
    }
}
