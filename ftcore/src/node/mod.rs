//! One rank's protocol, as a state machine: packets, orders and the program's calls go in, and
//! packets and notices come out. It does no I/O and reads no clock, so MPI and the simulator
//! drive the same code.

mod boundary;

mod inbound;
mod recovery;
mod serving;

use std::sync::Arc;

pub(crate) use recovery::Resume;

use crate::checkpoint::{BLOCK, Keeper, Medium};
use crate::control::{Decree, Due, Notice, Roster};
use crate::ids::{Epoch, Rank, Round, StepId};
use crate::log::{Logs, Replay};
use crate::memory::Pool;
use crate::options::{Corruption, Kill};
use crate::plan::Plan;
use crate::rma::{Mail, Regions, Target};
use crate::transport::{Draft, Kind, Outbox, Packet};
use crate::{Error, Result};

/// Where the program is.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    /// `None` until its first step.
    pub step: Option<StepId>,
    pub epoch: Epoch,
    /// Counts the times in this step that the program has looked at what runs can change.
    tick: u64,
    /// Whether runs may be applied: from a step's start to its closing gsync.
    open: bool,
}

pub(crate) struct Node {
    pub plan: Arc<Plan>,
    pub out: Outbox,
    pub roster: Roster,
    pub regions: Regions,
    pub mail: Mail,
    pub logs: Logs,
    pub keeper: Option<Keeper>,
    pub position: Position,
    /// Where the program must go on, once it is back in its loop.
    pub resume: Option<Resume>,
    /// The ranks whose failure the last decree recovers from.
    pub failed: Vec<Rank>,
    /// The faults that have yet to be injected.
    pub kills: Vec<Kill>,
    pub corruptions: Vec<Corruption>,
    /// The supervisor has declared the end.
    pub ended: bool,
    /// Whether a rollback would go to the start.
    pub unsaved: bool,
    /// Holds back all but the first packet of a checkpoint, for a kill in the middle of one.
    pub paused: bool,
    target: Target,
    replay: Option<Replay>,
    /// Packets from a generation that this process has yet to hear of, and all that came after.
    premature: Vec<Packet>,
    /// An error that came up outside the program's calls.
    fault: Option<Error>,
    due: Due,
    /// This rank's last checkpoint, and the steps between that and the one before.
    rhythm: Option<(u64, u64)>,
    /// The newest round that this rank knows to have begun, and the newest committed.
    begun: Option<Round>,
    committed: Option<Round>,
}

impl Node {
    /// A node in the seat that `decree` gives it. `store` is `None` if it keeps no checkpoints.
    pub fn new(
        plan: Arc<Plan>,
        pool: Pool,
        store: Option<Box<dyn Medium>>,
        decree: Decree,
    ) -> Self {
        let rank = decree.seat;
        let logger = plan.logger_of(rank).filter(|_| plan.is_stepper(rank));
        let mut node = Self {
            out: Outbox::new(pool, plan.chunk, rank),
            roster: Roster::default(),
            regions: Regions::default(),
            mail: Mail::default(),
            logs: Logs::new(plan.protocol(), logger),
            keeper: store.zip(decree.group.clone()).map(|(store, group)| Keeper::new(store, group)),
            position: Position::default(),
            resume: None,
            failed: Vec::new(),
            kills: Vec::new(),
            corruptions: Vec::new(),
            ended: false,
            unsaved: true,
            paused: false,
            target: Target::default(),
            replay: None,
            premature: Vec::new(),
            fault: None,
            due: Due::default(),
            rhythm: None,
            begun: None,
            committed: None,
            plan,
        };
        node.obey(decree);
        node
    }

    pub fn rank(&self) -> Rank {
        self.out.rank
    }

    pub fn step(&self) -> StepId {
        self.position.step.unwrap_or_default()
    }

    /// The error that ends the job, if one has come up.
    pub fn fault(&self) -> Result<()> {
        self.fault.clone().map_or(Ok(()), Err)
    }

    /// Whether the program may go on with its step.
    pub fn check(&self) -> Result<()> {
        self.fault()?;
        if self.resume.is_some() { Err(Error::interrupted()) } else { Ok(()) }
    }

    /// Takes the outcome of work that the program did not call for. An error in a replay may only
    /// mean that it has departed from the first run, which a rollback will show.
    fn absorb(&mut self, outcome: Result<()>) {
        match outcome {
            Err(error) if self.is_catching_up() => {
                self.give_up(format!("the replay failed: {error}"))
            }
            Err(error) => drop(self.fault.get_or_insert(error)),
            Ok(()) => {}
        }
    }

    /// Says that the rung in progress cannot serve, and waits for the next decree.
    pub fn give_up(&mut self, why: String) {
        if !matches!(self.resume.replace(Resume::Wait), Some(Resume::Wait)) {
            self.out.notify(Notice::Cannot(why));
        }
    }

    /// Sends a numbered packet in the current step and epoch.
    pub fn send(&mut self, to: Rank, mut draft: Draft) {
        if self.resume.is_some() {
            return;
        }
        let header = draft.header_mut();
        (header.step, header.epoch) = (self.step(), self.position.epoch);
        if to == self.rank() {
            return self.deliver(self.out.seal(draft));
        }
        self.logs.send(to, draft, self.replay.as_mut(), &mut self.out);
        self.check_replay();
    }

    fn deliver(&mut self, packet: Packet) {
        match packet.header().kind {
            Kind::BATCH => self.target.enqueue(packet),
            _ => self.mail.deliver(packet),
        }
    }

    /// Sends a letter in as many packets as it needs.
    pub fn send_letter(
        &mut self,
        to: Rank,
        kind: Kind,
        signature: u64,
        body: &[u8],
        directive: &[u8],
    ) {
        let packets = body.len().div_ceil(self.out.chunk).max(1);
        let mut parts = body.chunks(self.out.chunk);
        for left in (0..packets).rev() {
            let mut draft =
                Draft::with_body(&self.out.pool, kind, parts.next().unwrap_or_default());
            let header = draft.header_mut();
            (header.tag, header.last) = (signature, u8::from(left == 0));
            if left == 0 {
                draft.set_directive(&self.out.pool, directive);
            }
            self.send(to, draft);
        }
    }

    /// Does a packet's worth of a checkpoint or a rebuild. False if there is none.
    pub fn work_in_background(&mut self) -> bool {
        match &mut self.keeper {
            Some(keeper) if keeper.has_blocks_to_send() && !self.paused => {
                keeper.send_blocks(&self.regions, &mut self.out);
                true
            }
            Some(keeper) if keeper.blocks_to_speculate() > 0 => {
                let advanced = keeper.speculate(self.out.chunk.div_ceil(BLOCK), &self.regions);
                advanced.map_err(|error| self.fault = Some(error)).unwrap_or(false)
            }
            _ => false,
        }
    }

    pub fn has_blocks_to_send(&self) -> bool {
        self.keeper.as_ref().is_some_and(Keeper::has_blocks_to_send)
    }

    /// Whether blocks are being sent or received.
    pub fn has_background_work(&self) -> bool {
        self.keeper.as_ref().is_some_and(|k| k.has_blocks_to_send() || k.expects_blocks())
    }
}
