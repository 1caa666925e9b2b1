//! Borrows of a rank's own memory.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use ftcore_proto::error::Result;
use ftcore_proto::rma::{RegionId, Regions};

use super::handle::Protected;
use crate::runtime::{Awaited, Runtime};

/// A shared borrow. While it lasts, remote accesses to that window wait.
///
/// It gives no way to write, so a checkpoint can skip what was only read:
///
/// ```compile_fail,E0594
/// # fn f(step: &mut ftcore::Step, cells: ftcore::Window<f64>) -> ftcore::Result<()> {
/// step.local(&cells)?[0] = 1.0;
/// # Ok(()) }
/// ```
///
/// It stays on its thread, though the slice that it gives may be shared:
///
/// ```compile_fail,E0277
/// # fn f(step: &mut ftcore::Step, cells: ftcore::Window<f64>) -> ftcore::Result<()> {
/// let borrowed = step.local(&cells)?;
/// std::thread::scope(|scope| {
///     scope.spawn(move || borrowed[0]);
/// });
/// # Ok(()) }
/// ```
pub struct Local<'a, D: ?Sized> {
    runtime: &'a Runtime,
    region: RegionId,
    data: NonNull<D>,
}

/// An exclusive borrow. While it lasts, remote accesses to that window wait.
///
/// ```
/// # use ftcore::{Options, sim::Sim};
/// let mut options = Options::new(2);
/// options.set("kill", "1@1")?;
/// let report = Sim::new(options).run(|job| {
///     let cells = job.array_from("cells", &[1, 2, 3_u32])?;
///     job.steps(3, |step| {
///         step.local_mut(&cells)?.iter_mut().for_each(|cell| *cell *= 2);
///         step.result("sum", step.local(&cells)?.iter().sum::<u32>());
///         Ok(())
///     })
/// });
/// assert_eq!(report.result["sum"], 48);
/// assert_eq!(report.recoveries.len(), 1);
/// # Ok::<(), ftcore::Error>(())
/// ```
pub struct LocalMut<'a, D: ?Sized>(Local<'a, D>, PhantomData<&'a mut D>);

impl<'a, D: ?Sized> Local<'a, D> {
    fn lend(
        runtime: &'a Runtime,
        handle: &impl Protected<Data = D>,
        exclusive: bool,
        in_step: bool,
    ) -> Result<Self> {
        let region = RegionId(handle.region());
        let bytes = if in_step {
            let lend =
                |regions: &mut Regions| regions.get_mut(region)?.lend_as(handle.owned(), exclusive);
            // The wait is for a replay to apply the flushes that came before this borrow.
            runtime.wait(Awaited::Peers("local"), |state| state.local_access(lend))?
        } else {
            runtime.lock().state.lend_region(region, handle.owned(), exclusive)?
        };
        Ok(Self { runtime, region, data: cast(handle, bytes) })
    }

    pub(super) fn new(
        runtime: &'a Runtime,
        handle: &impl Protected<Data = D>,
        in_step: bool,
    ) -> Result<Self> {
        Self::lend(runtime, handle, false, in_step)
    }
}

fn cast<P: Protected>(_: &P, bytes: NonNull<[u8]>) -> NonNull<P::Data> {
    P::cast(bytes)
}

impl<'a, D: ?Sized> LocalMut<'a, D> {
    pub(super) fn new(
        runtime: &'a Runtime,
        handle: &impl Protected<Data = D>,
        in_step: bool,
    ) -> Result<Self> {
        Local::lend(runtime, handle, true, in_step).map(|local| Self(local, PhantomData))
    }
}

impl<D: ?Sized> Deref for Local<'_, D> {
    type Target = D;

    fn deref(&self) -> &D {
        // SAFETY: the region is on loan to this guard, so it is neither freed nor written by anyone
        // else. It is aligned and initialised, and any bytes are valid `Pod`s. Any other type was
        // checked when it was lent.
        unsafe { self.data.as_ref() }
    }
}

impl<D: ?Sized> Deref for LocalMut<'_, D> {
    type Target = D;

    fn deref(&self) -> &D {
        &self.0
    }
}

impl<D: ?Sized> DerefMut for LocalMut<'_, D> {
    fn deref_mut(&mut self) -> &mut D {
        // SAFETY: as in `Local::deref`, and the loan is exclusive.
        unsafe { self.0.data.as_mut() }
    }
}

impl<D: ?Sized> Drop for Local<'_, D> {
    fn drop(&mut self) {
        let mut driver = self.runtime.lock();
        driver.state.give_back(self.region);
        driver.flush();
    }
}
