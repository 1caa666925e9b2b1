//! The distributed transform: local passes, and the transpositions between them.
//!
//! Data moves only by puts that a gsync completes. It does so in rounds of a few MiB, so that what
//! a target buffers is small and still in the cache when it is applied.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use ftcore::{Inheritance, Job, Rank, Result, Step, Window};
use num_complex::Complex64;

use crate::Size;
use crate::blocks::{Block, Element, Source};
use crate::dispatch::Simd;
use crate::layout::{Layout, Share, piece, pieces};
use crate::line::Sign;
use crate::passes::{Factors, Fill, Passes, bands};
use crate::simd::{Bundle, LANES};
use crate::workers::Workers;

const SPECTRUM: &str = "spectrum";

/// A three-dimensional FFT over all ranks of a job, between a protected spectrum and a field that
/// is scratch. The benchmark uses it, since it damps the spectrum in the same pass that transforms it.
/// A job has one. For your own arrays, and any number of transforms, use [`Fft`](crate::Fft).
///
/// Every line goes through the same arithmetic wherever it is held, so results do not depend on
/// the number of ranks or threads. Nor do the puts and gsyncs depend on the threads.
pub struct Transform {
    layout: Layout,
    rank: usize,
    share: Share,
    passes: Passes,
    workers: Workers,
    /// Evolved columns on their way out.
    tiles: Vec<Bundle>,
    spectrum: Window<Element>,
    field: Window<Element>,
    /// Where the pass along y runs: the field itself, unless a team shares the plane.
    strips: Window<Element>,
}

impl Transform {
    /// Plans the transform and declares its windows.
    pub fn new(job: &mut Job, size: Size) -> Result<Self> {
        let layout = Layout { size, ranks: job.ranks() };
        let rank = job.rank().index();
        let [spectrum, field, strips] = layout.window_lens(rank);
        let spectrum = job.window(SPECTRUM, spectrum)?;
        let field = job.scratch("field", field)?;
        let strips = if layout.pencils() { job.scratch("strips", strips)? } else { field };
        Ok(Self {
            layout,
            rank,
            share: layout.share(rank),
            passes: Passes::new(layout.size, Simd::widest()),
            workers: Workers::new(job.threads())?,
            tiles: Vec::new(),
            spectrum,
            field,
            strips,
        })
    }

    /// Takes this rank's columns of the spectrum from the ranks that the job had before.
    pub fn inherit(&self, step: &Step, old: &Inheritance) -> Result<()> {
        let (before, own) =
            (Layout { ranks: old.ranks(), ..self.layout }, self.layout.columns(self.rank));
        let mut spectrum = step.local_mut(&self.spectrum)?;
        for rank in 0..old.ranks() {
            let theirs = before.columns(rank);
            let shared = own.start.max(theirs.start)..own.end.min(theirs.end);
            let within = |held: &Range<usize>| {
                (shared.start - held.start) * before.size.nz()
                    ..(shared.end - held.start) * before.size.nz()
            };
            if !shared.is_empty() {
                spectrum[within(&own)]
                    .copy_from_slice(&old.read(Rank::new(rank), SPECTRUM)?[within(&theirs)]);
            }
        }
        Ok(())
    }

    /// Writes to all windows, so that their page faults come before whatever is timed. Their
    /// contents are lost.
    pub(crate) fn warm_up(&self, step: &Step) -> Result<()> {
        for window in [&self.spectrum, &self.field, &self.strips] {
            step.local_mut(window)?.fill(Element::default());
        }
        Ok(())
    }

    /// Sets the spectrum to the unscaled transform, with a positive exponent, of the field whose
    /// row along x at `(y, z)` is written by `fill(y, z, row)`. All ranks call it.
    pub fn forward(
        &mut self,
        step: &mut Step,
        fill: impl Fn(usize, usize, &mut [Complex64]) + Sync,
    ) -> Result<()> {
        self.workers.resize(step.threads())?;
        if self.takes_whole_planes() {
            self.whole_planes(step, Some(&fill))?;
        } else {
            self.rows(step, Some(&fill))?;
            self.turn_pencils(step, Sign::Plus)?;
            self.strips(step, Sign::Plus)?;
        }
        for round in 0..self.rounds() {
            self.send_columns(step, round)?;
            step.gsync()?;
            self.finish_columns(step, round)?;
        }
        Ok(())
    }

    /// Multiplies the spectrum by `factor(k) * factor(l) * factor(m)` in place, for the signed
    /// frequencies along the three axes, and sets the field to its unscaled transform with a
    /// negative exponent. All ranks call it.
    pub fn evolve(&mut self, step: &mut Step, factor: impl Fn(f64) -> f64) -> Result<()> {
        self.workers.resize(step.threads())?;
        let factors = Factors::new(self.layout.size, factor);
        // One thread sends each tile while it is in its cache; several meet only once a round.
        let batch = match self.workers.count() {
            1 => self.layout.tile_columns(),
            _ => self.layout.round_columns(),
        };
        for round in 0..self.rounds() {
            for columns in pieces(self.round(self.rank, round), batch) {
                self.evolve_columns(step, columns, &factors)?;
            }
            step.gsync()?;
        }
        if self.takes_whole_planes() {
            return self.whole_planes(step, None);
        }
        self.strips(step, Sign::Minus)?;
        self.turn_pencils(step, Sign::Minus)?;
        self.rows(step, None)
    }

    /// The field at each of the points `[x, y, z]`, or zero where this rank does not hold it.
    /// Only valid in the step that called [`evolve`](Self::evolve).
    pub fn sample(
        &self,
        step: &Step,
        points: impl IntoIterator<Item = [usize; 3]>,
    ) -> Result<Vec<Complex64>> {
        let field = step.local(&self.field)?;
        let field: &[Bundle] = cast_slice(&field);
        let Share { planes, rows, .. } = &self.share;
        let value = |[x, y, z]: [usize; 3]| {
            let held = x < self.layout.size.nx() && rows.contains(&y) && planes.contains(&z);
            if held { field[self.place(x / LANES, y, z)].lane(x % LANES) } else { Complex64::ZERO }
        };
        Ok(points.into_iter().map(value).collect())
    }

    /// Calls `visit(y, z, row)` for each row of the field that this rank holds. Only valid in the
    /// step that called [`evolve`](Self::evolve).
    pub fn visit_field(
        &self,
        step: &Step,
        mut visit: impl FnMut(usize, usize, &[Complex64]),
    ) -> Result<()> {
        let field = step.local(&self.field)?;
        let field: &[Bundle] = cast_slice(&field);
        let mut row = vec![[Complex64::ZERO; LANES]; self.layout.strips()];
        for z in self.share.planes.clone() {
            for y in self.share.rows.clone() {
                for (strip, points) in row.iter_mut().enumerate() {
                    let bundle = &field[self.place(strip, y, z)];
                    *points = std::array::from_fn(|lane| bundle.lane(lane));
                }
                visit(y, z, &row.as_flattened()[..self.layout.size.nx()]);
            }
        }
        Ok(())
    }

    /// Calls `visit([k, l, m], value)` for each element of the spectrum that this rank holds.
    pub fn visit_spectrum(
        &self,
        step: &Step,
        mut visit: impl FnMut([usize; 3], Complex64),
    ) -> Result<()> {
        let size = self.layout.size;
        let spectrum = step.local(&self.spectrum)?;
        let held = cast_slice::<_, Bundle>(&spectrum).chunks_exact(size.nz());
        for (column, bundles) in self.layout.columns(self.rank).zip(held) {
            let (strip, l) = (column / size.ny(), column % size.ny());
            for (m, bundle) in bundles.iter().enumerate() {
                for k in piece(&(0..size.nx()), LANES, strip) {
                    visit([k, l, m], bundle.lane(k % LANES));
                }
            }
        }
        Ok(())
    }

    fn place(&self, strip: usize, y: usize, z: usize) -> usize {
        let Share { planes, rows, .. } = &self.share;
        ((z - planes.start) * self.layout.strips() + strip) * rows.len() + y - rows.start
    }

    fn takes_whole_planes(&self) -> bool {
        !self.layout.pencils() && self.share.planes.len() >= self.workers.count()
    }

    /// Each thread makes both passes over a plane while that is in its cache: forward from `fill` if
    /// there is one, and else inverse.
    fn whole_planes(&mut self, step: &Step, fill: Option<Fill>) -> Result<()> {
        let (passes, ny) = (&self.passes, self.layout.size.ny());
        let mut field = step.local_mut(&self.field)?;
        let planes = cast_slice_mut(&mut field).chunks_exact_mut(self.layout.strips() * ny);
        self.workers.each(self.share.planes.clone().zip(planes), |(z, plane), work| {
            if let Some(fill) = fill {
                for (y, mut band) in (0..).step_by(LANES).zip(bands(plane, ny, 0..ny, LANES)) {
                    passes.fill_along_x(&mut band, fill, y, z, work);
                }
                passes.along_y(plane, Sign::Plus, work);
            } else {
                passes.along_y(plane, Sign::Minus, work);
                for mut band in bands(plane, ny, 0..ny, LANES) {
                    passes.along_x(&mut band, Sign::Minus, work);
                }
            }
        });
        Ok(())
    }

    /// The pass along x alone, with the threads sharing each plane.
    fn rows(&mut self, step: &Step, fill: Option<Fill>) -> Result<()> {
        let (passes, Share { planes, rows, .. }) = (&self.passes, &self.share);
        let mut field = step.local_mut(&self.field)?;
        let held =
            cast_slice_mut(&mut field).chunks_mut((self.layout.strips() * rows.len()).max(1));
        for (z, plane) in planes.clone().zip(held) {
            let bands = bands(plane, rows.len(), 0..rows.len(), LANES);
            self.workers.each(rows.clone().step_by(LANES).zip(bands), |(y, mut band), work| {
                match fill {
                    Some(fill) => passes.fill_along_x(&mut band, fill, y, z, work),
                    None => passes.along_x(&mut band, Sign::Minus, work),
                }
            });
        }
        Ok(())
    }

    /// The pass along y alone, with the threads sharing each plane.
    fn strips(&mut self, step: &Step, sign: Sign) -> Result<()> {
        let mut strips = step.local_mut(&self.strips)?;
        let strips = cast_slice_mut(&mut strips).chunks_exact_mut(self.layout.size.ny());
        self.workers.each(strips, |strip, work| self.passes.along_y(strip, sign, work));
        Ok(())
    }

    /// The transposition within a team: from rows to strips going forward, and else back.
    fn turn_pencils(&self, step: &mut Step, sign: Sign) -> Result<()> {
        let layout = &self.layout;
        if !layout.pencils() {
            return Ok(());
        }
        for round in 0..layout.most_strips().div_ceil(layout.round_strips()) {
            for member in self.share.team.clone() {
                let other = layout.share(member);
                let (source, from, target, to) = match sign {
                    Sign::Plus => {
                        let [strips, field] = layout.crossing(&other, &self.share, round);
                        (&self.field, field, &self.strips, strips)
                    }
                    Sign::Minus => {
                        let [strips, field] = layout.crossing(&self.share, &other, round);
                        (&self.strips, strips, &self.field, field)
                    }
                };
                from.of(&step.local(source)?, layout.stores()).put(step, target, member, &to)?;
            }
            step.gsync()?;
        }
        Ok(())
    }

    fn rounds(&self) -> usize {
        self.layout.most_columns().div_ceil(self.layout.round_columns())
    }

    /// The columns of `rank` that travel in a round.
    fn round(&self, rank: usize, round: usize) -> Range<usize> {
        piece(&self.layout.columns(rank), self.layout.round_columns(), round)
    }

    /// Where some of a rank's columns are in its spectrum.
    fn span(&self, rank: usize, columns: &Range<usize>) -> Range<usize> {
        let (first, nz) = (self.layout.columns(rank).start, self.layout.size.nz());
        (columns.start - first) * nz..(columns.end - first) * nz
    }

    /// Everyone, in an order that differs from rank to rank and leaves the local copy for last.
    fn targets(&self) -> impl Iterator<Item = usize> + use<> {
        (self.rank + 1..self.layout.ranks).chain(0..=self.rank)
    }

    /// Puts this rank's planes of a round's tiles where the tiles' columns will be.
    fn send_columns(&self, step: &Step, round: usize) -> Result<()> {
        let strips = step.local(&self.strips)?;
        for target in self.targets() {
            for tile in pieces(self.round(target, round), self.layout.tile_columns()) {
                let (skip, from) = self.layout.tile_in_strips(&tile, &self.share);
                let start = self.span(target, &tile).start + self.share.planes.start * tile.len();
                let to = Block { start: start + skip, pitch: tile.len(), ..from };
                from.of(&strips, self.layout.stores()).put(step, &self.spectrum, target, &to)?;
            }
        }
        Ok(())
    }

    /// Turns the tiles that a round delivered into transformed columns.
    fn finish_columns(&mut self, step: &Step, round: usize) -> Result<()> {
        let span = self.span(self.rank, &self.round(self.rank, round));
        let tile_len = self.layout.tile_columns() * self.layout.size.nz();
        let mut spectrum = step.local_mut(&self.spectrum)?;
        let tiles = cast_slice_mut(&mut spectrum)[span].chunks_mut(tile_len);
        self.workers.each(tiles, |tile, work| self.passes.forward_along_z(tile, work));
        Ok(())
    }

    /// Evolves some columns, transforms them along z and puts each plane's part to its holder.
    fn evolve_columns(
        &mut self,
        step: &Step,
        columns: Range<usize>,
        factors: &Factors,
    ) -> Result<()> {
        let (layout, passes) = (&self.layout, &self.passes);
        let (width, pitch) = (layout.tile_columns(), layout.tile_pitch());
        let span = self.span(self.rank, &columns);
        let targets = self.targets();
        if self.tiles.len() < columns.len() * pitch {
            self.tiles.resize(columns.len() * pitch, Bundle::ZERO);
        }

        // A slab has a part of every tile, which the thread that made the tile copies.
        let slab = !layout.pencils();
        {
            let mut spectrum = step.local_mut(&self.spectrum)?;
            let mut field = step.local_mut(&self.field)?;
            let plane = layout.strips() * layout.size.ny();
            let width = width.min(columns.len().div_ceil(self.workers.count()));
            let own = bands(if slab { &mut field } else { &mut [] }, plane, columns.clone(), width);
            let kept = cast_slice_mut(&mut spectrum)[span].chunks_mut(width * layout.size.nz());
            let tasks =
                columns.clone().step_by(width).zip(kept).zip(self.tiles.chunks_mut(width * pitch));
            self.workers.each(tasks.zip(own), |(((first, kept), tile), own), work| {
                passes.evolve_along_z(kept, first, factors, tile.chunks_mut(pitch), work);
                planes_of(tile, &passes.planes()[self.share.planes.start..], layout).copy(
                    0,
                    0,
                    own.into_iter(),
                );
            });
        }
        for target in targets.filter(|&target| !slab || target != self.rank) {
            let share = layout.share(target);
            for (tile, data) in pieces(columns.clone(), width).zip(self.tiles.chunks(width * pitch))
            {
                let (skip, to) = layout.tile_in_strips(&tile, &share);
                let data = data.get(skip * pitch..).unwrap_or_default();
                let planes = planes_of(data, &passes.planes()[share.planes.start..], layout);
                planes.put(step, &self.strips, target, &to)?;
            }
        }
        Ok(())
    }
}

/// An evolved tile, read plane by plane. Its lines have each plane's bundle at `positions`.
fn planes_of<'a>(
    tile: &'a [Bundle],
    positions: &'a [usize],
    layout: &Layout,
) -> Source<'a, impl Fn(usize) -> usize + use<'a>> {
    let row_start = |plane| positions[plane];
    Source { data: tile, row_start, stride: layout.tile_pitch(), stores: layout.stores() }
}
