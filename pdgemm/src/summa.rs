//! SUMMA: the product as a sum of outer products of panels.
//!
//! Checksum processes take part like any other. A weighted sum of rows of A times B is the same
//! sum of rows of AB, so the checksums of the product are true after every panel.

use ftcore::{Error, Result, Step, Window};
use ndarray::{ArrayView2, s};

use crate::layout::{Layout, Line, Place};

/// A process's shares of Aᵀ and of B, so that each has a row for each inner index.
pub(crate) type Factors<'a> = [ArrayView2<'a, f64>; 2];

/// A's panels travel along the process rows, and B's along the process columns.
const LINES: [Line; 2] = [Line::Row, Line::Column];

/// One process's part in the broadcasts of panels.
pub(crate) struct Summa {
    pub layout: Layout,
    pub place: Place,
    /// For A and B, the even and the odd panels as they arrive: one is multiplied while the other travels.
    pub arrivals: [[Window<f64>; 2]; 2],
}

impl Summa {
    /// Declares the arrivals of a factor whose rows have `width` elements and travel along `line`.
    pub fn arrivals(
        layout: &Layout,
        (name, line, width): (&str, Line, usize),
        mut declare: impl FnMut(&str, usize) -> Result<Window<f64>>,
    ) -> Result<[Window<f64>; 2]> {
        let len = if layout.members(line) > 1 { layout.depth(0) * width } else { 0 };
        Ok([declare(&format!("{name}-even"), len)?, declare(&format!("{name}-odd"), len)?])
    }

    /// Sends this process's parts of a panel, which are there after the next gsync. Nothing is sent
    /// beyond the last panel.
    pub fn send(&self, step: &Step, factors: Factors, panel: usize) -> Result<()> {
        for ((line, factor), arrivals) in LINES.into_iter().zip(factors).zip(&self.arrivals) {
            let members = self.layout.members(line);
            let own =
                self.own_part(line, factor, panel).filter(|own| members > 1 && !own.is_empty());
            let Some(own) = own else { continue };
            let packed = own.as_standard_layout();
            let elements = packed.as_slice().expect("it has the standard layout");
            for distance in 1..members {
                let peer = line.place(self.place, (line.member(self.place) + distance) % members);
                step.put(&arrivals[panel % 2], self.layout.rank(peer), 0, elements)?;
            }
        }
        Ok(())
    }

    /// Lends both parts of a panel that has arrived.
    pub fn with_panel(
        &self,
        step: &Step,
        factors: Factors,
        panel: usize,
        read: impl FnOnce(Factors),
    ) -> Result<()> {
        let [a, b] = self.arrivals.map(|arrivals| step.local(&arrivals[panel % 2]));
        let arrived = [a?, b?];
        let part = |index: usize| match self.own_part(LINES[index], factors[index].view(), panel) {
            Some(own) => Ok(own),
            None => {
                let shape = (self.layout.depth(panel), factors[index].ncols());
                ArrayView2::from_shape(shape, &arrived[index]).map_err(Error::program)
            }
        };
        read([part(0)?, part(1)?]);
        Ok(())
    }

    fn own_part<'a>(
        &self,
        line: Line,
        factor: ArrayView2<'a, f64>,
        panel: usize,
    ) -> Option<ArrayView2<'a, f64>> {
        let (inner, first) = (self.layout.inner(line), panel.saturating_mul(self.layout.block));
        let is_own = panel < self.layout.panels() && inner.owner(first) == line.member(self.place);
        let start = inner.local(first);
        is_own.then(|| factor.slice_move(s![start..start + self.layout.depth(panel), ..]))
    }
}
