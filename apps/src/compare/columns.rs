//! The results as tables, for people.

use bytesize::ByteSize;

use super::results::{Results, Study};
use super::row::Row;
use super::statistics::Statistic;
use crate::format::{figure, overhead, time, word, wrap};
use crate::table::Table;

const TERMINAL_WIDTH: usize = 120;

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

/// A heading, and a row's cell under it.
type Column = (&'static str, fn(&Row) -> Option<String>);

/// Those that fit a terminal.
const MAIN: [Column; 12] = [
    ("#", |row| Some(row.number.to_string())),
    ("case", |row| Some(row.case.label())),
    ("ranks", |row| Some(row.case.ranks.to_string())),
    ("timed", |row| Some(time(row.timed_seconds))),
    ("overhead", |row| row.timed_slowdown.map(overhead)),
    ("wall", |row| Some(time(row.seconds))),
    ("overhead", |row| row.slowdown.map(overhead)),
    ("spread", spread),
    ("CPU", |row| Some(time(row.cpu_seconds))),
    ("recovery", |row| row.recovery_seconds.map(|_| kinds(row))),
    ("lost", |row| row.lost_seconds.map(time)),
    ("notes", |row| {
        let marks = CAVEATS.iter().filter(|caveat| caveat.2(row)).map(|caveat| caveat.0);
        Some(marks.collect::<Vec<_>>().join(" "))
    }),
];
const MAIN_KEY: &str = "Timed is the part that the program times itself, and wall the whole command; each overhead is against none. \
    Spread is half the interquartile range of wall. CPU counts dead processes too. Lost is from the failure until the job was as far as before.";

const RATE: &str = "rate";
const FURTHER: [Column; 12] = [
    ("threads", |row| row.threads.map(|threads| threads.to_string())),
    ("runs", |row| Some(row.times.len().to_string())),
    ("cold", |row| row.cold_seconds.map(time)),
    ("ties", |row| (!row.ties.is_empty()).then(|| ties(row, ","))),
    (RATE, |row| row.rate.map(figure)),
    ("extra", |row| Some(format!("{}+{}", row.extra_processes, row.spares))),
    ("memory", |row| Some(size(row.peak_memory_bytes))),
    ("log", |row| (row.log_peak_bytes > 0.0).then(|| size(row.log_peak_bytes))),
    ("ckpts", |row| Some(row.checkpoints.to_string())),
    ("protected", |row| row.recovery_seconds.map(time)),
    ("redone", |row| row.recovery_seconds.map(|_| row.steps_repeated.to_string())),
    ("wasted", |row| row.wasted_cpu_seconds.map(time)),
];
pub const FURTHER_KEY: &str = "Cold is the wall time of the untimed runs. Ties are the rows whose wall time is within the noise of this one's \
    (Mann-Whitney at 5%, which takes 4 repeats or more). Extra is processes + idle spares. Protected is from the failure until \
    the job was protected again. Redone is the steps that were repeated, over all ranks, and wasted the processor time of the recovery.";

fn spread(row: &Row) -> Option<String> {
    let (lower, upper) = row.quartile_seconds;
    (row.times.len() > 1).then(|| format!("±{:.1}%", 50.0 * (upper - lower) / row.seconds))
}

fn size(bytes: f64) -> String {
    ByteSize(bytes as u64).to_string()
}

pub fn ties(row: &Row, separator: &str) -> String {
    row.ties.iter().map(usize::to_string).collect::<Vec<_>>().join(separator)
}

pub fn kinds(row: &Row) -> String {
    row.recovery_kinds.iter().map(word).collect::<Vec<_>>().join("/")
}

fn table(study: &Study, columns: &[Column]) -> Table {
    let unit = study.rows.iter().find_map(|row| row.rate_unit).unwrap_or(RATE);
    let mut table =
        Table::new(2, columns.iter().map(|column| if column.0 == RATE { unit } else { column.0 }));
    for row in &study.rows {
        table.rows.push(columns.iter().map(|column| column.1(row).unwrap_or("-".into())).collect());
    }
    table
}

pub fn main_table(study: &Study) -> Table {
    table(study, &MAIN)
}

/// What the main table leaves out, for the same cases.
pub fn further_table(study: &Study) -> Table {
    table(study, &[&MAIN[..3], &FURTHER].concat())
}

/// What a reader of the main table must know.
pub fn notes(study: &Study) -> Vec<String> {
    let statistic = match study.statistic {
        Statistic::Median => "Figures are medians.",
        Statistic::Best => {
            "Timed and wall are the best of the runs, and the other figures medians."
        }
    };
    let used = CAVEATS.iter().filter(|caveat| study.rows.iter().any(caveat.2));
    let used = used.map(|(mark, text, _)| format!("{mark}: {text}"));
    [format!("{statistic} {MAIN_KEY}")].into_iter().chain(used).collect()
}

pub fn text(results: &Results, is_wide: bool) -> String {
    let paragraph = |text: &str| wrap(text, TERMINAL_WIDTH).join("\n") + "\n";
    let study = |study: &Study| {
        let (table, last) = if is_wide {
            (table(study, &[MAIN, FURTHER].concat()), FURTHER_KEY)
        } else {
            (
                main_table(study).wrapped(1, TERMINAL_WIDTH),
                "--wide shows memory, logs, checkpoints, repeated steps and more.",
            )
        };
        let notes: String = notes(study).iter().map(|note| paragraph(note)).collect();
        let (title, answer) = (paragraph(&study.title()), paragraph(&study.answer));
        format!("{title}{answer}\n{table}\n{notes}{}", paragraph(last))
    };
    results.studies.iter().map(study).collect::<Vec<_>>().join("\n")
}
