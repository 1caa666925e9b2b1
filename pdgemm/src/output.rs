//! The result, its digest and its file.
//!
//! The result is formed from the product and the given C whenever it is read. Neither changes, so
//! the end of a job can run again after a failure.

use std::ops::Range;
use std::path::Path;

use ftcore::{Error, Group, Op, Rank, Result, Step};

use crate::layout::{Line, Place};
use crate::process::{Process, STRIP};
use crate::random::hash;

/// Shows every row of this process's share of the result, with its global number.
pub(crate) fn for_each_row(
    step: &Step,
    process: &Process,
    visit: impl FnMut(usize, &[f64]),
) -> Result<()> {
    let columns = process.layout.outer(Line::Row).count(process.place.column);
    for_each_part(step, process, 0..columns, visit)
}

/// The same for some of the local columns.
fn for_each_part(
    step: &Step,
    process: &Process,
    columns: Range<usize>,
    mut visit: impl FnMut(usize, &[f64]),
) -> Result<()> {
    let Process { alpha, beta, .. } = *process;
    let (product, addend) = (step.local(&process.product)?, step.local(&process.addend)?);
    let mut row = vec![0.0; columns.len()];
    for (local, global) in process.outer(Line::Column).into_iter().enumerate() {
        let start = local * process.width() + columns.start;
        // Starting from +0 also makes all zeros alike, for the digest.
        row.fill(0.0);
        for (factor, term) in [(alpha, &product), (beta, &addend)] {
            if factor != 0.0 {
                row.iter_mut().zip(&term[start..]).for_each(|(sum, x)| *sum += factor * x);
            }
        }
        visit(global, &row);
    }
    Ok(())
}

/// Hashes the result in a way that does not depend on who holds which element.
pub(crate) fn digest(step: &mut Step, process: &Process) -> Result<()> {
    let columns = process.outer(Line::Row);
    let mut all = [0_u64];
    for_each_row(step, process, |i, row| {
        all[0] =
            row.iter().zip(&columns).fold(all[0], |all, (x, &j)| all ^ hash(x.to_bits(), i, j));
    })?;
    step.all_reduce(&Group::all(), &mut all, Op::Xor)?;
    if step.rank().index() == 0 {
        step.digest(0, &all);
    }
    Ok(())
}

/// Rank 0 gathers a few columns at a time and writes them.
pub(crate) fn write(step: &mut Step, process: &Process, path: &Path) -> Result<()> {
    let Process { layout, place, .. } = process;
    let unwritable = |error: mtx::Error| Error::program(error.to_string());
    let (m, n, root) = (layout.shape.m, layout.shape.n, Rank::new(0));
    let (rows, columns) = (layout.outer(Line::Column), layout.outer(Line::Row));
    let writer = (step.rank() == root).then(|| mtx::Writer::create(path, m, n));
    let mut writer = writer.transpose().map_err(unwritable)?;

    let mut first = 0;
    while first < n {
        let count = (STRIP / m.max(1)).clamp(1, layout.block - first % layout.block).min(n - first);
        let (owner, local) = (columns.owner(first), columns.local(first));
        let mut own = Vec::new();
        if place.column == owner {
            for_each_part(step, process, local..local + count, |_, row| own.extend(row))?;
        }
        let parts = step.gather(&Group::all(), root, &own)?;
        if let Some(writer) = &mut writer {
            for offset in 0..count {
                let element = |i| {
                    let holder = layout.rank(Place { row: rows.owner(i), column: owner });
                    parts[holder.index()][rows.local(i) * count + offset]
                };
                writer.write(&(0..m).map(element).collect::<Vec<_>>()).map_err(unwritable)?;
            }
        }
        // Otherwise the others would run ahead, and their columns pile up at rank 0.
        step.gsync()?;
        first += count;
    }
    writer.map_or(Ok(()), |writer| writer.finish().map_err(unwritable))
}
