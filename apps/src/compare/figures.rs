//! The charts of a study.

use super::results::{Row, Study};
use super::timeline;
use crate::chart::{Axis, Chart, Mark, Series};

const MEBIBYTE: f64 = (1 << 20) as f64;
/// Room beyond the largest value.
const MARGIN: f64 = 1.05;

/// Each with a name for its file.
pub fn of(study: &Study) -> Vec<(String, Chart)> {
    let sizes: Vec<_> = study.rows.chunk_by(|a, b| a.case.ranks == b.case.ranks).collect();
    let mut figures = Vec::new();
    if sizes.len() > 1 {
        let curves = [
            (
                "scaling",
                scaling(study, "Wall time without failures", "seconds", |row| Some(row.seconds)),
            ),
            (
                "slowdown",
                scaling(study, "Time against none, without failures", "ratio", |row| {
                    Some(1.0 + row.slowdown?)
                }),
            ),
        ];
        figures.extend(curves.into_iter().filter_map(|(name, chart)| Some((name.into(), chart?))));
    }
    for rows in &sizes {
        let ranks = rows[0].case.ranks;
        let time = |row: &Row| (row.seconds, Some(row.quartile_seconds));
        let title = format!("Wall time on {ranks} ranks: median and quartiles");
        figures.push((format!("time-n{ranks}"), bars(rows, title, "seconds", time)));
    }
    if let Some(rows) = sizes.last() {
        let title = format!("Peak memory on {} ranks", rows[0].case.ranks);
        figures.push((
            "memory".into(),
            bars(rows, title, "MiB", |row| (row.peak_memory_bytes / MEBIBYTE, None)),
        ));
    }
    let failed = sizes.iter().take(1).copied().flatten().filter(|row| row.case.failure.is_some());
    for (index, row) in failed.enumerate() {
        let name = format!("timeline-{}-{}", index + 1, row.case.protocol);
        figures.extend(timeline::chart(row.typical).map(|chart| (name, chart)));
    }
    figures
}

/// A row's value, and its range if it has one.
type Measure = fn(&Row) -> (f64, Option<(f64, f64)>);

fn bars(rows: &[Row], title: String, unit: &str, measure: Measure) -> Chart {
    let series = [("no failure", false), ("with a failure", true)].map(|(name, failed)| {
        let chosen =
            rows.iter().enumerate().filter(|(_, row)| row.case.failure.is_some() == failed);
        let marks = chosen.flat_map(|(lane, row)| {
            let (value, range) = measure(row);
            let whisker = range.map(|(from, to)| Mark::Whisker { lane, from, to });
            [Mark::Bar { lane, from: 0.0, to: value }].into_iter().chain(whisker)
        });
        Series { name: name.into(), colour: if failed { 1 } else { 5 }, marks: marks.collect() }
    });
    let most = rows.iter().map(measure).map(|(value, range)| range.map_or(value, |range| range.1));
    Chart {
        title,
        x: Axis::linear(unit, MARGIN * most.fold(0.0, f64::max)),
        y: Axis::lanes(rows.iter().map(|row| row.case.label()).collect()),
        series: series.into(),
    }
}

fn scaling(
    study: &Study,
    title: &str,
    unit: &str,
    measure: fn(&Row) -> Option<f64>,
) -> Option<Chart> {
    let mut lines: Vec<(String, Vec<_>)> = Vec::new();
    for row in study.rows.iter().filter(|row| row.case.failure.is_none()) {
        let Some(value) = measure(row) else { continue };
        let (name, point) = (row.case.variant(), (row.case.ranks as f64, value));
        match lines.iter_mut().find(|line| line.0 == name) {
            Some(line) => line.1.push(point),
            None => lines.push((name, vec![point])),
        }
    }
    let most = lines.iter().flat_map(|line| &line.1).map(|point| point.1).reduce(f64::max)?;
    let mut ticks: Vec<_> =
        study.rows.iter().map(|r| (r.case.ranks as f64, r.case.ranks.to_string())).collect();
    ticks.dedup();
    let series =
        |(colour, (name, points))| Series { name, colour, marks: vec![Mark::Line(points)] };
    Some(Chart {
        title: title.into(),
        x: Axis::logarithmic("ranks", ticks),
        y: Axis::linear(unit, MARGIN * most),
        series: lines.into_iter().enumerate().map(series).collect(),
    })
}
