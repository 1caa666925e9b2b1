//! Lets the program wait for its rank's state machine, which it drives meanwhile.

use ftcore_os::biased_lock::{Owner, OwnerGuard};
use ftcore_proto::control::ToSupervisor;
use ftcore_proto::error::Result;
use ftcore_proto::ids::Rank;
use ftcore_proto::rank::RankState;

use crate::driver::Driver;

/// What the program is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Awaited {
    /// Other ranks, in the call with this name.
    Peers(&'static str),
    /// The supervisor, or a recovery.
    Supervisor,
}

/// How a process passes the time.
pub(crate) trait Scheduler {
    /// Nothing has happened for `polls` polls in a row.
    fn idle(&self, driver: &mut Driver, awaited: Awaited, polls: u32);
    /// The program is about to compute.
    fn leave(&self, has_background_work: bool);
    /// How often to try a direct flush that is refused for now, before it goes by message.
    fn direct_tries(&self) -> u32;
    /// The program has polled and found nothing, and may well poll again.
    fn relax(&self) {}
    /// Ends the sleep of the thread that is in `idle`. Any thread may call it.
    fn wake(&self) {}
    /// The cores that this process may run on.
    fn cores(&self) -> usize;
    /// A fresh random number.
    fn random(&self) -> u64;
}

pub(crate) struct Runtime {
    pub driver: Owner<Driver>,
    pub scheduler: Box<dyn Scheduler>,
}

impl Runtime {
    #[inline(always)]
    pub fn lock(&self) -> OwnerGuard<'_, Driver> {
        self.driver.lock()
    }

    /// Serves until `ready` gives a value. Every such wait ends: with that, with a recovery, or
    /// with the supervisor ending a job that has stalled.
    pub fn serve_until<T>(
        &self,
        awaited: Awaited,
        ready: impl FnMut(&mut RankState) -> Result<Option<T>>,
    ) -> Result<T> {
        self.serve_until_heard(None, awaited, ready)
    }

    #[inline]
    fn serve_until_heard<T>(
        &self,
        peer: Option<Rank>,
        awaited: Awaited,
        ready: impl FnMut(&mut RankState) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut driver = self.lock();
        let outcome = self.serve_with(&mut driver, (awaited, peer), ready);
        self.leave(driver);
        outcome
    }

    /// The same for a caller that has the driver. It looks first at the ring of any `peer`.
    #[inline]
    pub fn serve_with<T>(
        &self,
        driver: &mut Driver,
        (awaited, peer): (Awaited, Option<Rank>),
        mut ready: impl FnMut(&mut RankState) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut polls = 0;
        loop {
            match driver.state.error().and_then(|()| ready(&mut driver.state)).transpose() {
                Some(outcome) => break outcome,
                None if driver.progress_with(peer) => polls = 0,
                None => self.idle(driver, awaited, &mut polls),
            }
        }
    }

    /// A look at everything has found nothing, as `polls` others in a row have.
    #[inline]
    pub fn idle(&self, driver: &mut Driver, awaited: Awaited, polls: &mut u32) {
        if awaited != Awaited::Supervisor && driver.state.check().is_ok() {
            driver.state.handle_blocked();
        }
        if !driver.flush() && driver.state.error().is_ok() {
            self.scheduler.idle(driver, awaited, *polls);
        }
        *polls = polls.saturating_add(1);
    }

    /// Gives the driver back, as the program goes on to compute.
    #[inline(always)]
    pub fn leave(&self, mut driver: OwnerGuard<Driver>) {
        driver.flush();
        let has_background_work = driver.state.has_blocks_to_send();
        drop(driver);
        self.scheduler.leave(has_background_work);
    }

    /// [`serve_until`](Self::serve_until) inside a step, which a recovery interrupts.
    pub fn wait<T>(
        &self,
        awaited: Awaited,
        ready: impl FnMut(&mut RankState) -> Result<Option<T>>,
    ) -> Result<T> {
        self.wait_for(None, awaited, ready)
    }

    /// The same where the packet that ends the wait may be known to come from one `peer`.
    #[inline]
    pub fn wait_for<T>(
        &self,
        peer: Option<Rank>,
        awaited: Awaited,
        mut ready: impl FnMut(&mut RankState) -> Result<Option<T>>,
    ) -> Result<T> {
        self.serve_until_heard(peer, awaited, |state| {
            state.check()?;
            state.serve();
            match ready(state)? {
                None => state.check().map(|()| None),
                value => Ok(value),
            }
        })
    }

    /// Makes a call inside a step that never has to wait.
    pub fn call<T>(&self, call: impl FnOnce(&mut RankState) -> T) -> Result<T> {
        let mut call = Some(call);
        self.wait(Awaited::Supervisor, |state| Ok(call.take().map(|call| call(state))))
    }

    pub fn notify(&self, message: ToSupervisor) {
        self.lock().notify(message);
    }
}
