//! The faults in a trace file, under the column names that sites publish.

use std::collections::HashMap;

use csv::{ReaderBuilder, StringRecord, Trim};
use serde::Deserialize;

use crate::error::Error;
use crate::times::{DAY, Notation};

/// Column names by their letters alone, the most telling first.
const NODE: &str =
    "node nodename nodeid nodenum nodenumber hostname host server serverid machineid";
const SYSTEM: &str = "system cluster";
const START: &str = "time start starttime timestart startdate started probstarted begin failuretime \
                     faulttime failedat eventtime timestamp datetime date";
const END: &str = "end endtime timeend enddate ended probfixed fixed repairtime repairedat";
const DOWN: &str = "down downtime duration";
const UNITS: [(&str, f64); 4] = [
    ("hours h hrs", 3600.0),
    ("days d", DAY),
    ("minutes min mins", 60.0),
    ("seconds s sec secs", 1.0),
];

/// What stands for the end of a fault that had not ended, or for a node that was not recorded.
const UNKNOWN: [&str; 8] = ["", "unknown", "none", "null", "na", "n/a", "-", "?"];
/// The labels of a spreadsheet's summary rows, by their letters alone.
const TOTAL: &str = "total totals subtotal grandtotal sum summe gesamt average mean";

/// One fault. Times are in seconds, from any origin.
pub(crate) struct Fault {
    pub time: f64,
    pub node: String,
    pub down: f64,
}

/// The lines of the rows that are no node's fault, and so are passed over.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PassedOver {
    /// Rows that name no node.
    pub without_node: Vec<u64>,
    /// Rows that sum up others, such as `Total`.
    pub totals: Vec<u64>,
}

type Records = (Vec<Fault>, PassedOver);

pub(crate) fn read(text: &str) -> Result<Records, Error> {
    if text.trim_start().strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{')) {
        return Ok((read_events(text)?, PassedOver::default()));
    }
    b",;\t|".iter().find_map(|&delimiter| read_table(text, delimiter)).unwrap_or_else(|| {
        Err(Error("no header names the columns time_hours and node, or start and node".into()))
    })
}

/// The JSON of the InfiniteHBD trace, whose times are in days.
fn read_events(text: &str) -> Result<Vec<Fault>, Error> {
    #[derive(Deserialize, PartialEq)]
    #[serde(rename_all = "snake_case")]
    enum Kind {
        FaultStart,
        FaultEnd,
    }
    #[derive(Deserialize)]
    struct Event {
        node_id: String,
        event_time: f64,
        event_type: Kind,
    }
    let mut events: Vec<Event> = serde_json::from_str(text).map_err(|e| Error(e.to_string()))?;
    events.sort_by(|a, b| a.event_time.total_cmp(&b.event_time));
    let (mut faults, mut open) = (Vec::<Fault>::new(), HashMap::<_, Vec<usize>>::new());
    for Event { node_id, event_time, event_type } in events {
        let (time, open) = (event_time * DAY, open.entry(node_id.clone()).or_default());
        if event_type == Kind::FaultStart {
            open.push(faults.len());
            faults.push(Fault { time, node: node_id, down: 0.0 });
        } else if let Some(index) = open.pop() {
            faults[index].down = time - faults[index].time;
        }
    }
    Ok(faults)
}

/// `None` if there is no header under this delimiter.
fn read_table(text: &str, delimiter: u8) -> Option<Result<Records, Error>> {
    let mut reader = ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    let mut rows = reader.from_reader(text.as_bytes()).into_records();
    let columns = rows.by_ref().find_map(|row| Columns::find(&row.ok()?))?;
    // A comment has a space after its mark, which a spreadsheet's #N/A has not.
    let is_blank =
        |row: &StringRecord| row.iter().all(str::is_empty) || row[0].split(' ').next() == Some("#");
    let rows = rows.filter(|row| !row.as_ref().is_ok_and(is_blank)).collect::<Result<Vec<_>, _>>();
    Some(rows.map_err(|e| Error(e.to_string())).and_then(|rows| columns.faults(rows, delimiter)))
}

fn letters(text: &str) -> String {
    text.to_lowercase().replace(|c: char| !c.is_alphabetic(), "")
}

fn is_unknown(text: &str) -> bool {
    UNKNOWN.contains(&&*text.to_lowercase())
}

fn line_of(row: &StringRecord) -> u64 {
    row.position().map_or(0, csv::Position::line)
}

/// A column of times or durations.
struct Timed {
    index: usize,
    name: String,
    /// In seconds, if the name gives one.
    unit: Option<f64>,
}

struct Columns {
    node: usize,
    system: Option<usize>,
    start: Timed,
    /// The time of day, where `start` has the date alone.
    clock: Option<usize>,
    end: Option<Timed>,
    down: Option<Timed>,
}

impl Columns {
    fn find(header: &StringRecord) -> Option<Self> {
        let names: Vec<String> = header.iter().map(letters).collect();
        let position = |name: &str| names.iter().position(|found| found == name);
        let plain = |known: &str| known.split_whitespace().find_map(position);
        let timed = |known: &str| {
            let with_unit = UNITS.iter().find_map(|&(words, unit)| {
                let in_unit = |name| words.split(' ').find_map(|w| position(&format!("{name}{w}")));
                Some((known.split_whitespace().find_map(in_unit)?, Some(unit)))
            });
            let in_utc = || known.split_whitespace().find_map(|n| position(&format!("{n}utc")));
            let (index, unit) =
                with_unit.or_else(|| Some((plain(known).or_else(in_utc)?, None)))?;
            Some(Timed { index, name: header[index].to_owned(), unit })
        };
        let clock = position("date").and(position("time"));
        Some(Self {
            node: plain(NODE)?,
            system: plain(SYSTEM),
            start: timed(if clock.is_some() { "date" } else { START })?,
            clock,
            end: timed(END),
            down: timed(DOWN).filter(|down| down.unit.is_some()),
        })
    }

    /// A summary's label is in its first cell, or where the node or the time would be. A name with a
    /// number in it, such as `sum01`, is a node's.
    fn is_total(&self, row: &StringRecord) -> bool {
        let is_label = |text: &str| {
            !text.contains(|c: char| c.is_ascii_digit())
                && TOTAL.split(' ').any(|label| letters(text) == label)
        };
        [0, self.node, self.start.index]
            .into_iter()
            .filter_map(|index| row.get(index))
            .any(is_label)
    }

    fn faults(&self, all: Vec<StringRecord>, delimiter: u8) -> Result<Records, Error> {
        let (mut rows, mut passed_over) = (Vec::new(), PassedOver::default());
        for row in all {
            match row.get(self.node) {
                _ if self.is_total(&row) => passed_over.totals.push(line_of(&row)),
                // The row may have been cut off, or have another delimiter.
                None => {
                    return Err(Error(format!(
                        "line {}: the node is missing: the row ends before its column",
                        line_of(&row)
                    )));
                }
                Some(node) if is_unknown(node) => passed_over.without_node.push(line_of(&row)),
                Some(_) => rows.push(row),
            }
        }
        if rows.is_empty() && !passed_over.without_node.is_empty() {
            return Err(Error("no row names a node".into()));
        }
        let dated = [Some(&self.start), self.end.as_ref()].into_iter().flatten();
        let dates = dated.flat_map(|column| rows.iter().filter_map(|row| row.get(column.index)));
        let notation = Notation::of(dates, delimiter);
        let fault = |row: &StringRecord| {
            let line = line_of(row);
            self.fault(row, notation).map_err(|why| Error(format!("line {line}: {why}")))
        };
        Ok((rows.iter().map(fault).collect::<Result<_, _>>()?, passed_over))
    }

    fn fault(&self, row: &StringRecord, notation: Notation) -> Result<Fault, String> {
        let field = |index| row.get(index).unwrap_or_default();
        let seconds = |column: &Timed, text: &str| {
            let value = notation.seconds(text, column.unit);
            value.map_err(|why| format!("{} is {text:?}; {why}", column.name))
        };
        let if_known = |column: &Option<Timed>| {
            let known = |c: &&Timed| !is_unknown(field(c.index));
            column.as_ref().filter(known).map(|c| seconds(c, field(c.index))).transpose()
        };
        let start = format!("{} {}", field(self.start.index), self.clock.map_or("", field));
        let time = seconds(&self.start, start.trim_end())?;
        let down = match if_known(&self.down)? {
            Some(down) => down,
            // A clock that is put back can make a short fault end before it began.
            None => if_known(&self.end)?.map_or(0.0, |end| (end - time).max(0.0)),
        };
        let node = match (self.system.map(field), field(self.node)) {
            (Some(system), node) => format!("{system}/{node}"),
            (None, node) => node.to_owned(),
        };
        Ok(Fault { time, node, down })
    }
}
