//! Turns options into a plan.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ftcore_proto::coordinator::Coordinator;
use ftcore_proto::error::{Error, Result};
use ftcore_proto::placement;
use ftcore_proto::plan::Plan;
use ftcore_proto::report::Report;
use ftcore_proto::settings::{Images, Interval, Network, Protocol, Settings};

use super::Options;
use super::check::check;
use crate::hosts::capacity::{self, Footprint};
use crate::hosts::{allocation, workspace};

const DEFAULT_MAX_OVERHEAD: f64 = 0.1;

impl Options {
    /// How many hosts the ranks may use: those given, or else those of a Slurm allocation, less
    /// the spare nodes.
    pub fn working_hosts(&self) -> usize {
        let hosts = match self.hosts.len() {
            0 => allocation::hosts().map_or(1, |hosts| hosts.len()),
            given => given,
        };
        hosts.saturating_sub(self.spare_nodes).max(1)
    }

    /// Checks the options, and lays the job out on their hosts.
    #[doc(hidden)]
    pub fn plan(&self) -> Result<Plan> {
        check(self)?;
        let mut plan = Plan::new(self.clone().into_settings());
        plan.ends_with_loop = self.application.is_some();
        if !self.hosts.is_empty() {
            plan.layout = Some(placement::lay_out(&mut plan, &self.hosts, &self.topology)?.into());
        }
        plan.check().map(|()| plan)
    }

    /// The directory in which a job of unknown size makes its own on this host.
    #[doc(hidden)]
    pub fn store_parent(&self) -> PathBuf {
        workspace::store_parent(self.store_dir.as_deref())
    }

    fn into_settings(self) -> Settings {
        let is_default = !self.is_protection_chosen
            && (self.protocol, self.interval, self.log_budget)
                == (Protocol::Log, Interval::Daly, None);
        Settings {
            max_overhead: self.max_overhead.or(is_default.then_some(DEFAULT_MAX_OVERHEAD)),
            images: self.images == Images::On && self.problem.is_empty(),
            is_overhead_chosen: self.max_overhead.is_some(),
            ranks: self.ranks,
            checksum_ranks: self.checksum_ranks,
            checksum_sets: self.checksum_sets,
            threads: self.threads,
            spares: self.spares,
            protocol: self.protocol,
            engine: self.engine,
            own_mpi: self.own_mpi,
            interval: self.interval,
            mtbf: self.mtbf,
            group: self.group,
            parity: self.parity,
            redundancy: self.redundancy,
            log_budget: self.log_budget,
            loggers: self.loggers,
            speculate: self.speculate,
            direct: !self.no_direct && self.network != Network::Tcp,
            checkpoint_dir: self.checkpoint_dir,
            disk_interval: self.disk_interval,
            keep: self.keep,
            resume: self.resume,
            resume_from: self.resume_from,
            problem: self.problem,
            files: self.files,
            ranks_per_node: self.ranks_per_node,
            is_cyclic: self.mpirun.mapping.is_cyclic(),
            spare_nodes: self.spare_nodes,
            placement: self.placement,
            patience: self.patience,
            on_failure: self.on_failure,
            holes: self.holes,
            kills: self.kills,
            corruptions: self.corruptions,
        }
    }
}

/// The report of a job that was refused.
pub fn refusal(error: &Error) -> Report {
    let smallest = Options { protocol: Protocol::None, ..Options::new(1) }.into_settings();
    let mut coordinator = Coordinator::new(Arc::new(Plan::new(smallest)), Duration::ZERO);
    coordinator.handle_error(error);
    coordinator.report()
}

/// What a job takes of a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Needs {
    /// Its processes, spares included.
    pub slots: usize,
    /// The memory of those processes and their stores, without logs.
    pub memory_bytes: u64,
}

impl Needs {
    /// Checks the options, but not whether the job fits on this machine.
    pub fn of(options: &Options, footprint: Footprint) -> Result<Self> {
        let mut options = options.clone();
        if options.hosts.is_empty() {
            options.hosts = allocation::hosts()?;
        }
        let plan = options.plan()?;
        Ok(Self {
            slots: plan.processes(),
            memory_bytes: capacity::memory_needed(&plan, footprint),
        })
    }
}
