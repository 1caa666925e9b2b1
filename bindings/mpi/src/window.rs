//! The program's windows.

use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::rc::Rc;

use ahash::AHashMap;
use ftcore::messaging::{Endpoint, Window};
use ftcore_layer::SharedSegment;

use crate::host::*;

/// The memory of `MPI_Win_allocate_shared`, and each member's offset, size and unit in it.
pub struct Shared {
    pub segment: SharedSegment,
    pub parts: Vec<[usize; 3]>,
}

pub struct Win {
    pub window: Window,
    pub base: *mut c_void,
    pub size: MPI_Aint,
    pub flavor: c_int,
    pub shared: Option<Shared>,
}

impl Win {
    /// The position that a call names, or `None` for `MPI_PROC_NULL`.
    #[inline]
    pub fn target(&self, rank: c_int) -> Outcome<Option<usize>> {
        let is_member = (rank as usize) < self.window.comm.members.len();
        require(is_member || rank == PROC_NULL, ERR_RANK)
            .map(|()| is_member.then_some(rank as usize))
    }
}

pub struct Windows {
    endpoint: Rc<Endpoint>,
    /// By the keys of their handles.
    all: RefCell<AHashMap<usize, Rc<Win>>>,
    /// The one that was named last, which the next call is likely to name too.
    last: RefCell<Option<(usize, Rc<Win>)>>,
}

impl Windows {
    pub fn new(endpoint: Rc<Endpoint>) -> Self {
        Self { endpoint, all: RefCell::default(), last: RefCell::default() }
    }

    #[inline(always)]
    pub fn get(&self, handle: MPI_Win) -> Outcome<Rc<Win>> {
        self.endpoint.await_windows();
        if let Some((key, win)) = &*self.last.borrow()
            && *key == handle.key()
        {
            return Ok(win.clone());
        }
        self.find(handle)
    }

    #[inline(never)]
    fn find(&self, handle: MPI_Win) -> Outcome<Rc<Win>> {
        let win = self.all.borrow().get(&handle.key()).cloned().ok_or(ERR_WIN)?;
        self.last.replace(Some((handle.key(), win.clone())));
        Ok(win)
    }

    pub fn insert(&self, handle: MPI_Win, win: Win) {
        self.last.take();
        self.all.borrow_mut().insert(handle.key(), win.into());
    }

    /// The host may have given the handle to another thread's window already.
    pub fn remove(&self, handle: MPI_Win, freed: &Rc<Win>) {
        self.last.take();
        let all = &mut *self.all.borrow_mut();
        if all.get(&handle.key()).is_some_and(|it| Rc::ptr_eq(it, freed)) {
            all.remove(&handle.key());
        }
    }
}
