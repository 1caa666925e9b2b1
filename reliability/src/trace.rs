//! Recorded failures of nodes, from CSV.

use std::collections::HashMap;

use csv::{ReaderBuilder, StringRecord, Trim};

use crate::Error;

const HOUR: f64 = 3600.0;

/// The times at which a machine lost nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    /// Time and node, by time.
    pub(crate) faults: Vec<(f64, usize)>,
    nodes: usize,
    ignored: usize,
}

struct Fault {
    time: f64,
    node: String,
    down: f64,
}

struct Columns {
    time: usize,
    node: usize,
    down: Option<usize>,
    /// Where commas do not part the fields, they may be decimal marks.
    decimal_comma: bool,
}

impl Trace {
    /// Reads a table with the columns `time_hours`, `node` and, if known, `down_hours`. Faults of
    /// a node that is already down are ignored, since no job runs on it.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let missing = || Error("no header names the columns time_hours and node".into());
        let mut rows =
            b",;\t|".iter().find_map(|&delimiter| read(text, delimiter)).ok_or_else(missing)??;
        rows.sort_by(|a, b| a.time.total_cmp(&b.time).then(b.down.total_cmp(&a.down)));
        let mut nodes = HashMap::new();
        let mut faults = Vec::new();
        for row in &rows {
            let next = nodes.len();
            let (node, back) = nodes.entry(&row.node).or_insert((next, f64::NEG_INFINITY));
            if row.time > *back {
                faults.push((row.time - rows[0].time, *node));
            }
            *back = back.max(row.time + row.down);
        }
        if faults.last().is_none_or(|&(time, _)| time == 0.0) {
            return Err(Error("it takes faults at two different times to tell a rate".into()));
        }
        Ok(Self { ignored: rows.len() - faults.len(), faults, nodes: nodes.len() })
    }

    /// Says how many nodes were watched, those that never failed included.
    pub fn among(self, nodes: usize) -> Result<Self, Error> {
        if nodes < self.nodes {
            return Err(Error(format!("it names {} nodes, not {nodes}", self.nodes)));
        }
        Ok(Self { nodes, ..self })
    }

    /// The nodes that were watched: those named, unless [`Trace::among`] said more.
    pub fn nodes(&self) -> usize {
        self.nodes
    }

    /// The faults that count.
    pub fn faults(&self) -> usize {
        self.faults.len()
    }

    /// The faults of nodes that were already down.
    pub fn ignored(&self) -> usize {
        self.ignored
    }

    /// From the first fault to the last, and one mean gap more, after which a replay begins again.
    pub fn span(&self) -> f64 {
        let count = self.faults.len() as f64;
        self.faults.last().map_or(0.0, |last| last.0) * count / (count - 1.0)
    }

    /// The mean time between the failures of one node.
    pub fn node_mtbf(&self) -> f64 {
        self.span() * self.nodes as f64 / self.faults.len() as f64
    }

    /// The share of faults that another follows `within` this time.
    pub fn together(&self, within: f64) -> f64 {
        let close = self.faults.windows(2).filter(|pair| pair[1].0 - pair[0].0 <= within);
        close.count() as f64 / self.faults.len() as f64
    }
}

/// `None` if there is no header under this delimiter.
fn read(text: &str, delimiter: u8) -> Option<Result<Vec<Fault>, Error>> {
    let mut reader = ReaderBuilder::new();
    reader.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    let mut records = reader.from_reader(text.as_bytes()).into_records();
    let columns = records.by_ref().find_map(|row| Columns::find(&row.ok()?, delimiter != b','))?;
    let faults = records.filter_map(|record| match record {
        Ok(record) if record.iter().all(str::is_empty) => None,
        // A comment has a space after its mark, which a spreadsheet's #N/A has not.
        Ok(record) if record[0].split(' ').next() == Some("#") => None,
        Ok(record) => Some(columns.fault(&record).map_err(|why| {
            Error(format!("line {}: {why}", record.position().map_or(0, csv::Position::line)))
        })),
        Err(error) => Some(Err(Error(error.to_string()))),
    });
    Some(faults.collect())
}

impl Columns {
    fn find(header: &StringRecord, decimal_comma: bool) -> Option<Self> {
        let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphabetic(), "");
        let column = |name| header.iter().position(|field| letters(field) == name);
        let (time, node) = (column("timehours")?, column("node")?);
        Some(Self { time, node, down: column("downhours"), decimal_comma })
    }

    fn fault(&self, record: &StringRecord) -> Result<Fault, String> {
        let field = |column| record.get(column).unwrap_or_default();
        let down = self.down.map(field).filter(|text| !text.is_empty());
        let fault = Fault {
            time: self.hours("time_hours", field(self.time))?,
            node: field(self.node).to_owned(),
            down: down.map_or(Ok(0.0), |text| self.hours("down_hours", text))?,
        };
        if fault.node.is_empty() { Err("the node is missing".into()) } else { Ok(fault) }
    }

    fn hours(&self, name: &str, text: &str) -> Result<f64, String> {
        // "1,234" may have a decimal mark or a mark of thousands.
        let is_clear = text
            .split_once(',')
            .is_some_and(|(whole, rest)| rest.len() != 3 || whole.len() > 3 || whole == "0");
        let plain =
            if self.decimal_comma && is_clear { text.replace(',', ".") } else { text.into() };
        let hours = plain.parse().ok().filter(|hours| (0.0..1e9).contains(hours));
        hours
            .map(|hours: f64| hours * HOUR)
            .ok_or_else(|| format!("{name} is {text:?}; expected a number of hours such as 1234.5"))
    }
}
