//! Each rank through a failure, as the supervisor's events tell it.

use std::collections::BTreeSet;

use ftcore::{Event, Recovery, Report, Rung};

use super::archive::Run;
use crate::chart::{Axis, Chart, Mark, Series};

const MOST_LANES: usize = 24;

#[derive(Clone, Copy)]
enum State {
    Running,
    Unprotected,
    Waiting,
    Replaying,
    Recomputing,
    Restoring,
    Dead,
    Checkpoint,
}

/// In the order of `State`, with their colours. Later ones are drawn on top.
const LEGEND: [(&str, usize); 8] = [
    ("running", 5),
    ("running, not yet protected", 2),
    ("waiting", 8),
    ("replaying from logs", 4),
    ("recomputing", 6),
    ("being restored", 1),
    ("dead", 3),
    ("checkpoint complete", 7),
];

pub fn chart(run: &Run) -> Option<Chart> {
    let (ended, report) = (&run.ended, run.ended.report.as_ref()?);
    let start = ended.time_of(|event| *event == Event::Running)?;
    let end = ended.events.last()?.time - start;
    let lost = report.recoveries.iter().flat_map(|r| &r.ranks).map(|rank| rank.index());
    let mut ranks: BTreeSet<_> = lost.take(MOST_LANES).collect();
    for rank in 0..report.processes.min(MOST_LANES) {
        if ranks.len() < MOST_LANES {
            ranks.insert(rank);
        }
    }
    let mut series =
        LEGEND.map(|(name, colour)| Series { name: name.into(), colour, marks: Vec::new() });
    for (lane, &rank) in ranks.iter().enumerate() {
        let mut add = |state: State, from: f64, to: f64| {
            let (from, to) = (from - start, to - start);
            series[state as usize].marks.push(Mark::Bar { lane, from, to });
        };
        add(State::Running, start, start + end);
        follow(run, report, rank, &mut add);
    }
    let name =
        |&rank: &usize| format!("rank {rank}{}", if rank < report.ranks { "" } else { " (extra)" });
    let part = if ranks.len() < report.processes {
        format!(", {} of {} ranks", ranks.len(), report.processes)
    } else {
        String::new()
    };
    Some(Chart {
        title: format!("Timeline of {}{part}", run.case.as_run(report).label()),
        x: Axis::linear("seconds from the first step until the job has shut down", end),
        y: Axis::lanes(ranks.iter().map(name).collect()),
        series: series.into(),
    })
}

/// Calls `add` for each span in which the rank did something other than run.
fn follow(run: &Run, report: &Report, rank: usize, add: &mut impl FnMut(State, f64, f64)) {
    // The report has each recovery with all that was learnt of it after its event.
    let (mut died, mut recoveries) = (None, report.recoveries.iter());
    for timed in &run.ended.events {
        match &timed.event {
            Event::Failure { rank: Some(lost), .. } if lost.index() == rank => {
                died.get_or_insert(timed.time);
            }
            Event::Started { rank: Some(started), .. } if started.index() == rank => {
                died.take().into_iter().for_each(|died| add(State::Dead, died, timed.time));
            }
            Event::Checkpoint { ranks, .. }
                if ranks.as_ref().is_none_or(|r| r.iter().any(|r| r.index() == rank)) =>
            {
                add(State::Checkpoint, timed.time, timed.time);
            }
            Event::Recovered(recovery) => {
                let recovery = recoveries.next().unwrap_or(recovery);
                let noticed = timed.time - recovery.seconds;
                for (state, from, to) in spans(recovery, report, rank) {
                    if from < to {
                        add(state, noticed + from, noticed + to);
                    }
                }
            }
            _ => {}
        }
    }
}

/// What a rank did in a recovery, in seconds from the failure.
fn spans(recovery: &Recovery, report: &Report, rank: usize) -> [(State, f64, f64); 3] {
    let restarted = recovery.restart_seconds;
    let caught_up = recovery.lost_seconds.unwrap_or(restarted);
    let is_lost = recovery.ranks.iter().any(|lost| lost.index() == rank);
    let has_repeated = report.steps_repeated.get(rank).is_some_and(|&steps| steps > 0);
    let keeps_state = recovery.kind <= Rung::Local && !is_lost;
    let then = match recovery.kind {
        Rung::Local if is_lost && rank < report.ranks => State::Replaying,
        Rung::Local => State::Waiting,
        Rung::Abft if !has_repeated => State::Running,
        _ if rank < report.ranks => State::Recomputing,
        _ => State::Waiting,
    };
    [
        (if keeps_state { State::Waiting } else { State::Restoring }, 0.0, restarted),
        (then, restarted, caught_up),
        (State::Unprotected, restarted, recovery.seconds),
    ]
}
