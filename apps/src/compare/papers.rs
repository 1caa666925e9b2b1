//! Sets a study's overheads beside the published ones.

use super::results::Study;
use super::row::Row;
use crate::format::overhead;
use crate::published::{self, Published};
use crate::table::Table;

/// The experiments with this row's protocol, and like it with or without a failure.
fn alike(row: &Row) -> impl Iterator<Item = &'static Published> + use<> {
    let (protocol, has_failure) = (row.case.protocol, row.case.failure.is_some());
    published::ALL
        .iter()
        .filter(move |it| it.protocols.contains(&protocol) && it.has_failure == has_failure)
}

/// The experiment that this row repeats.
pub fn of_same_app(row: &Row) -> Option<&'static Published> {
    alike(row).find(|it| it.app == row.case.workload.app)
}

/// For the most ranks. A program that no paper has run stands beside all experiments with its protocol.
pub fn table(study: &Study) -> Option<Table> {
    let mut table = Table::new(
        2,
        ["case", "the paper's experiment", "published", "timed part, here", "whole command, here"],
    );
    for row in *study.sizes().last()? {
        let experiments: Vec<_> =
            of_same_app(row).map_or_else(|| alike(row).collect(), |it| vec![it]);
        for experiment in experiments {
            let ours =
                [row.timed_slowdown, row.slowdown].map(|share| share.map_or("-".into(), overhead));
            let theirs = [row.case.label(), experiment.experiment.into(), experiment.to_string()];
            table.rows.push(theirs.into_iter().chain(ours).collect());
        }
    }
    (table.rows.len() > 1).then_some(table)
}
