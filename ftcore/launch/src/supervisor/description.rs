//! Says in one line what protects a job.

use ftcore_proto::parity::Holding;
use ftcore_proto::placement::Survival;
use ftcore_proto::plan::{Joining, Plan, ProgramKind};
use ftcore_proto::settings::{Interval, OnFailure, Protocol};

pub(crate) fn of(plan: &Plan) -> String {
    [protection(plan)]
        .into_iter()
        .chain(survival(plan).map(|s| s.statement()))
        .collect::<Vec<_>>()
        .join("; ")
}

/// What the job survives on its hosts, if they were named. Under `blank` no loss needs parity.
pub(crate) fn survival(plan: &Plan) -> Option<Survival<'_>> {
    let layout = plan.layout.as_ref().filter(|_| plan.settings.on_failure != OnFailure::Blank)?;
    Some(Survival::of(plan, &layout.machine, &layout.groups, &layout.ranks))
}

fn count(n: usize, what: &str) -> String {
    format!("{n} {what}{}", if n == 1 { "" } else { "s" })
}

/// For a program that has no checkpoints.
fn unmarked(plan: &Plan) -> String {
    let ranks = count(plan.settings.ranks, "rank");
    let mark = if plan.is_openshmem { "shmem_checkpoint_all" } else { "ftcore_mark" };
    match &plan.relaunch_reason {
        _ if plan.protocol() == Protocol::None => format!("{ranks}, unprotected"),
        Some(why) => {
            format!("{ranks}, with no {mark}; {why}, so a lost rank starts the job again")
        }
        None => format!(
            "{ranks}, protected by message logs ({}); with no {mark}, a lost rank is replayed from \
             the start while the logs last, and after that starts the job again; {}",
            plan.protocol(),
            replacements(plan)
        ),
    }
}

/// What takes a lost rank.
fn replacements(plan: &Plan) -> String {
    let spares = count(plan.spares, "spare");
    match plan.joining == Joining::ByAgents && plan.settings.on_failure == OnFailure::Rebuild {
        true => format!("a lost process is replaced in place; {spares} for a lost agent or host"),
        false => spares,
    }
}

fn protection(plan: &Plan) -> String {
    if let Some(why) = plan.relaunch_reason.as_ref().filter(|_| plan.joining == Joining::Unseen) {
        let files = if plan.is_rerun { "as the loss has left them" } else { "put back" };
        let ranks = count(plan.settings.ranks, "rank");
        return format!(
            "{ranks}; {why}, so after a loss the command runs again, with its files {files}"
        );
    }
    if !plan.has_checkpoints() {
        return unmarked(plan);
    }
    match plan.settings.checkpoint_dir.as_ref().zip(plan.disk_interval()) {
        Some((directory, interval)) => {
            format!("{}; saved in {} {interval}", in_memory(plan), directory.display())
        }
        None => in_memory(plan),
    }
}

fn in_memory(plan: &Plan) -> String {
    let ranks = count(plan.settings.ranks, "rank");
    let groups = plan.groups();
    let Some(largest) = groups
        .iter()
        .max_by_key(|group| group.members.len())
        .filter(|_| plan.protocol() != Protocol::None)
    else {
        return format!("{ranks}, unprotected");
    };
    if plan.settings.on_failure == OnFailure::Blank {
        return format!(
            "{ranks}, with checkpoints {}; a lost rank is left blank",
            plan.settings.interval
        );
    }
    let (interval, m, size) =
        (plan.settings.interval, plan.settings.parity, largest.ranks().count());
    let interval = match interval {
        Interval::Steps(_) if plan.stops_anywhere() => {
            format!("{interval} (an unchanged program has no steps, so give it a time)")
        }
        _ => interval.to_string(),
    };
    let checkpoints = if plan.has_images() { "images of the processes" } else { "checkpoints" };
    let how = match plan.protocol() {
        Protocol::Abft => format!(
            "the program's own checksums on {}",
            count(plan.settings.checksum_ranks, "more rank")
        ),
        _ if plan.program == ProgramKind::Explicit => "the program's own checkpoints".into(),
        Protocol::Checkpoint => format!("{checkpoints} {interval}"),
        Protocol::Ml => format!(
            "message logs with {}, and {checkpoints} {interval}",
            count(plan.loggers, "logger")
        ),
        protocol => format!("access logs ({protocol}) and {checkpoints} {interval}"),
    };
    let how = match plan.max_overhead() {
        Some(share) => format!(
            "{how}, with logs only while they cost at most {}%",
            (share * 1e4).round() / 100.0
        ),
        None => how,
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
    let recovery = match &plan.relaunch_reason {
        Some(why) => format!("{why}, so recovery is by relaunch"),
        None => replacements(plan),
    };
    format!("{ranks}, protected by {how}; {survives}; {recovery}")
}
