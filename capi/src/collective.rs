//! Collectives over all ranks. Buffers may lie in a window, so they are copied before the wait and
//! written after it. The two of a call may therefore be the same.

use std::ffi::{c_int, c_void};

use ftcore::{Group, Result, Step};

use crate::arguments::{self, Span, with_number};
use crate::boundary::waiting_call;
use crate::constants::*;
use crate::context::Context;

impl Context {
    fn collective<T>(&mut self, call: impl FnOnce(&mut Step, &Group) -> Result<T>) -> Result<T> {
        self.wait(|_| false, |step| call(step, &Group::all()))
    }

    /// `start` must be valid for `count` elements of each rank.
    unsafe fn of_all(
        &self,
        start: *const c_void,
        count: c_int,
        datatype: ftcore_datatype,
    ) -> Result<Span> {
        // SAFETY: the caller's promise.
        unsafe { Span::new(start, arguments::bytes(count, datatype)? * self.ranks) }
    }
}

/// `MPI_Barrier`.
#[unsafe(no_mangle)]
pub extern "C" fn ftcore_barrier() -> c_int {
    waiting_call("ftcore_barrier", |context| context.collective(|step, all| step.barrier(all)))
}

/// `MPI_Bcast`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_bcast(
    buffer: *mut c_void,
    count: c_int,
    datatype: ftcore_datatype,
    root: c_int,
) -> c_int {
    waiting_call("ftcore_bcast", |context| {
        // SAFETY: the caller's promise.
        let buffer = unsafe { Span::of(buffer, count, datatype) }?;
        let (root, mut data) = (arguments::rank(root)?, buffer.bytes().to_vec());
        context.collective(|step, all| step.broadcast(all, root, &mut data))?;
        if root == context.rank { Ok(()) } else { buffer.fill(&data) }
    })
}

/// `MPI_Reduce`, with a fixed order of arithmetic. `sendbuf` may be `recvbuf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_reduce(
    sendbuf: *const c_void,
    recvbuf: *mut c_void,
    count: c_int,
    datatype: ftcore_datatype,
    op: ftcore_op,
    root: c_int,
) -> c_int {
    waiting_call("ftcore_reduce", |context| {
        // SAFETY: the caller's promise.
        let span = |start| unsafe { Span::of(start, count, datatype) };
        let (root, op) = (arguments::rank(root)?, arguments::op(op)?);
        with_number!(datatype, T => {
            let mut values = span(sendbuf)?.elements::<T>().into_owned();
            context.collective(|step, all| step.reduce(all, root, &mut values, op))?;
            if root == context.rank { span(recvbuf)?.fill(&values) } else { Ok(()) }
        })
    })
}

/// `MPI_Allreduce`, with a fixed order of arithmetic. `sendbuf` may be `recvbuf`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_allreduce(
    sendbuf: *const c_void,
    recvbuf: *mut c_void,
    count: c_int,
    datatype: ftcore_datatype,
    op: ftcore_op,
) -> c_int {
    waiting_call("ftcore_allreduce", |context| {
        // SAFETY: the caller's promise.
        let span = |start| unsafe { Span::of(start, count, datatype) };
        let op = arguments::op(op)?;
        with_number!(datatype, T => {
            let mut values = span(sendbuf)?.elements::<T>().into_owned();
            context.collective(|step, all| step.all_reduce(all, &mut values, op))?;
            span(recvbuf)?.fill(&values)
        })
    })
}

/// `MPI_Gather`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_gather(
    sendbuf: *const c_void,
    sendcount: c_int,
    sendtype: ftcore_datatype,
    recvbuf: *mut c_void,
    recvcount: c_int,
    recvtype: ftcore_datatype,
    root: c_int,
) -> c_int {
    waiting_call("ftcore_gather", |context| {
        // SAFETY: the caller's promise.
        let data = unsafe { Span::of(sendbuf, sendcount, sendtype) }?.bytes().to_vec();
        let root = arguments::rank(root)?;
        let parts = context.collective(|step, all| step.gather(all, root, &data))?;
        if root != context.rank {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { context.of_all(recvbuf, recvcount, recvtype) }?.fill(&parts.concat())
    })
}

/// `MPI_Allgather`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_allgather(
    sendbuf: *const c_void,
    sendcount: c_int,
    sendtype: ftcore_datatype,
    recvbuf: *mut c_void,
    recvcount: c_int,
    recvtype: ftcore_datatype,
) -> c_int {
    waiting_call("ftcore_allgather", |context| {
        // SAFETY: the caller's promise.
        let data = unsafe { Span::of(sendbuf, sendcount, sendtype) }?.bytes().to_vec();
        let parts = context.collective(|step, all| step.all_gather(all, &data))?;
        // SAFETY: the caller's promise.
        unsafe { context.of_all(recvbuf, recvcount, recvtype) }?.fill(&parts.concat())
    })
}

/// `MPI_Alltoall`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_alltoall(
    sendbuf: *const c_void,
    sendcount: c_int,
    sendtype: ftcore_datatype,
    recvbuf: *mut c_void,
    recvcount: c_int,
    recvtype: ftcore_datatype,
) -> c_int {
    waiting_call("ftcore_alltoall", |context| {
        // SAFETY: the caller's promise.
        let data = unsafe { context.of_all(sendbuf, sendcount, sendtype) }?;
        let each = data.len / context.ranks;
        let part = |rank| data.bytes()[rank * each..][..each].to_vec();
        let parts: Vec<_> = (0..context.ranks).map(part).collect();
        let parts = context.collective(|step, all| step.all_to_all(all, &parts))?;
        // SAFETY: the caller's promise.
        unsafe { context.of_all(recvbuf, recvcount, recvtype) }?.fill(&parts.concat())
    })
}
