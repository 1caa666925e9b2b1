//! What a marked program has on its way in the host's MPI. No checkpoint could hold that, so a mark
//! takes one only if there is none.

use std::cell::RefCell;
use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::rc::Rc;

use ahash::AHashMap;
use ftcore::messaging::{Endpoint, inside};

use crate::host::*;

pub struct Tally {
    pub is_kept: bool,
    endpoint: Rc<Endpoint>,
    /// Requests that are not complete, and persistent ones.
    requests: RefCell<AHashMap<usize, HostRequest>>,
}

#[derive(Default)]
struct HostRequest {
    /// What starting it sends.
    messages: i64,
    is_active: bool,
}

impl Tally {
    pub fn new(endpoint: Rc<Endpoint>, is_kept: bool) -> Self {
        Self { is_kept, endpoint, requests: RefCell::default() }
    }

    fn add(&self, messages: i64) {
        self.endpoint.on_their_way.set(self.endpoint.on_their_way.get() + messages);
    }

    fn set_active(&self, request: &mut HostRequest, is_active: bool) {
        let was_active = std::mem::replace(&mut request.is_active, is_active);
        self.endpoint.add_unfinished(isize::from(is_active) - isize::from(was_active));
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

    /// `call` makes the request.
    ///
    /// # Safety
    /// `request` is valid for reading once `call` has returned.
    pub unsafe fn begins(&self, request: *mut MPI_Request, call: impl FnOnce() -> c_int) -> c_int {
        let code = call();
        // SAFETY: the call has returned, so `request` is readable.
        let key = unsafe { *request }.key();
        self.set_active(self.requests.borrow_mut().entry(key).or_default(), true);
        code
    }

    /// The same for a persistent one, which sends a message to `peer` or (with -1) receives one.
    ///
    /// # Safety
    /// `request` is valid for reading once `call` has returned.
    pub unsafe fn prepares(
        &self,
        request: *mut MPI_Request,
        (sign, peer): (i64, c_int),
        call: impl FnOnce() -> c_int,
    ) -> c_int {
        let (code, messages) = (call(), sign * i64::from(peer != PROC_NULL));
        // SAFETY: the call has returned, so `request` is readable.
        self.requests
            .borrow_mut()
            .insert(unsafe { *request }.key(), HostRequest { messages, is_active: false });
        code
    }

    pub fn starts(&self, requests: &[MPI_Request]) {
        let mut known = self.requests.borrow_mut();
        for request in requests {
            if let Some(request) = known.get_mut(&request.key()) {
                self.add(request.messages);
                self.set_active(request, true);
            }
        }
    }

    /// The request has just been cancelled. A receive that has thus got no message must not count
    /// for one.
    pub fn cancels(&self, request: MPI_Request) {
        let (mut status, mut is_done, mut is_cancelled) = (MaybeUninit::zeroed(), 0, 0);
        // SAFETY: the request is valid, and the pointers are to live locals.
        inside(|| unsafe {
            expect_success(ffi::PMPI_Request_get_status(
                request,
                &mut is_done,
                status.as_mut_ptr(),
            ));
            (is_done != 0).then(|| {
                expect_success(ffi::PMPI_Test_cancelled(status.as_ptr(), &mut is_cancelled))
            });
        });
        self.add((is_cancelled != 0).into());
    }

    /// `call` may complete or free any of these. A persistent request keeps its
    /// handle, so `is_done` then tells of each place whether that one was completed.
    ///
    /// # Safety
    /// `requests` is valid for reading `count` handles, before and after `call`.
    pub unsafe fn ends(
        &self,
        (requests, count): (*mut MPI_Request, c_int),
        call: impl FnOnce() -> c_int,
        is_done: impl Fn(c_int) -> bool,
    ) -> c_int {
        // SAFETY: the array has `count` handles, and no slice of it lives during `call`.
        let now = || unsafe { array(requests, count.max(0) as usize) };
        let (before, code) = (now().to_vec(), call());
        let mut known = self.requests.borrow_mut();
        for ((old, &new), place) in before.into_iter().zip(now()).zip(0..) {
            if new == REQUEST_NULL {
                known.remove(&old.key()).iter_mut().for_each(|it| self.set_active(it, false));
            } else if code == 0 && is_done(place) {
                known.get_mut(&old.key()).into_iter().for_each(|it| self.set_active(it, false));
            }
        }
        code
    }
}
