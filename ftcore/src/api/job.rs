//! A rank's set-up: what it is, and what state it has.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use bytemuck::Pod;

use super::step_loop::Course;
use super::{Array, Local, LocalMut, Phase, Protected, Step, Trace, Value, Window};
use crate::ids::Rank;
use crate::lifecycle::catch_panic;
use crate::native::Windows;
use crate::options::Protocol;
use crate::plan::Plan;
use crate::rma::{Exposure, Origin, Owned, Region, RegionId};
use crate::runtime::Runtime;
use crate::{Error, Result};

/// The largest element of a window. It has to fit in one packet.
const LARGEST_ELEMENT: usize = 16 << 10;
const TOO_LATE: &str = "it must be declared before the loop";

/// One rank of a job, outside its steps.
///
/// Set-up code cannot communicate, because a replacement runs it again alone. It must give the
/// same state each time, and declare the same names in the same order on every rank.
pub struct Job {
    pub(super) runtime: Runtime,
    pub(super) plan: Arc<Plan>,
    pub(super) rank: Rank,
    pub(super) origin: RefCell<Origin>,
    /// On the `windows` engine, takes the place of `origin`.
    pub(super) native: Option<RefCell<Windows>>,
    /// Ranks that are left blank, in order.
    pub(super) holes: Vec<Rank>,
    pub(super) can_inherit: bool,
    pub(super) has_buffers: bool,
    /// What a binding calls this library's calls.
    pub(super) call_names: &'static [(&'static str, &'static str)],
    /// `None` until the loop starts.
    pub(super) course: Option<Course>,
    pub(super) probe: Option<Rc<RefCell<Trace>>>,
}

impl Job {
    pub(crate) fn new(runtime: Runtime) -> Self {
        let mut engine = runtime.lock();
        let (plan, rank) = (engine.node.plan.clone(), engine.node.rank());
        let origin = RefCell::new(Origin::new(engine.node.out.pool.clone(), plan.chunk));
        let native = engine.wire.fabric().map(|f| Windows::new(f, rank, plan.steppers()).into());
        drop(engine);
        Self {
            runtime,
            plan,
            rank,
            origin,
            native,
            holes: Vec::new(),
            can_inherit: false,
            has_buffers: false,
            call_names: &[],
            course: None,
            probe: None,
        }
    }

    /// This rank.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The number of compute ranks.
    pub fn ranks(&self) -> usize {
        self.plan.options.ranks
    }

    /// The number of checksum ranks, which follow the compute ranks, run the same program and take
    /// part in every gsync. It is 0 except under [`Protocol::Abft`].
    pub fn checksum_ranks(&self) -> usize {
        self.plan.options.checksum_ranks
    }

    /// How the job is protected.
    pub fn protocol(&self) -> Protocol {
        self.plan.protocol()
    }

    /// How many ranks of a group may be lost together.
    pub fn parity(&self) -> usize {
        self.plan.options.parity
    }

    /// The most ranks that a group should have.
    pub fn group(&self) -> usize {
        self.plan.group
    }

    /// The threads that this rank should compute with.
    pub fn threads(&self) -> usize {
        self.plan.threads
    }

    /// `len` zeroed elements that are protected and open to remote access. `len` may differ from
    /// rank to rank.
    pub fn window<T: Pod>(&mut self, name: &str, len: usize) -> Result<Window<T>> {
        self.declare::<T>(name, Exposure::Window, len).map(Window::new)
    }

    /// A window that is not saved. A step must write whatever part of it the step reads.
    pub fn scratch<T: Pod>(&mut self, name: &str, len: usize) -> Result<Window<T>> {
        self.declare::<T>(name, Exposure::Scratch, len).map(Window::new)
    }

    /// `len` zeroed elements that are protected. What is not borrowed mutably is not saved again,
    /// so constant data costs one checkpoint.
    pub fn array<T: Pod>(&mut self, name: &str, len: usize) -> Result<Array<T>> {
        self.declare::<T>(name, Exposure::Private, len).map(Array::new)
    }

    /// One protected value.
    pub fn value<T: Pod>(&mut self, name: &str, initial: T) -> Result<Value<T>> {
        let value = Value::new(self.declare::<T>(name, Exposure::Private, 1)?);
        *self.local_mut(&value)? = initial;
        Ok(value)
    }

    fn declare<T: Pod>(&mut self, name: &str, exposure: Exposure, len: usize) -> Result<RegionId> {
        let (size, align) = (size_of::<T>(), align_of::<T>());
        let why = match exposure {
            _ if self.course.is_some() => TOO_LATE,
            _ if size == 0 || align > 64 => {
                "its type must have a size, and an alignment of 64 at most"
            }
            Exposure::Window | Exposure::Scratch if size > LARGEST_ELEMENT || align > 16 => {
                "a window's elements must have 16 KiB at most, and an alignment of 16 at most"
            }
            _ => {
                let region = Region::new(name, exposure, size, len)?;
                return self.runtime.lock().node.regions.add(region);
            }
        };
        Err(Error::program(format!("cannot declare {name:?}: {why}")))
    }

    pub(super) fn adopt(
        &mut self,
        name: &str,
        element: usize,
        owned: Box<dyn Owned>,
    ) -> Result<RegionId> {
        if self.course.is_some() {
            return Err(Error::program(format!("cannot declare {name:?}: {TOO_LATE}")));
        }
        let region = Region::owning(name, element, owned)?;
        self.runtime.lock().node.regions.add(region)
    }

    /// Borrows this rank's data, before or after the loop.
    pub fn local<P: Protected>(&self, handle: &P) -> Result<Local<'_, P::Data>> {
        Local::new(&self.runtime, handle, false)
    }

    /// Borrows this rank's data mutably, to give it its first values.
    pub fn local_mut<P: Protected>(&self, handle: &P) -> Result<LocalMut<'_, P::Data>> {
        LocalMut::new(&self.runtime, handle, false)
    }

    /// Runs steps `0..count`, again where a failure calls for it, and returns when every rank has
    /// finished. A job has one loop.
    ///
    /// A step must be a deterministic function of the protected state and of what its calls
    /// return. Variables that `step` captures are not restored, so they may only be work space.
    pub fn steps(
        &mut self,
        count: u64,
        mut step: impl FnMut(&mut Step) -> Result<()>,
    ) -> Result<()> {
        if self.protocol() == Protocol::Abft {
            return Err(Error::input(
                "--protocol abft needs a program that repairs itself, through Job::phases",
            ));
        }
        if self.has_buffers {
            return Err(Error::program(
                "buffers must be restored and saved in every phase, so they need Job::phases",
            ));
        }
        self.phases(count, |current| match current.phase() {
            Phase::Step(_) => step(current),
            _ => Ok(()),
        })
    }

    /// As [`steps`](Self::steps), but also calls `step` for each other [`Phase`].
    pub fn phases(
        &mut self,
        count: u64,
        mut step: impl FnMut(&mut Step) -> Result<()>,
    ) -> Result<()> {
        self.start_loop(count)?;
        while let Some(mut current) = self.begin_step()? {
            // A panic, like an error, may only mean that a recovery has shown the step nonsense.
            let outcome = catch_panic(|| step(&mut current));
            current.end(outcome)?;
        }
        Ok(())
    }
}
