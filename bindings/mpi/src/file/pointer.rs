//! What the ranks of a file have in common: its shared pointer, and the lock of its atomic mode.
//!
//! The two are a window of one word at the first member. So they are logged, and are in images, as any other.

use std::cell::Cell;
use std::ptr::NonNull;

use ftcore::Op;
use ftcore::messaging::{
    AccessBuffers, Arithmetic, Comm, LockChange, NumberType, Segment, Verb, Window, WindowPart,
};

/// All its methods belong inside a call.
pub struct SharedPointer {
    /// A file of one rank has none.
    window: Option<Window>,
    word: Box<Cell<u64>>,
}

impl SharedPointer {
    /// All members call it. Only the first one's `start` counts.
    pub fn new(comm: &Comm, start: u64) -> Self {
        let word = Box::new(Cell::new(start));
        let memory = Segment { address: word.as_ptr().expose_provenance(), len: size_of::<u64>() };
        // SAFETY: the word outlives the window, and is used through that alone.
        let make = || Window::new(comm, unsafe { WindowPart::over(comm, memory) }, 1);
        Self { window: (comm.members.len() > 1).then(make), word }
    }

    fn window(&self) -> Option<&Window> {
        self.window.as_ref().inspect(|window| window.comm.endpoint.await_windows())
    }

    fn change(&self, op: Op, operand: u64) -> u64 {
        let Some(window) = self.window() else {
            return self.word.replace(if op == Op::Sum {
                self.word.get().wrapping_add(operand)
            } else {
                operand
            });
        };
        let (operand, mut old) = (operand.to_ne_bytes(), [0; 8]);
        let arithmetic =
            Arithmetic::new(NumberType::U64, op).expect("integers have all operations");
        // SAFETY: the result is left alone until the flush.
        let buffers = unsafe { AccessBuffers::fetching(&operand, NonNull::from(&mut old[..])) };
        window.access(0, (Verb::GET_ACCUMULATE, arithmetic), (0, operand.len()), buffers);
        window.flush(0);
        u64::from_ne_bytes(old)
    }

    /// Returns where it was.
    pub fn advance(&self, by: u64) -> u64 {
        self.change(Op::Sum, by)
    }

    pub fn set(&self, to: u64) {
        self.change(Op::Replace, to);
    }

    pub fn lock(&self) {
        self.window().inspect(|window| window.lock(0, LockChange::EXCLUDE));
    }

    pub fn unlock(&self) {
        self.window().inspect(|window| window.unlock(0));
    }

    /// All members call it, and it returns once all have.
    pub fn free(self) {
        self.window().inspect(|window| window.free());
    }
}
