//! Flushes, locks, and post/start/complete/wait.

use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::Rank;
use ftcore_proto::packet::PacketKind;
use ftcore_proto::rma::{LockChange, RegionId};

use super::group::{CollectiveName, Group};
use super::handle::Window;
use super::step::{Scope, Step};

/// The kinds of lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lock {
    /// Held together with any number of other shared ones.
    Shared,
    /// Held alone.
    Exclusive,
}

/// # Synchronisation with some ranks
///
/// A target serves these when they reach it, also while it computes, unless it has borrowed the
/// window.
impl Step<'_> {
    /// Completes this rank's accesses to `target`. It needs no lock.
    ///
    /// ```
    /// # use ftcore::{Group, Options, Rank, sim::Sim};
    /// let report = Sim::new(Options::new(2)).run(|job| {
    ///     let cell = job.window::<u32>("cell", 1)?;
    ///     job.steps(1, |step| {
    ///         let receiver = Rank::new(1);
    ///         if step.rank() != receiver {
    ///             step.put(&cell, receiver, 0, &[7])?;
    ///             // A barrier completes no access.
    ///             step.flush(receiver)?;
    ///         }
    ///         step.barrier(&Group::all())?;
    ///         if step.rank() == receiver {
    ///             step.result("cell", step.local(&cell)?[0]);
    ///         }
    ///         Ok(())
    ///     })
    /// });
    /// assert_eq!(report.result["cell"], 7);
    /// ```
    #[inline]
    pub fn flush(&mut self, target: Rank) -> Result<()> {
        // An injected kill needs the other way, which stops for it.
        if self.kill.is_none() && self.job.data_path.get_mut().flush_word(&self.job.runtime, target)
        {
            self.waits += 1;
            return Ok(());
        }
        self.flush_any(target)
    }

    fn flush_any(&mut self, target: Rank) -> Result<()> {
        self.check_peer("flush", target)?;
        if self.meets_hole("flush", target)? || !self.job.data_path.get_mut().is_incomplete(target)
        {
            return Ok(());
        }
        self.complete_with("flush", &[target], RegionId(0), LockChange::NONE)
    }

    /// Completes all of this rank's accesses.
    pub fn flush_all(&mut self) -> Result<()> {
        let targets = self.job.data_path.get_mut().incomplete_targets();
        self.complete_with("flush_all", &targets, RegionId(0), LockChange::NONE)
    }

    fn complete_with(
        &mut self,
        call: &'static str,
        targets: &[Rank],
        window: RegionId,
        lock: LockChange,
    ) -> Result<()> {
        let living: Vec<Rank>;
        let targets = if self.job.holes.is_empty() {
            targets
        } else {
            living = targets.iter().copied().filter(|&rank| !self.job.is_hole(rank)).collect();
            &living
        };
        self.job.data_path.get_mut().start_flush(&self.job.runtime, targets, (window, lock))?;
        self.before_waiting(false)?;
        let awaited = self.job.awaited_in(call);
        self.job.data_path.get_mut().finish_flush(&self.job.runtime, awaited, targets)
    }

    /// Waits for the lock of `target`'s part of a window. Locks bind only those who take them.
    ///
    /// ```
    /// # use ftcore::{Lock, Options, Rank, sim::Sim};
    /// let report = Sim::new(Options::new(3)).run(|job| {
    ///     let cell = job.window_from("cell", &[1_u64])?;
    ///     job.steps(1, |step| {
    ///         let home = Rank::new(0);
    ///         step.lock(&cell, home, Lock::Exclusive)?;
    ///         let old = step.get(&cell, home, 0, 1)?;
    ///         step.flush(home)?;
    ///         step.put(&cell, home, 0, &[2 * step.take(old)?[0]])?;
    ///         step.unlock(&cell, home)?;
    ///         step.gsync()?;
    ///         if step.rank() == home {
    ///             step.result("cell", step.local(&cell)?[0]);
    ///         }
    ///         Ok(())
    ///     })
    /// });
    /// assert_eq!(report.result["cell"], 8);
    /// ```
    ///
    /// A borrow would keep the lock's holder from finishing, so none lasts across the call:
    ///
    /// ```compile_fail,E0502
    /// # fn f(step: &mut ftcore::Step, cells: ftcore::Window<f64>) -> ftcore::Result<()> {
    /// let borrowed = step.local(&cells)?;
    /// step.lock(&cells, step.rank(), ftcore::Lock::Shared)?;
    /// println!("{}", borrowed[0]);
    /// # Ok(()) }
    /// ```
    pub fn lock<T>(&mut self, window: &Window<T>, target: Rank, kind: Lock) -> Result<()> {
        self.meets_hole("lock", target)?;
        self.take_lock(window, target, kind)
    }

    fn take_lock<T>(&mut self, window: &Window<T>, target: Rank, kind: Lock) -> Result<()> {
        self.check_peer("lock", target)?;
        if self.locks.contains(&(window.id, target)) {
            return Err(Error::program(format!("the lock on rank {target} is taken twice")));
        }
        let change = if kind == Lock::Shared { LockChange::SHARE } else { LockChange::EXCLUDE };
        self.complete_with("lock", &[target], window.id, change)?;
        self.locks.push((window.id, target));
        Ok(())
    }

    /// Completes this rank's accesses to `target`, and releases the lock.
    pub fn unlock<T>(&mut self, window: &Window<T>, target: Rank) -> Result<()> {
        self.meets_hole("unlock", target)?;
        self.release("unlock", window.id, &[target])
    }

    /// Takes a shared lock on every rank, in rank order so that it cannot deadlock with others
    /// who lock in that order.
    pub fn lock_all<T>(&mut self, window: &Window<T>) -> Result<()> {
        (0..self.job.plan.app_ranks())
            .try_for_each(|rank| self.take_lock(window, Rank::new(rank), Lock::Shared))
    }

    /// Completes all of this rank's accesses, and releases the locks of [`lock_all`](Self::lock_all).
    pub fn unlock_all<T>(&mut self, window: &Window<T>) -> Result<()> {
        let all: Vec<_> = (0..self.job.plan.app_ranks()).map(Rank::new).collect();
        self.release("unlock_all", window.id, &all)
    }

    fn release(&mut self, call: &'static str, window: RegionId, targets: &[Rank]) -> Result<()> {
        for &target in targets.iter().rev() {
            let held = self.locks.iter().rposition(|&lock| lock == (window, target));
            let why = || {
                Error::program(format!("{call} releases a lock on rank {target} that is not held"))
            };
            self.locks.remove(held.ok_or_else(why)?);
        }
        self.complete_with(call, targets, window, LockChange::RELEASE)
    }

    /// Opens this rank's windows to the `origins`, until [`wait`](Self::wait).
    ///
    /// ```
    /// # use ftcore::{Group, Options, Rank, sim::Sim};
    /// let report = Sim::new(Options::new(3)).run(|job| {
    ///     let halo = job.window::<usize>("halo", 1)?;
    ///     job.steps(1, |step| {
    ///         let rank = step.rank().index();
    ///         let (left, right) = (Rank::new((rank + 2) % 3), Rank::new((rank + 1) % 3));
    ///         step.post(&Group::new([left]))?;
    ///         step.start(&Group::new([right]))?;
    ///         step.put(&halo, right, 0, &[rank])?;
    ///         step.complete()?;
    ///         step.wait()?;
    ///         step.result(&format!("left of {rank}"), step.local(&halo)?[0]);
    ///         Ok(())
    ///     })
    /// });
    /// assert_eq!(report.result["left of 0"], 2);
    /// ```
    pub fn post(&mut self, origins: &Group) -> Result<()> {
        self.open_exposure(None, origins)
    }

    /// Waits until the `targets` have posted.
    pub fn start(&mut self, targets: &Group) -> Result<()> {
        self.open_access(None, targets)
    }

    /// Completes the accesses to the targets of [`start`](Self::start), and tells them so.
    pub fn complete(&mut self) -> Result<()> {
        self.close_access(None)
    }

    /// Waits until the origins of [`post`](Self::post) have completed.
    pub fn wait(&mut self) -> Result<()> {
        self.close_exposure(None)
    }

    /// As [`post`](Self::post), for one window, so that several epochs can be open at once. It is
    /// matched only by [`start_on`](Self::start_on) with the same window.
    pub fn post_on<T>(&mut self, window: &Window<T>, origins: &Group) -> Result<()> {
        self.open_exposure(Some(window.id), origins)
    }

    /// As [`start`](Self::start), for the [`post_on`](Self::post_on) of this window.
    pub fn start_on<T>(&mut self, window: &Window<T>, targets: &Group) -> Result<()> {
        self.open_access(Some(window.id), targets)
    }

    /// As [`complete`](Self::complete), for the [`start_on`](Self::start_on) of this window.
    pub fn complete_on<T>(&mut self, window: &Window<T>) -> Result<()> {
        self.close_access(Some(window.id))
    }

    /// As [`wait`](Self::wait), for the [`post_on`](Self::post_on) of this window.
    pub fn wait_on<T>(&mut self, window: &Window<T>) -> Result<()> {
        self.close_exposure(Some(window.id))
    }

    fn open_exposure(&mut self, scope: Scope, origins: &Group) -> Result<()> {
        let origins = self.members("post", origins)?;
        if self.posted.insert(scope, origins.clone()).is_some() {
            return Err(Error::program("post is called twice with no wait between"));
        }
        self.signal(scope, &origins, PacketKind::POSTED)
    }

    fn open_access(&mut self, scope: Scope, targets: &Group) -> Result<()> {
        let targets = self.members("start", targets)?;
        if self.started.insert(scope, targets.clone()).is_some() {
            return Err(Error::program("start is called twice with no complete between"));
        }
        self.await_signals("start", scope, &targets, PacketKind::POSTED)
    }

    fn close_access(&mut self, scope: Scope) -> Result<()> {
        let why = || Error::program("complete is called without start");
        let targets = self.started.remove(&scope).ok_or_else(why)?;
        let mut accessed = self.job.data_path.get_mut().incomplete_targets();
        accessed.retain(|target| targets.contains(target));
        self.complete_with("complete", &accessed, RegionId(0), LockChange::NONE)?;
        self.signal(scope, &targets, PacketKind::COMPLETED)
    }

    fn close_exposure(&mut self, scope: Scope) -> Result<()> {
        let why = || Error::program("wait is called without post");
        let origins = self.posted.remove(&scope).ok_or_else(why)?;
        self.await_signals("wait", scope, &origins, PacketKind::COMPLETED)
    }

    fn signal(&self, scope: Scope, ranks: &[Rank], kind: PacketKind) -> Result<()> {
        let signature = signature_of(scope);
        self.job.runtime.call(|state| {
            ranks.iter().for_each(|&to| state.send_message(to, (kind, signature), &[], &[]))
        })
    }

    fn await_signals(
        &mut self,
        call: &'static str,
        scope: Scope,
        ranks: &[Rank],
        kind: PacketKind,
    ) -> Result<()> {
        self.before_waiting(false)?;
        let signature = signature_of(scope);
        ranks.iter().try_for_each(|&from| self.receive(call, from, kind, signature).map(drop))
    }
}

fn signature_of(scope: Scope) -> u64 {
    CollectiveName::Signal.signature(scope.map(|window| window.0.into()).as_slice())
}
