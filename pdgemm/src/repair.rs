//! Rebuilding lost processes from the checksums, without a rollback.
//!
//! A further failure can interrupt a repair at any call and start it again. That is safe because a
//! survivor only ever changes by adding a whole panel to its product and counting it.

use ftcore::{Error, Group, Result, Step};

use crate::code::Plans;
use crate::layout::Place;
use crate::process::{Process, Progress};
use crate::scales::Scales;

pub(crate) fn repair(step: &mut Step, process: &Process) -> Result<()> {
    let layout = &process.layout;
    let (lost, survivors): (Vec<Place>, Vec<Place>) =
        layout.places().partition(|&place| step.lost().contains(&layout.rank(place)));
    let plans = Plans::repair(layout, &lost)?;
    let survives = survivors.contains(&process.place);

    // A plan exists, so every process row has a survivor.
    let donor = layout.rank(survivors[0]);
    for replicated in [&process.scales, &process.expected] {
        let mut copy = step.local(replicated)?.to_vec();
        step.broadcast(&Group::all(), donor, &mut copy)?;
        step.local_mut(replicated)?.copy_from_slice(&copy);
    }
    let scales = Scales::load(step, process)?;
    if scales.underflow() {
        return Err(Error::beyond_repair(
            "parts of the product underflow, so its checksums differ",
        ));
    }
    plans.rebuild_input(step, process, &scales)?;

    let own = *step.local(&process.progress)?;
    let everyone = step.all_gather(&Group::all(), &[own])?;
    let reached: Vec<Progress> =
        survivors.iter().map(|&place| everyone[layout.rank(place).index()][0]).collect();
    let slowest = reached.iter().map(|progress| progress.panels).fold(u64::MAX, u64::min);
    let level = reached.iter().map(|progress| progress.panels).fold(0, u64::max);

    // The checksums of the product hold only between blocks that have had the same panels. The
    // owner of a missing panel may be among the lost, which is why the input comes first.
    for panel in slowest..level {
        process.send_panel(step, panel as usize)?;
        step.gsync()?;
        if survives {
            process.add_panel(step, panel as usize)?;
        }
    }
    plans.rebuild_product(step, process, &scales)?;

    let before = reached.iter().map(|progress| progress.amplification).fold(1.0, f64::max);
    let amplification = before + plans.amplification(layout);
    *step.local_mut(&process.progress)? = Progress { panels: level, amplification, ..own };
    process.send_panel(step, level as usize)?;
    // Steps below the level find their panel added, but no rank skips one that it has yet to see.
    step.resume_at(slowest);
    Ok(())
}
