//! Windows that are addressed as MPI's are, for bindings to other languages.

use std::any::TypeId;
use std::convert::Infallible;
use std::ops::Deref;
use std::ptr::NonNull;

use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::Rank;
use ftcore_proto::memory::Pages;
use ftcore_proto::rma::{Arithmetic, At, Op, Scalar, Shape, Verb};

use super::access::{Fetch, copy_from};
use super::handle::sealed::Sealed;
use super::handle::{Protected, Window};
use super::job::Job;
use super::step::Step;

/// A window of bytes, to which each access brings its own type. The access starts at a
/// displacement, which its target multiplies by its own unit, and needs no alignment.
///
/// It dereferences to a [`Window`] for locks, posts and starts.
#[derive(Clone, Copy, Debug)]
pub struct UntypedWindow(Window<Infallible>);

impl Deref for UntypedWindow {
    // The element type is not `Pod`, which rules out the typed accesses.
    type Target = Window<Infallible>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Sealed for UntypedWindow {
    fn region(&self) -> u32 {
        self.id.0
    }

    fn owned(&self) -> Option<TypeId> {
        None
    }
}

impl Protected for UntypedWindow {
    type Data = [u8];

    fn cast(bytes: NonNull<[u8]>) -> NonNull<[u8]> {
        bytes
    }
}

/// # Untyped windows
impl Job {
    /// A [`window`](Self::window) of zeroed `bytes`, in which a displacement stands for `unit`
    /// bytes. All three arguments may differ from rank to rank.
    ///
    /// ```
    /// # use ftcore::{Op, Options, Rank, sim::Sim};
    /// let report = Sim::new(Options::new(2)).run(|job| {
    ///     let home = Rank::new(0);
    ///     let (bytes, unit) = if job.rank() == home { (5, 3) } else { (0, 1) };
    ///     let window = job.untyped_window("bytes", bytes, unit)?;
    ///     job.steps(1, |step| {
    ///         step.accumulate_untyped(&window, home, 1, &[0x0102_u16.to_le()], Op::Sum)?;
    ///         step.gsync()?;
    ///         if step.rank() == home {
    ///             step.result("bytes", format!("{:?}", &*step.local(&window)?));
    ///         }
    ///         Ok(())
    ///     })
    /// });
    /// assert_eq!(report.result["bytes"], "[0, 0, 0, 4, 2]");
    /// ```
    pub fn untyped_window(
        &mut self,
        name: &str,
        bytes: usize,
        unit: usize,
    ) -> Result<UntypedWindow> {
        if !self.data_path.get_mut().is_applied_by_target() {
            return Err(Error::input("this program's windows need --engine messages"));
        }
        let id = self.window::<u8>(name, bytes)?.id;
        self.runtime.lock().state.set_displacement_unit(id, unit)?;
        Ok(UntypedWindow(Window::new(id)))
    }

    /// The same in memory that the program has, with the contents that it has.
    ///
    /// # Safety
    /// The memory stays valid until the loop has ended. Meanwhile the program uses it only while it
    /// has borrowed the window.
    pub unsafe fn untyped_window_in(
        &mut self,
        name: &str,
        memory: NonNull<[u8]>,
        unit: usize,
    ) -> Result<UntypedWindow> {
        let window = self.untyped_window(name, memory.len(), unit)?;
        // SAFETY: the memory outlasts the loop, and the program uses it only under a borrow.
        let pages = unsafe { Pages::foreign(memory.cast()) };
        self.runtime.lock().state.move_region(window.id, pages)?;
        Ok(window)
    }
}

/// # Untyped windows
///
/// Each does what the access of the same name does, at a `displacement` in the target's unit.
impl Step<'_> {
    fn issue_untyped<T: Scalar>(
        &self,
        (verb, op): (Verb, Op),
        window: &UntypedWindow,
        (target, displacement): (Rank, usize),
        data: &[T],
    ) -> Result<Fetch<T>> {
        let place = (target, At(Shape::Displaced { displacement }), data.len());
        let what = (verb, Arithmetic::of::<T>(op)?);
        self.issue(what, &Window::new(window.id), place, Some(data), copy_from(data))
    }

    /// Lets other ranks' accesses to a counter of this many `bytes` through the exclusive borrow of
    /// the window that the caller holds, until that ends. A replay puts each between the same two
    /// calls, but not between the same two loads.
    ///
    /// # Safety
    /// The borrow is used only through raw pointers meanwhile, and not at the counter.
    pub unsafe fn leave_counter_open(
        &self,
        window: &UntypedWindow,
        displacement: usize,
        bytes: usize,
    ) -> Result<()> {
        self.job.runtime.call(|state| {
            // SAFETY: the caller uses the borrow only through raw pointers, and not at the counter.
            unsafe { state.leave_counter_open(window.id, (displacement, bytes)) }
        })?
    }

    /// As [`put`](Self::put).
    pub fn put_untyped(
        &self,
        window: &UntypedWindow,
        target: Rank,
        displacement: usize,
        data: &[u8],
    ) -> Result<()> {
        self.issue_untyped((Verb::PUT, Op::Replace), window, (target, displacement), data).map(drop)
    }

    /// As [`get`](Self::get). It is atomic, since a target applies one access at a time.
    pub fn get_untyped(
        &self,
        window: &UntypedWindow,
        target: Rank,
        displacement: usize,
        bytes: usize,
    ) -> Result<Fetch<u8>> {
        let place = (target, At(Shape::Displaced { displacement }), bytes);
        let what = (Verb::GET, Arithmetic::default());
        self.issue(what, &Window::new(window.id), place, None, |_, _| {})
    }

    /// As [`accumulate`](Self::accumulate).
    pub fn accumulate_untyped<T: Scalar>(
        &self,
        window: &UntypedWindow,
        target: Rank,
        displacement: usize,
        data: &[T],
        op: Op,
    ) -> Result<()> {
        self.issue_untyped((Verb::ACCUMULATE, op), window, (target, displacement), data).map(drop)
    }

    /// As [`get_accumulate`](Self::get_accumulate).
    pub fn get_accumulate_untyped<T: Scalar>(
        &self,
        window: &UntypedWindow,
        target: Rank,
        displacement: usize,
        data: &[T],
        op: Op,
    ) -> Result<Fetch<T>> {
        self.issue_untyped((Verb::GET_ACCUMULATE, op), window, (target, displacement), data)
    }

    /// As [`compare_and_swap`](Self::compare_and_swap).
    pub fn compare_and_swap_untyped<T: Scalar>(
        &self,
        window: &UntypedWindow,
        target: Rank,
        displacement: usize,
        expected: &[T],
        new: &[T],
    ) -> Result<Fetch<T>> {
        let at = At(Shape::Displaced { displacement });
        self.issue_swap(&Window::new(window.id), target, at, expected, new)
    }
}
