//! SUMMA: the product as a sum of outer products of panels.
//!
//! Checksum processes take part like any other. A weighted sum of rows of A times B is the same
//! sum of rows of AB, so the checksums of the product are true after every panel.

use std::ops::Range;

use ftcore::{Result, Step};

use crate::blas;
use crate::layout::Line;
use crate::process::{Operand, Process};

/// One step: the next panel travels while this one is multiplied.
pub(crate) fn advance(step: &Step, process: &Process, panel: usize) -> Result<()> {
    send(step, process, panel + 1)?;
    add(step, process, panel)
}

/// Sends A's part of a panel along the process rows and B's along the process columns. It is
/// there after the next gsync. Nothing is sent beyond the last panel.
pub(crate) fn send(step: &Step, process: &Process, panel: usize) -> Result<()> {
    let Process { layout, place, .. } = process;
    if panel >= layout.panels() {
        return Ok(());
    }
    for operand in [&process.a, &process.b] {
        let Some(own) = own_part(process, operand, panel) else { continue };
        let (line, elements) = (operand.line, step.local(&operand.elements)?);
        let members = layout.members(line);
        for distance in 1..members {
            let peer = line.place(*place, (line.member(*place) + distance) % members);
            step.put(&operand.arrivals[panel % 2], layout.rank(peer), 0, &elements[own.clone()])?;
        }
    }
    Ok(())
}

/// Adds a panel that has arrived to the product, unless it is there already.
pub(crate) fn add(step: &Step, process: &Process, panel: usize) -> Result<()> {
    let Process { layout, place, .. } = process;
    let used = [Line::Column, Line::Row].map(|line| layout.outer(line).count(line.member(*place)));
    // A failure elsewhere interrupts any call on `step`. With all borrows taken first, the product
    // and its count of panels change together or not at all.
    let mut product = step.local_mut(&process.product)?;
    let mut progress = step.local_mut(&process.progress)?;
    if progress.panels > panel as u64 {
        return Ok(());
    }
    with_panel(step, process, panel, |a, b| {
        blas::add_product(a, b, layout.depth(panel), &mut product, used);
        progress.panels += 1;
    })
}

/// Lends both parts of a panel that has arrived.
pub(crate) fn with_panel(
    step: &Step,
    process: &Process,
    panel: usize,
    read: impl FnOnce(&[f64], &[f64]),
) -> Result<()> {
    let borrow = |operand: &Operand| -> Result<_> {
        Ok(match own_part(process, operand, panel) {
            Some(own) => (step.local(&operand.elements)?, own),
            None => {
                let len = process.layout.depth(panel) * operand.width;
                (step.local(&operand.arrivals[panel % 2])?, 0..len)
            }
        })
    };
    let ((a, in_a), (b, in_b)) = (borrow(&process.a)?, borrow(&process.b)?);
    read(&a[in_a], &b[in_b]);
    Ok(())
}

/// Where an operand's part of a panel is stored, if this process owns it.
fn own_part(process: &Process, operand: &Operand, panel: usize) -> Option<Range<usize>> {
    let layout = &process.layout;
    let (inner, first) = (layout.inner(operand.line), panel * layout.block);
    let start = inner.local(first) * operand.width;
    (inner.owner(first) == operand.line.member(process.place))
        .then(|| start..start + layout.depth(panel) * operand.width)
}
