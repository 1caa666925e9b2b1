//! Deals a script's blows to the processes that a job's events name.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::path::Path;
use std::time::{Instant, SystemTime};

use fastrand::Rng;
use ftcore::{Event, Rank};
use rustix::process::Signal;

use super::fault::{Blow, Cue, Harm, Target};
use super::processes::Descendant;
use crate::child::Timed;

pub struct Saboteur<'a> {
    script: VecDeque<Blow>,
    rng: Rng,
    compute_ranks: usize,
    stores: &'a Path,
    /// A stopped process, since when and for how long.
    frozen: Option<(Descendant, Instant, f64)>,
    deeds: Vec<String>,
}

impl<'a> Saboteur<'a> {
    pub fn new(script: Vec<Blow>, seed: u64, compute_ranks: usize, stores: &'a Path) -> Self {
        let rng = Rng::with_seed(!seed);
        Self { script: script.into(), rng, compute_ranks, stores, frozen: None, deeds: Vec::new() }
    }

    /// What it did, in words. Empty if the job ended first.
    pub fn into_deeds(self) -> Vec<String> {
        self.deeds
    }

    /// Does what is due.
    pub fn act(&mut self, events: &[Timed]) {
        let is_given_up = || events.iter().any(|timed| Cue::Failure.is(&timed.event));
        let thawed = self
            .frozen
            .take_if(|(_, since, hold)| since.elapsed().as_secs_f64() > *hold || is_given_up());
        if let Some((process, since, _)) = thawed {
            process.signal(Signal::CONT);
            self.deeds.push(format!("continued it after {:.2} s", since.elapsed().as_secs_f64()));
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let is_due = |blow: &Blow| {
            let earlier = if let Cue::Checkpoint(earlier) = blow.cue { earlier } else { 0 };
            let cue = events.iter().filter(|timed| blow.cue.is(&timed.event)).nth(earlier);
            cue.is_some_and(|cue| now >= cue.time + blow.delay)
        };
        if self.script.front().is_some_and(is_due)
            && let Some(blow) = self.script.pop_front()
        {
            let running = events.iter().find(|timed| Cue::Running.is(&timed.event));
            let when =
                running.map_or("before the loop".into(), |t| format!("at {:.3} s", now - t.time));
            for (name, victim) in self.victims(blow.target, events) {
                let deed = self.harm(blow.harm, victim);
                self.deeds.extend(deed.map(|deed| format!("{deed} {name} {when}")));
            }
        }
    }

    fn victims(&mut self, target: Target, events: &[Timed]) -> Vec<(String, Descendant)> {
        let (mut processes, mut launcher) = (BTreeMap::new(), None);
        for timed in events {
            match timed.event {
                Event::Launched { pid, .. } => (processes, launcher) = (BTreeMap::new(), Some(pid)),
                Event::Started { rank, pid, .. } => drop(processes.insert(pid, rank)),
                _ => {}
            }
        }
        let computes = |rank: Option<Rank>| rank.is_some_and(|r| r.index() < self.compute_ranks);
        let mut processes = Vec::from_iter(processes);
        let count = match target {
            Target::Launcher => {
                return Vec::from_iter(
                    launcher.and_then(Descendant::hold).map(|it| ("mpirun".into(), it)),
                );
            }
            Target::Any(count) => count,
            Target::Compute | Target::Extra => {
                processes.retain(|&(_, rank)| computes(rank) == matches!(target, Target::Compute));
                1
            }
        };
        // A seed picks ranks, whatever their process ids are this time.
        processes.sort_by_key(|&(_, rank)| rank);
        self.rng.shuffle(&mut processes);
        let name =
            |rank: Option<Rank>| rank.map_or("a spare".into(), |rank| format!("rank {rank}"));
        let live = processes
            .into_iter()
            .filter_map(|(pid, rank)| Some((name(rank), Descendant::hold(pid)?)));
        live.take(count).collect()
    }

    /// The verb for what was done, if it could be.
    fn harm(&mut self, harm: Harm, victim: Descendant) -> Option<&'static str> {
        match harm {
            Harm::Kill => victim.signal(Signal::KILL).then_some("killed"),
            Harm::KillWithStore => {
                // Stopped first, so that it cannot write to a store that is half gone.
                victim.signal(Signal::STOP);
                let is_gone = victim
                    .store(self.stores)
                    .is_some_and(|store| fs::remove_dir_all(store).is_ok());
                victim.signal(Signal::KILL).then_some(if is_gone {
                    "killed, with its store,"
                } else {
                    "killed"
                })
            }
            Harm::Freeze(hold) => victim.signal(Signal::STOP).then(|| {
                self.frozen = Some((victim, Instant::now(), hold));
                "stopped"
            }),
        }
    }
}
