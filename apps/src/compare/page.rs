//! The results as one page that needs no other file and no script.

use bytesize::ByteSize;
use ftcore::Result;

use super::results::{Results, Study};
use super::{columns, figures, papers};
use crate::table::Table;
use crate::{chart, published};

const STYLE: &str = include_str!("page.css");

pub fn html(results: &Results) -> Result<String> {
    let failures =
        results.failures.iter().map(|failed| format!("{}: {}", failed.command, failed.why));
    let failures = match list(failures) {
        _ if results.failures.is_empty() => String::new(),
        list => format!(
            "<section class=\"failed\"><h2>Runs that failed, and are in no figure</h2>{list}</section>"
        ),
    };
    let studies = results.studies.iter().map(section).collect::<Result<String>>()?;
    Ok(format!(
        "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
         <title>ftrma: protocols compared</title><style>{STYLE}</style></head>\n\
         <body><h1>Protocols compared</h1>\n{failures}{studies}</body></html>\n"
    ))
}

fn section(study: &Study) -> Result<String> {
    let figure = |(_, figure): (String, chart::Chart)| {
        let label = escape(&figure.title);
        Ok(format!(
            "<figure role=\"img\" aria-label=\"{label}\">{}</figure>\n",
            chart::svg(&[figure])?
        ))
    };
    let mut figures = figures::of(study).into_iter().map(figure);
    let first = figures.next().transpose()?.unwrap_or_default();
    let others = figures.collect::<Result<String>>()?;
    let commands: Vec<_> = study.rows.iter().map(|row| escape(row.command)).collect();
    let published = papers::table(study).map(|beside| {
        format!(
            "<h3>Beside the published figures</h3>{}{}",
            table(&beside),
            list([published::CAVEAT.into()])
        )
    });
    Ok(format!(
        "<section><h2>{}</h2>\n<p class=\"answer\">{}</p>\n{first}{}<h3>Every case</h3>{}{}\
         <details><summary>More columns</summary>{}{}</details><h3>Times, memory and timelines</h3>{others}\
         <h3>Machine and versions</h3>{}<h3>Commands</h3><pre>{}</pre></section>\n",
        escape(&study.title()),
        escape(&study.answer),
        published.unwrap_or_default(),
        table(&columns::main_table(study)),
        list(columns::notes(study)),
        table(&columns::further_table(study)),
        list([columns::FURTHER_KEY.into()]),
        list(machine(study)),
        commands.join("\n"),
    ))
}

fn machine(study: &Study) -> Vec<String> {
    let machine = study.machine;
    let mut transports: Vec<_> = study.rows.iter().map(|row| row.transport).collect();
    transports.sort_unstable();
    transports.dedup();
    let facts = [
        format!(
            "{}, {} cores, {}",
            machine.processor,
            machine.cores,
            ByteSize(machine.memory_bytes)
        ),
        format!("Hosts: {}", Vec::from_iter(study.hosts.iter().copied()).join(", ")),
        format!("Transport: {}", transports.join(", ")),
        format!("ftrma {}; {}; {}", machine.ftrma, machine.mpi, machine.kernel),
    ];
    facts
        .into_iter()
        .chain(machine.variables.iter().map(|(name, value)| format!("{name}={value}")))
        .collect()
}

fn table(table: &Table) -> String {
    let mut rows = String::new();
    for (index, row) in table.rows.iter().enumerate() {
        let tag = if index == 0 { "th" } else { "td" };
        let cell = |(column, text): (usize, &String)| {
            let class = if column < table.labels { " class=\"label\"" } else { "" };
            format!("<{tag}{class}>{}</{tag}>", escape(text))
        };
        rows += &format!("<tr>{}</tr>\n", row.iter().enumerate().map(cell).collect::<String>());
    }
    format!("<div class=\"table\"><table>{rows}</table></div>")
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    let items: String =
        items.into_iter().map(|text| format!("<li>{}</li>", escape(&text))).collect();
    format!("<ul>{items}</ul>\n")
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
