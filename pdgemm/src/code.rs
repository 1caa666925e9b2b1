//! Weighted sums of whole blocks along the lines of the grid: encoding, rebuilding and checking.

use ftcore::checksum::{Recipe, Weights};
use ftcore::{Array, Error, Op, Result, Step};

use crate::layout::{Layout, Line, Place};
use crate::process::{Operand, Process, STRIP};
use crate::scales::{Scales, reciprocal, share};

/// For every line in one direction, how to compute some of its members from the others.
pub(crate) struct Plan {
    line: Line,
    recipes: Vec<Vec<Recipe>>,
}

impl Plan {
    /// Plans to compute the `wanted` places in the first `lines` lines.
    pub fn new(layout: &Layout, line: Line, lines: usize, wanted: &[Place]) -> Result<Self> {
        let weights = Weights::new(layout.data(line), layout.parity);
        let recipes = (0..lines).map(|index| {
            let within = wanted.iter().filter(|&&place| line.across().member(place) == index);
            let members: Vec<usize> = within.map(|&place| line.member(place)).collect();
            weights.rebuild(&members).ok_or_else(|| {
                let (lost, kind) =
                    (members.len(), if line == Line::Row { "row" } else { "column" });
                Error::beyond_repair(format!(
                    "process {kind} {index} lost {lost} ranks, which takes --parity {lost}"
                ))
            })
        });
        Ok(Self { line, recipes: recipes.collect::<Result<_>>()? })
    }

    /// By how much the worst recipe can magnify the errors of its terms.
    fn gain(&self) -> f64 {
        let gain = |recipe: &Recipe| recipe.terms.iter().map(|(_, by)| by.abs()).sum();
        self.recipes.iter().flatten().map(gain).fold(0.0, f64::max)
    }
}

/// The scales by which a block is divided before it enters a sum.
enum Scaling {
    Rows(Vec<f64>),
    Columns(Vec<f64>),
    /// The inverses of the scales of the rows. A row with 0 here has no part in the product, and is
    /// left out.
    Inner(Vec<f64>),
}

impl Scaling {
    /// Sets `out` to `by` times stored row number `index`, divided by its scales.
    fn divide(&self, index: usize, row: &[f64], by: f64, out: &mut [f64]) {
        let pairs = out.iter_mut().zip(row);
        match self {
            Self::Rows(scales) => {
                let factor = reciprocal(scales[index]);
                pairs.for_each(|(out, x)| *out = x * factor * by);
            }
            Self::Inner(factors) => pairs.for_each(|(out, x)| *out = x * factors[index] * by),
            Self::Columns(scales) => {
                pairs.zip(scales).for_each(|((out, x), &scale)| *out = x * reciprocal(scale) * by);
            }
        }
    }

    /// Sets stored row number `index` to `sums` times its scales.
    fn multiply(&self, index: usize, sums: &[f64], row: &mut [f64]) {
        let pairs = row.iter_mut().zip(sums);
        match self {
            Self::Rows(scales) => pairs.for_each(|(x, sum)| *x = sum * scales[index]),
            Self::Inner(factors) => {
                let scale = if factors[index] == 0.0 { 0.0 } else { factors[index].recip() };
                pairs.for_each(|(x, sum)| *x = sum * scale);
            }
            Self::Columns(scales) => pairs.zip(scales).for_each(|((x, sum), by)| *x = sum * by),
        }
    }
}

/// One of a process's blocks, as a member of a code.
pub(crate) struct Coded {
    elements: Array<f64>,
    width: usize,
    /// The most rows that this block has on any process.
    tallest: usize,
    scaling: Scaling,
}

impl Coded {
    fn operand(process: &Process, operand: &Operand, scales: &[f64]) -> Self {
        let scaling = Scaling::Columns(share(process, operand.line.across(), scales, 1.0));
        let tallest = process.layout.inner(operand.line).count(0);
        Self { elements: operand.elements, width: operand.width, tallest, scaling }
    }

    /// A, for sums along the process rows. Those add different inner indices, which d makes comparable.
    fn a_along_rows(process: &Process, scales: &Scales) -> Self {
        let inner = process.layout.inner(Line::Row);
        let mut own: Vec<f64> = process.inner(Line::Row).iter().map(|&k| scales.inner[k]).collect();
        own.resize(inner.count(0), 1.0);
        Self { scaling: Scaling::Inner(own), ..Self::operand(process, &process.a, &scales.rows) }
    }

    /// The given C, for sums along `line`. Its rows have scales, and its columns have none.
    fn addend(process: &Process, line: Line, scales: &Scales) -> Self {
        let mut own = share(process, Line::Column, &scales.addend, 1.0);
        if line.member(process.place) >= process.layout.data(line) {
            own.fill(1.0);
        }
        Self {
            elements: process.addend,
            scaling: Scaling::Rows(own),
            ..Self::product(process, line, scales)
        }
    }

    /// The product, for sums along `line`.
    pub fn product(process: &Process, line: Line, scales: &Scales) -> Self {
        let scaling = match line {
            Line::Row => Scaling::Columns(share(process, line, &scales.columns, 1.0)),
            Line::Column => Scaling::Rows(share(process, line, &scales.rows, 1.0)),
        };
        let tallest = process.layout.padded(Line::Column);
        Self { elements: process.product, width: process.width(), tallest, scaling }
    }

    /// Replaces this block on the processes that `plan` computes. No other process's changes.
    fn rebuild(&self, step: &mut Step, process: &Process, plan: &Plan) -> Result<()> {
        self.combine(step, process, plan, |index, sums, row| {
            self.scaling.multiply(index, sums, row)
        })
    }

    /// Evaluates a plan. The processes that it computes are shown each stored row's number, its
    /// weighted sums and the row itself. All processes call this together.
    pub fn combine(
        &self,
        step: &mut Step,
        process: &Process,
        plan: &Plan,
        mut receive: impl FnMut(usize, &[f64], &mut [f64]),
    ) -> Result<()> {
        let (line, width) = (plan.line, self.width);
        let member = line.member(process.place);
        let own_line = plan.recipes.get(line.across().member(process.place));
        let recipes = own_line.map_or(&[][..], Vec::as_slice);
        let receives = recipes.iter().any(|recipe| recipe.member == member);
        let height = step.local(&self.elements)?.len() / width;
        let rows_at_once = (STRIP / width).max(1);
        let mut terms = Vec::new();

        for first in (0..self.tallest).step_by(rows_at_once) {
            let strip = first.min(height) * width..(first + rows_at_once).min(height) * width;
            if receives {
                step.local_mut(&process.sums)?[..strip.len()].fill(0.0);
            }
            step.gsync()?;
            for recipe in recipes.iter().filter(|_| !strip.is_empty()) {
                let Some(&(_, by)) = recipe.terms.iter().find(|term| term.0 == member) else {
                    continue;
                };
                terms.resize(strip.len(), 0.0);
                let elements = step.local(&self.elements)?;
                let rows = elements[strip.clone()].chunks(width).zip(terms.chunks_mut(width));
                for (index, (row, out)) in (first..).zip(rows) {
                    self.scaling.divide(index, row, by, out);
                }
                let target = process.layout.rank(line.place(process.place, recipe.member));
                step.accumulate(&process.sums, target, 0, &terms, Op::Sum)?;
            }
            step.gsync()?;
            if receives {
                let sums = step.local(&process.sums)?;
                let mut elements = step.local_mut(&self.elements)?;
                let rows = sums.chunks(width).zip(elements[strip].chunks_mut(width));
                (first..).zip(rows).for_each(|(index, (sums, row))| receive(index, sums, row));
            }
        }
        Ok(())
    }
}

/// How to compute all blocks of some processes.
pub(crate) struct Plans {
    /// For A, the given C and the product.
    for_a: Plan,
    for_b: Plan,
}

impl Plans {
    /// Plans for the `lost` places, which may be up to M in each line.
    pub fn repair(layout: &Layout, lost: &[Place]) -> Result<Self> {
        Self::new(layout, layout.members(Line::Row), lost)
    }

    /// Plans for every checksum. The checksum columns of the product are zero at the start, and
    /// no input has a part in them.
    pub fn encode(layout: &Layout) -> Result<Self> {
        let checksums: Vec<_> = layout.places().filter(|&at| !layout.is_compute(at)).collect();
        Self::new(layout, layout.grid.columns, &checksums)
    }

    fn new(layout: &Layout, columns: usize, wanted: &[Place]) -> Result<Self> {
        let along_rows = || Plan::new(layout, Line::Row, layout.grid.rows, wanted);
        let for_a = match layout.sums_rows_only() {
            true => along_rows(),
            false => Plan::new(layout, Line::Column, columns, wanted),
        };
        Ok(Self { for_a: for_a?, for_b: along_rows()? })
    }

    /// Computes the blocks of A, B and the given C.
    pub fn rebuild_input(&self, step: &mut Step, process: &Process, scales: &Scales) -> Result<()> {
        let a = match self.for_a.line {
            Line::Column => Coded::operand(process, &process.a, &scales.rows),
            Line::Row => Coded::a_along_rows(process, scales),
        };
        a.rebuild(step, process, &self.for_a)?;
        Coded::operand(process, &process.b, &scales.columns).rebuild(step, process, &self.for_b)?;
        if process.beta != 0.0 {
            Coded::addend(process, self.for_a.line, scales).rebuild(step, process, &self.for_a)?;
        }
        Ok(())
    }

    pub fn rebuild_product(
        &self,
        step: &mut Step,
        process: &Process,
        scales: &Scales,
    ) -> Result<()> {
        Coded::product(process, self.for_a.line, scales).rebuild(step, process, &self.for_a)
    }

    /// By how much the rebuilds may magnify rounding errors. A checksum is up to P or Q times as large
    /// as the data, and so are its errors.
    pub fn amplification(&self, layout: &Layout) -> f64 {
        [&self.for_a, &self.for_b]
            .iter()
            .map(|plan| plan.gain() * layout.data(plan.line) as f64)
            .sum()
    }
}
