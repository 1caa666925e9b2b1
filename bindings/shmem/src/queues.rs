//! What has gathered for each PE since the program last synchronised.

use std::cell::RefCell;

use ftcore::messaging::{Arithmetic, Verb};

/// So many accesses to a PE leave at once.
const EAGER: u32 = 4;

/// What an access does at its target.
pub type AccessKind = (Verb, Arithmetic);

/// What the updates of one run have in common.
#[derive(Clone, Copy, PartialEq)]
pub struct UpdateKind {
    pub window: usize,
    pub action: AccessKind,
    pub width: usize,
}

/// Accesses to words that fetch nothing. A program may make hundreds of millions, so a run of like ones
/// becomes one indexed access, in which each takes only its position and its operand.
#[derive(Default)]
pub struct Queue {
    /// `None` while there is no run. It comes after all that the windows have for this PE.
    pub kind: Option<UpdateKind>,
    pub starts: Vec<usize>,
    pub operands: Vec<u8>,
    /// Since the last synchronisation.
    pub accesses: u32,
}

pub struct Queues {
    pub by_pe: Vec<RefCell<Queue>>,
    /// The PEs that have been accessed since the last synchronisation.
    pub used: RefCell<Vec<usize>>,
}

impl Queues {
    pub fn new(pes: usize) -> Self {
        let by_pe = (0..pes).map(|_| RefCell::default()).collect();
        Self { by_pe, used: RefCell::default() }
    }

    /// True if the access is to leave at once.
    #[inline]
    pub fn count(&self, target: usize) -> bool {
        let queue = &mut *self.by_pe[target].borrow_mut();
        if queue.accesses == 0 {
            self.used.borrow_mut().push(target);
        }
        let is_eager = queue.accesses < EAGER;
        queue.accesses += u32::from(is_eager);
        is_eager
    }
}
