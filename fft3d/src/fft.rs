//! Transforms of the caller's arrays, within the caller's steps.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use ftcore::ndarray::{Ix3, s};
use ftcore::{Job, Result, Step};
use num_complex::Complex64;
use slices::{Input, Output, refuse_checksum_ranks};

use crate::layout::{Cut, Layout};
use crate::problem::Size;
use crate::simd::{Bundle, LANES};
use crate::transform::Transform;

/// The box of a grid that one rank holds, which may be empty. Its array is indexed `[z, y, x]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Part {
    /// Its planes.
    pub z: Range<usize>,
    /// Its rows.
    pub y: Range<usize>,
    /// Its points along a row.
    pub x: Range<usize>,
}

impl Part {
    /// The shape of the rank's array.
    pub fn shape(&self) -> [usize; 3] {
        [self.z.len(), self.y.len(), self.x.len()]
    }

    /// The place in the grid of an element of the rank's array.
    pub fn position(&self, (z, y, x): (usize, usize, usize)) -> [usize; 3] {
        [self.z.start + z, self.y.start + y, self.x.start + x]
    }

    fn dim(&self) -> Ix3 {
        Ix3(self.z.len(), self.y.len(), self.x.len())
    }
}

/// A three-dimensional FFT over all ranks, to run any number of times within the caller's steps.
///
/// Signs and scales are those of NumPy's `fftn` and `ifftn`. An `Fft` has no protected state, and the
/// job's protocol protects its calls like the rest of a step. Results do not depend on the number of
/// ranks or threads.
///
/// ```
/// use fft3d::{Complex64, Fft, Size};
/// use ftcore::ndarray::Array3;
/// use ftcore::{Options, sim::Sim};
///
/// Sim::new(Options::new(3)).check(|job| {
///     let mut fft = Fft::new(job, "fft", Size::new(16, 4, 2).unwrap())?;
///     let field = job.ndarray("field", &Array3::from_elem(fft.field().shape(), Complex64::ONE))?;
///     let mut spectrum = Array3::zeros(fft.spectrum().shape());
///     job.steps(2, |step| {
///         fft.forward(step, &field, &mut spectrum)?;
///         spectrum.mapv_inplace(|value| 3.0 * value);
///         fft.inverse(step, &spectrum, &field)?;
///         let expected = 3_f64.powi(step.index() as i32 + 1);
///         assert!(step.view(&field)?.iter().all(|value| (value - expected).norm() < 1e-12));
///         Ok(())
///     })
/// })?;
/// # Ok::<(), ftcore::Error>(())
/// ```
pub struct Fft {
    transform: Transform,
    size: Size,
    field: Part,
    spectrum: Part,
}

// The transform's exponents have the NAS benchmark's signs. Conjugating all that goes in and comes out
// gives the opposite ones.
impl Fft {
    /// Plans the transform in the job's set-up code, under a name of its own.
    pub fn new(job: &mut Job, name: &str, size: Size) -> Result<Self> {
        refuse_checksum_ranks(job, "fft3d::Fft")?;
        let (layout, rank) =
            (Layout { size, ranks: job.ranks(), cut: Cut::Boxes }, job.rank().index());
        let (share, [strips, y]) = (layout.share(rank), layout.spectrum_box(rank));
        let x = strips.start * LANES..size.nx().min(strips.end * LANES);
        Ok(Self {
            transform: Transform::declare(job, &format!("{name}."), layout, Job::scratch)?,
            size,
            field: Part { z: share.planes, y: share.rows, x: 0..size.nx() },
            spectrum: Part { z: 0..size.nz(), y, x },
        })
    }

    /// This rank's part of a field: a slab of planes or, with more ranks than planes, some rows of one.
    /// The parts follow each other in the order of the ranks.
    pub fn field(&self) -> Part {
        self.field.clone()
    }

    /// This rank's part of a spectrum, which has whole lines along z.
    pub fn spectrum(&self) -> Part {
        self.spectrum.clone()
    }

    /// Sets `spectrum` to the transform of `field`, with a negative exponent and no scale. Collective.
    pub fn forward(
        &mut self,
        step: &mut Step,
        field: impl Input<Complex64>,
        mut spectrum: impl Output<Complex64>,
    ) -> Result<()> {
        let part = &self.field;
        field.read(step, ("the field", part.dim()), |field| {
            self.transform.begin_forward(step, &|y, z, row| {
                let given = field.slice(s![z - part.z.start, y - part.y.start, ..]);
                row.iter_mut().zip(given).for_each(|(to, from)| *to = from.conj());
            })
        })??;
        // Until here, another rank may have been reading its windows for the call before.
        step.gsync()?;
        self.transform.end_forward(step)?;

        let bundles = step.local(&self.transform.spectrum)?;
        let bundles: &[Bundle] = cast_slice(&bundles);
        spectrum.write(step, ("the spectrum", self.spectrum.dim()), |mut spectrum| {
            self.for_each_bundle(|at, [z, y], x| {
                for (lane, x) in x.enumerate() {
                    spectrum[[z, y, x]] = bundles[at].lane(lane).conj();
                }
            })
        })
    }

    /// Sets `field` to the inverse transform of `spectrum`, divided by the number of points. Collective.
    pub fn inverse(
        &mut self,
        step: &mut Step,
        spectrum: impl Input<Complex64>,
        mut field: impl Output<Complex64>,
    ) -> Result<()> {
        {
            let mut bundles = step.local_mut(&self.transform.spectrum)?;
            let bundles: &mut [Bundle] = cast_slice_mut(&mut bundles);
            spectrum.read(step, ("the spectrum", self.spectrum.dim()), |spectrum| {
                self.for_each_bundle(|at, [z, y], x| {
                    bundles[at] = Bundle::ZERO;
                    for (lane, x) in x.enumerate() {
                        bundles[at].set_lane(lane, spectrum[[z, y, x]].conj());
                    }
                })
            })?;
        }
        step.gsync()?;
        self.transform.evolve(step, |_| 1.0)?;

        let (part, scale) = (&self.field, 1.0 / self.size.points() as f64);
        field.write(step, ("the field", part.dim()), |mut field| {
            self.transform.visit_field(step, |y, z, row| {
                let mut to = field.slice_mut(s![z - part.z.start, y - part.y.start, ..]);
                to.iter_mut().zip(row).for_each(|(to, from)| *to = from.conj() * scale);
            })
        })?
    }

    /// Visits each bundle of this rank's spectrum, with the elements of the caller's array that it holds.
    fn for_each_bundle(&self, mut visit: impl FnMut(usize, [usize; 2], Range<usize>)) {
        let [nz, ny, nx] = self.spectrum.shape();
        for (y, z) in (0..ny).flat_map(|y| (0..nz).map(move |z| (y, z))) {
            for (strip, x) in (0..nx).step_by(LANES).enumerate() {
                visit((strip * ny + y) * nz + z, [z, y], x..nx.min(x + LANES));
            }
        }
    }
}
