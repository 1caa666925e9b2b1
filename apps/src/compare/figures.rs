//! The charts of a study.

use ftcore::Protocol;

use super::results::Study;
use super::row::Row;
use super::statistics::Statistic;
use super::{papers, timeline};
use crate::chart::{Axis, Chart, Mark, Series};
use crate::format;

const MEBIBYTE: f64 = (1 << 20) as f64;
/// Room beyond the largest value.
const MARGIN: f64 = 1.05;
/// The same where a label follows it, as a share of the axis.
const LABEL_ROOM: f64 = 0.15;

/// Each with a name for its file. The first is the one that answers best.
pub fn of(study: &Study) -> Vec<(String, Chart)> {
    let sizes = study.sizes();
    let mut figures = Vec::new();
    for (name, failed) in [("overhead", false), ("overhead-with-failure", true)] {
        figures.extend(
            sizes.last().and_then(|rows| overheads(rows, failed)).map(|chart| (name.into(), chart)),
        );
    }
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
        let statistic = if study.statistic == Statistic::Best { "best" } else { "median" };
        let title = format!("Wall time on {ranks} ranks: {statistic} and quartiles");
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

/// Of the protected cases with or without a failure. `None` if there are none, or no `none` to compare with.
fn overheads(rows: &[Row], failed: bool) -> Option<Chart> {
    let is_shown = |row: &&Row| {
        row.case.protocol != Protocol::None
            && row.case.failure.is_some() == failed
            && row.slowdown.is_some()
    };
    let rows: Vec<_> = rows.iter().filter(is_shown).collect();
    let ranks = rows.first()?.case.ranks;
    type Labelled = fn(&Row) -> Option<(f64, String)>;
    let mut kinds: Vec<(&str, usize, Labelled)> = vec![
        ("timed part", 0, |row| row.timed_slowdown.map(|it| (it, format::overhead(it)))),
        ("whole command", 5, |row| row.slowdown.map(|it| (it, format::overhead(it)))),
        ("published, at scale", 8, |row| {
            papers::of_same_app(row).map(|it| (it.most, it.to_string()))
        }),
    ];
    kinds.retain(|kind| rows.iter().any(|row| kind.2(row).is_some()));
    let (mut series, mut least, mut most) = (Vec::new(), 0.0_f64, 1.0_f64);
    for (place, &(name, colour, value)) in kinds.iter().enumerate() {
        let mut marks = Vec::new();
        for (lane, row) in rows.iter().enumerate() {
            let Some((share, label)) = value(row) else { continue };
            let to = 100.0 * share;
            (least, most) = (least.min(to), most.max(to));
            marks.push(Mark::Strip { lane, place, places: kinds.len(), to, label });
        }
        series.push(Series { name: name.into(), colour, marks });
    }
    let failure = if failed { "with" } else { "without" };
    Some(Chart {
        title: format!("Overhead by protocol on {ranks} ranks, {failure} a failure"),
        x: Axis::between(
            "% more time than none",
            MARGIN * least,
            most + LABEL_ROOM * (most - least),
        ),
        y: Axis::lanes(rows.iter().map(|row| row.case.variant()).collect())
            .with_strips(kinds.len()),
        series,
    })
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
