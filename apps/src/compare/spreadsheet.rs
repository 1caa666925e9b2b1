//! The results as CSV. Scripts may count its columns, so new ones go at the end.

use std::io;

use ftcore::Result;

use super::columns;
use super::results::Results;
use super::row::Row;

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
    ("recovery_kinds", columns::kinds),
    ("steps_repeated", |row| row.steps_repeated.to_string()),
    ("shares_cores", |row| row.shares_cores.to_string()),
    ("few_checkpoints", |row| row.few_checkpoints.to_string()),
    ("processor", |row| row.typical.machine.processor.clone()),
    ("command", |row| row.command.into()),
    ("number", |row| row.number.to_string()),
    ("ties", |row| columns::ties(row, " ")),
    ("timed_seconds", |row| row.timed_seconds.to_string()),
    ("threads", |row| or_empty(row.threads)),
    ("began_as", |row| or_empty(row.case.began_as)),
    ("timed_slowdown", |row| or_empty(row.timed_slowdown)),
    ("lost_seconds", |row| or_empty(row.lost_seconds)),
    ("wasted_cpu_seconds", |row| or_empty(row.wasted_cpu_seconds)),
    ("cold_seconds", |row| or_empty(row.cold_seconds)),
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
