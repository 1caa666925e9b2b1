//! A rank's set-up: what it is, and what state it has.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use bytemuck::Pod;
use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::{Rank, StepId};
use ftcore_proto::plan::Plan;
use ftcore_proto::rma::{Exposure, Owned, RegionId};
use ftcore_proto::settings::Protocol;

use super::handle::{Array, Protected, Value, Window};
use super::imager::Imager;
use super::local::{Local, LocalMut};
use super::loop_state::LoopState;
use crate::engine::DataPath;
use crate::runtime::Runtime;

/// The largest element of a window. It has to fit in one packet.
const LARGEST_ELEMENT: usize = 16 << 10;
const TOO_LATE: &str = "it must be declared before the loop";

/// The name and hash of all protected state, as each step left it the last time that it ran.
pub(crate) type Trace = BTreeMap<(StepId, Rank), Vec<(String, u64)>>;

/// One rank of a job, outside its steps.
///
/// Set-up code cannot communicate, because a replacement runs it again alone. It must give the
/// same state each time, and declare the same names in the same order on every rank.
pub struct Job {
    pub(crate) runtime: Rc<Runtime>,
    pub(crate) plan: Arc<Plan>,
    pub(super) rank: Rank,
    pub(super) data_path: RefCell<Box<dyn DataPath>>,
    /// Ranks that are left blank, in order.
    pub(super) holes: Vec<Rank>,
    pub(super) can_inherit: bool,
    pub(super) has_buffers: bool,
    /// What a binding calls this library's calls.
    pub(super) call_names: &'static [(&'static str, &'static str)],
    /// What a rank that has left a free loop waits in.
    pub(crate) end_name: &'static str,
    /// `None` until the loop starts.
    pub(super) loop_state: Option<LoopState>,
    /// `None` unless checkpoints have images of the process.
    pub(super) imager: Option<Rc<dyn Imager>>,
    /// Whether the next one is to.
    pub(super) has_image_due: bool,
    /// How often a process has turned into this one.
    pub(crate) restorations: u32,
    pub(super) probe: Option<Rc<RefCell<Trace>>>,
}

impl Job {
    pub(crate) fn new(runtime: Runtime, data_path: Box<dyn DataPath>) -> Self {
        let driver = runtime.lock();
        let (plan, rank) = (driver.state.plan().clone(), driver.state.rank());
        drop(driver);
        Self {
            runtime: runtime.into(),
            plan,
            rank,
            data_path: data_path.into(),
            holes: Vec::new(),
            can_inherit: false,
            has_buffers: false,
            call_names: &[],
            end_name: "the end of its loop",
            loop_state: None,
            imager: None,
            has_image_due: false,
            restorations: 0,
            probe: None,
        }
    }

    /// Declares state of the library's own, which has any length.
    pub(crate) fn own_bytes(&mut self, name: &str) -> Result<RegionId> {
        self.declare::<u8>(&format!("({name})"), Exposure::Private, 0)
    }

    pub(super) fn loop_state(&mut self) -> &mut LoopState {
        self.loop_state.get_or_insert_default()
    }

    /// This rank.
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The number of compute ranks.
    pub fn ranks(&self) -> usize {
        self.plan.settings.ranks
    }

    /// The number of checksum ranks, which follow the compute ranks, run the same program and take
    /// part in every gsync. It is 0 except under [`Protocol::Abft`].
    pub fn checksum_ranks(&self) -> usize {
        self.plan.settings.checksum_ranks
    }

    /// How the job is protected.
    pub fn protocol(&self) -> Protocol {
        self.plan.protocol()
    }

    /// How many ranks of a group may be lost together.
    pub fn parity(&self) -> usize {
        self.plan.settings.parity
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
            _ if self.loop_state.is_some() => TOO_LATE,
            _ if size == 0 || align > 64 => {
                "its type must have a size, and an alignment of 64 at most"
            }
            Exposure::Window | Exposure::Scratch if size > LARGEST_ELEMENT || align > 16 => {
                "a window's elements must have 16 KiB at most, and an alignment of 16 at most"
            }
            _ => return self.runtime.lock().state.declare_region(name, exposure, size, len),
        };
        Err(Error::program(format!("cannot declare {name:?}: {why}")))
    }

    pub(super) fn adopt(
        &mut self,
        name: &str,
        element: usize,
        owned: Box<dyn Owned>,
    ) -> Result<RegionId> {
        if self.loop_state.is_some() {
            return Err(Error::program(format!("cannot declare {name:?}: {TOO_LATE}")));
        }
        self.runtime.lock().state.adopt_region(name, element, owned)
    }

    /// Borrows this rank's data, before or after the loop.
    pub fn local<P: Protected>(&self, handle: &P) -> Result<Local<'_, P::Data>> {
        Local::new(&self.runtime, handle, false)
    }

    /// Borrows this rank's data mutably, to give it its first values.
    pub fn local_mut<P: Protected>(&self, handle: &P) -> Result<LocalMut<'_, P::Data>> {
        LocalMut::new(&self.runtime, handle, false)
    }
}
