//! The exchange of the elements that other ranks' rows read: one put to each neighbour.

use bytemuck::{Pod, Zeroable};
use ftcore::{Array, Group, Job, Rank, Result, Step, Window};

use crate::arrays::store;

/// A neighbour's share of `Halo::wanted`, and where it goes in that neighbour's inbox.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Route {
    rank: usize,
    at: usize,
    first: usize,
    len: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Halo {
    /// The columns that this rank reads and others own, ascending.
    pub columns: Array<usize>,
    /// Their elements, once a gsync has followed everybody's [`send`](Self::send).
    pub inbox: Window<f64>,
    routes: Array<Route>,
    /// The local rows that neighbours read.
    wanted: Array<usize>,
}

impl Halo {
    pub fn declare(job: &mut Job, prefix: &str) -> Result<Self> {
        Ok(Self {
            columns: job.array(&format!("{prefix}halo columns"), 0)?,
            inbox: job.scratch(&format!("{prefix}halo"), 0)?,
            routes: job.array(&format!("{prefix}halo routes"), 0)?,
            wanted: job.array(&format!("{prefix}halo rows"), 0)?,
        })
    }

    /// Tells the owners of `columns` to send them. Collective over `everyone` ranks.
    pub fn plan(
        &self,
        step: &mut Step,
        bounds: &[usize],
        everyone: usize,
        columns: &[usize],
    ) -> Result<()> {
        // A request is a place in the inbox, followed by the owner's local rows.
        let mut requests = vec![Vec::new(); everyone];
        for (at, &column) in columns.iter().enumerate() {
            let owner = bounds.partition_point(|&first| first <= column) - 1;
            if requests[owner].is_empty() {
                requests[owner].push(at);
            }
            requests[owner].push(column - bounds[owner]);
        }
        let (mut routes, mut wanted) = (Vec::new(), Vec::new());
        for (rank, request) in step.all_to_all(&Group::all(), &requests)?.iter().enumerate() {
            if let Some((&at, rows)) = request.split_first() {
                routes.push(Route { rank, at, first: wanted.len(), len: rows.len() });
                wanted.extend_from_slice(rows);
            }
        }
        store(step, &self.columns, columns)?;
        store(step, &self.routes, &routes)?;
        store(step, &self.wanted, &wanted)?;
        step.resize(&self.inbox, columns.len())
    }

    /// Puts `element(row)` for each local row that a neighbour reads.
    pub fn send(&self, step: &Step, element: impl Fn(usize) -> f64) -> Result<()> {
        let wanted = step.local(&self.wanted)?;
        for route in step.local(&self.routes)?.iter() {
            step.put_with(
                &self.inbox,
                Rank::new(route.rank),
                route.at,
                route.len,
                |done, piece| {
                    let rows = &wanted[route.first + done..];
                    piece.iter_mut().zip(rows).for_each(|(to, &row)| *to = element(row));
                },
            )?;
        }
        Ok(())
    }

    /// Completes everybody's sends, and copies what came to the end of `vector`.
    pub fn receive(&self, step: &mut Step, vector: &Array<f64>) -> Result<()> {
        step.gsync()?;
        let (inbox, mut vector) = (step.local(&self.inbox)?, step.local_mut(vector)?);
        let rows = vector.len() - inbox.len();
        vector[rows..].copy_from_slice(&inbox);
        Ok(())
    }
}
