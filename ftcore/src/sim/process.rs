//! A simulated process: the program on a stack of its own, which yields at every call.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use crate::ids::StepId;
use crate::runtime::{Awaited, Engine, Runtime, Scheduler, Shared};
use crate::{Job, Result, lifecycle};

const STACK: usize = 2 << 20;

thread_local! {
    /// Mapping a stack costs more than a small simulated job does.
    static STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

pub(super) type Program<'p> = &'p dyn Fn(&mut Job) -> Result<()>;

/// Why a process gave way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pause {
    Computing,
    Waiting(Awaited),
}

/// What a process was last seen doing, for the marks.
#[derive(Clone, Copy, Default)]
pub(super) struct Doing {
    pub replaying: bool,
    pub repairing: bool,
    pub checkpointing: bool,
}

impl Doing {
    fn of(engine: &Engine) -> Self {
        let node = &engine.node;
        let repairing = node.position.step == Some(StepId::REPAIR);
        Self { replaying: node.is_catching_up(), repairing, checkpointing: !node.is_committed() }
    }
}

struct Turns {
    yielder: *const Yielder<(), Pause>,
    doing: Rc<Cell<Doing>>,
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
    fn idle(&self, engine: &mut Engine, awaited: Awaited, _: u32) {
        self.doing.set(Doing::of(engine));
        self.pause(Pause::Waiting(awaited));
    }

    fn leave(&self, _: bool) {
        if self.random.borrow_mut().u8(..3) == 0 {
            self.pause(Pause::Computing);
        }
    }

    fn random(&self) -> u64 {
        self.random.borrow_mut().u64(..)
    }
}

pub(super) struct Seated<'p> {
    coroutine: Option<Coroutine<(), Pause, (), DefaultStack>>,
    engine: Shared,
    doing: Rc<Cell<Doing>>,
    pub pause: Pause,
    program: std::marker::PhantomData<Program<'p>>,
}

impl<'p> Seated<'p> {
    pub fn new(engine: Engine, seed: u64, program: Program<'p>) -> io::Result<Self> {
        let stack =
            STACKS.with_borrow_mut(Vec::pop).map_or_else(|| DefaultStack::new(STACK), Ok)?;
        let (engine, doing) = (Arc::new(Mutex::new(engine)), Rc::new(Cell::new(Doing::default())));
        let (shared, seen) = (engine.clone(), doing.clone());
        let body = move |yielder: &Yielder<(), Pause>, ()| {
            let turns =
                Turns { yielder, doing: seen, random: fastrand::Rng::with_seed(seed).into() };
            // An error has gone to the coordinator.
            let _ = lifecycle::run(Runtime { engine: shared, scheduler: Box::new(turns) }, program);
        };
        // SAFETY: `body` borrows only `program`. `Self` cannot outlive that, is never leaked, and
        // unwinds the coroutine when it is dropped.
        let coroutine = Some(unsafe { Coroutine::with_stack_unchecked(stack, body) });
        Ok(Self {
            coroutine,
            engine,
            doing,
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

    /// Does what the helper thread does while the program computes.
    pub fn help(&self) {
        if let Ok(mut engine) = self.engine.try_lock() {
            engine.pump();
        }
    }

    pub fn doing(&self) -> Doing {
        self.engine.try_lock().map_or(self.doing.get(), |engine| Doing::of(&engine))
    }
}

impl Drop for Seated<'_> {
    fn drop(&mut self) {
        if let Some(mut coroutine) = self.coroutine.take() {
            coroutine.force_unwind();
            STACKS.with_borrow_mut(|stacks| stacks.push(coroutine.into_stack()));
        }
    }
}
