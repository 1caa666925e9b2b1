//! A job's options, checked and with their defaults worked out. Every process has a copy.
//!
//! Ranks are numbered in this order: compute ranks, checksum ranks, dedicated parity holders,
//! event loggers. The first two kinds run the program, and are the *application ranks*.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::format::InputFile;
use crate::ids::{Rank, StepId};
use crate::packet::OVERHEAD;
use crate::parity::{Holding, ParityGroup, partition};
use crate::restart_source::RestartSource;
use crate::settings::{
    Engine, Files, Interval, Kill, Moment, OnFailure, Protocol, Redundancy, Settings, Victims,
    merge_kills,
};
use crate::topology::Layout;

const DEFAULT_GROUP: usize = 8;
/// The default log budget is this many times the state: a checkpoint then costs a small part of
/// what the logged traffic did.
const BUDGET_PER_STATE: u64 = 8;
const SMALLEST_DEFAULT_BUDGET: u64 = 256 << 20;

/// The longest bodies on shared memory, and over TCP, where Open MPI survives only small ones.
pub const LARGE_CHUNK: usize = (256 << 10) - OVERHEAD;
pub const SMALL_CHUNK: usize = (32 << 10) - OVERHEAD;

/// How a program is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProgramKind {
    /// It calls ftcore to start and to run its loop.
    #[default]
    Native,
    /// A layer takes its MPI or OpenSHMEM calls. Its only checkpoints are images of its processes.
    Unmarked,
    /// The same, and it marks the top of its loop.
    Marked,
    /// The same, and all ranks take a checkpoint at each mark, and see every failure there.
    Explicit,
}

impl ProgramKind {
    /// Whether it runs on a layer, and so cannot go back without a new process.
    pub fn is_carried(self) -> bool {
        self != Self::Native
    }
}

/// Who joins the launcher's MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Joining {
    /// Each process does, spares too, and all of them run the command from the start.
    Direct,
    /// The agents do. One starts the command once it has a rank, and again when that is lost.
    ByAgents,
    /// The program does, and never joins the job. Only its exit statuses are seen.
    Unseen,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub settings: Settings,
    pub program: ProgramKind,
    pub joining: Joining,
    /// Whether any packets go by way of the agents, and not through shared memory alone.
    pub has_couriers: bool,
    /// False if even the processes of one host are to use the network.
    pub shares_memory: bool,
    /// Under `--protocol rerun`, which is `none` but for what follows a loss.
    pub is_rerun: bool,
    /// Whether its layer is the OpenSHMEM library, whose calls the host's MPI cannot take over.
    pub is_openshmem: bool,
    /// The library that is preloaded into the program, if any.
    pub layer: Option<PathBuf>,
    /// Whether that only serves the files of a program which calls `ftcore_init_mpi`.
    pub is_layer_aside: bool,
    pub group: usize,
    pub holders: usize,
    pub loggers: usize,
    pub spares: usize,
    pub threads: usize,
    /// The longest body of a packet.
    pub chunk: usize,
    /// The memory that a default log budget may take.
    pub log_room: u64,
    /// Where its stores are.
    pub directory: PathBuf,
    /// What it starts from, if it once had another number of ranks.
    pub restart_source: Option<RestartSource>,
    /// Whether any process runs on another host than the supervisor's.
    pub spans_hosts: bool,
    /// Whether there are more busy processes than cores.
    pub crowded: bool,
    /// Why the job cannot go on after a death, if every recovery has to be a relaunch.
    pub relaunch_reason: Option<String>,
    /// Whether MPI chooses the network, which may then be other than shared memory even on one host.
    pub on_site_network: bool,
    /// Whether accesses to native windows need their target to call MPI.
    pub targets_poll: bool,
    /// Whether the program does nothing after its loop, so that a death there loses nothing.
    pub ends_with_loop: bool,
    /// Whether the launcher ends all processes when one leaves without `MPI_Finalize`.
    pub launcher_needs_finalize: bool,
    /// Whether MPI aborts the peers of such a process, unless it was started to outlive deaths.
    pub mpi_needs_finalize: bool,
    /// What the input files held at the start. Only the supervisor has it.
    #[serde(skip)]
    pub inputs: Vec<InputFile>,
    /// Where a job on named hosts goes. Only the supervisor has it.
    #[serde(skip)]
    pub layout: Option<Arc<Layout>>,
}

impl Plan {
    /// Works out the defaults. The settings have been checked, and no hosts are considered yet.
    pub fn new(mut settings: Settings) -> Self {
        let is_rerun = settings.protocol == Protocol::Rerun;
        if is_rerun {
            (settings.protocol, settings.files) = (Protocol::None, Files::Leave);
        }
        let protected = settings.protocol != Protocol::None;
        if settings.protocol != Protocol::Abft {
            settings.checksum_ranks = 0;
        }
        // Logs are for a replacement, and a hole gets none.
        if settings.on_failure == OnFailure::Blank {
            (settings.protocol, settings.spares) = (Protocol::Checkpoint, Some(0));
        }
        if settings.on_failure != OnFailure::Rebuild {
            settings.spares.get_or_insert(0);
        }
        settings.kills = merge_kills(settings.kills);
        let mut plan = Self {
            program: ProgramKind::Native,
            joining: if is_rerun { Joining::Unseen } else { Joining::Direct },
            has_couriers: false,
            shares_memory: true,
            is_rerun,
            is_openshmem: false,
            layer: None,
            is_layer_aside: false,
            group: settings.group.unwrap_or(DEFAULT_GROUP),
            holders: 0,
            loggers: if settings.protocol == Protocol::Ml { settings.loggers } else { 0 },
            spares: if protected { settings.spares.unwrap_or(settings.parity) } else { 0 },
            threads: settings.threads.unwrap_or(1),
            chunk: LARGE_CHUNK,
            log_room: u64::MAX,
            directory: PathBuf::new(),
            restart_source: None,
            spans_hosts: false,
            crowded: false,
            relaunch_reason: None,
            on_site_network: false,
            targets_poll: false,
            ends_with_loop: false,
            launcher_needs_finalize: false,
            mpi_needs_finalize: false,
            inputs: Vec::new(),
            layout: None,
            settings,
        };
        if plan.settings.engine == Engine::Windows {
            plan.recover_by_relaunch("native windows cannot survive a death".into());
        }
        if is_rerun {
            plan.recover_by_relaunch("the program has restart files of its own".into());
        }
        plan.set_group(plan.group);
        plan
    }

    /// Spares are of no use to a job that ends with its first death.
    pub fn recover_by_relaunch(&mut self, why: String) {
        (self.spares, self.relaunch_reason) = (0, Some(why));
    }

    /// Whether all packets go through the shared memory of one host.
    pub fn is_in_shared_memory(&self) -> bool {
        self.chunk == LARGE_CHUNK && !self.on_site_network && !self.spans_hosts
    }

    /// Whether the program, or the engine of its windows, makes calls to the launcher's MPI.
    pub fn uses_mpi_itself(&self) -> bool {
        self.settings.own_mpi || self.settings.engine == Engine::Windows
    }

    /// Whether the processes end with `MPI_Finalize`. Then none of them has died in this launch.
    pub fn must_finalize(&self) -> bool {
        let is_needed = self.launcher_needs_finalize
            || self.mpi_needs_finalize && self.relaunch_reason.is_some();
        is_needed && self.joining == Joining::Direct
    }

    /// Whether the agents take orders from the supervisor. Others only report how their command ends.
    pub fn has_linked_agents(&self) -> bool {
        self.joining != Joining::Direct || self.layer.is_some()
    }

    pub fn set_group(&mut self, largest: usize) {
        self.group = largest;
        self.holders = self.groups().iter().map(|g| g.ranks().count() - g.members.len()).sum();
    }

    /// The same job on fewer ranks, with the kills that have yet to fire.
    pub fn with_ranks(&self, ranks: usize, kills: Vec<Kill>) -> Result<Self> {
        let mut fewer = Self::new(Settings { ranks, kills, ..self.settings.clone() });
        fewer.check()?;
        let Self { settings, holders, .. } = fewer;
        Ok(Self { settings, holders, layout: None, ..self.clone() })
    }

    /// Where the job really goes on when it goes back to `step`.
    pub fn resumes_at(&self, step: StepId) -> StepId {
        self.restart_source
            .as_ref()
            .filter(|_| step == StepId::SETUP)
            .map_or(step, |old| old.boundary)
    }

    /// Leaves out every process that a program would not expect in its `MPI_COMM_WORLD`.
    pub fn admit_own_mpi(&mut self) -> Result<()> {
        let why = match self.protocol() {
            _ if self.settings.on_failure == OnFailure::Blank => "cannot leave a rank blank",
            Protocol::None | Protocol::Checkpoint | Protocol::Log if self.holders == 0 => {
                if self.protocol() == Protocol::Log {
                    self.settings.protocol = Protocol::Checkpoint;
                }
                (self.settings.own_mpi, self.joining) = (true, Joining::Direct);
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

    /// The same job for a program whose calls go to the host's MPI, because it has done this.
    pub fn on_host_mpi(&self, deed: &str) -> Self {
        let mut plan = self.clone();
        plan.settings.protocol = match self.protocol() {
            // A parity holder would be in the program's `MPI_COMM_WORLD`.
            _ if self.holders > 0 => Protocol::None,
            Protocol::None => Protocol::None,
            _ => Protocol::Checkpoint,
        };
        (plan.settings.own_mpi, plan.loggers, plan.holders) = (true, 0, 0);
        plan.joining = Joining::Direct;
        plan.settings.kills.retain(|kill| kill.ranks().iter().all(|&rank| self.is_app_rank(rank)));
        if let Some(layout) = self.layout.as_ref().filter(|_| self.holders > 0) {
            plan.layout = Some(Layout { groups: plan.groups(), ..(**layout).clone() }.into());
        }
        plan.recover_by_relaunch(format!("the program {deed}"));
        plan
    }

    /// The same job for a program whose calls the layer does not get.
    pub fn unseen(&self, deed: &str) -> Self {
        Self { joining: Joining::Unseen, is_layer_aside: true, ..self.on_host_mpi(deed) }
    }

    /// The same job for a program that is linked with the OpenSHMEM library.
    pub fn for_openshmem(&self, program: ProgramKind) -> Result<Self> {
        let refusals = [
            (self.settings.own_mpi, "--own-mpi"),
            (self.is_rerun, "--protocol rerun"),
            (self.settings.engine == Engine::Windows, "--engine windows"),
            (self.protocol() == Protocol::Abft, "--protocol abft"),
            (self.settings.on_failure == OnFailure::Blank, "--on-failure blank"),
            (self.settings.on_failure == OnFailure::Shrink, "--on-failure shrink"),
        ];
        if let Some((_, flag)) = refusals.iter().find(|(is_given, _)| *is_given) {
            return Err(Error::input(format!("an OpenSHMEM program cannot run with {flag}")));
        }
        let mut plan = Self { program, is_openshmem: true, layer: None, ..self.clone() };
        if program == ProgramKind::Explicit {
            if self.protocol().logs() {
                (plan.settings.protocol, plan.loggers) = (Protocol::Checkpoint, 0);
            }
            // A survivor could reach its next checkpoint only by computing with data that never came.
            plan.recover_by_relaunch("every PE goes back to shmem_checkpoint_all".into());
            plan.check_faults()?;
        }
        Ok(plan)
    }

    /// Whether a lost rank may be replayed.
    pub fn replays(&self) -> bool {
        let has_replacements = self.spares > 0
            || self.joining == Joining::ByAgents && self.settings.on_failure == OnFailure::Rebuild;
        self.protocol().logs() && self.relaunch_reason.is_none() && has_replacements
    }

    /// Whether anything is gained if a preloaded layer carries the program's calls.
    pub fn needs_layer(&self) -> bool {
        self.replays() || self.may_have_images() && self.relaunch_reason.is_none()
    }

    /// Whether its checkpoints have images of the processes, wherever one can be taken.
    pub fn has_images(&self) -> bool {
        self.program.is_carried() && self.may_have_images()
    }

    /// The same before the kind of the program is known.
    pub fn may_have_images(&self) -> bool {
        let Settings { images, own_mpi, redundancy, on_failure, .. } = &self.settings;
        let has_stores =
            self.protocol() != Protocol::None || self.settings.checkpoint_dir.is_some();
        *images
            && has_stores
            && !own_mpi
            && *redundancy != Redundancy::PartnerOnly
            && *on_failure != OnFailure::Shrink
    }

    /// Whether it has checkpoints though its program has no marks.
    pub fn stops_anywhere(&self) -> bool {
        self.program == ProgramKind::Unmarked && self.has_images()
    }

    pub fn has_checkpoints(&self) -> bool {
        self.program != ProgramKind::Unmarked || self.has_images()
    }

    pub fn protocol(&self) -> Protocol {
        self.settings.protocol
    }

    /// Whether the ranks of a host may access each other's windows with no message.
    ///
    /// An origin holds the determinants of its direct flushes. On a layer no checkpoint need follow its
    /// replay, so it has to get them back, and under `ml` no log has them.
    pub fn has_direct_access(&self) -> bool {
        let is_forgetful = self.program.is_carried() && self.protocol() == Protocol::Ml;
        let is_possible = self.settings.engine == Engine::Messages && !is_forgetful;
        self.settings.direct && is_possible && self.app_ranks() > 1
    }

    /// `None` without a checkpoint directory.
    pub fn disk_interval(&self) -> Option<Interval> {
        self.settings
            .checkpoint_dir
            .as_ref()
            .map(|_| self.settings.disk_interval.unwrap_or(self.settings.interval))
    }

    pub fn app_ranks(&self) -> usize {
        self.settings.ranks + self.settings.checksum_ranks
    }

    pub fn is_app_rank(&self, rank: Rank) -> bool {
        rank.index() < self.app_ranks()
    }

    pub fn is_holder(&self, rank: Rank) -> bool {
        (self.app_ranks()..self.app_ranks() + self.holders).contains(&rank.index())
    }

    /// Ranks of all kinds.
    pub fn all_ranks(&self) -> usize {
        self.app_ranks() + self.holders + self.loggers
    }

    pub fn processes(&self) -> usize {
        self.all_ranks() + self.spares
    }

    pub fn logger_of(&self, rank: Rank) -> Option<Rank> {
        let turn = rank.index().checked_rem(self.loggers)?;
        Some(Rank::new(self.app_ranks() + self.holders + turn))
    }

    pub fn log_budget(&self, state_bytes: u64) -> u64 {
        let wanted = match self.program {
            ProgramKind::Unmarked => u64::MAX,
            _ => state_bytes.saturating_mul(BUDGET_PER_STATE).max(SMALLEST_DEFAULT_BUDGET),
        };
        self.settings.log_budget.unwrap_or(wanted.min(self.log_room))
    }

    /// The share of the run that logging may cost, if the job logs and there is a limit.
    pub fn max_overhead(&self) -> Option<f64> {
        let is_waived = self.program == ProgramKind::Unmarked && !self.settings.is_overhead_chosen;
        self.settings.max_overhead.filter(|_| self.protocol().logs() && !is_waived)
    }

    /// The ranks that must reach a kill's moment before it fires. A moment in a replay is reached by
    /// whichever rank replays.
    pub fn triggers(&self, kill: &Kill) -> Vec<Rank> {
        let victims = kill.ranks().iter().copied().filter(|&rank| self.is_app_rank(rank));
        Some(victims.collect::<Vec<_>>()).filter(|v| !v.is_empty()).unwrap_or(vec![Rank::ROOT])
    }

    /// The parity groups, each a run of neighbouring ranks. A layout has others of these sizes.
    pub fn groups(&self) -> Vec<ParityGroup> {
        let (app_ranks, m) = (self.app_ranks(), self.settings.parity);
        let is_blank = self.settings.on_failure == OnFailure::Blank;
        if self.protocol() == Protocol::None || is_blank {
            // No rank is ever rebuilt, so checkpoints need no parity.
            let alone =
                |rank| ParityGroup { members: vec![Rank::new(rank)], holding: Holding::Spread(0) };
            return (0..app_ranks)
                .filter(|_| is_blank || self.disk_interval().is_some())
                .map(alone)
                .collect();
        }
        let form = if app_ranks <= m { Redundancy::Dedicated } else { self.settings.redundancy };
        let (largest, smallest) = match form {
            Redundancy::Dedicated => (self.group, 1),
            Redundancy::Spread => (self.group.max(m + 1), m + 1),
            Redundancy::Partner | Redundancy::PartnerOnly => (m + 1, m + 1),
        };
        let groups =
            partition(app_ranks, largest, smallest).enumerate().map(|(index, run)| ParityGroup {
                members: run.map(Rank::new).collect(),
                holding: match form {
                    Redundancy::Spread => Holding::Spread(m),
                    Redundancy::Partner => Holding::Partners(m),
                    Redundancy::PartnerOnly => Holding::PartnerOnly,
                    Redundancy::Dedicated => Holding::Dedicated(
                        (0..m).map(|j| Rank::new(app_ranks + index * m + j)).collect(),
                    ),
                },
            });
        groups.collect()
    }

    /// Refuses what does not go together, once the hosts are laid out.
    pub fn check(&mut self) -> Result<()> {
        let has_no_moment = |kill: &&Kill| !matches!(kill.moment, Moment::After(_) | Moment::Start);
        match self.settings.kills.iter().find(has_no_moment).filter(|_| self.is_rerun) {
            Some(kill) => Err(Error::input(format!(
                "--kill {kill}: under --protocol rerun a program has no steps, so give a time"
            ))),
            None if self.settings.own_mpi && !self.is_rerun => self.admit_own_mpi(),
            None => self.check_faults(),
        }
    }

    fn check_faults(&self) -> Result<()> {
        let last = self.all_ranks() - 1;
        for kill in &self.settings.kills {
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
        match self.settings.corruptions.iter().find(|flip| !self.is_app_rank(flip.rank)) {
            Some(flip) => Err(Error::input(format!("--corrupt {flip}: no such rank has data"))),
            None => Ok(()),
        }
    }
}
