//! The cases that the flags ask for, and the order in which they run.

use bytesize::ByteSize;
use ftcore::command::Needs;
use ftcore::{Error, Protocol, Result};
use serde_json::json;

use super::case::{Case, DEFAULT_ENGINE, Failure};
use super::{Flags, weak};
use crate::child::Workload;
use crate::files;
use crate::table::Table;

pub const PROTOCOLS: [Protocol; 7] = [
    Protocol::None,
    Protocol::Checkpoint,
    Protocol::LogPuts,
    Protocol::LogGets,
    Protocol::Log,
    Protocol::Ml,
    Protocol::Abft,
];

pub struct Entry {
    pub case: Case,
    needs: Needs,
}

pub struct Sweep(Vec<Entry>);

impl Sweep {
    pub fn new(flags: &Flags) -> Result<Self> {
        let workload = Workload::new(&flags.job)?;
        let mut ranks = flags.ranks.clone();
        if ranks.is_empty() {
            ranks.push(workload.rehearse()?.0.ranks);
        }
        ranks.sort_unstable();
        let engines = or_else(&flags.engines, vec![DEFAULT_ENGINE.into(), "windows".into()]);
        let mut entries: Vec<Entry> = Vec::new();
        for &count in &ranks {
            let grown = flags.weak.then(|| weak::grow(&workload, ranks[0], count)).transpose()?;
            let on = |protocol, engine: &String| Case {
                grown_from: grown.as_ref().map(|_| workload.clone()),
                workload: grown.as_ref().unwrap_or(&workload).clone(),
                ranks: count,
                protocol,
                began_as: None,
                engine: engine.clone(),
                settings: Vec::new(),
                failure: None,
                ignored: flags.ignore.clone(),
            };
            for protocol in or_else(&flags.protocols, PROTOCOLS.into()) {
                let plain = engines.iter().map(|engine| on(protocol, engine));
                for case in applicable(plain.collect(), flags)?
                    .into_iter()
                    .flat_map(|case| variants(case, flags))
                {
                    let (_, needs) = case.job("0").rehearse()?;
                    if entries.iter().all(|entry| entry.case != case) {
                        entries.push(Entry { case, needs });
                    }
                }
            }
        }
        Ok(Self(entries))
    }

    /// Round 0 has the trials. Every later round has each case once, in an order of its own, so that a
    /// drift of the machine favours nobody.
    pub fn schedule(&self, repeats: u32) -> Vec<(u32, &Entry)> {
        let trials = self.0.iter().filter(|entry| entry.case.failure.is_none());
        let mut schedule: Vec<_> = trials.map(|entry| (0, entry)).collect();
        for repeat in 1..=repeats {
            let start = schedule.len();
            schedule.extend(self.0.iter().map(|entry| (repeat, entry)));
            fastrand::Rng::with_seed(repeat.into()).shuffle(&mut schedule[start..]);
        }
        schedule
    }

    pub fn print_needs(&self, flags: &Flags) -> Result<()> {
        let runs = self.schedule(flags.repeats).len();
        let untimed = self.0.len() * flags.repeats as usize;
        let slots = self.0.iter().map(|entry| entry.needs.slots).max().unwrap_or(0);
        let memory = self.0.iter().map(|entry| entry.needs.memory_bytes).max().unwrap_or(0);
        if flags.outputs.json {
            let case = |Entry { case, needs }: &Entry| json!({"case": case, "slots": needs.slots, "memory_bytes": needs.memory_bytes});
            let cases: Vec<_> = self.0.iter().map(case).collect();
            let all = json!({"runs": runs, "untimed_runs": untimed, "slots": slots, "memory_bytes": memory, "cases": cases});
            return files::print(files::json(&all)?);
        }
        let mut table = Table::new(2, ["problem", "case", "ranks", "slots", "memory"]);
        table.rows.extend(self.0.iter().map(|Entry { case, needs }| {
            let (slots, memory) =
                (needs.slots.to_string(), ByteSize(needs.memory_bytes).to_string());
            vec![case.workload.to_string(), case.label(), case.ranks.to_string(), slots, memory]
        }));
        let unknown = if self.0.iter().any(|e| e.case.workload.app == "run") {
            " and the program's own data"
        } else {
            ""
        };
        files::print(format_args!(
            "{table}{runs} runs and {untimed} untimed ones, one at a time, in at most {slots} slots and {}. Logs{unknown} come on top.\n",
            ByteSize(memory)
        ))
    }
}

fn or_else<T: Clone>(given: &[T], default: Vec<T>) -> Vec<T> {
    if given.is_empty() { default } else { given.into() }
}

/// Of one protocol on each engine, those that the job accepts. It is an error if that leaves none
/// of a protocol that was asked for by name, or of `none`, which every job can run.
fn applicable(cases: Vec<Case>, flags: &Flags) -> Result<Vec<Case>> {
    let (mut accepted, mut refusal) = (Vec::new(), None);
    for case in cases {
        let checked = case.job("0").rehearse().and_then(|(options, _)| {
            if case.protocol == Protocol::Abft && options.checksum_ranks == 0 {
                return Err(Error::input("a program needs --checksum-ranks for --protocol abft"));
            }
            Ok(())
        });
        match checked {
            Ok(()) => accepted.push(case),
            Err(error) if case.protocol == Protocol::None && !flags.engines.is_empty() => {
                return Err(error);
            }
            Err(error) if case.protocol == Protocol::None || !flags.protocols.is_empty() => {
                refusal.get_or_insert(error);
            }
            Err(_) => {}
        }
    }
    refusal.filter(|_| accepted.is_empty()).map_or(Ok(accepted), Err)
}

/// Every combination of the swept flags that matter to its protocol, without and with a failure.
fn variants(plain: Case, flags: &Flags) -> Vec<Case> {
    let protects = plain.protocol != Protocol::None;
    let repairs = plain.protocol == Protocol::Abft;
    // Other programs that repair themselves take checkpoints of their own.
    let checkpoints = protects && !(repairs && plain.workload.app == "pdgemm");
    let logs = protects && !repairs && plain.protocol != Protocol::Checkpoint;
    let sweeps = [
        ("interval", &flags.interval, checkpoints),
        ("parity", &flags.parity, protects),
        ("log-budget", &flags.log_budget, logs),
    ];
    let mut cases = vec![plain];
    for (name, values, _) in sweeps.into_iter().filter(|sweep| sweep.2 && !sweep.1.is_empty()) {
        let with = |case: &Case, value: &String| {
            let mut case = case.clone();
            case.settings.push((name.into(), value.clone()));
            case
        };
        cases =
            cases.iter().flat_map(|case| values.iter().map(|value| with(case, value))).collect();
    }
    let failure = flags.kill.clone().map_or(Failure::Halfway, Failure::Kill);
    let failures = [Some(None), (protects && !flags.no_failures).then_some(Some(failure))];
    let each = |case: Case| {
        failures.clone().into_iter().flatten().map(move |failure| Case { failure, ..case.clone() })
    };
    cases.into_iter().flat_map(each).collect()
}
