//! A job's options, checked and with their defaults worked out. Every process has a copy.
//!
//! Ranks are numbered in this order: compute ranks, checksum ranks, dedicated parity holders,
//! event loggers. The first two kinds run the program, and are the *steppers*.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::durable::InputFile;
use crate::heritage::Heritage;
use crate::ids::{Rank, StepId};
use crate::options::{
    Engine, Interval, Kill, OnFailure, Options, Protocol, Redundancy, Victims, check, merge_kills,
};
use crate::parity::{Group, Holding, partition};
use crate::placement::{self, Layout};
use crate::transport::OVERHEAD;
use crate::{Error, Result};

const DEFAULT_GROUP: usize = 8;
/// The default log budget is this many times the state: a checkpoint then costs a small part of
/// what the logged traffic did.
const BUDGET_PER_STATE: u64 = 8;
const SMALLEST_DEFAULT_BUDGET: u64 = 256 << 20;

/// The longest bodies on shared memory, and over TCP, where Open MPI survives only small ones.
pub(crate) const LARGE_CHUNK: usize = (256 << 10) - OVERHEAD;
pub(crate) const SMALL_CHUNK: usize = (32 << 10) - OVERHEAD;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub options: Options,
    pub group: usize,
    pub holders: usize,
    pub loggers: usize,
    pub spares: usize,
    pub threads: usize,
    /// The longest body of a packet.
    pub chunk: usize,
    /// The memory that a default log budget may take.
    pub log_room: u64,
    /// Whether to touch logs and stores ahead of their use.
    pub touch: bool,
    /// Where its stores are.
    pub directory: PathBuf,
    /// What it starts from, if it once had another number of ranks.
    pub heritage: Option<Heritage>,
    /// Whether any process runs on another host than the supervisor's.
    pub spans_hosts: bool,
    /// Whether there are more busy processes than cores.
    pub crowded: bool,
    /// Why the job cannot go on after a death, if every recovery has to be a relaunch.
    pub frailty: Option<String>,
    /// Whether accesses to native windows need their target to call MPI.
    pub targets_poll: bool,
    /// Whether the program does nothing after its loop, so that a death there loses nothing.
    pub ends_with_loop: bool,
    /// Whether the launcher ends all processes when one leaves without `MPI_Finalize`.
    pub must_finalize: bool,
    /// What `options.inputs` held at the start. Only the supervisor has it.
    #[serde(skip)]
    pub inputs: Vec<InputFile>,
    /// Where a job on named hosts goes. Only the supervisor has it.
    #[serde(skip)]
    pub layout: Option<Arc<Layout>>,
}

impl Plan {
    pub fn new(options: &Options) -> Result<Self> {
        check(options)?;
        let mut plan = Self::resolve(options.clone());
        if !options.hosts.is_empty() {
            plan.layout = Some(placement::lay_out(&mut plan)?.into());
        }
        if options.own_mpi {
            plan.admit_own_mpi()?;
        }
        plan.check_faults()?;
        Ok(plan)
    }

    /// One unprotected rank.
    pub fn smallest() -> Self {
        Self::resolve(Options { protocol: Protocol::None, ..Options::new(1) })
    }

    fn resolve(mut options: Options) -> Self {
        let protected = options.protocol != Protocol::None;
        if options.protocol != Protocol::Abft {
            options.checksum_ranks = 0;
        }
        // Logs are for a replacement, and a hole gets none.
        if options.on_failure == OnFailure::Blank {
            (options.protocol, options.spares) = (Protocol::Checkpoint, Some(0));
        }
        if options.on_failure != OnFailure::Rebuild {
            options.spares.get_or_insert(0);
        }
        options.kills = merge_kills(options.kills);
        let mut plan = Self {
            group: options.group.unwrap_or(DEFAULT_GROUP),
            holders: 0,
            loggers: if options.protocol == Protocol::Ml { options.loggers } else { 0 },
            spares: if protected { options.spares.unwrap_or(options.parity) } else { 0 },
            threads: options.threads.unwrap_or(1),
            chunk: LARGE_CHUNK,
            log_room: u64::MAX,
            touch: false,
            directory: PathBuf::new(),
            heritage: None,
            spans_hosts: false,
            crowded: false,
            frailty: None,
            targets_poll: false,
            ends_with_loop: options.application.is_some(),
            must_finalize: false,
            inputs: Vec::new(),
            layout: None,
            options,
        };
        if plan.options.engine == Engine::Windows {
            plan.recover_by_relaunch("native windows cannot survive a death".into());
        }
        plan.set_group(plan.group);
        plan
    }

    /// Spares are of no use to a job that ends with its first death.
    pub fn recover_by_relaunch(&mut self, why: String) {
        (self.spares, self.frailty) = (0, Some(why));
    }

    pub fn set_group(&mut self, largest: usize) {
        self.group = largest;
        self.holders = self.groups().iter().map(|g| g.ranks().count() - g.members.len()).sum();
    }

    /// The same job on fewer ranks, with the kills that have yet to fire.
    pub fn with_ranks(
        &self,
        ranks: usize,
        kills: Vec<Kill>,
        heritage: Option<Heritage>,
    ) -> Result<Self> {
        let Self { options, holders, .. } =
            Self::new(&Options { ranks, kills, ..self.options.clone() })?;
        Ok(Self { options, holders, heritage, layout: None, ..self.clone() })
    }

    /// Where the job really goes on when it goes back to `step`.
    pub fn resumes_at(&self, step: StepId) -> StepId {
        self.heritage.as_ref().filter(|_| step == StepId::SETUP).map_or(step, |old| old.boundary)
    }

    /// Leaves out every process that a program would not expect in its `MPI_COMM_WORLD`.
    pub fn admit_own_mpi(&mut self) -> Result<()> {
        let why = match self.protocol() {
            _ if self.options.on_failure == OnFailure::Blank => "cannot leave a rank blank",
            Protocol::None | Protocol::Checkpoint | Protocol::Log if self.holders == 0 => {
                if self.protocol() == Protocol::Log {
                    self.options.protocol = Protocol::Checkpoint;
                }
                self.options.own_mpi = true;
                self.recover_by_relaunch("the program makes its own MPI calls".into());
                return self.check_faults();
            }
            _ if self.holders > 0 => {
                "has no dedicated parity holders: it needs more ranks than --parity and another \
                 --redundancy than dedicated, or --protocol none"
            }
            _ => "takes only --protocol checkpoint or none",
        };
        Err(Error::input(format!("a program with its own MPI calls {why}")))
    }

    pub fn protocol(&self) -> Protocol {
        self.options.protocol
    }

    /// `None` without a checkpoint directory.
    pub fn disk_interval(&self) -> Option<Interval> {
        self.options
            .checkpoint_dir
            .as_ref()
            .map(|_| self.options.disk_interval.unwrap_or(self.options.interval))
    }

    pub fn steppers(&self) -> usize {
        self.options.ranks + self.options.checksum_ranks
    }

    pub fn is_stepper(&self, rank: Rank) -> bool {
        rank.index() < self.steppers()
    }

    pub fn is_holder(&self, rank: Rank) -> bool {
        (self.steppers()..self.steppers() + self.holders).contains(&rank.index())
    }

    /// Ranks of all kinds.
    pub fn seats(&self) -> usize {
        self.steppers() + self.holders + self.loggers
    }

    pub fn processes(&self) -> usize {
        self.seats() + self.spares
    }

    pub fn logger_of(&self, rank: Rank) -> Option<Rank> {
        let turn = rank.index().checked_rem(self.loggers)?;
        Some(Rank::new(self.steppers() + self.holders + turn))
    }

    pub fn log_budget(&self, state_bytes: u64) -> u64 {
        let wanted = state_bytes.saturating_mul(BUDGET_PER_STATE).max(SMALLEST_DEFAULT_BUDGET);
        self.options.log_budget.unwrap_or(wanted.min(self.log_room))
    }

    /// The ranks that must reach a kill's moment before it fires.
    pub fn triggers(&self, kill: &Kill) -> Vec<Rank> {
        let victims = kill.ranks().iter().copied().filter(|&rank| self.is_stepper(rank));
        Some(victims.collect::<Vec<_>>()).filter(|v| !v.is_empty()).unwrap_or(vec![Rank::ROOT])
    }

    /// The parity groups, each a run of neighbouring ranks. A layout has others of these sizes.
    pub fn groups(&self) -> Vec<Group> {
        let (steppers, m) = (self.steppers(), self.options.parity);
        let is_blank = self.options.on_failure == OnFailure::Blank;
        if self.protocol() == Protocol::None || is_blank {
            // No rank is ever rebuilt, so checkpoints need no parity.
            let alone =
                |rank| Group { members: vec![Rank::new(rank)], holding: Holding::Spread(0) };
            return (0..steppers)
                .filter(|_| is_blank || self.disk_interval().is_some())
                .map(alone)
                .collect();
        }
        let form = if steppers <= m { Redundancy::Dedicated } else { self.options.redundancy };
        let (largest, smallest) = match form {
            Redundancy::Dedicated => (self.group, 1),
            Redundancy::Spread => (self.group.max(m + 1), m + 1),
            Redundancy::Partner | Redundancy::PartnerOnly => (m + 1, m + 1),
        };
        let groups = partition(steppers, largest, smallest).enumerate().map(|(index, run)| Group {
            members: run.map(Rank::new).collect(),
            holding: match form {
                Redundancy::Spread => Holding::Spread(m),
                Redundancy::Partner => Holding::Partners(m),
                Redundancy::PartnerOnly => Holding::PartnerOnly,
                Redundancy::Dedicated => Holding::Dedicated(
                    (0..m).map(|j| Rank::new(steppers + index * m + j)).collect(),
                ),
            },
        });
        groups.collect()
    }

    fn check_faults(&self) -> Result<()> {
        let last = self.seats() - 1;
        for kill in &self.options.kills {
            if let (Victims::Host(name), Some(layout)) = (&kill.victims, &self.layout)
                && layout.machine.find(name).is_none()
            {
                return Err(Error::input(format!("--kill {kill}: the job has no such host")));
            }
            if let Some(rank) = kill.ranks().iter().find(|rank| rank.index() > last) {
                let why = format!("--kill {kill}: there is no rank {rank}; the last is {last}");
                return Err(Error::input(why));
            }
        }
        match self.options.corruptions.iter().find(|flip| !self.is_stepper(flip.rank)) {
            Some(flip) => Err(Error::input(format!("--corrupt {flip}: no such rank has data"))),
            None => Ok(()),
        }
    }
}
