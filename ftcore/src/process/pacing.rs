//! When a process spins and when it sleeps, and the helper thread that serves while it computes.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::link::{Link, locked};
use crate::Result;
use crate::plan::LARGE_CHUNK;
use crate::runtime::{Awaited, Engine, Scheduler, Shared};

/// How long to spin with a core to oneself. The time shrinks whenever spinning was in vain, since
/// another job may have pushed the peer onto this core, and grows whenever it paid.
const LONGEST_SPIN: Duration = Duration::from_millis(2);
const SHORTEST_SPIN: Duration = Duration::from_micros(50);
/// With more busy processes than cores.
const CROWDED_SPIN: Duration = Duration::from_micros(5);
/// How long a target has to reach a call of its own before its helper is woken, which costs it more.
const NUDGE_AFTER: Duration = Duration::from_micros(200);
/// Sleeps during which MPI may need this process, without any bell to say so.
const SHORT_NAP: Duration = Duration::from_micros(100);
const NAP: Duration = Duration::from_millis(1);
/// The sleep when a bell will tell of any work.
const SLEEP: Duration = Duration::from_millis(20);

/// Over TCP a message can arrive after its bell, or from a host that has none.
fn bells_suffice(link: &Link) -> bool {
    let plan = &link.welcome.plan;
    plan.chunk == LARGE_CHUNK && !plan.targets_poll && !plan.spans_hosts
}

/// A probe that finds nothing makes progress afterwards, so it takes two to be sure.
fn finds_work(engine: &mut Engine) -> bool {
    (0..2).any(|_| engine.pump())
}

pub(super) struct Pacer {
    link: Arc<Link>,
    idle_since: Cell<Instant>,
    spin: Cell<Duration>,
    has_slept: Cell<bool>,
}

impl Pacer {
    pub fn new(link: Arc<Link>) -> Self {
        Self {
            link,
            idle_since: Cell::new(Instant::now()),
            spin: LONGEST_SPIN.into(),
            has_slept: false.into(),
        }
    }
}

impl Scheduler for Pacer {
    fn idle(&self, engine: &mut Engine, awaited: Awaited, polls: u32) {
        let (link, now) = (&self.link, Instant::now());
        if polls == 0 {
            self.idle_since.set(now);
            let spin =
                if self.has_slept.take() { self.spin.get() / 2 } else { self.spin.get() * 9 / 8 };
            self.spin.set(spin.clamp(SHORTEST_SPIN, LONGEST_SPIN));
        }
        let waited = now - self.idle_since.get();
        let spin = if link.welcome.plan.crowded { CROWDED_SPIN } else { self.spin.get() };
        if waited >= spin.min(NUDGE_AFTER) {
            locked(&link.to_nudge).drain(..).for_each(|target| link.doors.of(target).helper.ring());
        }
        if waited < spin {
            return std::hint::spin_loop();
        }
        self.has_slept.set(true);
        link.vitals.sleeps_in(match awaited {
            Awaited::Peers(call) => Some(call),
            Awaited::Supervisor => None,
        });
        let must_poll = engine.wire.is_busy() || !bells_suffice(link);
        let limit = if must_poll { (waited / 4).clamp(SHORT_NAP, NAP) } else { SLEEP };
        link.door()
            .program
            .sleep(limit, || finds_work(engine) || engine.wire.is_busy() && !must_poll);
    }

    fn leave(&self, has_background_work: bool) {
        self.link.vitals.calls.bump();
        if has_background_work {
            self.link.door().helper.ring();
        }
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }
}

/// Stops the thread when dropped.
pub(super) struct Helper {
    link: Arc<Link>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Helper {
    pub fn start(engine: Shared, link: Arc<Link>) -> Result<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let (own_link, own_stop) = (link.clone(), stop.clone());
        let builder = thread::Builder::new().name("ftcore-helper".into());
        let thread = builder.spawn(move || help(&engine, &own_link, &own_stop))?;
        Ok(Self { link, stop, thread: Some(thread) })
    }
}

fn help(engine: &Shared, link: &Link, stop: &AtomicBool) {
    let rest = if bells_suffice(link) { SLEEP } else { NAP };
    let mut rung = false;
    while !stop.load(SeqCst) {
        let limit = match engine.try_lock() {
            // The program is in a call, and serves by itself unless that call is a short one.
            Err(_) if rung => 2 * SHORT_NAP,
            Err(_) => rest,
            Ok(mut engine) => {
                if finds_work(&mut engine) {
                    continue;
                } else if engine.node.has_background_work() {
                    SHORT_NAP
                } else if engine.wire.is_busy() {
                    NAP
                } else {
                    rest
                }
            }
        };
        rung = link.door().helper.sleep(limit, || false);
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
        self.link.door().helper.ring();
        self.thread.take().map(JoinHandle::join);
    }
}
