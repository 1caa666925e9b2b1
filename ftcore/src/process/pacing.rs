//! When a process spins and when it sleeps, and the progress thread that serves while it computes.

use std::cell::{Cell, OnceCell};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use ftcore_os::doorbell::GRACE;
use ftcore_os::locked;
use ftcore_proto::error::Result;
use ftcore_proto::plan::Joining;
use ftcore_proto::rank::Take;

use super::supervisor::SupervisorConnection;
use super::threads;
use crate::driver::{Driver, SharedDriver};
use crate::runtime::{Awaited, Scheduler};

/// How long to spin with a core to oneself. The time shrinks whenever spinning was in vain, since
/// another job may have pushed the peer onto this core, and grows whenever it paid.
pub(super) const LONGEST_SPIN: Duration = Duration::from_millis(2);
const SHORTEST_SPIN: Duration = Duration::from_micros(50);
/// A spin reads the clock at one poll in so many, since that takes as long as a poll.
const POLLS_PER_READING: u32 = 16;
/// With more busy processes than cores.
pub(super) const CROWDED_SPIN: Duration = Duration::from_micros(5);
/// How long after their last work a process and its courier pass their core to and fro, without sleeping.
pub(super) const HANDOVER: Duration = Duration::from_micros(100);
/// A wait that has lasted this long is likely to go on, so the log's next memory is made meanwhile.
const GROW_AFTER: Duration = Duration::from_micros(20);
/// A try at a direct flush takes about a microsecond.
const DIRECT_TRIES: u32 = 150;
const CROWDED_DIRECT_TRIES: u32 = 8;
/// How long a target has to reach a call of its own before its progress thread is woken, which costs it more.
pub(super) const NUDGE_AFTER: Duration = Duration::from_micros(200);
/// The same for a program that polls.
const NUDGE_POLLS: u32 = 1024;
/// Sleeps during which MPI may need this process, without any doorbell to say so.
pub(super) const SHORT_NAP: Duration = Duration::from_micros(100);
pub(super) const NAP: Duration = Duration::from_millis(1);
/// The sleep when a doorbell will tell of any work.
const SLEEP: Duration = Duration::from_millis(20);

/// Over TCP a message can arrive after its doorbell, or from a host that has none.
fn doorbells_suffice(supervisor: &SupervisorConnection) -> bool {
    let plan = &supervisor.welcome.plan;
    plan.joining == Joining::ByAgents || plan.is_in_shared_memory() && !plan.targets_poll
}

/// A probe that finds nothing makes progress afterwards, so it takes two to be sure.
fn finds_work(driver: &mut Driver) -> bool {
    (0..2).any(|_| driver.progress())
}

pub(super) struct Pacer {
    supervisor: &'static SupervisorConnection,
    idle_since: Cell<Instant>,
    spin: Cell<Duration>,
    has_slept: Cell<bool>,
    empty_polls: Cell<u32>,
    cores: OnceCell<usize>,
}

impl Pacer {
    pub fn new(supervisor: &'static SupervisorConnection) -> Self {
        Self {
            supervisor,
            idle_since: Cell::new(Instant::now()),
            spin: LONGEST_SPIN.into(),
            has_slept: false.into(),
            empty_polls: 0.into(),
            cores: OnceCell::new(),
        }
    }

    fn nudge(&self) {
        let supervisor = &self.supervisor;
        let ring = |target| supervisor.doorbells.of(target).progress_thread.ring();
        locked(&supervisor.to_nudge).drain(..).for_each(ring);
    }
}

impl Scheduler for Pacer {
    fn idle(&self, driver: &mut Driver, awaited: Awaited, polls: u32) {
        let supervisor = &self.supervisor;
        // What comes from another host needs the courier, which has the same core.
        let is_far = supervisor.is_far.load(Relaxed);
        let first = if supervisor.welcome.plan.crowded || is_far { 0 } else { POLLS_PER_READING };
        if polls < first || !polls.is_multiple_of(first.max(1)) && !self.has_slept.get() {
            return;
        }
        let now = Instant::now();
        if polls == first {
            self.idle_since.set(now);
            let spin =
                if self.has_slept.take() { self.spin.get() / 2 } else { self.spin.get() * 9 / 8 };
            self.spin.set(spin.clamp(SHORTEST_SPIN, LONGEST_SPIN));
        }
        let waited = now - self.idle_since.get();
        let spin = match &supervisor.welcome.plan {
            _ if is_far => Duration::ZERO,
            plan if plan.crowded => CROWDED_SPIN,
            plan if plan.has_couriers => SHORTEST_SPIN,
            _ => self.spin.get(),
        };
        if waited >= spin.min(NUDGE_AFTER) {
            self.nudge();
        }
        if waited >= spin.min(GROW_AFTER) && driver.state.pool().grow_ahead() {
            return;
        } else if waited < spin {
            return std::hint::spin_loop();
        }
        let doorbells = supervisor.own_doorbells();
        if is_far && !supervisor.welcome.plan.crowded && waited < HANDOVER {
            return doorbells.program.give_way(|| {
                doorbells.courier.ring_if_asleep();
                driver.progress()
            });
        }
        self.has_slept.set(true);
        supervisor.activity.sleeps_in(match awaited {
            Awaited::Peers(call) => Some(call),
            Awaited::Supervisor => None,
        });
        let must_poll = driver.is_busy() || !doorbells_suffice(supervisor);
        let limit = if must_poll { (waited / 4).clamp(SHORT_NAP, NAP) } else { SLEEP };
        doorbells.program.sleep(limit, || {
            let asleep_since = Instant::now();
            while !supervisor.welcome.plan.crowded && asleep_since.elapsed() < GRACE {
                std::hint::spin_loop();
            }
            let has_work = finds_work(driver) || driver.is_busy() && !must_poll;
            if !has_work && waited < LONGEST_SPIN {
                doorbells.courier.ring_if_asleep();
            }
            has_work
        });
    }

    fn leave(&self, has_background_work: bool) {
        self.supervisor.activity.calls.bump();
        if has_background_work {
            self.supervisor.own_doorbells().progress_thread.ring();
        }
    }

    fn direct_tries(&self) -> u32 {
        if self.supervisor.welcome.plan.crowded { CROWDED_DIRECT_TRIES } else { DIRECT_TRIES }
    }

    fn relax(&self) {
        self.empty_polls.set(self.empty_polls.get().wrapping_add(1));
        if self.empty_polls.get().is_multiple_of(NUDGE_POLLS) {
            self.nudge();
        }
        // A program that polls leaves the courier no time otherwise.
        let is_far = self.supervisor.is_far.load(Relaxed);
        if is_far {
            self.supervisor.own_doorbells().courier.ring_if_asleep();
        }
        if self.supervisor.welcome.plan.crowded || is_far {
            thread::yield_now();
        }
    }

    fn wake(&self) {
        self.supervisor.own_doorbells().program.ring();
    }

    fn cores(&self) -> usize {
        *self.cores.get_or_init(|| thread::available_parallelism().map_or(1, usize::from))
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }
}

const PROGRESS_THREAD: &str = "ftcore-progress";
/// The driver that the thread serves.
static DRIVER: Mutex<Option<SharedDriver>> = Mutex::new(None);
static IS_ENDING: AtomicBool = AtomicBool::new(false);

/// Stops the thread when dropped.
pub(super) struct ProgressThread(&'static SupervisorConnection);

impl ProgressThread {
    pub fn start(driver: SharedDriver, supervisor: &'static SupervisorConnection) -> Result<Self> {
        *locked(&DRIVER) = Some(driver);
        // After a restore it finds the image's, into which this process's has been moved.
        let serve = || locked(&DRIVER).iter().for_each(|driver| make_progress(driver, supervisor));
        threads::start_service(PROGRESS_THREAD, serve)?;
        Ok(Self(supervisor))
    }
}

fn make_progress(driver: &SharedDriver, supervisor: &SupervisorConnection) {
    let rest = if doorbells_suffice(supervisor) { SLEEP } else { NAP };
    let mut rung = false;
    driver.bias();
    while !IS_ENDING.load(SeqCst) && !threads::is_paused() {
        let limit = match driver.try_lock() {
            // The program is in a call, and serves by itself unless that call is a short one.
            None if rung => 2 * SHORT_NAP,
            None => rest,
            Some(mut driver) => {
                let (has_moved, take) =
                    (finds_work(&mut driver), driver.state.take_between_calls());
                driver.flush();
                if has_moved || take == Take::Taken {
                    drop(driver);
                    // The program may be waiting for the lock, and would never get it from a flood.
                    thread::yield_now();
                    continue;
                } else if take == Take::Due || driver.state.has_background_work() {
                    SHORT_NAP
                } else if driver.is_busy() {
                    NAP
                } else {
                    rest
                }
            }
        };
        rung = supervisor.own_doorbells().progress_thread.sleep(limit, || false);
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        IS_ENDING.store(true, SeqCst);
        self.0.own_doorbells().progress_thread.ring();
        threads::end_service(PROGRESS_THREAD);
    }
}
