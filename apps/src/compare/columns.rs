//! The results as tables, for people and for spreadsheets.

use std::io;

use bytesize::ByteSize;
use ftcore::Result;

use super::results::{Results, Row, Study};
use crate::format::{figure, time, word};
use crate::table::Table;

/// A mark, what it means, and the rows that get it.
type Caveat = (&'static str, &'static str, fn(&Row) -> bool);

const CAVEATS: [Caveat; 3] = [
    ("~", "The difference from none is within the noise.", |row| row.within_noise),
    ("s", "Processes shared cores, so the time includes their waiting for each other.", |row| {
        row.shares_cores
    }),
    ("c", "Too few checkpoints were taken to show their cost; try a shorter --interval.", |row| {
        row.few_checkpoints
    }),
];

const KEY: [&str; 2] = [
    "Figures are medians. Wall is the whole command, and timed the program's own timed part; spread is \
     half the interquartile range; extra is processes + idle spares; redone is steps, over all ranks.",
    "Ties are the rows whose wall time is within the noise of this one's (Mann-Whitney at 5%, which \
     takes 4 repeats or more).",
];

fn ties(row: &Row, separator: &str) -> String {
    row.ties.iter().map(usize::to_string).collect::<Vec<_>>().join(separator)
}

fn kinds(row: &Row) -> String {
    row.recovery_kinds.iter().map(word).collect::<Vec<_>>().join("/")
}

pub fn table(study: &Study) -> Table {
    let unit = study.rows.iter().find_map(|row| row.rate_unit).unwrap_or("rate");
    let header = [
        "#", "case", "ranks", "threads", "runs", "wall", "spread", "slowdown", "ties", "timed",
        unit, "extra", "CPU", "memory", "log", "ckpts", "recovery", "redone", "notes",
    ];
    let mut table = Table::new(2, header);
    let size = |bytes: f64| ByteSize(bytes as u64).to_string();
    table.rows.extend(study.rows.iter().map(|row| {
        let spread = 50.0 * (row.quartile_seconds.1 - row.quartile_seconds.0) / row.seconds;
        let marks = CAVEATS.iter().filter(|caveat| caveat.2(row)).map(|caveat| caveat.0);
        let cells = [
            Some(row.number.to_string()),
            Some(row.case.label()),
            Some(row.case.ranks.to_string()),
            row.threads.map(|threads| threads.to_string()),
            Some(row.times.len().to_string()),
            Some(time(row.seconds)),
            (row.times.len() > 1).then(|| format!("±{spread:.1}%")),
            row.slowdown.map(|slowdown| format!("{:+.1}%", 100.0 * slowdown)),
            (!row.ties.is_empty()).then(|| ties(row, ",")),
            Some(time(row.timed_seconds)),
            row.rate.map(figure),
            Some(format!("{}+{}", row.extra_processes, row.spares)),
            Some(time(row.cpu_seconds)),
            Some(size(row.peak_memory_bytes)),
            (row.log_peak_bytes > 0.0).then(|| size(row.log_peak_bytes)),
            Some(row.checkpoints.to_string()),
            row.recovery_seconds.map(|seconds| format!("{} {}", kinds(row), time(seconds))),
            row.recovery_seconds.map(|_| row.steps_repeated.to_string()),
            Some(marks.collect::<Vec<_>>().join(" ")),
        ];
        cells.map(|cell| cell.unwrap_or("-".into())).into()
    }));
    table
}

/// What a reader of the table must know.
pub fn notes(study: &Study) -> Vec<String> {
    let used = CAVEATS.iter().filter(|caveat| study.rows.iter().any(caveat.2));
    KEY.map(String::from)
        .into_iter()
        .chain(used.map(|(mark, text, _)| format!("{mark}: {text}")))
        .collect()
}

pub fn text(results: &Results) -> String {
    let study =
        |study| format!("{}\n{}{}\n", Study::title(study), table(study), notes(study).join("\n"));
    results.studies.iter().map(study).collect::<Vec<_>>().join("\n")
}

type Column = (&'static str, fn(&Row) -> String);

fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

const COLUMNS: &[Column] = &[
    ("problem", |row| row.case.workload.to_string()),
    ("ranks", |row| row.case.ranks.to_string()),
    ("protocol", |row| row.case.protocol.to_string()),
    ("engine", |row| row.case.engine.clone()),
    ("interval", |row| or_empty(row.case.setting("interval"))),
    ("parity", |row| or_empty(row.case.setting("parity"))),
    ("log_budget", |row| or_empty(row.case.setting("log-budget"))),
    ("failure", |row| row.case.failure.is_some().to_string()),
    ("runs", |row| row.times.len().to_string()),
    ("seconds", |row| row.seconds.to_string()),
    ("lower_quartile_seconds", |row| row.quartile_seconds.0.to_string()),
    ("upper_quartile_seconds", |row| row.quartile_seconds.1.to_string()),
    ("rate", |row| or_empty(row.rate)),
    ("rate_unit", |row| or_empty(row.rate_unit)),
    ("extra_processes", |row| row.extra_processes.to_string()),
    ("spares", |row| row.spares.to_string()),
    ("slowdown", |row| or_empty(row.slowdown)),
    ("within_noise", |row| row.within_noise.to_string()),
    ("cpu_seconds", |row| row.cpu_seconds.to_string()),
    ("peak_memory_bytes", |row| row.peak_memory_bytes.to_string()),
    ("log_peak_bytes", |row| row.log_peak_bytes.to_string()),
    ("checkpoints", |row| row.checkpoints.to_string()),
    ("recovery_seconds", |row| or_empty(row.recovery_seconds)),
    ("recovery_kinds", kinds),
    ("steps_repeated", |row| row.steps_repeated.to_string()),
    ("shares_cores", |row| row.shares_cores.to_string()),
    ("few_checkpoints", |row| row.few_checkpoints.to_string()),
    ("processor", |row| row.typical.machine.processor.clone()),
    ("command", |row| row.command.into()),
    ("number", |row| row.number.to_string()),
    ("ties", |row| ties(row, " ")),
    ("timed_seconds", |row| row.timed_seconds.to_string()),
    ("threads", |row| or_empty(row.threads)),
    ("began_as", |row| or_empty(row.case.began_as)),
];

pub fn csv(results: &Results) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(COLUMNS.iter().map(|column| column.0)).map_err(io::Error::from)?;
    for row in results.studies.iter().flat_map(|study| &study.rows) {
        writer
            .write_record(COLUMNS.iter().map(|column| inert(column.1(row))))
            .map_err(io::Error::from)?;
    }
    Ok(writer.into_inner().map_err(csv::IntoInnerError::into_error)?)
}

/// Keeps a spreadsheet from taking text, such as a program's unit, for a formula.
fn inert(cell: String) -> String {
    let is_formula =
        cell.starts_with(['=', '+', '-', '@', '\t', '\r']) && cell.parse::<f64>().is_err();
    if is_formula { format!("'{cell}") } else { cell }
}
