//! A prediction, for a person.

use std::fmt;
use std::time::Duration;

use bytesize::ByteSize;

use super::break_even::{BreakEven, MOST_RANKS};
use super::costs::{Input, PROTOCOLS};
use super::outlook::Size;
use super::prediction::{Choice, Prediction};
use crate::chart::{Axis, Chart, Mark, Series};
use crate::format::{figure, time};
use crate::table::Table;

/// Smaller risks are drawn at this power of ten.
const PLOT_FLOOR: f64 = -20.0;

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

fn sourced(input: Input, show: fn(f64) -> String) -> String {
    format!("{} ({})", show(input.value), input.source)
}

impl fmt::Display for Prediction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Machine (failures: {})\n{}", self.machine.failures, self.levels())?;
        writeln!(f, "Costs\n{}", self.inputs())?;
        writeln!(f, "Predicted daily probability of a catastrophic failure, by placement")?;
        writeln!(f, "{}", self.risks())?;
        writeln!(f, "Predicted useful share of machine time, each protocol at its best interval")?;
        writeln!(f, "{}", self.shares())?;
        writeln!(f, "Logging against checkpoints alone\n{}", self.logging)?;
        let (advice, choice) = (&self.recommendation, &self.recommendation.choice);
        let interval = if advice.interval_seconds < 10.0 {
            Duration::from_millis(((1e3 * advice.interval_seconds) as u64).max(1))
        } else {
            Duration::from_secs(advice.interval_seconds as u64)
        };
        writeln!(
            f,
            "Recommended, from these predictions: --group {} --parity {} --interval {}",
            choice.largest_group,
            choice.parity,
            humantime::format_duration(interval).to_string().replace(' ', "")
        )?;
        writeln!(f, "  placement  {}", choice.placed())?;
        let verdict = if advice.meets_target { "within" } else { "the least found, but ABOVE" };
        let (risk, target) = (choice.daily_risk, self.target_risk);
        writeln!(f, "  risk       {risk:.1e} a day, {verdict} the target of {target:.1e}")?;
        let (store, share) = (ByteSize(choice.store_bytes_per_rank), percent(choice.parity_share));
        writeln!(f, "  memory     {store} a rank: two checkpoints, each with {share} of parity")?;
        let (daly, mtbf) = (time(advice.daly_interval_seconds), time(advice.job_mtbf_seconds));
        writeln!(
            f,
            "  interval   {}; Daly's is {daly}, for a failure every {mtbf}",
            time(advice.interval_seconds)
        )
    }
}

impl fmt::Display for BreakEven {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ranks, cost) = (self.ranks, sourced(self.overhead, percent));
        let verdict = if self.pays { "wins" } else { "loses" };
        write!(f, "  On these {ranks} ranks logging {verdict}")?;
        match self.break_even_overhead {
            Some(limit) => {
                writeln!(f, ": it beats checkpoints if it costs under {}%.", figure(100.0 * limit))?
            }
            None => writeln!(f, ", and would do so even if it cost nothing.")?,
        }
        write!(f, "  At its cost of {cost}, logging beats checkpoints ")?;
        match (self.pays_from_ranks, self.pays_up_to_ranks) {
            (Some(from), Some(to)) => writeln!(f, "from about {from} to about {to} ranks."),
            (Some(from), None) => writeln!(f, "from about {from} ranks on."),
            (None, _) => writeln!(f, "at no size up to {} ranks.", MOST_RANKS.max(ranks)),
        }
    }
}

impl Choice {
    fn placed(&self) -> String {
        if self.aware_of == 0 { "naive".into() } else { format!("{}-aware", self.placement) }
    }
}

impl Prediction {
    fn levels(&self) -> Table {
        let mut table = Table::new(4, ["level", "count", "MTBF of one", "takes another along"]);
        table.rows.extend(self.machine.levels.iter().rev().map(|level| {
            let failures = match level.mtbf_seconds {
                Some(mtbf) => [sourced(mtbf, time), sourced(level.together, percent)],
                None => ["never fails".into(), String::new()],
            };
            [[level.name.clone(), level.count.to_string()], failures].concat()
        }));
        table
    }

    fn inputs(&self) -> Table {
        let costs = &self.costs;
        let fixed = [
            ("checkpoint", sourced(costs.checkpoint_seconds, time)),
            ("restart", sourced(costs.restart_seconds, time)),
            ("repair", sourced(costs.repair_seconds, time)),
            ("replay speed", sourced(costs.replay_speed, figure)),
            ("state of a rank", sourced(costs.state_bytes, |b| ByteSize(b as u64).to_string())),
            ("job length", sourced(costs.job_seconds, time)),
        ];
        let overheads = costs.overhead.iter().map(|(protocol, &overhead)| {
            vec![format!("overhead of {protocol}"), sourced(overhead, percent)]
        });
        let rows = fixed.into_iter().map(|(name, text)| vec![name.into(), text]).chain(overheads);
        Table { labels: 2, rows: rows.collect() }
    }

    fn risks(&self) -> Table {
        let levels = &self.machine.levels;
        let aware = levels.iter().skip(1).map(|level| format!("{}-aware", level.name));
        let header = ["group", "parity", "of state", "naive"].map(String::from);
        let mut table = Table::new(0, header.into_iter().chain(aware));
        for row in self.choices.chunk_by(|a, b| (a.group, a.parity) == (b.group, b.parity)) {
            let (group, parity) = (row[0].group, row[0].parity);
            let cell = |level| match row.iter().find(|choice| choice.aware_of == level) {
                Some(c) if c.largest_group == group => format!("{:.1e}", c.daily_risk),
                Some(c) => format!("(G={}) {:.1e}", c.largest_group, c.daily_risk),
                None => "-".into(),
            };
            let share = percent(parity as f64 / (group - parity) as f64);
            let labels = [group.to_string(), parity.to_string(), share];
            table.rows.push(labels.into_iter().chain((0..levels.len()).map(cell)).collect());
        }
        table
    }

    fn shares(&self) -> Table {
        let protocols = PROTOCOLS.map(|(protocol, _)| protocol.to_string());
        let header = ["ranks".into(), "MTBF".into()].into_iter().chain(protocols);
        let mut table = Table::new(0, header.chain(["log wins below a cost of".into()]));
        for size in &self.sizes {
            let mut row = vec![size.ranks.to_string(), time(size.mtbf_seconds)];
            row.extend(size.protocols.iter().map(|outlook| percent(outlook.useful_share)));
            row.push(
                size.break_even_overhead
                    .map_or("-".into(), |it| format!("{}%", figure(100.0 * it))),
            );
            table.rows.push(row);
        }
        table
    }
}

pub fn charts(prediction: &Prediction) -> [Chart; 2] {
    [risk_chart(prediction), share_chart(&prediction.sizes)]
}

fn risk_chart(prediction: &Prediction) -> Chart {
    let parity = prediction.recommendation.choice.parity;
    let shown = || prediction.choices.iter().filter(|choice| choice.parity == parity);
    let series = (0..prediction.machine.levels.len()).filter_map(|level| {
        let placed = || shown().filter(|choice| choice.aware_of == level);
        let line = Mark::Line(placed().map(|c| (c.largest_group as f64, c.daily_risk)).collect());
        Some(Series { name: placed().next()?.placed(), colour: level, marks: vec![line] })
    });
    let mut groups: Vec<_> = shown().map(|choice| choice.largest_group).collect();
    groups.sort_unstable();
    groups.dedup();
    let least = shown().map(|choice| choice.daily_risk).fold(0.1, f64::min);
    let lowest = least.log10().floor().max(PLOT_FLOOR) as i32;
    Chart {
        title: format!("Predicted risk of a catastrophic failure, with parity {parity}"),
        x: Axis::logarithmic(
            "group size",
            groups.iter().map(|&g| (g as f64, g.to_string())).collect(),
        ),
        y: Axis::logarithmic(
            "probability a day",
            (lowest..=0).map(|e| (10_f64.powi(e), format!("1e{e}"))).collect(),
        ),
        series: series.collect(),
    }
}

fn share_chart(sizes: &[Size]) -> Chart {
    let series = PROTOCOLS.iter().enumerate().map(|(index, (protocol, _))| {
        let point = |size: &Size| (size.ranks as f64, 100.0 * size.protocols[index].useful_share);
        let marks = vec![Mark::Line(sizes.iter().map(point).collect())];
        Series { name: protocol.to_string(), colour: index, marks }
    });
    let ends = [sizes.first(), sizes.last()].map(|size| size.map_or(1, |size| size.ranks));
    let powers = (ends[0].ilog2() / 2..=ends[1].next_power_of_two().ilog2().div_ceil(2))
        .map(|e| 1_u64 << (2 * e));
    Chart {
        title: "Predicted useful share of machine time".into(),
        x: Axis::logarithmic(
            "ranks",
            powers.map(|ranks| (ranks as f64, ranks.to_string())).collect(),
        ),
        y: Axis::linear("useful time (%)", 100.0),
        series: series.collect(),
    }
}
