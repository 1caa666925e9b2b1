//! Sends, receives and probes.

use std::ffi::{c_int, c_void};
use std::ptr::slice_from_raw_parts_mut;
use std::rc::Rc;

use ftcore::Rank;
use ftcore::messaging::{Memory, Mode, Sent, Tag};

use crate::communicator::{Communicator, tag_of};
use crate::data::Data;
use crate::host::*;
use crate::layer::Layer;
use crate::request::{Done, Operation};
use crate::shape::plain_size;

type Pattern = Option<(Option<Rank>, Option<Tag>)>;

/// The bytes of a buffer of a predefined type with no gaps, as most are. `None` for any other.
#[inline(always)]
fn plain_bytes(
    buffer: *const c_void,
    count: impl Number,
    datatype: MPI_Datatype,
) -> Option<*mut [u8]> {
    let size = plain_size(datatype).filter(|_| (1..1 << 48).contains(&count.get()))?;
    Some(slice_from_raw_parts_mut(buffer.cast_mut().cast(), count.get() as usize * size))
}

#[inline(always)]
fn send_bytes(on: &Communicator, bytes: &[u8], (to, tag): (Option<Rank>, Tag), mode: Mode) -> Sent {
    to.map_or(Sent::COMPLETE, |to| {
        on.comm.endpoint.send(to, (on.comm.context, tag), [bytes, &[]], mode)
    })
}

#[inline(never)]
pub(super) fn send(on: &Communicator, data: &Data, to: (Option<Rank>, Tag), mode: Mode) -> Sent {
    if to.0.is_none() { Sent::COMPLETE } else { send_bytes(on, &data.packed(), to, mode) }
}

#[inline(never)]
pub(super) fn receive(on: Rc<Communicator>, data: Data, pattern: Pattern) -> Operation {
    let Some((from, tag)) = pattern else { return Operation::Done(Done::of_nobody()) };
    Operation::receive(on.comm.endpoint.post(on.comm.context, from, tag), data, on)
}

/// The message is copied before the receive is posted, so the two may have one buffer.
#[inline(always)]
fn exchange(
    on: Rc<Communicator>,
    (out, to): (Data, (c_int, c_int)),
    (data, from): (Data, (c_int, c_int)),
) -> Outcome<(Sent, Operation)> {
    let (to, from) = ((on.peer(to.0)?, tag_of(to.1)?), on.pattern(from.0, from.1)?);
    Ok((send(&on, &out, to, Mode::Standard), receive(on, data, from)))
}

impl Layer {
    /// # Safety
    /// The buffer has this many elements.
    #[inline(always)]
    unsafe fn start_send(
        &self,
        (buffer, count, datatype): (*const c_void, impl Number, MPI_Datatype),
        (dest, tag, comm): (c_int, c_int, MPI_Comm),
        mode: Mode,
    ) -> Outcome<Sent> {
        let on = self.communicators.get(comm)?;
        let to = (on.peer(dest)?, tag_of(tag)?);
        // SAFETY: the condition above.
        Ok(unsafe {
            match plain_bytes(buffer, count, datatype) {
                Some(bytes) => send_bytes(&on, &*bytes, to, mode),
                None => send(&on, &Data::new(buffer, count, datatype)?, to, mode),
            }
        })
    }

    #[inline(always)]
    fn complete_send(&self, sent: Sent) {
        if !sent.is_complete() {
            self.complete(Operation::Send(sent));
        }
    }

    #[inline(never)]
    fn complete(&self, mut operation: Operation) -> Done {
        self.endpoint.wait(|| operation.poll(&self.endpoint))
    }

    /// What a probe finds, if anything, and with `is_matched` the message's handle.
    fn probe(
        &self,
        (comm, source, tag): (MPI_Comm, c_int, c_int),
        waits: bool,
        is_matched: bool,
    ) -> Outcome<Option<(Done, MPI_Message)>> {
        let on = self.communicators.get(comm)?;
        let Some((from, tag)) = on.pattern(source, tag)? else {
            return Ok(Some((Done::of_nobody(), MESSAGE_NO_PROC)));
        };
        let (endpoint, context) = (&self.endpoint, on.comm.context);
        let look = || endpoint.probe(context, from, tag);
        let found = if waits { Some(endpoint.wait(look)) } else { endpoint.test(look) };
        Ok(found.map(|found| {
            let done = Done::of(found, &on, usize::MAX);
            let receive =
                is_matched.then(|| endpoint.post(context, Some(found.from), Some(found.tag)));
            (done, receive.map_or(MESSAGE_NULL, |receive| self.requests.add_message(receive, on)))
        }))
    }
}

macro_rules! sends {
    ($(fn $blocking:ident / $immediate:ident / $persistent:ident: $mode:expr;)*) => {$(calls! {
        carried fn $blocking + "_c"(buf: *const c_void, count: Count, datatype: MPI_Datatype, dest: c_int, tag: c_int, comm: MPI_Comm) on comm, |layer| {
            layer.complete_send(layer.start_send((buf, count, datatype), (dest, tag, comm), $mode)?);
            Ok(())
        } => passing |tally, host| {
            tally.sends(dest);
            host()
        }

        carried fn $immediate + "_c"(buf: *const c_void, count: Count, datatype: MPI_Datatype, dest: c_int, tag: c_int, comm: MPI_Comm, request: *mut MPI_Request) on comm, |layer| {
            let sent = layer.start_send((buf, count, datatype), (dest, tag, comm), $mode)?;
            *request = layer.requests.add_send(comm, sent);
            Ok(())
        } => passing |tally, host| {
            tally.sends(dest);
            tally.begins(request, host)
        }

        local fn $persistent + "_c"(buf: *const c_void, count: Count, datatype: MPI_Datatype, dest: c_int, tag: c_int, comm: MPI_Comm, request: *mut MPI_Request) on comm, |layer| {
            let on = layer.communicators.get(comm)?;
            let (data, to) = (Data::new(buf, count, datatype)?, (on.peer(dest)?, tag_of(tag)?));
            *request = layer.requests.add_persistent(comm, Rc::new(move || Operation::Send(send(&on, &data, to, $mode))));
            Ok(())
        } => passing |tally, host| {
            tally.prepares(request, (1, dest), host)
        }
    })*};
}

sends! {
    fn MPI_Send / MPI_Isend / MPI_Send_init: Mode::Standard;
    fn MPI_Rsend / MPI_Irsend / MPI_Rsend_init: Mode::Standard;
    fn MPI_Ssend / MPI_Issend / MPI_Ssend_init: Mode::Synchronous;
    fn MPI_Bsend / MPI_Ibsend / MPI_Bsend_init: Mode::Buffered;
}

calls! {
    carried fn MPI_Recv + "_c"(
        buf: *mut c_void, count: Count, datatype: MPI_Datatype, source: c_int, tag: c_int, comm: MPI_Comm,
        status: *mut MPI_Status,
    ) on comm, |layer| {
        let on = layer.communicators.get(comm)?;
        let pattern = on.pattern(source, tag)?;
        match pattern.zip(plain_bytes(buf, count, datatype)) {
            Some(((from, tag), bytes)) => {
                let got = layer.endpoint.receive(on.comm.context, from, tag, &mut *bytes);
                Done::of(got, &on, bytes.len()).write(status)
            }
            None => layer.complete(receive(on, Data::new(buf, count, datatype)?, pattern)).write(status),
        }
    } => passing |tally, host| {
        tally.receives(source);
        host()
    }

    carried fn MPI_Irecv + "_c"(
        buf: *mut c_void, count: Count, datatype: MPI_Datatype, source: c_int, tag: c_int, comm: MPI_Comm,
        request: *mut MPI_Request,
    ) on comm, |layer| {
        let on = layer.communicators.get(comm)?;
        let pattern = on.pattern(source, tag)?;
        *request = match pattern.zip(plain_bytes(buf, count, datatype)) {
            Some(((from, tag), bytes)) => layer.requests.add_with(comm, #[inline(always)] || {
                let posted = layer.endpoint.post_into(on.comm.context, from, tag, &mut *bytes);
                Operation::ReceiveInPlace(posted, bytes.len(), on)
            }),
            None => layer.requests.add(comm, receive(on, Data::new(buf, count, datatype)?, pattern)),
        };
        Ok(())
    } => passing |tally, host| {
        tally.receives(source);
        tally.begins(request, host)
    }

    local fn MPI_Recv_init + "_c"(
        buf: *mut c_void, count: Count, datatype: MPI_Datatype, source: c_int, tag: c_int, comm: MPI_Comm,
        request: *mut MPI_Request,
    ) on comm, |layer| {
        let on = layer.communicators.get(comm)?;
        let (data, pattern) = (Data::new(buf, count, datatype)?, on.pattern(source, tag)?);
        let start = move || receive(on.clone(), data.clone(), pattern);
        *request = layer.requests.add_persistent(comm, Rc::new(start));
        Ok(())
    } => passing |tally, host| {
        tally.prepares(request, (-1, source), host)
    }

    carried fn MPI_Probe(source: c_int, tag: c_int, comm: MPI_Comm, status: *mut MPI_Status) on comm, |layer| {
        layer.probe((comm, source, tag), true, false)?.map_or(Ok(()), |(done, _)| done.write(status))
    }

    carried fn MPI_Iprobe(source: c_int, tag: c_int, comm: MPI_Comm, flag: *mut c_int, status: *mut MPI_Status) on comm, |layer| {
        let found = layer.probe((comm, source, tag), false, false)?;
        *flag = found.is_some().into();
        found.map_or(Ok(()), |(done, _)| done.write(status))
    }

    carried fn MPI_Mprobe(
        source: c_int, tag: c_int, comm: MPI_Comm, message: *mut MPI_Message, status: *mut MPI_Status,
    ) on comm, |layer| {
        let (done, handle) = layer.probe((comm, source, tag), true, true)?.ok_or(ERR_OTHER)?;
        *message = handle;
        done.write(status)
    }

    carried fn MPI_Improbe(
        source: c_int, tag: c_int, comm: MPI_Comm, flag: *mut c_int, message: *mut MPI_Message, status: *mut MPI_Status,
    ) on comm, |layer| {
        let found = layer.probe((comm, source, tag), false, true)?;
        (*flag, *message) = (found.is_some().into(), found.map_or(MESSAGE_NULL, |(_, handle)| handle));
        found.map_or(Ok(()), |(done, _)| done.write(status))
    }

    carried fn MPI_Mrecv + "_c"(
        buf: *mut c_void, count: Count, datatype: MPI_Datatype, message: *mut MPI_Message, status: *mut MPI_Status,
    ) on &layer.requests.culprit, |layer| {
        let (comm, operation) = layer.requests.receive_message(&mut *message, Data::new(buf, count, datatype)?)?;
        layer.requests.culprit.set(comm);
        layer.complete(operation).write(status)
    } => passing |tally, host| {
        tally.receives(if *message == MESSAGE_NO_PROC { PROC_NULL } else { ANY_SOURCE });
        host()
    }

    carried fn MPI_Imrecv + "_c"(
        buf: *mut c_void, count: Count, datatype: MPI_Datatype, message: *mut MPI_Message, request: *mut MPI_Request,
    ) on COMM_WORLD, |layer| {
        let (comm, operation) = layer.requests.receive_message(&mut *message, Data::new(buf, count, datatype)?)?;
        *request = layer.requests.add(comm, operation);
        Ok(())
    } => passing |tally, host| {
        tally.receives(if *message == MESSAGE_NO_PROC { PROC_NULL } else { ANY_SOURCE });
        tally.begins(request, host)
    }
}

/// Defines a send with a receive, and its non-blocking form. The body gives what is sent, and what is received.
macro_rules! exchanges {
    ($(fn $blocking:ident / $immediate:ident($($argument:ident: $type:ty),* $(,)?) |$dest:ident, $source:ident| $body:block)*) => {$(calls! {
        carried fn $blocking + "_c"($($argument: $type,)* comm: MPI_Comm, status: *mut MPI_Status) on comm, |layer| {
            let (out, back) = $body;
            let (sent, receive) = exchange(layer.communicators.get(comm)?, out, back)?;
            let done = layer.complete(receive);
            layer.complete_send(sent);
            done.write(status)
        } => passing |tally, host| {
            tally.sends($dest);
            tally.receives($source);
            host()
        }

        carried fn $immediate + "_c"($($argument: $type,)* comm: MPI_Comm, request: *mut MPI_Request) on comm, |layer| {
            let (out, back) = $body;
            let both = exchange(layer.communicators.get(comm)?, out, back)?;
            *request = layer.requests.add(comm, Operation::Exchange(Box::new(both)));
            Ok(())
        } => passing |tally, host| {
            tally.sends($dest);
            tally.receives($source);
            tally.begins(request, host)
        }
    })*};
}

exchanges! {
    fn MPI_Sendrecv / MPI_Isendrecv(
        sendbuf: *const c_void, sendcount: Count, sendtype: MPI_Datatype, dest: c_int, sendtag: c_int,
        recvbuf: *mut c_void, recvcount: Count, recvtype: MPI_Datatype, source: c_int, recvtag: c_int,
    ) |dest, source| {
        let out = (Data::new(sendbuf, sendcount, sendtype)?, (dest, sendtag));
        (out, (Data::new(recvbuf, recvcount, recvtype)?, (source, recvtag)))
    }

    fn MPI_Sendrecv_replace / MPI_Isendrecv_replace(
        buf: *mut c_void, count: Count, datatype: MPI_Datatype, dest: c_int, sendtag: c_int, source: c_int, recvtag: c_int,
    ) |dest, source| {
        let data = Data::new(buf, count, datatype)?;
        ((data.clone(), (dest, sendtag)), (data, (source, recvtag)))
    }
}
