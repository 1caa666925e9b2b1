//! All that a processing element knows, and what becomes of its errors.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fmt::Display;
use std::rc::Rc;

use ftcore::messaging::{
    Comm, Endpoint, LockChange, Members, Segment, Window, WindowPart, hash, inside,
};
use ftcore::{Error, Rank};
use ftcore_layer::Program;

use crate::executable::OwnExecutable;
use crate::heap::{self, Heap};
use crate::queues::Queues;
use crate::restore_state::RestoreState;

/// The first PE, the logarithm of the stride, the number of PEs, and the address of `pSync`.
pub type ActiveSet = (c_int, c_int, c_int, usize);

pub struct Pe {
    pub program: &'static Program,
    pub endpoint: Rc<Endpoint>,
    pub world: Comm,
    /// That of the heap, and one for each range of variables.
    pub windows: Vec<Window>,
    pub queues: Queues,
    pub heap: RefCell<Heap>,
    pub executable: OwnExecutable,
    pub checkpoints: RestoreState,
    /// The function that the program is in.
    pub call_name: Cell<&'static str>,
    pub contexts: Cell<usize>,
    active_sets: RefCell<BTreeMap<ActiveSet, Comm>>,
}

impl Pe {
    /// Returns once all PEs can be accessed.
    pub fn new(program: &'static Program, executable: OwnExecutable) -> Self {
        let endpoint = &program.endpoint;
        let _call = endpoint.call("shmem_init");
        let all = Members::new((0..endpoint.ranks()).map(Rank::new));
        let world = Comm::new(endpoint.clone(), hash::of_bytes(b"OpenSHMEM"), all, None);
        let window_over = |&memory: &Segment| {
            // SAFETY: the variables never go, and the heap has no memory yet. OpenSHMEM forbids a program
            // to use bytes that another PE may be writing, except to poll them.
            let window = Window::new(&world, unsafe { WindowPart::over(&world, memory) }, 1);
            window.lock_all(LockChange::NONE);
            window
        };
        let heap = Segment { len: 0, ..heap::ROOM };
        let windows: Vec<_> = [heap].iter().chain(&executable.variables).map(window_over).collect();
        Self {
            program,
            endpoint: endpoint.clone(),
            queues: Queues::new(endpoint.ranks()),
            heap: Heap::new(windows[0].make_room(heap::ROOM.len)).into(),
            checkpoints: RestoreState::new(program),
            call_name: Cell::new("shmem_init"),
            contexts: Cell::new(1),
            active_sets: RefCell::default(),
            world,
            windows,
            executable,
        }
    }

    #[inline]
    pub fn own(&self) -> usize {
        self.world.position
    }

    /// Makes `work` one call of the rank's.
    #[inline]
    pub fn call<T>(&self, work: impl FnOnce() -> T) -> T {
        inside(|| {
            let _call = self.endpoint.call(self.call_name.get());
            work()
        })
    }

    /// Ends the job.
    #[cold]
    pub fn fail(&self, why: impl Display) -> ! {
        inside(|| self.endpoint.fail(&Error::program(format!("{}: {why}", self.call_name.get()))))
    }

    #[inline]
    pub fn target(&self, pe: c_int) -> usize {
        let pes = self.endpoint.ranks();
        if pe as usize >= pes {
            self.fail(format_args!("there is no PE {pe}; the last is {}", pes - 1));
        }
        pe as usize
    }

    /// The bytes in `count` elements.
    #[inline]
    pub fn bytes(&self, count: usize, size: usize) -> usize {
        let len = count.checked_mul(size).filter(|&len| isize::try_from(len).is_ok());
        len.unwrap_or_else(|| self.fail(format_args!("{count} elements are too many")))
    }

    /// The window that has these bytes, and their position in it.
    #[inline]
    fn locate(&self, address: usize, len: usize) -> Option<(usize, usize)> {
        if self.heap.borrow().in_use().contains(address, len) {
            return Some((0, address - heap::ROOM.address));
        }
        let variables = &self.executable.variables;
        let index = variables.iter().position(|segment| segment.contains(address, len))?;
        Some((1 + index, address - variables[index].address))
    }

    #[inline]
    pub fn is_symmetric(&self, address: usize, len: usize) -> bool {
        self.locate(address, len).is_some()
    }

    /// Gives their window and their position, or ends the job.
    #[inline]
    pub fn require_symmetric(&self, address: usize, len: usize) -> (usize, usize) {
        self.locate(address, len).unwrap_or_else(|| self.fail_as_private(address, len))
    }

    #[cold]
    pub fn fail_as_private(&self, address: usize, len: usize) -> ! {
        self.fail(format_args!(
            "the {len} bytes at {address:#x} are not symmetric: they must be from shmem_malloc, or in \
             a global or static variable of the program"
        ))
    }

    /// Lets other PEs access what the heap has grown by. It belongs inside a call, before a barrier.
    pub fn expose_heap(&self) {
        let growth = self.heap.borrow_mut().take_growth();
        if let Some(memory) = growth {
            // SAFETY: the heap is never unmapped, and has prepared it. See `new` for the program's part.
            unsafe { self.windows[0].grow(memory) };
        }
    }

    pub fn position_in(&self, set: ActiveSet) -> usize {
        self.communicator(set).position
    }

    /// Each `pSync` has its own, which keeps the collectives of threads apart.
    pub fn communicator(&self, (start, log_stride, size, sync): ActiveSet) -> Comm {
        let sync = if self.is_symmetric(sync, 1) { sync } else { 0 };
        let mut sets = self.active_sets.borrow_mut();
        let comm = sets.entry((start, log_stride, size, sync)).or_insert_with(|| {
            let name = format!("the active set of {size} PEs from {start} by 2^{log_stride}");
            let member = |index: c_int| i64::from(start) + (i64::from(index) << log_stride);
            let is_valid = start >= 0 && size > 0 && (0..32).contains(&log_stride);
            if !is_valid || member(size - 1) >= self.endpoint.ranks() as i64 {
                self.fail(format_args!("{name} does not fit in {} PEs", self.endpoint.ranks()));
            }
            let members = Members::new((0..size).map(|index| Rank::new(member(index) as usize)));
            if members.position_of(self.endpoint.rank()).is_none() {
                self.fail(format_args!("PE {} is not in {name}", self.own()));
            }
            let words = [start as u64, log_stride as u64, size as u64, sync as u64];
            Comm::new(self.endpoint.clone(), hash::of_words(&words), members, None)
        });
        comm.clone()
    }
}
