//! Measures what fault tolerance costs a rank: logging while all is well, its memory, and a recovery.

use std::fs::File;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use ftcore_os::disk::{make_private, stores_in};
use ftcore_os::headroom::{Headroom, MemoryRoom, trim_heap};
use ftcore_os::store::is_in_memory;
use ftcore_proto::control::ToSupervisor;
use ftcore_proto::log::LogWork;
use ftcore_proto::memory::Limit;
use ftcore_proto::rank::{RankState, Resume};
use ftcore_proto::time::scaled;
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

/// What logging may cost beyond its share, so that the first steps do not decide for a whole job.
const ALLOWANCE: Duration = Duration::from_millis(20);
/// The full packets that may pass between two reviews.
const REVIEW_PERIOD: u64 = 16;
/// A first checkpoint costs about as much as taking fresh memory for this many copies of the image
/// and its parity, since a store's pages are small.
const CHECKPOINT_COPIES: u64 = 3;
const MILLION: u64 = 1_000_000;
/// A log with less than this is not worth a look at the memory.
const SMALL_LOG: u64 = 4 << 20;
/// More than a rank can fill in a second.
const FILL_RATE: u64 = 16 << 30;
/// The shortest and the longest time between two looks.
const LOOKS: [Duration; 2] = [Duration::from_millis(4), Duration::from_millis(200)];
/// What `malloc` may need beyond the length that it is asked for.
const MALLOC_SLACK: u64 = 1 << 20;

/// What a MiB costs this process.
#[derive(Clone, Copy, Default)]
pub(crate) struct ByteCosts {
    /// Of memory that it has not used before.
    pub fresh: Duration,
    /// Of a packet that is hashed, or is written to memory that has left the cache.
    pub handled: Duration,
}

/// Asks to stop logging once that and its demand checkpoints would cost more than `--max-overhead`.
pub(crate) struct OverheadMeter {
    /// In millionths.
    share: u64,
    start: Duration,
    /// The bytes handled at which to review next.
    due: u64,
    /// The most that the logs have held, and the time that taking so much memory has cost.
    memory: (u64, Duration),
    /// What demand checkpoints have cost, and what the last one did.
    checkpoints: Duration,
    last_checkpoint: Option<Duration>,
}

impl OverheadMeter {
    pub fn new(share: f64, start: Duration) -> Self {
        Self {
            share: (share * MILLION as f64) as u64,
            start,
            due: 0,
            memory: (0, Duration::ZERO),
            checkpoints: Duration::ZERO,
            last_checkpoint: None,
        }
    }

    pub fn is_due(&self, state: &RankState) -> bool {
        state.log_work().is_some_and(|work| work.handled >= self.due)
    }

    /// A demand checkpoint has stopped the program for this long. Its parity takes about twice
    /// that again.
    pub fn note_checkpoint(&mut self, stop: Duration, parity: usize) {
        let cost = stop * (1 + 2 * parity as u32);
        (self.checkpoints, self.last_checkpoint) = (self.checkpoints + cost, Some(cost));
    }

    pub fn review(&mut self, state: &mut RankState, now: Duration, costs: ByteCosts) {
        let Some(LogWork { handled, held, peak, budget }) = state.log_work() else { return };
        self.due = handled + (REVIEW_PERIOD * state.plan().chunk as u64).min(budget / 16);
        let cost_of = |bytes: u64, per_mib| scaled(per_mib, bytes, 1 << 20);
        let (priced, time) = self.memory;
        self.memory = (peak.max(priced), time + cost_of(peak.saturating_sub(priced), costs.fresh));
        let spent = self.memory.1 + cost_of(handled, costs.handled) + self.checkpoints;
        // Demands begin at half of the budget, and one that is not affordable must not be made.
        let stored = (state.state_bytes() * (1 + state.plan().settings.parity)) as u64;
        let next = self.last_checkpoint.unwrap_or(cost_of(CHECKPOINT_COPIES * stored, costs.fresh));
        let ahead = if held >= budget / 16 * 7 { next } else { Duration::ZERO };
        // The share is of the time that is not spent on logging.
        let share_of = |time| scaled(time, self.share, MILLION);
        if spent + share_of(spent) + ahead > share_of(now.saturating_sub(self.start)) + ALLOWANCE {
            self.due = u64::MAX;
            state.ask_to_stop_logging();
        }
    }
}

/// The shortest allocation that has failed, and that waits for the logs' answer.
pub(crate) struct Wanted(AtomicU64);

#[cfg_attr(not(feature = "mpi"), allow(dead_code))]
impl Wanted {
    pub const fn new() -> Self {
        Self(AtomicU64::new(u64::MAX))
    }

    pub fn post(&self, len: usize) {
        self.0.fetch_min(len as u64, SeqCst);
    }

    #[inline]
    pub fn get(&self) -> Option<u64> {
        Some(self.0.load(Relaxed)).filter(|&len| len != u64::MAX)
    }

    /// A shorter one that has come meanwhile stays.
    fn answer(&self, len: u64) {
        self.0.compare_exchange(len, u64::MAX, SeqCst, SeqCst).ok();
    }
}

/// Frees the pool's idle memory, and then the log, once the program or the store needs it.
pub(crate) struct MemoryMeter {
    wanted: &'static Wanted,
    before_answer: fn(),
    /// The application ranks on this host.
    ranks: u64,
    /// The size of the pool or the log, and the time, at which to look next.
    due: (u64, Duration),
}

/// Far cheaper than the precise one, and not the C library's, which a layer logs.
#[inline]
fn coarse_time() -> Duration {
    clock_gettime(ClockId::MonotonicCoarse).try_into().unwrap_or_default()
}

#[inline]
fn kept(state: &RankState) -> u64 {
    state.pool().size().max(state.log_bytes()) as u64
}

impl MemoryMeter {
    #[cfg_attr(not(feature = "mpi"), allow(dead_code))]
    pub fn new(state: &RankState, wanted: &'static Wanted, before_answer: fn()) -> Self {
        let plan = state.plan();
        let hosts = plan.layout.as_ref().filter(|_| plan.spans_hosts).map(|it| &it.ranks);
        let ranks = hosts.map_or(plan.app_ranks(), |hosts| {
            let own = hosts.get(state.rank().index());
            hosts.iter().take(plan.app_ranks()).filter(|&host| Some(host) == own).count()
        });
        Self { wanted, before_answer, ranks: ranks.max(1) as u64, due: (SMALL_LOG, Duration::ZERO) }
    }

    #[inline]
    pub fn is_due(&self, state: &RankState) -> bool {
        kept(state) >= self.due.0 || self.wanted.get().is_some()
    }

    /// The program may have grown meanwhile.
    #[inline]
    pub fn note_time(&mut self, state: &RankState) {
        if kept(state) >= SMALL_LOG && coarse_time() >= self.due.1 {
            self.hurry();
        }
    }

    pub fn hurry(&mut self) {
        self.due.0 = SMALL_LOG;
    }

    fn sharers(&self, room: MemoryRoom) -> u64 {
        if room.limit.is_shared() { self.ranks } else { 1 }
    }

    /// This rank's part of a room, if the host's other ranks are like it.
    fn share(&self, room: MemoryRoom) -> MemoryRoom {
        let ranks = self.sharers(room);
        MemoryRoom { total: room.total / ranks, left: room.left / ranks, ..room }
    }

    /// The limit under which `held` bytes are in the way, and the least that any leaves. They may be
    /// as much as is left beside the `coming` ones, or any size while a quarter is left.
    fn look(&self, held: u64, coming: u64) -> (Option<Limit>, u64) {
        let rooms = Headroom::own().rooms().map(|room| self.share(room));
        rooms.fold((None, u64::MAX), |(limit, least), room| {
            let is_short = room.left.saturating_sub(coming) < held.min(room.total / 4);
            (limit.or(is_short.then_some(room.limit)), least.min(room.left))
        })
    }

    /// The error says what lacks room for a round with an image of this size. If memory does, the job's
    /// stores go to its checkpoint directory.
    pub fn check_room_for_image(&self, state: &RankState, bytes: usize) -> Result<(), String> {
        let (needed, plan) = (state.store_growth_with(bytes) as u64, state.plan());
        // The store grows by eighths.
        let needed = if needed > 0 { needed + needed / 4 + SMALL_LOG } else { return Ok(()) };
        let on_disk = plan.settings.checkpoint_dir.as_deref().map(stores_in);
        let place = on_disk.as_ref().filter(|it| it.exists()).unwrap_or(&plan.directory);
        let disk = rustix::fs::statvfs(place).map_err(|it| format!("{}: {it}", place.display()))?;
        // A store that is still in memory takes all that it has along.
        let to_move = if *place == plan.directory { 0 } else { state.store_bytes() as u64 };
        let takes_memory = |place: &Path| File::open(place).is_ok_and(is_in_memory);
        let takes = |room: &MemoryRoom| {
            room.limit == Limit::AddressSpace || takes_memory(place) && room.limit.is_shared()
        };
        let mut rooms = Headroom::own().rooms().filter(takes).map(|room| self.share(room));
        let is_short =
            |room: &MemoryRoom| room.left.saturating_sub(needed) < kept(state).max(room.total / 8);
        let longest_file = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        if let Some(MemoryRoom { limit, .. }) = rooms.find(is_short) {
            match &on_disk {
                _ if !limit.is_shared() => Err(format!("it would not fit {limit}")),
                Some(it) if !takes_memory(&it.with_file_name("")) => {
                    make_private(it).map_err(|error| format!("{}: {error}", it.display()))?;
                    self.check_room_for_image(state, bytes)
                }
                _ => Err(format!(
                    "it would not fit {limit}, and there is no --checkpoint-dir on a disk"
                )),
            }
        } else if disk.f_bavail * disk.f_frsize / self.ranks < needed + to_move {
            Err(format!("the file system of {} lacks room for it", place.display()))
        } else if longest_file < 2 * needed {
            Err("ulimit -f is too low for it".into())
        } else {
            Ok(())
        }
    }

    /// The limit that refuses an allocation, unless one would do so without `held` bytes too. Their
    /// bookkeeping can take as much again.
    fn refusal(&self, len: u64, held: u64) -> Option<Limit> {
        let is_full = |room: &MemoryRoom| room.left < len.saturating_add(MALLOC_SLACK);
        let rooms = Headroom::own().rooms().filter(|room| room.limit.refuses());
        let room = rooms.filter(is_full).min_by_key(|room| room.left)?;
        (held > 0 && len <= room.left + 2 * held * self.sharers(room)).then_some(room.limit)
    }

    #[cold]
    pub fn review(&mut self, state: &mut RankState) {
        let directory = state.plan().settings.checkpoint_dir.as_deref();
        let is_on_disk = directory.is_some_and(|it| stores_in(it).exists());
        let (wanted, coming) =
            (self.wanted.get(), if is_on_disk { 0 } else { state.store_growth() as u64 });
        let (mut limit, mut left) = self.look(kept(state), coming);
        if limit.is_some() || wanted.is_some() {
            state.pool().release();
            let held = state.log_bytes() as u64;
            (limit, left) = self.look(held, coming);
            let refusal = wanted.and_then(|len| self.refusal(len, held));
            if let Some(limit) = refusal.or(limit.filter(|_| held >= SMALL_LOG)) {
                state.drop_log(limit);
                trim_heap();
            }
        }
        let time = scaled(Duration::from_secs(1), left.min(FILL_RATE), FILL_RATE);
        let size = kept(state).saturating_add((left / 8).max(1 << 20)).max(SMALL_LOG);
        self.due = (size, coarse_time() + time.clamp(LOOKS[0], LOOKS[1]));
        let Some(len) = wanted else { return };
        // A replay also has its peers' logs, which the first run did not. Its program must not see that.
        if let Some(limit) = self.refusal(len, kept(state)).filter(|_| state.is_catching_up()) {
            state.abandon_rung(format!("the replay ran out of memory {limit}"));
        }
        // A rank keeps its own determinants until the supervisor has ended logging.
        let is_stopping =
            state.log_work().is_some() && self.refusal(len, state.log_bytes() as u64).is_some();
        if !is_stopping && !matches!(state.pending_resume(), Some(Resume::Wait)) {
            (self.before_answer)();
            self.wanted.answer(len);
        }
    }
}

/// Tells the supervisor the processor time between a view change and the end of the work it repeats.
#[derive(Default)]
pub(crate) struct WasteMeter {
    /// The recovery that is being measured, and the processor time at its start.
    running: Option<(usize, Duration)>,
}

impl WasteMeter {
    /// Follows each view change, and each step.
    pub fn update(&mut self, state: &mut RankState, cpu: impl FnOnce() -> Duration) {
        let recovery = state.redo().map(|redo| redo.recovery);
        if recovery != self.running.map(|(recovery, _)| recovery) {
            let now = cpu();
            if let Some((old, start)) =
                std::mem::replace(&mut self.running, recovery.zip(Some(now)))
            {
                state.notify(ToSupervisor::Wasted(old, now.saturating_sub(start)));
            }
        }
    }
}
