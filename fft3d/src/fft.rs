//! Transforms of the caller's arrays, within the caller's steps.
//!
//! Either direction takes two passes over memory. The first reads the caller's array, and puts what it has
//! transformed into the windows of those who need it. The second reads the window and writes the other array.

use std::ops::Range;

use bytemuck::cast_slice;
use ftcore::ndarray::{ArrayView2, ArrayView3, ArrayViewMut2, Axis, Ix3, s};
use ftcore::{Job, Result, Step, Window};
use num_complex::Complex64;
use slices::{Input, Output, refuse_checksum_ranks};

use crate::blocks::{Block, Element, Source};
use crate::dispatch::Simd;
use crate::edges::{ColumnsIn, ColumnsOut, Lines, RowsIn, RowsOut};
use crate::layout::{Layout, Share, piece, pieces};
use crate::line::{LineFft, Sign};
use crate::passes::{at_least, bands};
use crate::problem::Size;
use crate::radix::Ahead;
use crate::simd::{Bundle, LANES};
use crate::workers::Workers;

/// The strips whose lines along z are transformed together, as a tile that stays in the cache.
const TILE_STRIPS: usize = 16;
/// The strips whose lines along y are gathered together, so that each row is read in one run.
const GATHERED_STRIPS: usize = 4;
/// A plane of fewer bundles takes less time than waking the threads that would share it.
const THREADED_PLANE: usize = 2048;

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
    layout: Layout,
    rank: usize,
    simd: Simd,
    along_x: LineFft,
    along_y: LineFft,
    along_z: LineFft,
    workers: Workers,
    /// A plane's lines along y, or tiles of lines along z. Lines are an odd number of bundles apart, so
    /// that the bundles of a row fall into different cache sets.
    lines: Vec<Bundle>,
    /// This rank's bundles between the passes: by y, z and strip going forward, and by z, y and strip
    /// going back.
    arrivals: Window<Element>,
    /// What a team's members send each other between x and y, by row and strip.
    turned: Window<Element>,
}

impl Fft {
    /// Plans the transform in the job's set-up code, under a name of its own.
    pub fn new(job: &mut Job, name: &str, size: Size) -> Result<Self> {
        refuse_checksum_ranks(job, "fft3d::Fft")?;
        let (layout, rank) = (Layout { size, ranks: job.ranks() }, job.rank().index());
        let (share, [strips, rows]) = (layout.share(rank), layout.spectrum_box(rank));
        let of_plane = share.strips.len() * size.ny();
        let arrivals = (strips.len() * rows.len() * size.nz()).max(share.planes.len() * of_plane);
        let turned =
            if layout.pencils() { of_plane.max(share.rows.len() * layout.strips()) } else { 0 };
        let [along_x, along_y, along_z] = [size.nx(), size.ny(), size.nz()].map(LineFft::new);
        Ok(Self {
            layout,
            rank,
            simd: Simd::widest(),
            along_x,
            along_y,
            along_z,
            workers: Workers::new(1)?,
            lines: Vec::new(),
            arrivals: job.scratch(&format!("{name}.arrivals"), arrivals)?,
            turned: job.scratch(&format!("{name}.turned"), turned)?,
        })
    }

    /// This rank's part of a field: a slab of planes or, with more ranks than planes, some rows of one.
    /// The parts follow each other in the order of the ranks.
    pub fn field(&self) -> Part {
        let Share { planes, rows, .. } = self.layout.share(self.rank);
        Part { z: planes, y: rows, x: 0..self.layout.size.nx() }
    }

    /// This rank's part of a spectrum, which has whole lines along z.
    pub fn spectrum(&self) -> Part {
        let (size, [strips, y]) = (self.layout.size, self.layout.spectrum_box(self.rank));
        Part { z: 0..size.nz(), y, x: strips.start * LANES..size.nx().min(strips.end * LANES) }
    }

    /// Sets `spectrum` to the transform of `field`, with a negative exponent and no scale. Collective.
    pub fn forward(
        &mut self,
        step: &mut Step,
        field: impl Input<Complex64>,
        mut spectrum: impl Output<Complex64>,
    ) -> Result<()> {
        self.begin(step)?;
        let (layout, part) = (self.layout, self.field());
        let per_round = Layout::round_items(layout.strips() * layout.size.ny());
        for round in 0..layout.share(0).planes.len().div_ceil(per_round) {
            for z in piece(&part.z, per_round, round) {
                field.read(step, ("the field", part.dim()), |field| {
                    self.read_rows(field.index_axis(Axis(0), z - part.z.start))
                })?;
                if layout.pencils() {
                    self.turn_to_strips(step)?;
                    step.gsync()?;
                    let turned = step.local(&self.turned)?;
                    self.transform_strips(Some(cast_slice(&turned)));
                } else {
                    self.transform_strips(None);
                }
                self.send_plane(step, z)?;
            }
            step.gsync()?;
        }

        let arrivals = step.local(&self.arrivals)?;
        spectrum.write(step, ("the spectrum", self.spectrum().dim()), |mut spectrum| {
            self.write_sheets(cast_slice(&arrivals), spectrum.axis_iter_mut(Axis(1)));
        })
    }

    /// Sets `field` to the inverse transform of `spectrum`, divided by the number of points. Collective.
    pub fn inverse(
        &mut self,
        step: &mut Step,
        spectrum: impl Input<Complex64>,
        mut field: impl Output<Complex64>,
    ) -> Result<()> {
        self.begin(step)?;
        let (layout, modes, part) = (self.layout, self.spectrum(), self.field());
        let boxes = (0..layout.ranks).map(|rank| layout.spectrum_box(rank));
        let most_rows = boxes.map(|[_, rows]| rows.len()).max().unwrap_or(0);
        let per_round = Layout::round_items(layout.spectrum_box(0)[0].len() * layout.size.nz());
        let [strips, _] = layout.spectrum_box(self.rank);
        for round in 0..most_rows.div_ceil(per_round) {
            let tiles_of = |y| pieces(strips.clone(), TILE_STRIPS).map(move |strips| (y, strips));
            let tiles: Vec<_> = piece(&modes.y, per_round, round).flat_map(tiles_of).collect();
            spectrum.read(step, ("the spectrum", modes.dim()), |spectrum| {
                tiles.chunks(self.workers.count()).try_for_each(|tiles| {
                    self.read_tiles(spectrum.view(), tiles);
                    self.send_tiles(step, tiles)
                })
            })??;
            step.gsync()?;
        }

        let (share, ny) = (layout.share(self.rank), layout.size.ny());
        for plane in 0..part.z.len() {
            let len = share.strips.len() * ny;
            let arrivals = step.local(&self.arrivals)?;
            self.transform_strips(Some(cast_slice(&arrivals[plane * len..][..len])));
            drop(arrivals);
            if layout.pencils() {
                self.turn_to_rows(step)?;
                step.gsync()?;
            }
            let turned = step.local(&self.turned)?;
            field.write(step, ("the field", part.dim()), |mut field| {
                self.write_rows(cast_slice(&turned), field.index_axis_mut(Axis(0), plane))
            })?;
        }
        Ok(())
    }

    fn begin(&mut self, step: &mut Step) -> Result<()> {
        let is_large = self.layout.strips() * self.layout.size.ny() >= THREADED_PLANE;
        self.workers.resize(if is_large { step.threads() } else { 1 })?;
        // Until here, another rank may have been reading its windows for the call before.
        step.gsync()
    }

    /// Everyone, in an order that differs from rank to rank and leaves the local copy for last.
    fn targets(&self) -> impl Iterator<Item = usize> + use<> {
        (self.rank + 1..self.layout.ranks).chain(0..=self.rank)
    }

    /// Some of the lines from `first` on, to be read row by row.
    fn source<F>(&self, first: usize, pitch: usize, row_start: F) -> Source<'_, F> {
        let data = self.lines.get(first * pitch..).unwrap_or_default();
        Source { data, row_start, stride: pitch, stores: self.layout.stores() }
    }

    /// Transforms this rank's rows of a plane along x, into a line for each strip.
    fn read_rows(&mut self, plane: ArrayView2<Complex64>) {
        let (count, pitch) = (plane.nrows(), plane.nrows() | 1);
        let lines = at_least(&mut self.lines, self.layout.strips() * pitch);
        let tasks =
            plane.axis_chunks_iter(Axis(0), LANES).zip(bands(lines, pitch, 0..count, LANES));
        self.workers.each(tasks, |(rows, mut band), work| {
            self.simd.run(RowsIn { fft: &self.along_x, rows, band: &mut band, work });
        });
    }

    /// Sets this rank's rows of a plane to inverse transforms along x: of the lines, or in a team of
    /// what has been `turned`.
    fn write_rows(&mut self, turned: &[Bundle], mut plane: ArrayViewMut2<Complex64>) {
        let of_turned: Vec<_>;
        let (from, starts, stride) = if self.layout.pencils() {
            of_turned = (0..plane.nrows()).map(|row| row * self.layout.strips()).collect();
            (turned, &of_turned[..], 1)
        } else {
            (&self.lines[..], self.along_y.positions(Sign::Plus), self.along_y.len() | 1)
        };
        let tasks = plane.axis_chunks_iter_mut(Axis(0), LANES).zip(starts.chunks(LANES));
        self.workers.each(tasks, |(mut rows, starts), work| {
            let rows = rows.view_mut();
            self.simd.run(RowsOut { fft: &self.along_x, from, starts, stride, rows, work });
        });
    }

    /// Transforms this rank's strips of a plane along y: the lines as they are, or from `rows`.
    fn transform_strips(&mut self, rows: Option<&[Bundle]>) {
        let (strips, ny) = (self.layout.share(self.rank).strips.len(), self.along_y.len());
        let lines = at_least(&mut self.lines, strips * (ny | 1));
        let tasks =
            (0..).step_by(GATHERED_STRIPS).zip(lines.chunks_mut(GATHERED_STRIPS * (ny | 1)));
        self.workers.each(tasks, |(first, lines), work| {
            // Each task asks for its share of the next plane.
            let next = rows.map(|rows| rows.as_ptr().wrapping_add((strips + first) * ny));
            self.simd.run(Lines {
                fft: &self.along_y,
                from: rows.map(|rows| (&rows[first..], strips)),
                ahead: Ahead::new(next.unwrap_or_default(), next.map_or(0, |_| lines.len())),
                lines,
                pitch: ny | 1,
                spare: &mut work.spare,
            });
        });
    }

    /// Gives each member of the team its strips of this rank's rows.
    fn turn_to_strips(&self, step: &Step) -> Result<()> {
        let Share { team, rows, .. } = self.layout.share(self.rank);
        team.into_iter().try_for_each(|member| {
            let strips = self.layout.share(member).strips;
            let width = strips.len();
            let to = Block { start: rows.start * width, pitch: width, rows: rows.len(), width };
            self.source(strips.start, rows.len() | 1, |row| row).put(
                step,
                &self.turned,
                member,
                &to,
            )
        })
    }

    /// Gives each member of the team its rows of this rank's strips.
    fn turn_to_rows(&self, step: &Step) -> Result<()> {
        let Share { team, strips, .. } = self.layout.share(self.rank);
        team.into_iter().try_for_each(|member| {
            let (rows, pitch) = (self.layout.share(member).rows, self.layout.strips());
            let to = Block { start: strips.start, pitch, rows: rows.len(), width: strips.len() };
            let positions = &self.along_y.positions(Sign::Plus)[rows];
            let from = self.source(0, self.along_y.len() | 1, |row| positions[row]);
            from.put(step, &self.turned, member, &to)
        })
    }

    /// Puts this rank's strips of plane `z` to those whose spectrum has them.
    fn send_plane(&self, step: &Step, z: usize) -> Result<()> {
        let own = self.layout.share(self.rank).strips;
        self.targets().try_for_each(|target| {
            let [strips, rows] = self.layout.spectrum_box(target);
            let shared = overlap(&own, &strips);
            let to = Block {
                start: z * strips.len() + shared.start - strips.start,
                pitch: self.along_z.len() * strips.len(),
                rows: rows.len(),
                width: shared.len(),
            };
            let positions = &self.along_y.positions(Sign::Minus)[rows];
            let from =
                self.source(shared.start - own.start, self.along_y.len() | 1, |row| positions[row]);
            from.put(step, &self.arrivals, target, &to)
        })
    }

    /// Transforms what has arrived along z, into the spectrum's sheet at each y.
    fn write_sheets<'a>(
        &mut self,
        arrivals: &[Bundle],
        sheets: impl Iterator<Item = ArrayViewMut2<'a, Complex64>> + Send,
    ) {
        let (fft, width) = (&self.along_z, self.layout.spectrum_box(self.rank)[0].len());
        let (pitch, positions) = (fft.len() | 1, fft.positions(Sign::Minus));
        self.workers.each(
            sheets.zip(arrivals.chunks(fft.len() * width)),
            |(mut sheet, rows), work| {
                let tiles = sheet.axis_chunks_iter_mut(Axis(1), TILE_STRIPS * LANES);
                for (strips, mut sheet) in pieces(0..width, TILE_STRIPS).zip(tiles) {
                    let lines = at_least(&mut work.tile, strips.len() * pitch);
                    let next = rows.as_ptr_range().end.wrapping_add(strips.start * fft.len());
                    let (from, ahead) =
                        (Some((&rows[strips.start..], width)), Ahead::new(next, lines.len()));
                    self.simd.run(Lines { fft, from, lines, pitch, ahead, spare: &mut work.spare });
                    let (sheet, stores) = (sheet.view_mut(), self.layout.stores());
                    self.simd.run(ColumnsOut { lines, pitch, positions, sheet, stores });
                }
            },
        );
    }

    /// Transforms the spectrum's `tiles`, each some strips at one y, along z.
    fn read_tiles(&mut self, spectrum: ArrayView3<Complex64>, tiles: &[(usize, Range<usize>)]) {
        let (part, fft, pitch) = (self.spectrum(), &self.along_z, self.along_z.len() | 1);
        let scale = 1.0 / self.layout.size.points() as f64;
        let [z_pitch, y_pitch] =
            [0, 1].map(|axis| spectrum.strides()[axis] * size_of::<Complex64>() as isize);
        let lines = at_least(&mut self.lines, tiles.len() * TILE_STRIPS * pitch);
        let tasks = tiles.iter().zip(lines.chunks_mut(TILE_STRIPS * pitch));
        self.workers.each(tasks, |((y, strips), lines), work| {
            let x = strips.start * LANES - part.x.start
                ..part.x.end.min(strips.end * LANES) - part.x.start;
            let sheet = spectrum.slice(s![.., y - part.y.start, x]);
            let next = sheet.as_ptr().wrapping_byte_offset(y_pitch).cast();
            let ahead = Ahead::rows(next, strips.len(), z_pitch, fft.len());
            self.simd.run(ColumnsIn { fft, sheet, scale, lines, pitch, ahead, work });
        });
    }

    /// Puts the transformed `tiles` to those who have their planes and strips.
    fn send_tiles(&self, step: &Step, tiles: &[(usize, Range<usize>)]) -> Result<()> {
        let ny = self.along_y.len();
        for target in self.targets() {
            let Share { planes, strips, .. } = self.layout.share(target);
            let positions = &self.along_z.positions(Sign::Plus)[planes];
            for (index, (y, own)) in tiles.iter().enumerate() {
                let shared = overlap(own, &strips);
                let to = Block {
                    start: y * strips.len() + shared.start - strips.start,
                    pitch: ny * strips.len(),
                    rows: positions.len(),
                    width: shared.len(),
                };
                let first = index * TILE_STRIPS + shared.start - own.start;
                let from = self.source(first, self.along_z.len() | 1, |row| positions[row]);
                from.put(step, &self.arrivals, target, &to)?;
            }
        }
        Ok(())
    }
}

/// It may be empty, but starts before neither.
fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}
