//! Joins a rank's state machine to its peers, its supervisor, the disk and the clock.

use std::sync::Arc;
use std::time::Duration;

use ftcore_os::biased_lock::BiasedLock;
use ftcore_os::disk::read_rank_file;
use ftcore_proto::checkpoint::ImageInspector;
use ftcore_proto::checkpoint::{DiskRequest, DiskWrite};
use ftcore_proto::control::{ToRank, ToSupervisor};
use ftcore_proto::ids::{Generation, ProcessId, Rank};
use ftcore_proto::packet::{NewPiece, PacketView};
use ftcore_proto::rank::{RankState, Want};

use crate::meters::{ByteCosts, MemoryMeter, OverheadMeter, WasteMeter};

/// Blocks of checkpoints are packed only while fewer packets than this wait to leave, so that they
/// stay in the cache and do not delay the program's own.
const BACKGROUND_BACKLOG: usize = 4;
/// Packets taken in one go, so that a flood cannot keep the caller for ever.
const BURST: usize = 16;
/// A rank whose packets are always there looks at everything else after so many.
const QUICK_TAKES: u32 = 128;

/// Carries packets between processes: real ones, or the simulator's. No call blocks.
pub(crate) trait Transport: Send {
    /// Packets to one process arrive whole and in order, unless either end dies.
    /// Returns the [`backlog`](Self::backlog), or 0 if the packet has left at once.
    fn send(&mut self, to: ProcessId, packet: &PacketView) -> usize;
    /// Shows `take` a packet that has arrived. False if none has.
    fn receive(&mut self, take: &mut dyn FnMut(PacketView)) -> bool;
    /// The same for a peer on this host, whose ring it watches for a moment. It looks nowhere else.
    fn receive_from(&mut self, sender: ProcessId, take: &mut dyn FnMut(PacketView)) -> bool;
    /// Gives up on all traffic with a dead process.
    fn forget(&mut self, dead: ProcessId);
    /// Gives back to the pool the buffers that peers have finished reading.
    fn reclaim(&mut self) {}
    /// How many packets have yet to leave.
    fn backlog(&self) -> usize;
    /// Whether a transfer is under way, and may need more calls to finish.
    fn is_busy(&self) -> bool {
        self.backlog() > 0
    }
}

/// The connection to the supervisor, which keeps the order of messages in each direction.
pub(crate) trait Control: Send {
    fn send(&self, generation: Generation, message: ToSupervisor);
    fn receive(&self) -> Option<ToRank>;
    /// How many messages of other threads wait to follow this rank's determinants.
    fn held(&self) -> usize {
        0
    }
    /// Sends the first so many of those.
    fn release(&self, _count: usize) {}
}

/// Writes to the checkpoint directory in the background, and tells the supervisor how that went.
pub(crate) trait DiskWriter: Send {
    fn start(&self, write: DiskWrite);
}

pub(crate) trait Clock: Send {
    /// The time since the Unix epoch.
    fn now(&self) -> Duration;
    /// The processor time that this process has used.
    fn cpu(&self) -> Duration;
    fn byte_costs(&self) -> ByteCosts;
    /// `None` where memory has no end.
    fn memory_meter(&self, _state: &RankState) -> Option<MemoryMeter> {
        None
    }
}

/// All that a rank has of the world.
pub(crate) struct RankIo {
    pub transport: Box<dyn Transport>,
    pub control: Box<dyn Control>,
    pub disk: Box<dyn DiskWriter>,
    pub clock: Box<dyn Clock>,
}

pub(crate) struct Driver {
    pub state: RankState,
    io: RankIo,
    /// `None` if logging may cost what it will.
    overhead: Option<OverheadMeter>,
    memory: Option<MemoryMeter>,
    waste: WasteMeter,
    pub inspector: Option<ImageInspector>,
    /// A view change that waits for an origin to leave this rank's windows.
    deferred: Option<ToRank>,
    /// The packets that have come by a quick look since the last look at everything.
    quick_takes: u32,
}

/// What has come of a look for something to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Found {
    Nothing,
    Work,
    /// What the program waits for, which has been taken.
    Piece,
}

/// The driver, shared between the program and whatever serves while the program computes.
pub(crate) type SharedDriver = Arc<BiasedLock<Driver>>;

impl Driver {
    pub fn new(state: RankState, mut io: RankIo) -> Self {
        state.membership().dead.iter().for_each(|&dead| io.transport.forget(dead));
        let overhead =
            state.plan().max_overhead().map(|share| OverheadMeter::new(share, io.clock.now()));
        let (memory, waste) = (io.clock.memory_meter(&state), WasteMeter::default());
        let mut driver = Self {
            state,
            io,
            overhead,
            memory,
            waste,
            inspector: None,
            deferred: None,
            quick_takes: 0,
        };
        driver.measure_waste();
        driver
    }

    pub fn measure_waste(&mut self) {
        self.waste.update(&mut self.state, || self.io.clock.cpu());
    }

    /// A free loop may catch up with its lost work long before its step ends.
    pub fn begin_iteration(&mut self, iteration: u64) {
        let was_behind = self.state.redo().is_some();
        self.state.begin_iteration(iteration);
        if was_behind && self.state.redo().is_none() {
            self.measure_waste();
            self.flush();
        }
    }

    /// A checkpoint that a log demanded has stopped the program for this long.
    pub fn note_demand_checkpoint(&mut self, stop: Duration) {
        let parity = self.state.plan().settings.parity;
        self.overhead.iter_mut().for_each(|meter| meter.note_checkpoint(stop, parity));
    }

    pub fn now(&self) -> Duration {
        self.io.clock.now()
    }

    /// Whether a transfer or a wait for the guard is under way, and may need more calls to finish.
    pub fn is_busy(&self) -> bool {
        self.io.transport.is_busy() || self.state.is_guard_awaited()
    }

    /// How many packets have yet to leave.
    pub fn backlog(&self) -> usize {
        self.io.transport.backlog()
    }

    /// Lets the log give way, if it has grown or a thread wants its memory.
    #[inline]
    pub fn review_memory(&mut self) {
        if let Some(meter) = self.memory.as_mut().filter(|meter| meter.is_due(&self.state)) {
            self.io.transport.reclaim();
            meter.review(&mut self.state);
        }
    }

    /// The same before a checkpoint, whatever has happened since the last look.
    pub fn make_room_for_store(&mut self) {
        self.memory.iter_mut().for_each(MemoryMeter::hurry);
        self.review_memory();
    }

    /// Whether the store could take an image of this size, beside the program and its log.
    pub fn check_room_for_image(&self, bytes: usize) -> Result<(), String> {
        self.memory.as_ref().map_or(Ok(()), |meter| meter.check_room_for_image(&self.state, bytes))
    }

    /// Sends what the state machine has to say. True if the supervisor was told anything.
    #[inline]
    pub fn flush(&mut self) -> bool {
        self.state.has_output() && self.send_output()
    }

    #[inline(never)]
    fn send_output(&mut self) -> bool {
        self.review_memory();
        let mut has_told = false;
        while let Some((generation, message)) = self.state.poll_control() {
            self.io.control.send(generation, message);
            has_told = true;
        }
        while let Some((to, packet)) = self.state.poll_transmit() {
            self.io.transport.send(to, &packet.view());
        }
        has_told
    }

    /// Returns how many packets have yet to leave, or 0 if this one has left at once.
    #[inline(always)]
    pub fn send_piece(&mut self, to: Rank, piece: &NewPiece) -> usize {
        let mut backlog = 0;
        self.state.send_piece(
            to,
            piece,
            #[inline(always)]
            |to, packet| {
                backlog = self.io.transport.send(to, packet);
                true
            },
        );
        self.review_memory();
        if self.state.has_output() {
            self.send_output();
            backlog = self.backlog();
        }
        backlog
    }

    /// Handles one packet, of any process or of `only` one.
    #[inline(always)]
    fn receive(&mut self, only: Option<ProcessId>, want: Option<Want>) -> Found {
        let mut found = Found::Nothing;
        let handle = &mut |packet: PacketView| {
            found = if self.state.handle_packet(packet, want) { Found::Piece } else { Found::Work };
        };
        match only {
            Some(sender) => self.io.transport.receive_from(sender, handle),
            None => self.io.transport.receive(handle),
        };
        self.flush();
        found
    }

    /// As [`progress`](Self::progress), for a program that waits, and has found nothing in the inbox.
    #[inline(always)]
    pub fn look_for(&mut self, want: Want) -> Found {
        self.look_first_at(if let Want::From(rank) = want { Some(rank) } else { None }, Some(want))
    }

    /// As [`progress`](Self::progress), for a program that may be waiting for one peer.
    #[inline]
    pub fn progress_with(&mut self, peer: Option<Rank>) -> bool {
        self.look_first_at(peer, None) != Found::Nothing
    }

    #[inline(always)]
    fn look_first_at(&mut self, peer: Option<Rank>, want: Option<Want>) -> Found {
        if let Some(rank) = peer
            && self.quick_takes < QUICK_TAKES
            && !self.state.has_blocks_to_send()
        {
            let found = self.receive(Some(self.state.membership().process_of(rank)), want);
            if found != Found::Nothing {
                self.quick_takes += 1;
                return found;
            }
        }
        self.look_everywhere(want)
    }

    /// Does whatever can be done without the program. False if that was nothing.
    pub fn progress(&mut self) -> bool {
        self.look_everywhere(None) != Found::Nothing
    }

    fn look_everywhere(&mut self, mut want: Option<Want>) -> Found {
        let (mut moved, mut is_taken) = (false, false);
        self.quick_takes = 0;
        if let Some(meter) = self.overhead.as_mut().filter(|meter| meter.is_due(&self.state)) {
            meter.review(&mut self.state, self.io.clock.now(), self.io.clock.byte_costs());
        }
        self.memory.iter_mut().for_each(|meter| meter.note_time(&self.state));
        self.review_memory();
        if self.state.needs_guard() {
            let was_awaited = self.state.is_guard_awaited();
            self.state.serve();
            moved = was_awaited && !self.state.is_guard_awaited();
        }
        self.flush();
        if let held @ 1.. = self.io.control.held()
            && self.state.secure_determinants().is_some()
        {
            self.flush();
            self.io.control.release(held);
        }
        while let Some(message) = self.next_message() {
            self.handle_message(message);
            self.flush();
            moved = true;
        }
        for _ in 0..BURST {
            // What has just been handled may be something to take first.
            want = want.filter(|_| !moved);
            match self.receive(None, want) {
                Found::Nothing => break,
                Found::Work => moved = true,
                Found::Piece => {
                    is_taken = true;
                    break;
                }
            }
        }
        if self.io.transport.backlog() < BACKGROUND_BACKLOG && self.state.work_in_background() {
            self.flush();
            moved = true;
        }
        match (is_taken, moved) {
            (true, _) => Found::Piece,
            (_, true) => Found::Work,
            _ => Found::Nothing,
        }
    }

    #[inline]
    fn next_message(&mut self) -> Option<ToRank> {
        let message = self.deferred.take().or_else(|| self.io.control.receive())?;
        if matches!(message, ToRank::ViewChange(_)) && !self.state.end_direct_access() {
            self.deferred = Some(message);
            return None;
        }
        self.flush();
        Some(message)
    }

    fn handle_message(&mut self, message: ToRank) {
        if let ToRank::ViewChange(view) = &message {
            view.membership.dead.iter().for_each(|&dead| self.io.transport.forget(dead));
        }
        // The message may trim the log, or end it.
        self.io.transport.reclaim();
        self.state.handle_message(message);
        self.measure_waste();
        while let Some(request) = self.state.poll_disk() {
            match request {
                DiskRequest::Write(write) => self.io.disk.start(write),
                DiskRequest::Read(read) => {
                    let directory =
                        self.state.plan().settings.checkpoint_dir.clone().unwrap_or_default();
                    let (number, rank) = (read.number, read.rank.index());
                    self.state.handle_disk_read(&read, self.inspector, |take| {
                        read_rank_file(&directory, number, rank, &read.file, take)
                    });
                }
            }
        }
    }

    pub fn notify(&mut self, message: ToSupervisor) {
        self.state.notify(message);
        self.flush();
    }
}
