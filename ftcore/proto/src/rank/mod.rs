//! One rank's side of the protocol, as a state machine.
//!
//! [`RankState`] routes events between these parts, each of which owns its state:
//!
//! | Part | Knows |
//! |---|---|
//! | `Regions` | the program's windows and protected values |
//! | `Target` | the batches that wait to be applied, and the windows' locks |
//! | `Direct` | the gate that origins on this host use, and the targets that this rank has mapped |
//! | `Mailbox` | the replies and messages that the program has yet to ask for |
//! | `Messaging` | messages with tags |
//! | `Boundaries` | where the rank is to stop, in a free loop |
//! | `Logs` | what was sent to each peer, and the determinants |
//! | `Replay` | what a replacement has yet to do again |
//! | `Backlog` | the runs of direct flushes that it has yet to unpack |
//! | `Checkpointer` | the rank's images, and the parity that it holds for others |
//! | `Rounds` | which checkpoint is asked for, begun and committed |
//! | `InjectedFaults` | the faults of `--kill` and `--corrupt` |

mod boundary;
mod direct;
mod edges;
mod faults;
mod free_loop;
mod inbound;
mod messaging;
mod regions;
mod rounds;
mod serving;
mod stops;
mod view_change;
mod windows;

use std::collections::VecDeque;
use std::sync::Arc;

use self::direct::Direct;
use self::faults::InjectedFaults;
use self::free_loop::Boundaries;
use self::messaging::Messaging;
use self::rounds::Rounds;
use crate::checkpoint::{Checkpointer, DiskRequest, StoreBackend};
use crate::control::{Membership, Redo, ToSupervisor, ViewChange};
use crate::error::{Error, Result};
use crate::format::BLOCK;
use crate::ids::{Epoch, Generation, ProcessId, Rank, StepId};
use crate::log::{Backlog, LogWork, Logs, Replay};
use crate::memory::{Limit, Pool};
use crate::packet::{Outbox, Packet, PacketBuilder, PacketKind};
use crate::plan::{Plan, ProgramKind};
use crate::rma::{Mailbox, Message, Regions, Target};

pub use self::boundary::StoredImage;
pub use self::free_loop::Passage;
pub use self::messaging::{Take, Want};
pub use self::stops::UnreadMessages;

/// Where the program is.
#[derive(Clone, Copy, Debug, Default)]
struct Position {
    /// `None` until its first step.
    step: Option<StepId>,
    epoch: Epoch,
    /// Counts its local accesses in this step, which determinants are placed between.
    local_accesses: u64,
    /// Whether flushes may be applied: from a step's start to its closing gsync.
    is_open: bool,
}

/// Where the program must go on after a view change.
#[derive(Clone, Debug)]
pub enum Resume {
    /// Nowhere, until the next view change.
    Wait,
    /// At this step, from its checkpoint.
    Restore(StepId),
    /// In the repair of these ranks, each of which first restores what checkpoint there is.
    Repair(Vec<Rank>),
}

/// One rank's side of the protocol. It does no I/O and reads no clock, so MPI and the simulator
/// drive the same code.
///
/// Three things feed it: [`handle_message`](Self::handle_message) for the supervisor,
/// [`handle_packet`](Self::handle_packet) for peers, and the program's calls. None of them waits: a
/// call that cannot finish yet returns `None`, and is made again once more has been handled.
///
/// After each, the driver drains the output, in this order:
///
/// 1. [`poll_control`](Self::poll_control). The supervisor must know that a rank makes determinants
///    before any peer can depend on one.
/// 2. [`poll_transmit`](Self::poll_transmit). It must be empty before the next message is handled,
///    since a view change moves ranks to other processes.
/// 3. [`poll_disk`](Self::poll_disk), after a message.
///
/// A view change is handled only once [`end_direct_access`](Self::end_direct_access) is true.
///
/// With nothing to handle and few packets on their way, it calls
/// [`work_in_background`](Self::work_in_background).
pub struct RankState {
    plan: Arc<Plan>,
    out: Outbox,
    disk_requests: VecDeque<DiskRequest>,
    membership: Membership,
    position: Position,
    regions: Regions,
    target: Target,
    direct: Direct,
    mailbox: Mailbox,
    backlog: Backlog,
    messaging: Messaging,
    boundaries: Boundaries,
    logs: Logs,
    replay: Option<Replay>,
    /// `None` if the rank keeps no checkpoints.
    checkpointer: Option<Checkpointer>,
    rounds: Rounds,
    faults: InjectedFaults,
    /// Set by a view change, until the program is back in its loop.
    resume: Option<Resume>,
    /// The ranks whose failure the last view change recovers from.
    failed: Vec<Rank>,
    redo: Option<Redo>,
    /// The determinants that vouch for polls in vain. The logs see no event that goes with them.
    logged_polls: u64,
    has_asked_to_stop_logging: bool,
    /// About how much the process's next image has, if it takes any.
    image_bytes: usize,
    /// Packets from a generation that this process has yet to hear of, and all that came after.
    premature: Vec<Packet>,
    /// An error that came up outside the program's calls.
    error: Option<Error>,
    has_ended: bool,
}

impl RankState {
    /// The rank that `view` gives this process. `store` is `None` if it keeps no checkpoints.
    pub fn new(
        plan: Arc<Plan>,
        pool: Pool,
        store: Option<Box<dyn StoreBackend>>,
        view: ViewChange,
    ) -> Self {
        let logger = plan.logger_of(view.rank).filter(|_| plan.is_app_rank(view.rank));
        let mut state = Self {
            regions: Regions::new(pool.allocator()),
            out: Outbox::new(pool, plan.chunk, view.rank),
            disk_requests: VecDeque::new(),
            membership: Membership::default(),
            position: Position::default(),
            target: Target::default(),
            direct: Direct::default(),
            mailbox: Mailbox::default(),
            backlog: Backlog::default(),
            messaging: Messaging::default(),
            boundaries: Boundaries::default(),
            logs: Logs::new(plan.protocol(), logger, plan.program.is_carried()),
            replay: None,
            checkpointer: store.zip(view.group.clone()).map(|(s, g)| Checkpointer::new(s, g)),
            rounds: Rounds::default(),
            faults: InjectedFaults::default(),
            resume: None,
            failed: Vec::new(),
            redo: None,
            logged_polls: 0,
            has_asked_to_stop_logging: false,
            image_bytes: 0,
            premature: Vec::new(),
            error: None,
            has_ended: false,
            plan,
        };
        if state.plan.program == ProgramKind::Unmarked {
            state.logs.keep_quiet();
        }
        state.change_view(view);
        state
    }

    /// The next message for the supervisor, with the generation in which it was made.
    #[inline]
    pub fn poll_control(&mut self) -> Option<(Generation, ToSupervisor)> {
        self.out.pop_control()
    }

    /// Whether that or the next call would give anything.
    #[inline]
    pub fn has_output(&self) -> bool {
        !self.out.is_empty()
    }

    /// The next packet to send.
    #[inline]
    pub fn poll_transmit(&mut self) -> Option<(ProcessId, Packet)> {
        self.out.pop_packet().map(|(to, packet)| (self.membership.process_of(to), packet))
    }

    /// The next thing to write to the checkpoint directory, or to read from it.
    pub fn poll_disk(&mut self) -> Option<DiskRequest> {
        self.disk_requests.pop_front()
    }

    /// Does a packet's worth of a checkpoint or a rebuild. False if there is none.
    #[inline]
    pub fn work_in_background(&mut self) -> bool {
        self.report_replay();
        let has_no_checkpoints = !self.plan.has_images() || self.boundaries.is_excused();
        if self.plan.program == ProgramKind::Unmarked
            && has_no_checkpoints
            && self.logs.has_lapsed()
        {
            self.ask_to_stop_logging();
        }
        match &mut self.checkpointer {
            Some(checkpointer) if checkpointer.has_blocks_to_send() && !self.faults.is_paused() => {
                checkpointer.send_blocks(&self.regions, &mut self.out);
                true
            }
            Some(checkpointer) if checkpointer.blocks_to_speculate() > 0 => {
                let advanced = self.store_ahead(self.out.chunk.div_ceil(BLOCK));
                advanced.map_err(|error| self.error = Some(error)).unwrap_or(false)
            }
            _ => false,
        }
    }

    /// Stores this many blocks ahead of a checkpoint. False if none can be stored now.
    fn store_ahead(&mut self, blocks: usize) -> Result<bool> {
        let stored = self.guarded(|Self { checkpointer, regions, .. }| {
            checkpointer.as_mut().map(|checkpointer| checkpointer.speculate(blocks, regions))
        });
        stored.flatten().unwrap_or(Ok(false))
    }

    #[inline]
    pub fn has_blocks_to_send(&self) -> bool {
        self.checkpointer.as_ref().is_some_and(Checkpointer::has_blocks_to_send)
    }

    /// Whether blocks are being sent or received.
    pub fn has_background_work(&self) -> bool {
        self.checkpointer.as_ref().is_some_and(|c| c.has_blocks_to_send() || c.expects_blocks())
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn pool(&self) -> &Pool {
        &self.out.pool
    }

    pub fn rank(&self) -> Rank {
        self.out.rank
    }

    pub fn generation(&self) -> Generation {
        self.out.generation
    }

    pub fn membership(&self) -> &Membership {
        &self.membership
    }

    /// The step that the program is in, or was in last.
    pub fn last_step(&self) -> Option<StepId> {
        self.position.step
    }

    #[inline]
    fn step(&self) -> StepId {
        self.position.step.unwrap_or_default()
    }

    /// Whether the supervisor has declared the end.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// The program's memory. Inside a step, the bytes of a window are reached only through
    /// [`local_access`](Self::local_access), which orders that against remote accesses.
    pub fn regions(&self) -> &Regions {
        &self.regions
    }

    /// The error that ends the job, if one has come up.
    #[inline]
    pub fn error(&self) -> Result<()> {
        self.error.clone().map_or(Ok(()), Err)
    }

    /// Whether the program may go on with its step.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.error()?;
        if self.resume.is_some() { Err(Error::interrupted()) } else { Ok(()) }
    }

    /// Whether [`check`](Self::check) would pass.
    #[inline]
    fn may_go_on(&self) -> bool {
        self.error.is_none() && self.resume.is_none()
    }

    /// Keeps an error of work that the program did not call for, until its next call.
    fn keep_error(&mut self, outcome: Result<()>) {
        self.error = self.error.take().or(outcome.err());
    }

    /// `None` unless the rank logs.
    pub fn log_work(&self) -> Option<LogWork> {
        self.logs.work()
    }

    /// Asks the supervisor to end logging. Only it may: if this rank stopped by itself and died, it
    /// could be replayed without its determinants.
    pub fn ask_to_stop_logging(&mut self) {
        if !std::mem::replace(&mut self.has_asked_to_stop_logging, true) {
            self.out.notify(ToSupervisor::LoggingTooCostly(self.place()));
        }
    }

    /// The memory that the end of logging would free.
    #[inline]
    pub fn log_bytes(&self) -> usize {
        self.logs.bytes()
    }

    /// Frees the log at once, since memory is short, and asks the supervisor to end logging.
    pub fn drop_log(&mut self, limit: Limit) {
        self.logs.give_way(self.step(), &self.out);
        if !std::mem::replace(&mut self.has_asked_to_stop_logging, true) {
            self.out.notify(ToSupervisor::LogDropped(self.place(), limit));
        }
    }

    /// The most that the next round can add to the store, or 0 while one is in progress.
    pub fn store_growth(&self) -> usize {
        if self.rounds.is_committed() { self.store_growth_with(self.image_bytes) } else { 0 }
    }

    pub fn store_bytes(&self) -> usize {
        self.checkpointer.as_ref().map_or(0, |it| it.store_bytes())
    }

    /// The most that a round adds to the store, with an image of the process of this size.
    pub fn store_growth_with(&self, image: usize) -> usize {
        let bytes = self.regions.state_bytes() + image;
        self.checkpointer.as_ref().map_or(0, |it| it.growth_for(bytes))
    }

    /// The next checkpoint has an image of the process of about this size, or with 0 none.
    pub fn expect_image(&mut self, bytes: usize) {
        self.image_bytes = bytes;
    }

    /// The step that the program is in, as its user counts them.
    pub fn place(&self) -> StepId {
        let iteration = self.boundaries.iteration.filter(|_| self.step().index().is_some());
        iteration.map_or(self.step(), StepId::numbered)
    }

    /// Queues a message for the supervisor.
    pub fn notify(&mut self, message: ToSupervisor) {
        self.out.notify(message);
    }

    /// Sends a numbered packet in the current step and epoch.
    pub fn send(&mut self, to: Rank, mut packet: PacketBuilder) {
        if self.resume.is_some() {
            return;
        }
        let header = packet.header_mut();
        (header.step, header.epoch) = (self.step(), self.position.epoch);
        if to == self.rank() {
            return self.deliver(self.out.seal(packet));
        }
        self.logs.send(to, packet, self.replay.as_mut(), &mut self.out);
        self.check_replay();
    }

    /// Sends a message of a collective in as many packets as it needs. The last has the `trailer`.
    pub fn send_message(
        &mut self,
        to: Rank,
        (kind, signature): (PacketKind, u64),
        body: &[u8],
        trailer: &[u8],
    ) {
        self.boundaries.unclaimed += 1;
        let packets = body.len().div_ceil(self.out.chunk).max(1);
        let mut parts = body.chunks(self.out.chunk);
        for left in (0..packets).rev() {
            let part = parts.next().unwrap_or_default();
            let mut packet = PacketBuilder::with_body(&self.out.pool, kind, part);
            let header = packet.header_mut();
            (header.tag, header.last) = (signature, u8::from(left == 0));
            if left == 0 {
                packet.set_decision(&self.out.pool, trailer);
            }
            self.send(to, packet);
        }
    }

    /// The next message of this kind from a rank, once all of it is here.
    pub fn take_message(
        &mut self,
        from: Rank,
        kind: PacketKind,
        signature: u64,
    ) -> Option<Message> {
        self.mailbox.message(from, kind, signature).inspect(|_| self.boundaries.unclaimed -= 1)
    }

    fn deliver(&mut self, packet: Packet) {
        let Some(packet) = self.backlog.pass(packet) else { return };
        match packet.header().kind {
            PacketKind::BATCH => self.target.enqueue(packet),
            PacketKind::MESSAGE => self.messaging.inbox.deliver(packet),
            _ => self.mailbox.deliver(packet),
        }
    }
}
