//! Collectives over all ranks. Buffers may lie in a window, so they are copied before the wait and
//! written after it. The two of a call may therefore be the same.

use std::ffi::{c_int, c_void};

use ftcore::{Error, Group, Rank, Result, Step};

use crate::arguments::{self, ProgramBytes, bytes, is_in_place, named, with_datatype};
use crate::boundary::waiting_call;
use crate::constants::*;
use crate::context::Context;

/// A buffer, a count and a datatype, as the program gave them.
type Message = (*const c_void, c_int, ftcore_datatype);

/// A receive buffer with an equal block for each rank.
#[derive(Clone, Copy)]
struct Blocks {
    span: ProgramBytes,
    block: usize,
}

impl Blocks {
    /// # Safety
    /// `recvbuf` is null, or valid for writing `recvcount` elements for each of the `ranks`.
    unsafe fn new((recvbuf, recvcount, recvtype): Message, ranks: usize) -> Result<Self> {
        let block = bytes(named!(recvcount), named!(recvtype))?;
        // SAFETY: `recvbuf` has a block for each rank.
        Ok(Self { span: unsafe { ProgramBytes::new(named!(recvbuf), block * ranks) }?, block })
    }

    fn of(self, rank: usize) -> ProgramBytes {
        self.span.part(rank * self.block, self.block)
    }

    fn fill(self, parts: &[Vec<u8>]) -> Result<()> {
        for (rank, part) in parts.iter().enumerate() {
            let (sent, room) = (part.len(), self.block);
            if sent != room {
                return Err(Error::program(format!(
                    "rank {rank}'s sendcount makes {sent} bytes, but recvcount makes {room}"
                )));
            }
            self.of(rank).fill(part);
        }
        Ok(())
    }
}

impl Context {
    fn collective<T>(&mut self, call: impl FnOnce(&mut Step, &Group) -> Result<T>) -> Result<T> {
        self.wait(|_| false, |step| call(step, &Group::all()))
    }

    /// Reduces at `root`, or at every rank if there is none.
    ///
    /// # Safety
    /// Each buffer that this rank uses is null, `FTCORE_IN_PLACE`, or valid for `count` elements.
    unsafe fn reduce(
        &mut self,
        (sendbuf, count, datatype): Message,
        recvbuf: *const c_void,
        op: ftcore_op,
        root: Option<Rank>,
    ) -> Result<()> {
        let (len, op) = (bytes(named!(count), named!(datatype))?, arguments::op(op, datatype)?);
        // SAFETY: each buffer that is used has `count` elements, which make `len` bytes.
        let span = |buffer| unsafe { ProgramBytes::new(buffer, len) };
        let receives = root.is_none_or(|root| root == self.rank);
        let result = receives.then(|| span(named!(recvbuf))).transpose()?;
        let own =
            result.filter(|_| is_in_place(sendbuf)).map_or_else(|| span(named!(sendbuf)), Ok)?;
        with_datatype!(named!(datatype), T => {
            let mut values = own.to_vec::<T>();
            self.collective(|step, all| match root {
                Some(root) => step.reduce(all, root, &mut values, op),
                None => step.all_reduce(all, &mut values, op),
            })?;
            result.into_iter().for_each(|result| result.fill(&values));
            Ok(())
        })
    }

    /// Gathers at `root`, or at every rank if there is none.
    ///
    /// # Safety
    /// `send` has its count of elements, unless it is `FTCORE_IN_PLACE`. On a rank that receives,
    /// `receive` has its count for each rank.
    unsafe fn gather(&mut self, send: Message, receive: Message, root: Option<Rank>) -> Result<()> {
        let (sendbuf, sendcount, sendtype) = send;
        let receives = root.is_none_or(|root| root == self.rank);
        // SAFETY: this rank receives, so `receive` has a block for each rank.
        let result = receives.then(|| unsafe { Blocks::new(receive, self.ranks) }).transpose()?;
        let own = match result.filter(|_| is_in_place(sendbuf)) {
            Some(result) => result.of(self.rank.index()),
            None => {
                let len = bytes(named!(sendcount), named!(sendtype))?;
                // SAFETY: `sendbuf` has `sendcount` elements.
                unsafe { ProgramBytes::new(named!(sendbuf), len) }?
            }
        };
        let data = own.to_vec::<u8>();
        let parts = self.collective(|step, all| match root {
            Some(root) => step.gather(all, root, &data),
            None => step.all_gather(all, &data),
        })?;
        result.map_or(Ok(()), |result| result.fill(&parts))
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
        let root = arguments::rank(named!(root), context.ranks)?;
        // SAFETY: `buffer` has `count` elements.
        let buffer = unsafe {
            ProgramBytes::new(("buffer", buffer), bytes(named!(count), named!(datatype))?)
        }?;
        let mut data = buffer.to_vec::<u8>();
        context.collective(|step, all| step.broadcast(all, root, &mut data))?;
        if root != context.rank {
            buffer.fill(&data);
        }
        Ok(())
    })
}

/// `MPI_Reduce`, with a fixed order of arithmetic.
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
        let root = arguments::rank(named!(root), context.ranks)?;
        // SAFETY: both buffers have `count` elements, on each rank that uses them.
        unsafe { context.reduce((sendbuf, count, datatype), recvbuf, op, Some(root)) }
    })
}

/// `MPI_Allreduce`, with a fixed order of arithmetic.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ftcore_allreduce(
    sendbuf: *const c_void,
    recvbuf: *mut c_void,
    count: c_int,
    datatype: ftcore_datatype,
    op: ftcore_op,
) -> c_int {
    waiting_call("ftcore_allreduce", |context| {
        // SAFETY: both buffers have `count` elements, on each rank that uses them.
        unsafe { context.reduce((sendbuf, count, datatype), recvbuf, op, None) }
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
        let root = Some(arguments::rank(named!(root), context.ranks)?);
        // SAFETY: `sendbuf` has `sendcount` elements, and `recvbuf` has `recvcount` for each rank
        // where it is used.
        unsafe {
            context.gather((sendbuf, sendcount, sendtype), (recvbuf, recvcount, recvtype), root)
        }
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
        // SAFETY: `sendbuf` has `sendcount` elements, and `recvbuf` has `recvcount` for each rank
        // where it is used.
        unsafe {
            context.gather((sendbuf, sendcount, sendtype), (recvbuf, recvcount, recvtype), None)
        }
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
        // SAFETY: `recvbuf` has `recvcount` elements for each rank.
        let result = unsafe { Blocks::new((recvbuf, recvcount, recvtype), context.ranks) }?;
        let mut own = result;
        if !is_in_place(sendbuf) {
            let block = bytes(named!(sendcount), named!(sendtype))?;
            // SAFETY: `sendbuf` has `sendcount` elements for each rank.
            let span = unsafe { ProgramBytes::new(named!(sendbuf), block * context.ranks) }?;
            own = Blocks { span, block };
        }
        let parts: Vec<_> = (0..context.ranks).map(|rank| own.of(rank).to_vec::<u8>()).collect();
        result.fill(&context.collective(|step, all| step.all_to_all(all, &parts))?)
    })
}
