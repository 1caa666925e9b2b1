//! A job's options, checked and with their defaults worked out. Every process has a copy.
//!
//! Ranks are numbered in this order: compute ranks, checksum ranks, dedicated parity holders,
//! event loggers. The first two kinds run the program, and are the *steppers*.

use std::sync::Arc;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::heritage::Heritage;
use crate::ids::{Rank, StepId};
use crate::options::{Engine, Interval, Kill, OnFailure, Options, Protocol, Redundancy, Victims};
use crate::parity::{Group, Holding, partition};
use crate::placement::{self, Layout};
use crate::transport::OVERHEAD;
use crate::{Error, Result};

pub(crate) const MOST_PROCESSES: usize = 1 << 24;
const LARGEST_GROUP: usize = 255;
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
        options.kills = merge(options.kills);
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

fn check(o: &Options) -> Result<()> {
    let counts = [o.ranks, o.checksum_ranks, o.loggers, o.spares.unwrap_or(0)];
    let spread = o.redundancy == Redundancy::Spread && o.protocol != Protocol::Abft;
    let goes_without = matches!(o.on_failure, OnFailure::Shrink | OnFailure::Blank);
    let why = match o.group {
        _ if o.ranks == 0 => "--ranks must be at least 1".into(),
        _ if counts.iter().any(|&count| count > MOST_PROCESSES) => {
            format!("a job can have at most {MOST_PROCESSES} ranks, spares or loggers")
        }
        _ if o.threads == Some(0) => "--threads must be at least 1".into(),
        _ if o.ranks_per_node == Some(0) => "--ranks-per-node must be at least 1".into(),
        _ if o.spare_nodes > 0 && o.hosts.is_empty() => {
            "--spare-nodes needs --hosts, --hostfile or a Slurm allocation".into()
        }
        _ if o.link_faults == 0 => "--link-faults must be at least 1".into(),
        _ if o.loggers == 0 => "--loggers must be at least 1".into(),
        _ if o.interval == Interval::Steps(0) => "--interval must be at least 1 step".into(),
        _ if goes_without && matches!(o.protocol, Protocol::None | Protocol::Abft) => {
            format!(
                "--on-failure {} goes on from checkpoints, which --protocol {} does not take",
                o.on_failure, o.protocol
            )
        }
        _ if o.on_failure == OnFailure::Blank
            && (o.checkpoint_dir.is_some() || o.engine != crate::Engine::Messages) =>
        {
            "--on-failure blank works neither with --checkpoint-dir nor on --engine windows".into()
        }
        _ if o.keep == 0 => "--keep must be at least 1".into(),
        _ if o.checkpoint_dir.is_none()
            && (o.resume || o.time_limit.is_some() || o.disk_interval.is_some()) =>
        {
            "--resume, --time-limit and --disk-interval need a --checkpoint-dir".into()
        }
        _ if o.protocol == Protocol::None => return Ok(()),
        _ if o.redundancy == Redundancy::PartnerOnly
            && (o.parity != 1 || o.checkpoint_dir.is_some()) =>
        {
            "--redundancy partner-only has one copy and none at home: for --parity above 1 or a \
             --checkpoint-dir, use partner"
                .into()
        }
        _ if o.engine == Engine::Windows && o.protocol != Protocol::Checkpoint => format!(
            "--protocol {} needs --engine messages: native windows cannot survive a death, so they \
             take only --protocol checkpoint or none",
            o.protocol
        ),
        _ if !(1..LARGEST_GROUP).contains(&o.parity) => format!(
            "--parity must be from 1 to {}; for no protection use --protocol none",
            LARGEST_GROUP - 1
        ),
        Some(group) if !(1..=LARGEST_GROUP).contains(&group) => {
            format!("--group must be from 1 to {LARGEST_GROUP}")
        }
        Some(group) if spread && group <= o.parity => format!(
            "a group of {group} cannot survive the loss of {}: raise --group, lower --parity, or \
             use --redundancy dedicated",
            o.parity
        ),
        _ => return Ok(()),
    };
    Err(Error::input(why))
}

/// Kills of ranks at the same moment are one kill.
fn merge(kills: Vec<Kill>) -> Vec<Kill> {
    let mut merged: Vec<Kill> = Vec::new();
    for kill in kills {
        let same = merged.iter_mut().find(|k| k.moment == kill.moment && !k.ranks().is_empty());
        match (same, &kill.victims) {
            (Some(Kill { victims: Victims::Ranks(ranks), .. }), Victims::Ranks(more)) => {
                ranks.extend(more);
            }
            _ => merged.push(kill),
        }
    }
    for kill in &mut merged {
        if let Victims::Ranks(ranks) = &mut kill.victims {
            ranks.sort_unstable();
            ranks.dedup();
        }
    }
    merged
}
