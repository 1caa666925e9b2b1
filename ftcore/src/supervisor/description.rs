//! Says in one line what protects a job.

use crate::options::{OnFailure, Protocol};
use crate::parity::Holding;
use crate::placement::Survival;
use crate::plan::Plan;

pub(super) fn of(plan: &Plan) -> String {
    [protection(plan)]
        .into_iter()
        .chain(survival(plan).map(|s| s.statement()))
        .collect::<Vec<_>>()
        .join("; ")
}

/// What the job survives on its hosts, if they were named.
pub(super) fn survival(plan: &Plan) -> Option<Survival<'_>> {
    let layout = plan.layout.as_ref()?;
    Some(Survival::of(plan, &layout.machine, &layout.groups, &layout.seats))
}

fn protection(plan: &Plan) -> String {
    match plan.options.checkpoint_dir.as_ref().zip(plan.disk_interval()) {
        Some((directory, interval)) => {
            format!("{}; saved in {} {interval}", in_memory(plan), directory.display())
        }
        None => in_memory(plan),
    }
}

fn in_memory(plan: &Plan) -> String {
    let count = |n: usize, what: &str| format!("{n} {what}{}", if n == 1 { "" } else { "s" });
    let ranks = count(plan.options.ranks, "rank");
    let groups = plan.groups();
    let Some(largest) = groups
        .iter()
        .max_by_key(|group| group.members.len())
        .filter(|_| plan.protocol() != Protocol::None)
    else {
        return format!("{ranks}, unprotected");
    };
    if plan.options.on_failure == OnFailure::Blank {
        return format!(
            "{ranks}, with checkpoints {}; a lost rank is left blank",
            plan.options.interval
        );
    }
    let (interval, m, size) = (plan.options.interval, plan.options.parity, largest.ranks().count());
    let how = match plan.protocol() {
        Protocol::Abft => format!(
            "the program's own checksums on {}",
            count(plan.options.checksum_ranks, "more rank")
        ),
        Protocol::Checkpoint => format!("checkpoints {interval}"),
        Protocol::Ml => format!(
            "message logs with {}, and checkpoints {interval}",
            count(plan.loggers, "logger")
        ),
        protocol => format!("access logs ({protocol}) and checkpoints {interval}"),
    };
    let survives = match largest.holding {
        _ if plan.protocol() == Protocol::Abft => format!("any {m} may be lost at once"),
        Holding::Partners(_) => format!("each has {}", count(m, "partner")),
        Holding::PartnerOnly => {
            "each has a partner with its only copy, so a rollback needs every store".into()
        }
        Holding::Spread(_) => format!("any {m} in a group of {size} may be lost at once"),
        Holding::Dedicated(_) => format!(
            "any {m} in a group of {size} may be lost at once, with parity on {}",
            count(plan.holders, "more rank")
        ),
    };
    let recovery = match &plan.frailty {
        Some(why) => format!("{why}, so recovery is by relaunch"),
        None => count(plan.spares, "spare"),
    };
    format!("{ranks}, protected by {how}; {survives}; {recovery}")
}
