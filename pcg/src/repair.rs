//! Recovery under `abft`: all ranks return to the newest snapshot that every survivor has.
//!
//! The library has given each replacement the constant data, from exact parity. Nothing else that it holds is
//! trusted, nor any survivor's live vectors, which may be in the middle of an iteration. The survivors' part of
//! the chosen snapshot is only read, so a repair that is cut short can begin again.

use bytemuck::{Pod, Zeroable};
use ftcore::{Error, Group, Op, Rank, Result, Step};

use crate::arrays::store;
use crate::snapshots::{Label, Snapshots};
use crate::state::{Alarms, Cg};

/// What a rank tells the others at the start of a repair.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Summary {
    has_matrix: u64,
    labels: [Label; 2],
    alarms: Alarms,
}

pub(crate) fn repair(step: &mut Step, cg: &Cg, snapshots: Option<&Snapshots>) -> Result<()> {
    let snapshots = snapshots.ok_or_else(|| Error::beyond_repair("there are no checksums"))?;
    let lost = step.lost().to_vec();
    let own = Summary {
        has_matrix: u64::from(!step.local(&cg.bounds)?.is_empty()),
        labels: *step.local(&snapshots.labels)?,
        alarms: *step.local(&cg.alarms)?,
    };
    let all = step.all_gather(&Group::all(), &[own])?.concat();
    if all.iter().any(|summary| summary.has_matrix == 0) {
        return Err(Error::beyond_repair("the matrix had no parity yet"));
    }
    let survivors: Vec<Rank> =
        (0..all.len()).map(Rank::new).filter(|rank| !lost.contains(rank)).collect();
    let Some(&donor) = survivors.first().filter(|_| snapshots.covers(&lost)) else {
        return Err(Error::beyond_repair("a group lost more ranks than it has checksums"));
    };
    let held = || survivors.iter().map(|rank| &all[rank.index()]);
    let alarms =
        held().map(|held| held.alarms).max_by_key(|alarms| (alarms.corrected, alarms.open));
    *step.local_mut(&cg.alarms)? = alarms.unwrap_or(own.alarms);

    let labels = all[donor.index()].labels;
    let whole = |&slot: &usize| {
        labels[slot].step > 0 && held().all(|held| held.labels[slot].step == labels[slot].step)
    };
    let Some(slot) = (0..2).filter(whole).max_by_key(|&slot| labels[slot].step) else {
        snapshots.forget(step)?;
        step.resume_at(0);
        return cg.start(step);
    };
    // The other slot may be newer on some ranks, and must not be mixed with its namesake of the second try.
    step.local_mut(&snapshots.labels)?[1 - slot] = Label::zeroed();
    let mut label = labels[slot];
    let mut growth = [snapshots.rebuild(step, slot, &lost)?];
    step.all_reduce(&Group::all(), &mut growth, Op::Max)?;
    label.progress.roundings += growth[0];
    step.local_mut(&snapshots.labels)?[slot] = label;

    if cg.keeps_history {
        let mut history = step.local(&cg.history)?.to_vec();
        history.resize(label.progress.iteration as usize + 1, 0.0);
        step.broadcast(&Group::all(), donor, &mut history)?;
        if lost.contains(&step.rank()) {
            store(step, &cg.history, &history)?;
        }
    }
    step.resume_at(label.step);
    snapshots.restore(step, cg, slot)
}
