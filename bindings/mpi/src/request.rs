//! The program's requests and matched messages.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ffi::c_int;
use std::ptr;
use std::rc::Rc;

use ahash::AHashMap;
use ftcore::messaging::{Completion, Endpoint, Memory, MessageStatus, Receive, Sent, Spawned};
use ftcore_layer::next;
use ftcore_os::turns;

use crate::communicator::Communicator;
use crate::data::Data;
use crate::host::*;
use crate::trap::amid_call;
use crate::window::Win;

/// What goes into an `MPI_Status`.
#[derive(Clone, Copy)]
pub struct Done {
    source: c_int,
    tag: c_int,
    bytes: usize,
    pub error: c_int,
    is_cancelled: bool,
}

impl Done {
    pub fn empty() -> Self {
        Self { source: ANY_SOURCE, tag: ANY_TAG, bytes: 0, error: 0, is_cancelled: false }
    }

    pub fn of_outcome(outcome: Outcome) -> Self {
        Self { error: outcome.err().unwrap_or(0), ..Self::empty() }
    }

    /// An access to a file.
    pub fn of_bytes(bytes: usize) -> Self {
        Self { bytes, ..Self::empty() }
    }

    /// What `ask` has the host say of a generalized request, through the program's functions.
    #[cold]
    pub fn of_generalized(ask: impl FnOnce(*mut MPI_Status) -> c_int) -> Self {
        // SAFETY: a status is plain data, and the pointers are to live locals.
        unsafe {
            let status: &mut MPI_Status = &mut std::mem::zeroed();
            expected(Self::empty().write(status));
            let error = quietly(|| checked(amid_call(|| ask(status)))).err().unwrap_or(0);
            let bytes =
                expected(out::<MPI_Count>(|bytes| ffi::PMPI_Get_elements_x(status, BYTE, bytes)))
                    as usize;
            let is_cancelled =
                expected(out::<c_int>(|flag| ffi::PMPI_Test_cancelled(status, flag))) != 0;
            Self { source: status.MPI_SOURCE, tag: status.MPI_TAG, bytes, error, is_cancelled }
        }
    }

    pub fn of_nobody() -> Self {
        Self { source: PROC_NULL, ..Self::empty() }
    }

    /// A message, of which at most `room` bytes are received.
    #[inline(always)]
    pub fn of(status: MessageStatus, on: &Communicator, room: usize) -> Self {
        let source = on.comm.peers().position_of(status.from).map_or(UNDEFINED, |at| at as c_int);
        let error = if status.len > room { ERR_TRUNCATE } else { 0 };
        Self {
            source,
            tag: status.tag.0 as c_int,
            bytes: status.len.min(room),
            error,
            is_cancelled: false,
        }
    }

    /// Only an empty status has its error field set.
    ///
    /// # Safety
    /// `status` can be written, or is `MPI_STATUS_IGNORE`.
    #[inline(always)]
    pub unsafe fn write(&self, status: *mut MPI_Status) -> Outcome {
        if status.cast() != STATUS_IGNORE {
            // SAFETY: a status that is not ignored can be written.
            unsafe {
                ((*status).MPI_SOURCE, (*status).MPI_TAG) = (self.source, self.tag);
                if self.source == ANY_SOURCE {
                    (*status).MPI_ERROR = self.error;
                }
                expect_success(ffi::PMPI_Status_set_elements_x(
                    status,
                    BYTE,
                    self.bytes as MPI_Count,
                ));
                expect_success(ffi::PMPI_Status_set_cancelled(status, self.is_cancelled.into()));
            }
        }
        checked(self.error)
    }
}

pub enum Operation {
    Done(Done),
    Send(Sent),
    /// Straight into the program's buffer, which has so many bytes.
    ReceiveInPlace(Receive, usize, Rc<Communicator>),
    ReceiveAndUnpack(Receive, Box<Data>, Rc<Communicator>),
    Collective(Spawned<Outcome>),
    Access(Rc<Win>, Completion),
    /// A send, and a receive.
    Exchange(Box<(Sent, Operation)>),
    /// A send whose partitions with these numbers are not yet ready.
    Partitions(BTreeSet<c_int>, StartOperation),
    /// The host's own request, and whether the program has completed it.
    Generalized(MPI_Request, bool),
}

impl Operation {
    pub fn receive(mut receive: Receive, mut data: Data, on: Rc<Communicator>) -> Self {
        let Some(bytes) = data.in_place() else {
            return Self::ReceiveAndUnpack(receive, Box::new(data), on);
        };
        // SAFETY: MPI has the buffer until the receive is complete or cancelled.
        unsafe { receive.direct_to(&on.comm.endpoint, bytes) };
        Self::ReceiveInPlace(receive, bytes.len(), on)
    }

    /// Poll it in a wait or a test.
    pub fn poll(&mut self, endpoint: &Endpoint) -> Option<Done> {
        let done = match self {
            Self::Done(done) => Some(*done),
            Self::Send(sent) => {
                sent.poll(endpoint).map(|is_cancelled| Done { is_cancelled, ..Done::empty() })
            }
            Self::ReceiveInPlace(receive, room, on) => {
                receive.poll(endpoint).map(|status| Done::of(status, on, *room))
            }
            Self::ReceiveAndUnpack(receive, data, on) => {
                let (status, bytes) = receive.poll_whole(endpoint)?;
                data.unpack(&bytes[..bytes.len().min(data.size())]);
                Some(Done::of(status, on, data.size()))
            }
            Self::Collective(spawned) => spawned.take().map(Done::of_outcome),
            Self::Access(win, completion) => win.window.poll(*completion).map(|()| Done::empty()),
            Self::Exchange(both) => both.0.poll(endpoint).and(both.1.poll(endpoint)),
            Self::Partitions(..) => None,
            Self::Generalized(_, is_complete) => return is_complete.then(Done::empty),
        }?;
        *self = Self::Done(done);
        Some(done)
    }

    pub fn cancel(&mut self, endpoint: &Endpoint) {
        match self {
            Self::ReceiveInPlace(receive, ..) | Self::ReceiveAndUnpack(receive, ..)
                if receive.cancel(endpoint) =>
            {
                *self = Self::Done(Done { is_cancelled: true, ..Done::empty() });
            }
            Self::Send(sent) => sent.cancel(endpoint),
            _ => {}
        }
    }
}

/// Begins a persistent request's operation.
pub type StartOperation = Rc<dyn Fn() -> Operation>;

pub struct Request {
    /// Whose error handler it has.
    pub comm: MPI_Comm,
    /// `None` while a persistent one is inactive.
    pub operation: Option<Operation>,
    pub start: Option<StartOperation>,
}

impl Request {
    #[inline(always)]
    fn of(comm: MPI_Comm, operation: Operation) -> Self {
        Self { comm, operation: Some(operation), start: None }
    }
}

/// Open MPI's Fortran bindings look into a request, so each is a real one that is never started.
pub struct Requests {
    endpoint: Rc<Endpoint>,
    /// Each handle that has been made, with its request while the program has it.
    slots: RefCell<Vec<(MPI_Request, Option<Request>)>>,
    unused: RefCell<Vec<usize>>,
    /// Those that have had a generalized request, and have no handle now.
    vacant: RefCell<Vec<usize>>,
    /// The slots by their handles, and the one that was filled last.
    places: RefCell<AHashMap<usize, usize>>,
    newest: Cell<usize>,
    /// Stands for every send that was complete at once, as one does in the host's MPI.
    sent: MPI_Request,
    messages: RefCell<AHashMap<usize, (Receive, Rc<Communicator>)>>,
    unused_messages: RefCell<Vec<MPI_Message>>,
    /// The communicator of the last request that failed.
    pub culprit: Cell<MPI_Comm>,
    /// Each persistent collective has a reference.
    pub operator_users: Rc<()>,
    /// How many partitioned sends, or receives, have been made for each route.
    pub channels: RefCell<AHashMap<(u64, bool), u64>>,
}

impl Requests {
    pub fn new(endpoint: Rc<Endpoint>) -> Self {
        let (slots, unused, places, newest, messages, unused_messages) = Default::default();
        let (vacant, operator_users, channels) = Default::default();
        let (sent, culprit) = (REQUEST_NULL, COMM_WORLD.into());
        let mut own = Self {
            endpoint,
            slots,
            unused,
            places,
            newest,
            sent,
            messages,
            unused_messages,
            culprit,
            vacant,
            operator_users,
            channels,
        };
        own.sent = own.insert(|| Request::of(COMM_WORLD, Operation::Done(Done::empty())));
        own
    }

    #[cold]
    fn add_slot(&self) -> usize {
        // SAFETY: the receive has no buffer, and the pointer is to a live local.
        let handle = expected(unsafe {
            out(|handle| ffi::PMPI_Recv_init(ptr::null_mut(), 0, BYTE, 0, 0, blank(), handle))
        });
        let slots = &mut *self.slots.borrow_mut();
        self.places.borrow_mut().insert(handle.key(), slots.len());
        slots.push((handle, None));
        slots.len() - 1
    }

    /// The request is made once it has its slot, since to move it there would stall the processor.
    #[inline(always)]
    fn insert(&self, request: impl FnOnce() -> Request) -> MPI_Request {
        let unused = self.unused.borrow_mut().pop();
        self.newest.set(unused.unwrap_or_else(|| self.add_slot()));
        let (handle, slot) = &mut self.slots.borrow_mut()[self.newest.get()];
        assert!(slot.is_none(), "a handle has one request at a time");
        std::mem::forget(slot.replace(request()));
        *handle
    }

    #[inline(always)]
    fn place_of(&self, handle: MPI_Request) -> Option<usize> {
        match self.slots.borrow()[self.newest.get()].0 == handle {
            true => Some(self.newest.get()),
            false => self.places.borrow().get(&handle.key()).copied(),
        }
    }

    #[inline(always)]
    pub fn add(&self, comm: MPI_Comm, operation: Operation) -> MPI_Request {
        self.add_with(comm, || operation)
    }

    /// `begin` must not use any request.
    #[inline(always)]
    pub fn add_with(&self, comm: MPI_Comm, begin: impl FnOnce() -> Operation) -> MPI_Request {
        self.endpoint.add_unfinished(1);
        self.insert(
            #[inline(always)]
            || Request::of(comm, begin()),
        )
    }

    #[inline(always)]
    pub fn add_send(&self, comm: MPI_Comm, sent: Sent) -> MPI_Request {
        if !sent.is_complete() {
            return self.add(comm, Operation::Send(sent));
        }
        self.endpoint.add_unfinished(1);
        self.sent
    }

    /// The handle is that of a generalized request which the host has just made.
    pub fn adopt(&self, handle: MPI_Request) {
        let slots = &mut *self.slots.borrow_mut();
        let place = self.vacant.borrow_mut().pop().unwrap_or(slots.len());
        slots.resize_with(slots.len().max(place + 1), || (REQUEST_NULL, None));
        slots[place] =
            (handle, Some(Request::of(COMM_WORLD, Operation::Generalized(handle, false))));
        self.places.borrow_mut().insert(handle.key(), place);
        self.endpoint.add_unfinished(1);
    }

    /// For a generalized request: whether the program has completed it.
    pub fn generalized(&self, handle: MPI_Request) -> Option<bool> {
        let state = |request: &mut Request| match request.operation {
            Some(Operation::Generalized(_, is_complete)) => Some(is_complete),
            _ => None,
        };
        self.with(handle, state).ok().flatten()
    }

    pub fn add_persistent(&self, comm: MPI_Comm, start: StartOperation) -> MPI_Request {
        self.insert(|| Request { comm, operation: None, start: Some(start) })
    }

    pub fn with<T>(&self, handle: MPI_Request, work: impl FnOnce(&mut Request) -> T) -> Outcome<T> {
        let place = self.place_of(handle).ok_or(ERR_REQUEST)?;
        self.slots.borrow_mut()[place].1.as_mut().map(work).ok_or(ERR_REQUEST)
    }

    pub fn start(&self, handle: MPI_Request) -> Outcome {
        self.with(handle, |request| {
            let start = request.start.as_ref().filter(|_| request.operation.is_none());
            request.operation = Some(start.ok_or(ERR_REQUEST)?());
            self.endpoint.add_unfinished(1);
            Ok(())
        })?
    }

    pub fn is_active(&self, handle: MPI_Request) -> bool {
        self.with(handle, |request| request.operation.is_some()) == Ok(true)
    }

    /// A request that is null or inactive is done. Poll it in a wait or a test.
    #[inline]
    pub fn poll(&self, handle: MPI_Request) -> Option<Done> {
        let poll =
            |request: &mut Request| request.operation.as_mut().map(|it| it.poll(&self.endpoint));
        self.with(handle, poll).ok().flatten().unwrap_or(Some(Done::empty()))
    }

    /// Waits until a request is done, and ends it. One that is null or inactive is done.
    #[inline(always)]
    pub fn finish(&self, handle: &mut MPI_Request) -> Done {
        if turns::are_taken() {
            self.await_in_place(*handle);
        }
        let Some((operation, comm)) = self.end(handle, false) else { return Done::empty() };
        let done = match operation {
            Operation::ReceiveInPlace(mut receive, room, on) => {
                let status = self.endpoint.wait(
                    #[inline(always)]
                    || receive.poll(&self.endpoint),
                );
                Done::of(status, &on, room)
            }
            Operation::Generalized(mut own, true) => {
                let request = &raw mut own;
                // SAFETY: it is the host's, and is complete.
                Done::of_generalized(|status| unsafe {
                    next!("PMPI_Wait", (request: *mut MPI_Request, status: *mut MPI_Status) -> c_int)
                })
            }
            mut other => self.endpoint.wait(|| other.poll(&self.endpoint)),
        };
        if done.error != 0 {
            self.culprit.set(comm);
        }
        done
    }

    /// Another thread may cancel or complete it meanwhile.
    #[inline(never)]
    fn await_in_place(&self, handle: MPI_Request) {
        self.endpoint.wait(|| self.poll(handle));
    }

    /// Frees a request. Returns its operation, if that may still be under way.
    pub fn remove(&self, handle: &mut MPI_Request) -> Option<Operation> {
        self.end(handle, true).map(|(operation, _)| operation)
    }

    /// Takes a request's operation, and frees the request unless it is persistent and not `is_freed`.
    #[inline(always)]
    fn end(&self, handle: &mut MPI_Request, is_freed: bool) -> Option<(Operation, MPI_Comm)> {
        if *handle == self.sent {
            *handle = REQUEST_NULL;
            self.endpoint.add_unfinished(-1);
            return None;
        }
        let place = self.place_of(*handle)?;
        let (own, slot) = &mut self.slots.borrow_mut()[place];
        let request = slot.as_mut()?;
        let (operation, comm) = (request.operation.take(), request.comm);
        if let Some(Operation::Generalized(..)) = operation {
            self.places.borrow_mut().remove(&own.key());
            (*own, *slot, *handle) = (REQUEST_NULL, None, REQUEST_NULL);
            self.vacant.borrow_mut().push(place);
        } else if is_freed || request.start.is_none() {
            (*slot, *handle) = (None, REQUEST_NULL);
            self.unused.borrow_mut().push(place);
        }
        self.endpoint.add_unfinished(-isize::from(operation.is_some()));
        Some((operation?, comm))
    }

    pub fn add_message(&self, receive: Receive, on: Rc<Communicator>) -> MPI_Message {
        // SAFETY: the message has no buffer, and is never received.
        let handle = self.unused_messages.borrow_mut().pop().unwrap_or_else(|| unsafe {
            let mut sent =
                expected(out(|sent| ffi::PMPI_Isend(ptr::null(), 0, BYTE, 0, 0, blank(), sent)));
            expect_success(ffi::PMPI_Request_free(&mut sent));
            expected(out(|handle| ffi::PMPI_Mprobe(0, 0, blank(), handle, STATUS_IGNORE.cast())))
        });
        self.messages.borrow_mut().insert(handle.key(), (receive, on));
        handle
    }

    /// The receive of a matched message, and its communicator's handle.
    pub fn receive_message(
        &self,
        handle: &mut MPI_Message,
        data: Data,
    ) -> Outcome<(MPI_Comm, Operation)> {
        let handle = std::mem::replace(handle, MESSAGE_NULL);
        if handle == MESSAGE_NO_PROC {
            return Ok((COMM_WORLD, Operation::Done(Done::of_nobody())));
        }
        let (receive, on) = self.messages.borrow_mut().remove(&handle.key()).ok_or(ERR_REQUEST)?;
        self.unused_messages.borrow_mut().push(handle);
        Ok((on.handle, Operation::receive(receive, data, on)))
    }
}
