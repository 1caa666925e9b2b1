//! What a faulted run must give: the digest, the check and the lines of the clean runs.

use std::collections::BTreeMap;

use ftcore::{Error, Event, Report, Result, Rung};

use super::Ended;

/// How often each line was printed. Ranks print side by side, so the order is not fixed.
type Lines = BTreeMap<String, usize>;

pub struct Answer<'a> {
    report: &'a Report,
    ignored: &'a [String],
    /// Those that the clean runs share. A program's digest or check is taken instead.
    lines: Lines,
    /// `None` if the clean runs differ in it.
    line_count: Option<usize>,
}

fn lines(ended: &Ended, ignored: &[String]) -> Lines {
    let mut lines = whole_lines(ended.events.iter().map(|timed| &timed.event));
    lines.retain(|line, _| !ignored.iter().any(|part| line.contains(part)));
    lines
}

/// A line that the program writes in parts may come as several events, and as one in the next run.
fn whole_lines<'e>(events: impl Iterator<Item = &'e Event>) -> Lines {
    let mut streams = BTreeMap::<_, Vec<u8>>::new();
    for event in events {
        match event {
            Event::Output { text, rank, .. } => {
                streams.entry(rank).or_default().extend(text.bytes().chain(*b"\n"))
            }
            Event::Bytes { bytes, rank, .. } => streams.entry(rank).or_default().extend(bytes),
            _ => {}
        }
    }
    let mut lines = Lines::new();
    for stream in streams.values() {
        for line in String::from_utf8_lossy(stream).lines() {
            *lines.entry(line.into()).or_default() += 1;
        }
    }
    lines
}

fn count(lines: &Lines) -> usize {
    lines.values().sum()
}

impl<'a> Answer<'a> {
    /// It takes two `clean` runs to tell results from timings. Lines that contain any of `ignored`
    /// are not compared.
    pub fn of(clean: &[(&'a Ended, &'a Report)], ignored: &'a [String]) -> Result<Self> {
        let [(first, report), others @ ..] = clean else {
            return Err(Error::program("no run without faults has ended well"));
        };
        if others.iter().any(|(_, other)| report.digest != other.digest) {
            return Err(Error::program(
                "two runs without faults have different digests, so there is nothing to compare with",
            ));
        } else if report.digest.is_some() || report.verified.is_some() {
            return Ok(Self { report, ignored, lines: Lines::new(), line_count: None });
        }
        let others: Vec<_> = others.iter().map(|(ended, _)| lines(ended, ignored)).collect();
        let mut lines = lines(first, ignored);
        let line_count =
            Some(count(&lines)).filter(|&own| others.iter().all(|it| own == count(it)));
        lines.retain(|line, times| others.iter().all(|other| other.get(line) == Some(times)));
        if lines.is_empty() || others.is_empty() {
            return Err(Error::input(
                "the program gives no digest, no check and no line that is the same in two runs, so \
                 a wrong answer would pass",
            ));
        }
        Ok(Self { report, ignored, lines, line_count })
    }

    /// How a run that ended well differs, if it does.
    pub fn fault_of(&self, ended: &Ended, report: &Report) -> Option<String> {
        // Floating-point checksums change the rounding, so there the program's own check decides.
        let is_repaired = report.recoveries.iter().any(|recovery| recovery.kind == Rung::Abft);
        let is_alike =
            report.digest == self.report.digest || is_repaired && report.verified == Some(true);
        if report.verified != self.report.verified || !is_alike {
            return Some("its result is not the clean run's".into());
        }
        let printed = lines(ended, self.ignored);
        let times = |line: &str| printed.get(line).copied().unwrap_or(0);
        if let Some((line, wanted)) = self.lines.iter().find(|&(line, &n)| times(line) != n) {
            return Some(format!("it printed {line:?} {} times and not {wanted}", times(line)));
        }
        // After a rollback, a line whose timings differ is printed again, with a warning.
        let is_warning = |it: &Event| matches!(it, Event::Warning { text, .. } if text.contains("prints other lines"));
        let has_gone_back = ended.events.iter().any(|timed| is_warning(&timed.event))
            && report.recoveries.iter().any(|recovery| recovery.kind >= Rung::Rollback);
        let most = |wanted| wanted + if has_gone_back { wanted - count(&self.lines) } else { 0 };
        let wanted = self.line_count.filter(|&it| !(it..=most(it)).contains(&count(&printed)))?;
        Some(format!("it printed {} lines and not {wanted}", count(&printed)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_line_counts_once_however_it_is_cut() {
        let events: Vec<Event> = serde_json::from_value(json!([
            {"event": "bytes", "bytes": b"sum", "rank": 0},
            {"event": "output", "text": "sum 7", "rank": 1},
            {"event": "output", "text": " 7", "rank": 0},
            {"event": "bytes", "bytes": b"no end", "rank": 1},
        ]))
        .unwrap();
        let expected = [("sum 7".into(), 2), ("no end".into(), 1)];
        assert_eq!(whole_lines(events.iter()), expected.into());
    }
}
