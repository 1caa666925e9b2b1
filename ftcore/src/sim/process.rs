//! A simulated process: the program on a stack of its own, which yields at every call.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU64};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use ftcore_os::biased_lock::Owner;
use ftcore_proto::error::Result;
use ftcore_proto::ids::StepId;

use crate::api::Job;
use crate::driver::{Driver, SharedDriver};
use crate::runtime::{Awaited, Runtime, Scheduler};
use crate::{engine, lifecycle};

const STACK: usize = 2 << 20;

thread_local! {
    /// Mapping a stack costs more than a small simulated job does.
    static STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

pub(super) type SimProgram<'p> = &'p dyn Fn(&mut Job) -> Result<()>;

/// Why a process gave way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pause {
    Computing,
    /// Between two stores of a direct flush.
    Flushing,
    /// Polling its own guard.
    Guarded,
    Waiting(Awaited),
}

impl Pause {
    /// Whether the process can go on with no message.
    pub fn is_runnable(self) -> bool {
        !matches!(self, Self::Waiting(_))
    }
}

/// Lets the protocol pause a process in the middle of a direct flush, which only its program makes.
#[derive(Default)]
pub(super) struct Preemptor {
    /// Null until the program runs.
    yielder: AtomicPtr<Yielder<(), Pause>>,
    random: AtomicU64,
}

impl Preemptor {
    pub fn may_pause(&self) {
        let mut random = fastrand::Rng::with_seed(self.random.load(Relaxed));
        let pauses = random.u8(..3) == 0;
        self.random.store(random.get_seed(), Relaxed);
        // SAFETY: it is called on the coroutine's stack alone, inside the call that lent the yielder.
        if let Some(yielder) = unsafe { self.yielder.load(Relaxed).as_ref() }.filter(|_| pauses) {
            yielder.suspend(Pause::Flushing);
        }
    }
}

/// What a process was last seen doing, for the marks.
#[derive(Clone, Copy, Default)]
pub(super) struct Occupation {
    pub replaying: bool,
    pub repairing: bool,
    pub checkpointing: bool,
}

impl Occupation {
    fn of(driver: &Driver) -> Self {
        let state = &driver.state;
        let repairing = state.last_step() == Some(StepId::REPAIR);
        Self { replaying: state.is_catching_up(), repairing, checkpointing: !state.is_committed() }
    }
}

struct Turns {
    yielder: *const Yielder<(), Pause>,
    occupation: Rc<Cell<Occupation>>,
    random: RefCell<fastrand::Rng>,
}

impl Turns {
    fn pause(&self, pause: Pause) {
        // SAFETY: the runtime that owns `self` lives and is used on the coroutine's stack alone,
        // inside the call that lent the yielder.
        unsafe { &*self.yielder }.suspend(pause);
    }
}

impl Scheduler for Turns {
    fn idle(&self, driver: &mut Driver, awaited: Awaited, _: u32) {
        self.occupation.set(Occupation::of(driver));
        let is_polling = driver.state.is_guard_awaited();
        self.pause(if is_polling { Pause::Guarded } else { Pause::Waiting(awaited) });
    }

    fn leave(&self, _: bool) {
        if self.random.borrow_mut().u8(..3) == 0 {
            self.pause(Pause::Computing);
        }
    }

    fn direct_tries(&self) -> u32 {
        self.random.borrow_mut().u32(1..6)
    }

    fn relax(&self) {
        self.pause(Pause::Computing);
    }

    fn cores(&self) -> usize {
        1
    }

    fn random(&self) -> u64 {
        self.random.borrow_mut().u64(..)
    }
}

pub(super) struct SimProcess<'p> {
    coroutine: Option<Coroutine<(), Pause, (), DefaultStack>>,
    driver: SharedDriver,
    occupation: Rc<Cell<Occupation>>,
    pub pause: Pause,
    program: std::marker::PhantomData<SimProgram<'p>>,
}

impl<'p> SimProcess<'p> {
    pub fn new(
        driver: Driver,
        preemptor: Arc<Preemptor>,
        seed: u64,
        program: SimProgram<'p>,
    ) -> io::Result<Self> {
        let stack =
            STACKS.with_borrow_mut(Vec::pop).map_or_else(|| DefaultStack::new(STACK), Ok)?;
        let data_path = engine::choose(&driver.state, None);
        let (driver, occupation) = (Owner::new(driver), Rc::new(Cell::new(Occupation::default())));
        let (shared, seen) = (driver.for_visitors(), occupation.clone());
        let body = move |yielder: &Yielder<(), Pause>, ()| {
            preemptor.yielder.store(std::ptr::from_ref(yielder).cast_mut(), Relaxed);
            preemptor.random.store(!seed, Relaxed);
            let turns =
                Turns { yielder, occupation: seen, random: fastrand::Rng::with_seed(seed).into() };
            // An error has gone to the coordinator.
            let _ =
                lifecycle::run(Runtime { driver, scheduler: Box::new(turns) }, data_path, program);
        };
        // SAFETY: `body` borrows only `program`. `Self` cannot outlive that, is never leaked, and
        // unwinds the coroutine when it is dropped.
        let coroutine = Some(unsafe { Coroutine::with_stack_unchecked(stack, body) });
        Ok(Self {
            coroutine,
            driver: shared,
            occupation,
            pause: Pause::Computing,
            program: std::marker::PhantomData,
        })
    }

    /// Runs the program until its next pause. False if it has ended.
    pub fn resume(&mut self) -> bool {
        match self.coroutine.as_mut().map(|coroutine| coroutine.resume(())) {
            Some(CoroutineResult::Yield(pause)) => self.pause = pause,
            _ => return false,
        }
        true
    }

    /// Does what the progress thread does while the program computes.
    pub fn make_progress(&self) {
        if let Some(mut driver) = self.driver.try_lock() {
            driver.progress();
            driver.state.take_between_calls();
            driver.flush();
        }
    }

    pub fn occupation(&self) -> Occupation {
        self.driver.try_lock().map_or(self.occupation.get(), |driver| Occupation::of(&driver))
    }
}

impl Drop for SimProcess<'_> {
    fn drop(&mut self) {
        if let Some(mut coroutine) = self.coroutine.take() {
            coroutine.force_unwind();
            STACKS.with_borrow_mut(|stacks| stacks.push(coroutine.into_stack()));
        }
    }
}
