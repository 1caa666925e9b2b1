//! Puts, gets and atomics.

use std::marker::PhantomData;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::Rank;
use ftcore_proto::rma::{
    Access, Arithmetic, At, Claim, Number, Op, Scalar, Verb, WordAccess, out_of_bounds,
};

use super::handle::Window;
use super::step::Step;
use crate::engine::Operands;

/// What a get or an atomic will have fetched once its epoch closes. [`Step::take`] redeems it.
#[derive(Debug)]
#[must_use = "what was fetched is kept until it is taken, or the step ends"]
pub struct Fetch<T> {
    claim: Claim,
    /// A hole has nothing but zeros.
    is_blank: bool,
    begun: u64,
    element: PhantomData<fn() -> T>,
}

/// # Accesses
///
/// None of them waits. Each takes effect by the end of its epoch: the next
/// [`flush`](Self::flush), [`unlock`](Self::unlock), [`complete`](Self::complete) or
/// [`gsync`](Self::gsync) that covers its target. Within an epoch, only atomics from one origin to
/// one element keep their order.
///
/// On [`Engine::Windows`](crate::Engine::Windows) a borrow does not keep other ranks' accesses out,
/// so MPI's rule applies: synchronise between an access and a local use of the same elements, if
/// either writes.
impl Step<'_> {
    /// `ready` is what `fill` would write, if that is in memory already.
    #[inline(always)]
    pub(super) fn issue<T: Pod>(
        &self,
        (verb, arithmetic): (Verb, Arithmetic),
        window: &Window<T>,
        (target, at, len): (Rank, At, usize),
        ready: Option<&[T]>,
        mut fill: impl FnMut(usize, &mut [T]),
    ) -> Result<Fetch<T>> {
        let access = Access { verb, arithmetic, window: window.id, element: size_of::<T>() };
        let (place, ready) = ((target, at, len), ready.map(cast_slice));
        let mut fill = |first, bytes: &mut [u8]| fill(first, cast_slice_mut(bytes));
        let may_be_word =
            self.closed.is_none() && self.job.holes.is_empty() && self.job.plan.is_app_rank(target);
        let word = may_be_word.then(|| WordAccess::new(access, at, len, |out| fill(0, out)));
        let (claim, is_blank) = match word.flatten() {
            None => self.issue_any(place, access, Operands { fill: &mut fill, ready })?,
            Some(word) => {
                let claim = self.job.data_path.borrow_mut().issue_word(target, &word);
                let fill = &mut |_, out: &mut [u8]| out.copy_from_slice(word.operands());
                match claim {
                    Some(claim) => (claim, false),
                    None => self.issue_any(place, access, Operands { fill, ready })?,
                }
            }
        };
        Ok(Fetch { claim, is_blank, begun: self.begun(), element: PhantomData })
    }

    /// Also says whether the target is a hole.
    fn issue_any(
        &self,
        (target, at, len): (Rank, At, usize),
        access: Access,
        operands: Operands,
    ) -> Result<(Claim, bool)> {
        self.check_peer("an access", target)?;
        if self.meets_hole("an access", target)? {
            return Ok((Claim::of_nothing(target, len.saturating_mul(access.element)), true));
        }
        let (mut path, runtime) = (self.job.data_path.borrow_mut(), &self.job.runtime);
        Ok((path.issue(runtime, (target, at, len), access, operands)?, false))
    }

    #[inline]
    fn begun(&self) -> u64 {
        self.job.loop_state.as_ref().map_or(0, |loop_state| loop_state.begun)
    }

    /// Writes `data` into `target`'s window.
    ///
    /// ```
    /// # use ftcore::{Options, Rank, sim::Sim};
    /// let report = Sim::new(Options::new(3)).run(|job| {
    ///     let inbox = job.window::<usize>("inbox", 3)?;
    ///     job.steps(1, |step| {
    ///         let (rank, home) = (step.rank().index(), Rank::new(0));
    ///         step.put(&inbox, home, rank, &[10 * rank])?;
    ///         step.gsync()?;
    ///         if step.rank() == home {
    ///             step.result("inbox", &*step.local(&inbox)?);
    ///         }
    ///         Ok(())
    ///     })
    /// });
    /// assert_eq!(report.result["inbox"].to_string(), "[0,10,20]");
    /// ```
    ///
    /// Only a [`Window`] is open to other ranks, and an [`Array`](crate::Array) is not:
    ///
    /// ```compile_fail,E0308
    /// # fn f(step: &mut ftcore::Step, private: ftcore::Array<f64>) -> ftcore::Result<()> {
    /// step.put(&private, step.rank(), 0, &[1.0])?;
    /// # Ok(()) }
    /// ```
    pub fn put<'a, T: Pod>(
        &self,
        window: &Window<T>,
        target: Rank,
        at: impl Into<At<'a>>,
        data: &[T],
    ) -> Result<()> {
        self.write(window, (target, at.into(), data.len()), Some(data), copy_from(data))
    }

    /// [`put`](Self::put), then [`flush`](Self::flush). Within a host, and with no log to keep, a run
    /// of elements is copied just once: from `data` to the target's window.
    ///
    /// ```
    /// # use ftcore::{Group, Options, Rank, sim::Sim};
    /// let report = Sim::new(Options::new(2)).run(|job| {
    ///     let cells = job.window::<u32>("cells", 4096)?;
    ///     job.steps(1, |step| {
    ///         let receiver = Rank::new(1);
    ///         if step.rank() != receiver {
    ///             step.put_and_flush(&cells, receiver, 96, &[1; 4000])?;
    ///         }
    ///         step.barrier(&Group::all())?;
    ///         if step.rank() == receiver {
    ///             step.result("sum", step.local(&cells)?.iter().sum::<u32>());
    ///         }
    ///         Ok(())
    ///     })
    /// });
    /// assert_eq!(report.result["sum"], 4000);
    /// ```
    pub fn put_and_flush<'a, T: Pod>(
        &mut self,
        window: &Window<T>,
        target: Rank,
        at: impl Into<At<'a>>,
        data: &[T],
    ) -> Result<()> {
        self.check_peer("an access", target)?;
        let (at, verb, arithmetic) = (at.into(), Verb::PUT, Arithmetic::default());
        let access = Access { verb, arithmetic, window: window.id, element: size_of::<T>() };
        let (path, runtime) = (self.job.data_path.get_mut(), &self.job.runtime);
        if !data.is_empty() && path.put_directly(runtime, (target, at), access, cast_slice(data))? {
            return Ok(());
        }
        self.put(window, target, at, data)?;
        self.flush(target)
    }

    /// A put of `len` elements that `fill` makes in place: in the outgoing packet, which is also
    /// the log entry, or in this rank's own window.
    ///
    /// `fill(first, piece)` must write all of `piece`, which is the access's elements from `first`
    /// on. Pieces are whole blocks where a block fits in a packet, and else parts of one.
    pub fn put_with<'a, T: Pod>(
        &self,
        window: &Window<T>,
        target: Rank,
        at: impl Into<At<'a>>,
        len: usize,
        fill: impl FnMut(usize, &mut [T]),
    ) -> Result<()> {
        self.write(window, (target, at.into(), len), None, fill)
    }

    fn write<T: Pod>(
        &self,
        window: &Window<T>,
        (target, at, len): (Rank, At, usize),
        ready: Option<&[T]>,
        fill: impl FnMut(usize, &mut [T]),
    ) -> Result<()> {
        if target == self.rank() && len > 0 && self.closed.is_none() && self.is_free(window)? {
            return self.put_here(window, at, len, fill);
        }
        self.issue((Verb::PUT, Arithmetic::default()), window, (target, at, len), ready, fill)
            .map(drop)
    }

    /// Whether a put to this rank can skip the batch without overtaking anything.
    fn is_free<T>(&self, window: &Window<T>) -> Result<bool> {
        let queued = self.job.data_path.borrow().is_incomplete(self.rank());
        Ok(!queued && !self.job.runtime.lock().state.region(window.id)?.is_borrowed())
    }

    fn put_here<T: Pod>(
        &self,
        window: &Window<T>,
        at: At,
        len: usize,
        mut fill: impl FnMut(usize, &mut [T]),
    ) -> Result<()> {
        let (block, blocks) = at.blocks(len)?;
        let mut memory = self.local_mut(window)?;
        for index in 0..blocks {
            let start = at.start(index);
            let Some(piece) = memory.get_mut(start..start.saturating_add(block)) else {
                let driver = self.job.runtime.lock();
                return Err(out_of_bounds(
                    self.rank(),
                    start,
                    block,
                    driver.state.region(window.id)?,
                ));
            };
            fill(index * block, piece);
        }
        Ok(())
    }

    /// Reads `len` elements of `target`'s window.
    ///
    /// ```
    /// # use ftcore::{At, Options, Rank, sim::Sim};
    /// let report = Sim::new(Options::new(2)).run(|job| {
    ///     let matrix = job.window_from("matrix", &[1, 2, 3, 4, 5, 6_u32])?;
    ///     job.steps(1, |step| {
    ///         let owner = Rank::new(1);
    ///         let column = step.get(&matrix, owner, At::strided(1, 1, 3), 2)?;
    ///         step.flush(owner)?;
    ///         step.result("column", step.take(column)?);
    ///         Ok(())
    ///     })
    /// });
    /// assert_eq!(report.result["column"].to_string(), "[2,5]");
    /// ```
    #[inline]
    pub fn get<'a, T: Pod>(
        &self,
        window: &Window<T>,
        target: Rank,
        at: impl Into<At<'a>>,
        len: usize,
    ) -> Result<Fetch<T>> {
        self.issue(
            (Verb::GET, Arithmetic::default()),
            window,
            (target, at.into(), len),
            None,
            |_, _| {},
        )
    }

    /// Combines `data` into `target`'s window, each element atomically.
    ///
    /// ```
    /// # use ftcore::{Op, Options, Rank, sim::Sim};
    /// let report = Sim::new(Options::new(3)).run(|job| {
    ///     let sums = job.window::<f64>("sums", 2)?;
    ///     job.steps(1, |step| {
    ///         step.accumulate(&sums, Rank::new(0), 0, &[0.5, 2.0], Op::Sum)?;
    ///         step.gsync()?;
    ///         if step.rank().index() == 0 {
    ///             step.result("sums", &*step.local(&sums)?);
    ///         }
    ///         Ok(())
    ///     })
    /// });
    /// assert_eq!(report.result["sums"].to_string(), "[1.5,6.0]");
    /// ```
    ///
    /// Atomics need a [`Number`]:
    ///
    /// ```compile_fail,E0277
    /// # fn f(step: &mut ftcore::Step, points: ftcore::Window<[f64; 2]>) -> ftcore::Result<()> {
    /// step.accumulate(&points, step.rank(), 0, &[[1.0, 2.0]], ftcore::Op::Sum)?;
    /// # Ok(()) }
    /// ```
    #[inline]
    pub fn accumulate<'a, T: Number>(
        &self,
        window: &Window<T>,
        target: Rank,
        at: impl Into<At<'a>>,
        data: &[T],
        op: Op,
    ) -> Result<()> {
        let what = (Verb::ACCUMULATE, Arithmetic::of::<T>(op)?);
        self.issue(what, window, (target, at.into(), data.len()), Some(data), copy_from(data))
            .map(drop)
    }

    /// As [`accumulate`](Self::accumulate), and fetches the old values.
    #[inline(always)]
    pub fn get_accumulate<'a, T: Number>(
        &self,
        window: &Window<T>,
        target: Rank,
        at: impl Into<At<'a>>,
        data: &[T],
        op: Op,
    ) -> Result<Fetch<T>> {
        // An atomic read needs no operands, since a batch is applied in one move anyway.
        if op == Op::Keep && self.job.data_path.borrow().is_applied_by_target() {
            return self.get(window, target, at, data.len());
        }
        let what = (Verb::GET_ACCUMULATE, Arithmetic::of::<T>(op)?);
        self.issue(what, window, (target, at.into(), data.len()), Some(data), copy_from(data))
    }

    /// [`get_accumulate`](Self::get_accumulate) on one element.
    ///
    /// ```
    /// # use ftcore::{Group, Op, Options, Rank, sim::Sim};
    /// let report = Sim::new(Options::new(3)).run(|job| {
    ///     let counter = job.window::<u64>("counter", 1)?;
    ///     job.steps(1, |step| {
    ///         let ticket = step.fetch_and_op(&counter, Rank::new(0), 0, 1, Op::Sum)?;
    ///         step.flush(Rank::new(0))?;
    ///         let ticket = step.take(ticket)?;
    ///         let mut tickets = step.all_gather(&Group::all(), &ticket)?.concat();
    ///         tickets.sort();
    ///         step.result("tickets", tickets);
    ///         Ok(())
    ///     })
    /// });
    /// assert_eq!(report.result["tickets"].to_string(), "[0,1,2]");
    /// ```
    #[inline]
    pub fn fetch_and_op<T: Number>(
        &self,
        window: &Window<T>,
        target: Rank,
        index: usize,
        value: T,
        op: Op,
    ) -> Result<Fetch<T>> {
        self.get_accumulate(window, target, index, &[value], op)
    }

    /// For each element, atomically: writes the `new` value if the old one has the `expected`
    /// bits. Fetches the old values.
    ///
    /// ```
    /// # use ftcore::{Group, Op, Options, Rank, sim::Sim};
    /// let report = Sim::new(Options::new(4)).run(|job| {
    ///     let owner = job.window_from("owner", &[-1_i64])?;
    ///     job.steps(1, |step| {
    ///         let (home, own) = (Rank::new(0), step.rank().index() as i64);
    ///         let old = step.compare_and_swap(&owner, home, 0, &[-1], &[own])?;
    ///         step.flush(home)?;
    ///         let mut winners = [u32::from(step.take(old)? == [-1])];
    ///         step.all_reduce(&Group::all(), &mut winners, Op::Sum)?;
    ///         step.result("winners", winners[0]);
    ///         Ok(())
    ///     })
    /// });
    /// assert_eq!(report.result["winners"], 1);
    /// ```
    #[inline]
    pub fn compare_and_swap<'a, T: Number>(
        &self,
        window: &Window<T>,
        target: Rank,
        at: impl Into<At<'a>>,
        expected: &[T],
        new: &[T],
    ) -> Result<Fetch<T>> {
        self.issue_swap(window, target, at.into(), expected, new)
    }

    #[inline(always)]
    pub(super) fn issue_swap<T: Scalar>(
        &self,
        window: &Window<T>,
        target: Rank,
        at: At,
        expected: &[T],
        new: &[T],
    ) -> Result<Fetch<T>> {
        if expected.len() != new.len() {
            return Err(Error::program(
                "compare_and_swap needs as many new values as expected ones",
            ));
        }
        let what = (Verb::COMPARE_AND_SWAP, Arithmetic::of::<T>(Op::Replace)?);
        self.issue(what, window, (target, at, new.len()), None, |first, operands| {
            let (left, right) = operands.split_at_mut(operands.len() / 2);
            copy_from(expected)(first, left);
            copy_from(new)(first, right);
        })
    }

    /// What was fetched. It is an error to ask before the epoch has closed, or in a later step.
    ///
    /// A fetch can be taken only once:
    ///
    /// ```compile_fail,E0382
    /// # fn f(step: &mut ftcore::Step, fetch: ftcore::Fetch<f64>) -> ftcore::Result<()> {
    /// let first = step.take(fetch)?;
    /// let second = step.take(fetch)?;
    /// # Ok(()) }
    /// ```
    pub fn take<T: Pod>(&self, fetch: Fetch<T>) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); fetch.claim.bytes / size_of::<T>()];
        self.take_into(fetch, &mut values).map(|()| values)
    }

    /// As [`take`](Self::take), into a slice of the right length.
    #[inline]
    pub fn take_into<T: Pod>(&self, fetch: Fetch<T>, out: &mut [T]) -> Result<()> {
        let why = if fetch.begun != self.begun() {
            "a fetch is taken after its step has ended"
        } else if fetch.claim.bytes != size_of_val(out) {
            "a fetch is taken into a slice of another length"
        } else if fetch.is_blank {
            out.fill(T::zeroed());
            return Ok(());
        } else if !self.job.data_path.borrow_mut().take(fetch.claim, cast_slice_mut(out)) {
            "a fetch is taken before a flush or gsync has completed it"
        } else {
            return Ok(());
        };
        Err(Error::program(why))
    }
}

pub(super) fn copy_from<T: Copy>(data: &[T]) -> impl Fn(usize, &mut [T]) {
    |first, piece| piece.copy_from_slice(&data[first..][..piece.len()])
}
