//! A dye drifts through a periodic box, spreads, and is absorbed: u_t + c·∇u = κ∆u − σ(x)u.
//!
//! Each step first shifts u in its spectrum, by two FFTs. It then takes a backward Euler step of the
//! rest, by conjugate gradients. `reference.py` does the same in NumPy.
//!
//!     cargo build --release
//!     ftrma run -n 4 --interval 5 --kill 2@12 --json -- target/release/advection

use std::f64::consts::TAU;

use fft3d::{Complex64, Fft, Part, Size};
use ftcore::ndarray::{Array3, Ix3};
use ftcore::{Error, Group, Job, NdArray, Op, Phase, Result, Step};
use pcg::{Csr, Preconditioner, Solver, Stop};

/// The points along z, y and x.
const GRID: [usize; 3] = [8, 10, 24];
/// How far the dye drifts in a step, in points.
const DRIFT: [f64; 3] = [0.1, -0.25, 0.6];
/// κ times the step, over the square of the spacing.
const DIFFUSION: f64 = 0.05;
const STEPS: u64 = 20;

fn main() -> std::process::ExitCode {
    ftcore::main(advect)
}

/// Runs one rank.
pub fn advect(job: &mut Job) -> Result<()> {
    let size = Size::new(GRID[2], GRID[1], GRID[0]).map_err(Error::input)?;
    let mut fft = Fft::new(job, "drift", size)?;
    let solver = Solver::new(job, "diffusion", Preconditioner::Jacobi)?;
    let (part, modes) = (fft.field(), fft.spectrum());
    let dye =
        job.ndarray("dye", &Array3::from_shape_fn(part.shape(), |at| blob(part.position(at))))?;

    // These need no protection: the first is constant, and a step writes the others before it reads them.
    let shifts = Array3::from_shape_fn(modes.shape(), |at| shift(modes.position(at)));
    let mut field = Array3::<Complex64>::zeros(part.shape());
    let mut spectrum = Array3::<Complex64>::zeros(modes.shape());

    job.phases(STEPS, |step| match step.phase() {
        Phase::Setup => set_matrix(step, &solver, &part),
        Phase::Step(_) => {
            field.zip_mut_with(&*step.view(&dye)?, |to, &dye| *to = dye.into());
            fft.forward(step, &field, &mut spectrum)?;
            spectrum *= &shifts;
            fft.inverse(step, &spectrum, &mut field)?;
            step.view_mut(&dye)?.zip_mut_with(&field, |dye, from| *dye = from.re);

            solver.solve(step, &dye, &dye, Stop::at(1e-13))?;
            Ok(())
        }
        Phase::Finish => report(step, &dye, &part),
        Phase::Repair => Err(Error::beyond_repair("the dye has no checksums")),
    })
}

fn blob(at: [usize; 3]) -> f64 {
    (0..3).map(|axis| (2.0 * (TAU * at[axis] as f64 / GRID[axis] as f64).cos()).exp()).product()
}

/// σ times the step.
fn absorption([z, y, x]: [usize; 3]) -> f64 {
    0.01 * ((x + 2 * y + 3 * z) % 7) as f64
}

/// The factor by which a step's drift multiplies a mode.
fn shift(mode: [usize; 3]) -> Complex64 {
    let turns = |axis: usize| {
        let frequency = mode[axis] as f64 / GRID[axis] as f64;
        DRIFT[axis] * if frequency < 0.5 { frequency } else { frequency - 1.0 }
    };
    Complex64::cis(-TAU * (0..3).map(turns).sum::<f64>())
}

/// The row of a point. The FFT's parts follow each other in this order, as the solver's rows must.
fn row([z, y, x]: [usize; 3]) -> usize {
    (z * GRID[1] + y) * GRID[2] + x
}

/// 1 + σ − κ∆, with the 7-point Laplacian.
fn set_matrix(step: &mut Step, solver: &Solver, part: &Part) -> Result<()> {
    let (mut starts, mut columns, mut values) = (vec![0], Vec::new(), Vec::new());
    for at in ftcore::ndarray::indices(part.shape()).into_iter().map(|at| part.position(at)) {
        columns.push(row(at));
        values.push(1.0 + absorption(at) + 6.0 * DIFFUSION);
        for (axis, len) in GRID.into_iter().enumerate() {
            for offset in [1, len - 1] {
                let mut neighbour = at;
                neighbour[axis] = (at[axis] + offset) % len;
                columns.push(row(neighbour));
                values.push(-DIFFUSION);
            }
        }
        starts.push(columns.len());
    }
    solver.set_matrix(step, &Csr::new(&starts, &columns, &values))
}

fn report(step: &mut Step, dye: &NdArray<f64, Ix3>, part: &Part) -> Result<()> {
    let mut sums = [0.0; 3];
    for (at, &dye) in step.view(dye)?.indexed_iter() {
        let terms = [dye, dye * dye, dye * (row(part.position(at)) as f64).sin()];
        sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
    }
    step.all_reduce(&Group::all(), &mut sums, Op::Sum)?;
    step.digest(step.rank().index() as u64, &step.local(dye.window())?);
    if step.rank().index() == 0 {
        ["mass", "energy", "probe"]
            .into_iter()
            .zip(sums)
            .for_each(|(name, sum)| step.result(name, sum));
    }
    Ok(())
}
