//! A rank's calls: what brackets them, and how they wait.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::{Pin, pin};
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};

use ftcore_os::biased_lock::OwnerGuard;
use ftcore_os::turns;
use ftcore_proto::control::ToSupervisor;
use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::Rank;
use ftcore_proto::rank::{RankState, Take, Want};
use ftcore_proto::rma::Segment;

use super::origin::Accesses;
use super::stopper::Stops;
use crate::api::Job;
use crate::driver::{Driver, Found};
use crate::lifecycle;
use crate::runtime::{Awaited, Runtime, Scheduler};

/// A program that spins on a clock would fill its log. So after this many readings in a row, each
/// within `SPIN` nanoseconds of the last, the clock stands still for up to `GRAIN` at a time.
const STREAK: u32 = 32;
const SPIN: u64 = 1_000;
const GRAIN: u64 = 20_000;

/// The readings of one clock, with no other call between.
#[derive(Clone, Copy)]
struct Streak {
    clock: i64,
    count: u32,
    given: u64,
    seen: u64,
}

/// What a checkpoint has of a communicator, and what it needs to know of a window.
#[derive(Default)]
pub(super) struct CommState {
    /// The collectives that have been started on it.
    pub collectives: Cell<u64>,
    pub is_window: Cell<bool>,
    /// A sum that tells which locks are held.
    pub locks: Cell<u64>,
    /// This rank's part, in the order in which it was attached.
    pub memory: RefCell<Vec<Segment>>,
}

pub struct Endpoint {
    runtime: Rc<Runtime>,
    rank: Rank,
    ranks: usize,
    pub(super) longest_piece: usize,
    /// The call that the program is in.
    pub(super) call: Cell<Option<&'static str>>,
    /// Whose packets the futures that were polled last wait for.
    pub(super) want: Cell<Option<Want>>,
    /// Whether the future that is being polled is all that the program waits for, and so may wait itself.
    pub(super) may_block: Cell<bool>,
    pub(super) background: RefCell<Vec<Pin<Box<dyn Future<Output = ()>>>>>,
    streak: Cell<Option<Streak>>,
    /// By their contexts.
    pub(super) handles: RefCell<BTreeMap<u64, Weak<CommState>>>,
    /// How many contexts this rank has thought up.
    pub(super) contexts: Cell<u64>,
    pub(super) accesses: RefCell<Accesses>,
    /// Requests and epochs, which no checkpoint could hold.
    pub(super) unfinished: Cell<usize>,
    /// The messages that the program has sent by the host's MPI, less those that it has received.
    pub on_their_way: Cell<i64>,
    pub(super) stops: Stops,
    pub(super) threads: Threads,
    pub(super) tickets: Cell<u64>,
    /// The bytes of long messages that each peer has been sent since it last confirmed one.
    pub(super) unconfirmed: RefCell<BTreeMap<Rank, usize>>,
}

/// What the threads of a program need to wait side by side.
#[derive(Default)]
pub(super) struct Threads {
    /// Whether one has ever wanted its turn while another waited.
    pub are_several: Cell<bool>,
    pieces_seen: Cell<u64>,
    /// Whether one waits for a window's lock.
    pub is_locking: Cell<bool>,
    /// Why no rank can be replayed.
    pub unreplayable: RefCell<Option<String>>,
}

/// A call of the program's. It has the rank to itself until this is dropped.
pub struct Call<'e>(Option<&'e Endpoint>);

/// The outcome of an operation that goes on inside other calls.
pub struct Spawned<T>(Rc<Cell<Option<T>>>);

impl<T> Spawned<T> {
    pub fn take(&self) -> Option<T> {
        self.0.take()
    }
}

#[inline]
fn poll<T>(future: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Option<T> {
    match future.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

impl Endpoint {
    pub(super) fn new(job: &Job) -> Self {
        let state = &job.runtime.lock().state;
        Self {
            runtime: job.runtime.clone(),
            rank: job.rank(),
            ranks: job.ranks(),
            longest_piece: state.longest_piece(),
            call: Cell::default(),
            want: Cell::default(),
            may_block: Cell::default(),
            background: RefCell::default(),
            streak: Cell::default(),
            handles: RefCell::default(),
            contexts: Cell::default(),
            accesses: Accesses::new(state).into(),
            unfinished: Cell::default(),
            on_their_way: Cell::default(),
            stops: Stops::default(),
            threads: Threads::default(),
            tickets: Cell::default(),
            unconfirmed: RefCell::default(),
        }
    }

    pub fn rank(&self) -> Rank {
        self.rank
    }

    pub fn ranks(&self) -> usize {
        self.ranks
    }

    #[inline(always)]
    pub(super) fn driver(&self) -> OwnerGuard<'_, Driver> {
        self.runtime.lock()
    }

    pub(super) fn scheduler(&self) -> &dyn Scheduler {
        &*self.runtime.scheduler
    }

    /// Every other method must be used inside such a call.
    #[inline(always)]
    pub fn call(&self, name: &'static str) -> Call<'_> {
        self.enter(name, true)
    }

    /// The C library may be in the middle of anything when it is read from, so such a call cannot stop.
    fn reading(&self) -> Call<'_> {
        self.enter("a reading", false)
    }

    #[inline(always)]
    fn enter(&self, name: &'static str, may_stop: bool) -> Call<'_> {
        if self.call.get().is_some() {
            return Call(None);
        }
        self.call.set(Some(name));
        self.streak.set(None);
        self.runtime.driver.hold();
        if !self.driver().state.enter_idle_call() {
            self.enter_busy_call(may_stop);
        }
        Call(Some(self))
    }

    #[inline(never)]
    fn enter_busy_call(&self, may_stop: bool) {
        self.driver().state.name_call(self.call.get());
        self.serve(self.awaited(), RankState::enter_call);
        self.serve(self.awaited(), RankState::serve_in_call);
        if may_stop {
            self.stop_at_entry();
        }
        self.driver().state.begin_call();
    }

    #[inline(never)]
    fn leave_replayed_call(&self) {
        self.until(|state| state.may_leave_call().then_some(()));
    }

    /// Lets the progress thread in while `work` runs, inside a call.
    pub(super) fn released<T>(&self, work: impl FnOnce() -> Result<T>) -> T {
        self.runtime.driver.release();
        let outcome = work();
        self.runtime.driver.hold();
        outcome.unwrap_or_else(|error| self.fail(&error))
    }

    #[inline]
    pub(super) fn serve<T>(
        &self,
        awaited: Awaited,
        mut ready: impl FnMut(&mut RankState) -> Result<Option<T>>,
    ) -> T {
        let ready = |state: &mut RankState| state.check().and_then(|()| ready(state));
        let outcome = self.runtime.serve_with(&mut self.driver(), (awaited, None), ready);
        outcome.unwrap_or_else(|error| self.fail(&error))
    }

    /// Waits until `ready` gives a value, and takes no message.
    #[inline]
    pub(super) fn until<T>(&self, mut ready: impl FnMut(&mut RankState) -> Option<T>) -> T {
        self.serve(self.awaited(), |state| Ok(ready(state)))
    }

    /// Waits until few packets have yet to leave. That needs no call of any peer's program.
    pub(super) fn await_backlog(&self, most: usize) {
        let mut driver = self.driver();
        driver.progress();
        for polls in 0.. {
            if driver.backlog() <= most {
                break;
            } else if !driver.progress() {
                self.runtime.scheduler.idle(&mut driver, Awaited::Supervisor, polls);
            }
        }
    }

    /// Ends the job with this error, or else the launch, if a recovery may be the cause.
    #[cold]
    pub fn fail(&self, error: &Error) -> ! {
        self.halt(|state| match state.pending_resume() {
            Some(_) => {}
            None if state.is_catching_up() => {
                state.abandon_rung(format!("the replay failed: {error}"))
            }
            None => state.notify(lifecycle::failure(state, error)),
        })
    }

    /// Ends this launch, because a local recovery cannot go on.
    pub fn abandon_recovery(&self, why: String) -> ! {
        self.halt(|state| state.abandon_rung(why))
    }

    /// Says something that the supervisor answers by ending this process.
    pub fn await_end(&self, message: ToSupervisor) -> ! {
        self.halt(|state| state.notify(message))
    }

    fn halt(&self, last_word: impl FnOnce(&mut RankState)) -> ! {
        let mut driver = self.driver();
        last_word(&mut driver.state);
        let mut polls = 0_u32;
        loop {
            if !driver.progress() {
                self.runtime.scheduler.idle(&mut driver, Awaited::Supervisor, polls);
                polls = polls.saturating_add(1);
            }
        }
    }

    /// Tells the supervisor something that a replay must not undo. It needs no call around it.
    pub fn announce(&self, message: ToSupervisor) {
        let mut driver = self.driver();
        // An origin has the guard only for a moment, unless it is frozen or has died.
        let mut polls = 0;
        while driver.state.secure_determinants().is_none() {
            driver.progress();
            self.runtime.idle(&mut driver, Awaited::Supervisor, &mut polls);
        }
        driver.notify(message);
    }

    /// Whether the process is repeating what a lost one did. It needs no call around it.
    pub fn is_replaying(&self) -> bool {
        self.driver().state.is_catching_up()
    }

    /// The ranks whose loss this launch, or this recovery, makes up for. It needs no call around it.
    pub fn failed_ranks(&self) -> Vec<Rank> {
        self.driver().state.failed_ranks().to_vec()
    }

    /// Answers this thread's want of memory, if it is in a call and the driver is not at work.
    pub fn review_memory(&self) {
        if self.runtime.driver.is_held_idle() {
            let mut driver = self.driver();
            driver.review_memory();
            // The thread may be speaking to the supervisor, so only news that ends it goes out now.
            if driver.state.pending_resume().is_some() {
                driver.flush();
            }
        }
    }

    /// A future waits for a packet from this rank, or (`None`) from any.
    #[inline(always)]
    pub(super) fn need(&self, from: Option<Rank>) {
        let want = from.map_or(Want::Any, Want::From);
        self.want.set(Some(if self.want.get().is_none_or(|old| old == want) {
            want
        } else {
            Want::Any
        }));
    }

    /// Polls the operations in the background and then `ready`. `Err` is whose packets would help.
    #[inline(always)]
    fn advance<T>(&self, ready: &mut impl FnMut() -> Option<T>) -> Result<T, Want> {
        self.want.set(None);
        if self.has_background_work() {
            self.poll_background();
        }
        ready().ok_or_else(|| self.want.get().unwrap_or(Want::Any))
    }

    #[inline(never)]
    pub(super) fn poll_background(&self) {
        let (mut tasks, could_block) = (self.background.take(), self.may_block.take());
        tasks.retain_mut(|task| poll(task.as_mut()).is_none());
        self.background.replace(tasks);
        self.may_block.set(could_block);
    }

    pub(super) fn awaited(&self) -> Awaited {
        Awaited::Peers(self.call.get().unwrap_or_default())
    }

    /// Takes packets until `ready` gives a value.
    #[inline(always)]
    pub fn wait<T>(&self, mut ready: impl FnMut() -> Option<T>) -> T {
        loop {
            match self.advance(&mut ready) {
                Ok(value) => return value,
                Err(want) => self.take(want),
            }
        }
    }

    /// Waits for one piece and takes it, or stops for a checkpoint.
    #[inline(never)]
    fn take(&self, want: Want) {
        if self.threads.are_several.get() {
            return self.take_for_threads();
        }
        match self.try_take(want) {
            Ok(true) => {}
            Ok(false) => self.stop(),
            Err(error) => self.fail(&error),
        }
    }

    /// The same for all threads that wait. Or it lets another thread have its turn, which may do as much.
    #[cold]
    fn take_for_threads(&self) {
        self.tell_threads();
        let take = self.serve(self.awaited(), |state| {
            Ok(match state.take_packet(Want::Any) {
                Take::Nothing if turns::is_wanted() => Some(Take::Nothing),
                Take::Nothing => self.wants_stop(state).then_some(Take::Stop),
                take => Some(take).filter(|&it| it != Take::Due),
            })
        });
        match take {
            Take::Stop => self.stop(),
            Take::Taken => {}
            _ => self.give_way(false),
        }
    }

    /// Wakes the threads that have given way, if a piece has been taken since: by a wait, a stop or the progress thread.
    pub(super) fn tell_threads(&self) {
        let taken = self.driver().state.pieces_taken();
        if self.threads.pieces_seen.replace(taken) != taken {
            turns::note_change();
        }
    }

    /// Leaves the call while other threads have their turns.
    #[cold]
    pub(super) fn give_way(&self, polls: bool) {
        self.threads.are_several.set(true);
        let (name, could_block, want) = (self.call.get(), self.may_block.take(), self.want.get());
        drop(name.map(|_| Call(Some(self))));
        turns::give_way(polls, || self.scheduler().wake());
        std::mem::forget(name.map(|name| self.enter(name, false)));
        self.may_block.set(could_block);
        self.want.set(want);
    }

    pub fn has_forbidden_replays(&self) -> bool {
        self.threads.unreplayable.borrow().is_some()
    }

    /// The program is about to do something that no log sees. It needs no call around it.
    pub fn forbid_replays(&self, why: String) {
        self.threads.unreplayable.replace(Some(why.clone()));
        if self.is_replaying() {
            self.abandon_recovery(why);
        }
        self.announce(ToSupervisor::Unreplayable(why));
    }

    /// False if the program is to stop instead.
    #[inline(always)]
    fn try_take(&self, want: Want) -> Result<bool> {
        let (driver, mut polls) = (&mut *self.driver(), 0);
        loop {
            driver.state.check()?;
            match driver.state.take_packet(want) {
                Take::Taken => return Ok(true),
                Take::Stop => return Ok(false),
                Take::Due | Take::Nothing => {}
            }
            match driver.look_for(want) {
                Found::Piece => return driver.state.error().map(|()| true),
                Found::Work => polls = 0,
                Found::Nothing if self.wants_stop(&mut driver.state) => return Ok(false),
                // The caller looks again, and then gives way to the program's second thread.
                Found::Nothing if turns::is_wanted() => {
                    self.threads.are_several.set(true);
                    return Ok(true);
                }
                Found::Nothing => self.runtime.idle(driver, self.awaited(), &mut polls),
            }
        }
    }

    /// The future must wait for one thing at a time.
    #[inline]
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let (mut future, could_block) = (pin!(future), self.may_block.replace(true));
        let value = self.wait(|| poll(future.as_mut()));
        self.may_block.set(could_block);
        value
    }

    /// As [`wait`](Self::wait), with only the packets that are here.
    pub fn test<T>(&self, mut ready: impl FnMut() -> Option<T>) -> Option<T> {
        let (mut value, mut is_empty) = (self.advance(&mut ready).ok(), true);
        if value.is_some() {
            return value;
        }
        self.driver().progress();
        let take = |state: &mut RankState| {
            Some(state.take_packet(Want::Any)).filter(|&take| take != Take::Due)
        };
        while value.is_none() && self.until(take) == Take::Taken {
            (value, is_empty) = (self.advance(&mut ready).ok(), false);
        }
        self.until(|state| state.end_poll(is_empty));
        if is_empty {
            self.runtime.scheduler.relax();
        }
        value
    }

    /// Starts an operation that goes on whenever the program waits or tests.
    pub fn spawn<T: 'static>(&self, future: impl Future<Output = T> + 'static) -> Spawned<T> {
        let outcome = Rc::new(Cell::new(None));
        let theirs = outcome.clone();
        let mut task: Pin<Box<dyn Future<Output = ()>>> =
            Box::pin(async move { theirs.set(Some(future.await)) });
        assert!(!self.may_block.get(), "no operation is started in the middle of another");
        if poll(task.as_mut()).is_none() {
            self.background.borrow_mut().push(task);
        }
        Spawned(outcome)
    }

    /// Counts things that the program has begun (or, if negative, completed), and that must not be
    /// under way at a checkpoint.
    #[inline]
    pub fn add_unfinished(&self, count: isize) {
        self.unfinished.set(self.unfinished.get().wrapping_add_signed(count));
    }

    #[inline(always)]
    pub fn has_background_work(&self) -> bool {
        !self.background.borrow().is_empty()
    }

    pub(super) fn has_unfinished_work(&self) -> bool {
        self.unfinished.get() > 0
            || !self.accesses.borrow().are_complete()
            || self.has_background_work()
            || self.driver().state.has_receives()
    }

    /// Logs something that the program has read from outside, or puts what was logged in its place.
    pub fn read(&self, words: &mut [u64]) {
        let _call = self.reading();
        for word in words {
            *word = self.until(|state| state.read_in_call(Some(*word), None));
        }
    }

    /// The same for one of the program's clocks, in nanoseconds.
    pub fn read_clock(&self, clock: i64, now: u64) -> u64 {
        let streak = self.streak.get().filter(|streak| streak.clock == clock);
        let _call = self.reading();
        let long = streak.filter(|streak| streak.count >= STREAK);
        let stands = |s: Streak| now.abs_diff(s.seen) < SPIN && now.abs_diff(s.given) < GRAIN;
        let fresh = (!long.is_some_and(stands)).then_some(now);
        let given = self.until(|state| state.read_in_call(fresh, long.map(|streak| streak.given)));
        let count = streak.map_or(0, |streak| streak.count.saturating_add(1));
        self.streak.set(Some(Streak { clock, count, given, seen: now }));
        given
    }
}

impl Drop for Call<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let Some(endpoint) = self.0 else { return };
        // The simulator unwinds a process that it kills.
        if std::thread::panicking() {
            endpoint.call.set(None);
            return endpoint.runtime.driver.release();
        }
        let mut driver = endpoint.driver();
        if !driver.state.may_leave_call() {
            drop(driver);
            endpoint.leave_replayed_call();
            driver = endpoint.driver();
        }
        endpoint.call.set(None);
        endpoint.runtime.driver.release();
        driver.state.leave_call();
        endpoint.runtime.leave(driver);
    }
}
