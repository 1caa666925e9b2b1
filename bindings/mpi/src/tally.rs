//! What a marked program has on its way in the host's MPI. No checkpoint could hold that, so a mark
//! takes one only if there is none.

use std::cell::RefCell;
use std::ffi::c_int;
use std::rc::Rc;

use ahash::AHashMap;
use ftcore::messaging::Endpoint;

use crate::host::*;

pub struct Tally {
    pub is_kept: bool,
    endpoint: Rc<Endpoint>,
    /// Requests that are not complete, and persistent ones with what starting them sends.
    requests: RefCell<AHashMap<usize, Option<i64>>>,
}

impl Tally {
    pub fn new(endpoint: Rc<Endpoint>, is_kept: bool) -> Self {
        Self { is_kept, endpoint, requests: RefCell::default() }
    }

    fn add(&self, messages: i64) {
        self.endpoint.on_their_way.set(self.endpoint.on_their_way.get() + messages);
    }

    pub fn sends(&self, to: c_int) {
        self.add((to != PROC_NULL).into());
    }

    pub fn receives(&self, from: c_int) {
        self.add(-i64::from(from != PROC_NULL));
    }

    pub fn windows(&self, change: isize) {
        self.endpoint.add_unfinished(change);
    }

    /// `call` makes the request. It must be valid.
    pub unsafe fn begins(&self, request: *mut MPI_Request, call: impl FnOnce() -> c_int) -> c_int {
        let code = call();
        // SAFETY: the caller's promise.
        let is_new = self.requests.borrow_mut().insert(unsafe { *request }.key(), None).is_none();
        self.endpoint.add_unfinished(is_new.into());
        code
    }

    /// The same for a persistent one, which sends a message to `peer` or (with -1) receives one.
    pub unsafe fn prepares(
        &self,
        request: *mut MPI_Request,
        (sign, peer): (i64, c_int),
        call: impl FnOnce() -> c_int,
    ) -> c_int {
        let (code, messages) = (call(), sign * i64::from(peer != PROC_NULL));
        // SAFETY: the caller's promise.
        self.requests.borrow_mut().insert(unsafe { *request }.key(), Some(messages));
        code
    }

    pub fn starts(&self, requests: &[MPI_Request]) {
        let known = self.requests.borrow();
        self.add(requests.iter().filter_map(|request| *known.get(&request.key())?).sum());
    }

    /// `call` may complete or free any of these, which must be valid.
    pub unsafe fn ends(
        &self,
        requests: *mut MPI_Request,
        count: c_int,
        call: impl FnOnce() -> c_int,
    ) -> c_int {
        // SAFETY: the caller's promise.
        let now = || unsafe { array(requests, count.max(0) as usize) };
        let (before, code) = (now().to_vec(), call());
        for (old, _) in before.into_iter().zip(now()).filter(|&(_, &new)| new == REQUEST_NULL) {
            let was_pending = self.requests.borrow_mut().remove(&old.key()) == Some(None);
            self.endpoint.add_unfinished(-isize::from(was_pending));
        }
        code
    }
}
