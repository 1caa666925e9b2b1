//! Recorded failures of nodes.

use std::collections::{BTreeSet, HashMap};

use crate::error::Error;
use crate::records::{self, PassedOver};

/// The times at which a machine lost nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Trace {
    /// Time and node, by time. Nodes are numbered in the order of their first faults.
    pub(crate) faults: Vec<(f64, usize)>,
    /// The number in each named node's name, if those tell the nodes apart.
    numbers: Option<Vec<usize>>,
    nodes: usize,
    ignored: usize,
    passed_over: PassedOver,
}

impl Trace {
    /// Reads a table of faults, as CSV or JSON. Faults of a node that is already down are ignored,
    /// since no job runs on it.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let (mut rows, passed_over) = records::read(text)?;
        rows.sort_by(|a, b| a.time.total_cmp(&b.time).then(b.down.total_cmp(&a.down)));
        let (mut nodes, mut names, mut faults) = (HashMap::new(), Vec::new(), Vec::new());
        for row in &rows {
            let (node, back) = nodes.entry(&row.node).or_insert_with(|| {
                names.push(row.node.as_str());
                (names.len() - 1, f64::NEG_INFINITY)
            });
            if row.time > *back {
                faults.push((row.time - rows[0].time, *node));
            }
            *back = back.max(row.time + row.down);
        }
        if faults.last().is_none_or(|&(time, _)| time == 0.0) {
            return Err(Error("it takes faults at two different times to tell a rate".into()));
        }
        let ignored = rows.len() - faults.len();
        Ok(Self { faults, numbers: numbers_in(&names), nodes: names.len(), ignored, passed_over })
    }

    /// Says how many nodes were watched, those that never failed included.
    pub fn among(self, nodes: usize) -> Result<Self, Error> {
        if nodes < self.nodes {
            return Err(Error(format!("it names {} nodes, not {nodes}", self.nodes)));
        }
        Ok(Self { nodes, ..self })
    }

    /// Whether this can be the record of a machine of so many nodes: it names no more than those,
    /// and at least half as many as its faults would hit there by chance.
    pub fn fits(&self, nodes: usize) -> bool {
        let by_chance = -(-(self.faults() as f64) / nodes as f64).exp_m1() * nodes as f64;
        self.nodes <= nodes && 2.0 * self.nodes as f64 >= by_chance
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

    /// The rows that were no node's fault.
    pub fn passed_over(&self) -> &PassedOver {
        &self.passed_over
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

    /// The nodes of each run of faults that follow each other `within` this time.
    pub(crate) fn incidents(&self, within: f64) -> impl Iterator<Item = BTreeSet<usize>> {
        let runs = self.faults.chunk_by(move |a, b| b.0 - a.0 <= within);
        runs.map(|run| run.iter().map(|&(_, node)| node).collect())
    }

    /// Where each named node stands among the watched ones, if the numbers in their names tell.
    pub(crate) fn positions(&self) -> Option<Vec<usize>> {
        let numbers = self.numbers.as_ref()?;
        let (&least, &most) = (numbers.iter().min()?, numbers.iter().max()?);
        // The count starts at 0 if it can, and else at 1 or wherever the names do.
        let first = [0, 1, least].into_iter().find(|&n| n <= least && most - n < self.nodes)?;
        Some(numbers.iter().map(|number| number - first).collect())
    }
}

fn numbers_in(names: &[&str]) -> Option<Vec<usize>> {
    let number = |name: &&str| {
        let host = name.split('.').next()?;
        host.rsplit(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    };
    let numbers = names.iter().map(number).collect::<Option<Vec<usize>>>()?;
    (numbers.iter().collect::<BTreeSet<_>>().len() == names.len()).then_some(numbers)
}
