//! The machine that is planned for, and how it fails.

use ftcore::{Error, Result};
use reliability::{
    Arrivals, Hazard, Layout, Machine, PassedOver, Trace, catastrophe_rate, recorded_rate,
};
use serde::Serialize;

use super::Flags;
use super::costs::Input;
use crate::console::say;
use crate::files;

const NODES: usize = 1;
const ASSUMED_NODE_MTBF: f64 = 5.0 * 365.25 * 86400.0;
const ASSUMED_TOGETHER: f64 = 0.05;

#[derive(Serialize)]
pub struct Level {
    pub name: String,
    /// In the whole machine.
    pub count: usize,
    /// `None` if it never fails.
    pub mtbf_seconds: Option<Input>,
    pub together: Input,
}

#[derive(Serialize)]
pub struct Site {
    /// From the ranks up.
    pub levels: Vec<Level>,
    /// The distribution of the gaps between failures, in words.
    pub failures: String,
    #[serde(skip)]
    pub machine: Machine,
    #[serde(skip)]
    trace: Option<Trace>,
    #[serde(skip)]
    shape: f64,
}

impl Site {
    /// Recorded failures that are closer than `exposed` count as coming together.
    pub fn new(flags: &Flags, exposed: f64) -> Result<Self> {
        let upward = flags.machine.iter().rev().map(|(name, count)| (name.as_str(), *count));
        let (names, fan_outs): (Vec<_>, Vec<_>) =
            [("rank", flags.ranks_per_node)].into_iter().chain(upward).unzip();
        check_names(&names, flags)?;
        let machine =
            Machine::new(&fan_outs).map_err(|why| Error::input(format!("--machine: {why}")))?;
        let trace = read_trace(flags, machine.count(NODES))?;
        let level = |(index, name): (usize, &&str)| {
            let given = flags.mtbf.iter().rfind(|(level, _)| level == name).map(|pair| pair.1);
            let trace = trace.as_ref().filter(|_| index == NODES);
            let fails =
                given.is_some() || trace.is_some() || index == NODES && flags.mtbf.is_empty();
            let mtbf = Input::first_of(given, trace.map(Trace::node_mtbf), ASSUMED_NODE_MTBF);
            let together = trace.map(|trace| trace.together(exposed));
            Level {
                name: name.to_string(),
                count: machine.count(index),
                mtbf_seconds: fails.then_some(mtbf),
                together: Input::first_of(flags.together, together, ASSUMED_TOGETHER),
            }
        };
        let levels = names.iter().enumerate().map(level).collect();
        let failures = match (&trace, flags.weibull) {
            (Some(trace), _) => format!(
                "{} recorded on {} nodes, without {} of nodes that were already down",
                trace.faults(),
                trace.nodes(),
                trace.ignored()
            ),
            (None, Some(shape)) => format!("Weibull, shape {shape}"),
            (None, None) => "exponential".into(),
        };
        Ok(Self { levels, failures, machine, trace, shape: flags.weibull.unwrap_or(1.0) })
    }

    /// Catastrophic failures in a second. Those of nodes are at least what the trace shows.
    pub fn catastrophe_rate(&self, layout: &Layout, exposed: f64) -> f64 {
        let of_level = |hazard: Hazard| {
            let trace = self.trace.as_ref().filter(|_| hazard.level == NODES);
            let recorded = trace.map_or(0.0, |trace| recorded_rate(layout, NODES, trace, exposed));
            catastrophe_rate(layout, &[hazard], exposed).max(recorded)
        };
        self.hazards().into_iter().map(of_level).sum()
    }

    fn hazards(&self) -> Vec<Hazard> {
        let hazard = |(index, level): (usize, &Level)| {
            let (mtbf, together) = (level.mtbf_seconds?.value, level.together.value);
            Some(Hazard { level: index, mtbf, together })
        };
        self.levels.iter().enumerate().filter_map(hazard).collect()
    }

    /// Incidents a second at the levels that `include` picks.
    fn rate(&self, include: impl Fn(usize) -> bool) -> f64 {
        let hazards = self.hazards().into_iter().filter(|hazard| include(hazard.level));
        hazards
            .map(|h| self.machine.count(h.level) as f64 / h.mtbf * (1.0 - h.together))
            .fold(0.0, |a, b| a + b)
    }

    /// The mean time between the whole machine's incidents.
    pub fn mtbf(&self) -> f64 {
        1.0 / self.rate(|_| true)
    }

    pub fn ranks_per_node(&self) -> usize {
        self.machine.ranks_in(NODES)
    }

    /// The failures of a machine of the same parts with this many ranks.
    pub fn arrivals(&self, ranks: usize) -> Arrivals<'_> {
        let scale = ranks as f64 / self.machine.count(0) as f64;
        match &self.trace {
            Some(trace) => Arrivals::Recorded {
                trace,
                nodes: ranks.div_ceil(self.ranks_per_node()),
                other_rate: scale * self.rate(|level| level != NODES),
            },
            None => Arrivals::Weibull { mtbf: self.mtbf() / scale, shape: self.shape },
        }
    }
}

fn check_names(names: &[&str], flags: &Flags) -> Result<()> {
    let twice = names.iter().enumerate().find(|&(index, name)| names[..index].contains(name));
    let unknown = flags.mtbf.iter().find(|(name, _)| !names.contains(&name.as_str()));
    let why = if let Some((_, name)) = twice {
        format!("--machine: there is already a level called {name}")
    } else if let Some((name, _)) = unknown {
        format!("--mtbf {name}: the machine's levels are {}", names.join(", "))
    } else if flags.trace.is_some() && flags.mtbf.iter().any(|(name, _)| name == names[NODES]) {
        format!("--trace and --mtbf both say how often a {} fails; drop one", names[NODES])
    } else {
        return Ok(());
    };
    Err(Error::input(why))
}

fn read_trace(flags: &Flags, planned: usize) -> Result<Option<Trace>> {
    let Some(path) = &flags.trace else { return Ok(None) };
    let trace = Trace::parse(&files::read(path)?).map_err(|why| files::bad(path, why))?;
    let PassedOver { without_node, totals } = trace.passed_over();
    for (lines, what) in [(without_node, "with no node"), (totals, "of totals")] {
        match lines[..] {
            [] => {}
            [line] => say(format_args!("passed over 1 row {what} in the trace, on line {line}")),
            [first, ..] => say(format_args!(
                "passed over {} rows {what} in the trace, the first on line {first}",
                lines.len()
            )),
        }
    }
    let nodes = flags.trace_nodes.unwrap_or_else(|| {
        let nodes = if trace.fits(planned) { planned } else { trace.nodes() };
        if trace.nodes() != planned {
            say(format_args!(
                "the trace names {} nodes, and is taken as the record of {nodes}; \
                 --trace-nodes gives another number",
                trace.nodes()
            ));
        }
        nodes
    });
    trace.among(nodes).map(Some).map_err(|why| files::bad(path, why))
}
