//! The report, for a person.

use std::fmt;

use bytesize::ByteSize;
use ftcore::{Protocol, Report};
use serde_json::Value;

pub struct Summary<'a>(pub &'a Report);

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let report = self.0;
        let verdict = match report.verified {
            Some(true) => "verified",
            Some(false) => "NOT verified",
            None => "finished, with nothing to verify against",
        };
        writeln!(f, "{}: {verdict}", report.app)?;
        let mut row =
            |name: &str, text: String| writeln!(f, "  {:<14} {text}", name.replace('_', " "));
        row("time", format!("{:.3} s ({:.2} s in all)", report.seconds, report.wall_seconds))?;
        if let Some(rate) = &report.rate {
            row(
                "rate",
                format!("{:.*} {}", if rate.value < 1000.0 { 2 } else { 0 }, rate.value, rate.unit),
            )?;
        }
        // Lists, such as the FFT's checksums, are for `--json`.
        for (name, value) in &report.result {
            match value {
                Value::Array(_) | Value::Object(_) | Value::Null => {}
                Value::String(text) => row(name, text.clone())?,
                Value::Number(number) if number.is_f64() => {
                    row(name, brief(number.as_f64().unwrap_or_default()))?
                }
                value => row(name, value.to_string())?,
            }
        }
        if let Some(digest) = &report.digest {
            row("digest", digest.clone())?;
        }
        if report.protocol != Protocol::None {
            let counts = report.checkpoints;
            row(
                "checkpoints",
                format!(
                    "{} of all ranks, {} of single ones",
                    counts.coordinated, counts.uncoordinated
                ),
            )?;
        }
        if let Some((budget, share)) = report.log_budget_bytes.zip(report.nondeterministic_share) {
            let (peak, budget) = (ByteSize(report.log_peak_bytes), ByteSize(budget));
            row(
                "log",
                format!(
                    "{peak} of {budget} at most; {:.0}% of events non-deterministic",
                    100.0 * share
                ),
            )?;
        }
        if let Some(step) = report.logged_until_step {
            row("log", format!("ended in step {step}, for its cost in time or memory"))?;
        }
        if !report.recoveries.is_empty() {
            let repeated = report.steps_repeated.iter().filter(|&&steps| steps > 0).count();
            let (count, ranks) = (report.recoveries.len(), report.ranks);
            // An unmarked program has no steps.
            let who =
                (repeated > 0).then(|| format!("; {repeated} of {ranks} ranks repeated steps"));
            row("recoveries", format!("{count}{}", who.unwrap_or_default()))?;
        }
        Ok(())
    }
}

fn brief(value: f64) -> String {
    if value == 0.0 || (1e-2..1e6).contains(&value.abs()) {
        format!("{value:.3}")
    } else {
        format!("{value:.3e}")
    }
}
