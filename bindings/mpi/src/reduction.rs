//! The buffers and the operator of a reduction, as the packed bytes that the algorithms work on.

use std::borrow::Cow;
use std::ffi::c_void;

use ftcore::messaging::{Kernel, Memory, Operator};

use crate::data::Data;
use crate::host::*;
use crate::predefined::kernel_of;

/// One of our kernels, or else an operator that the host applies.
pub enum Reducer {
    Ours(Kernel),
    /// With elements of its type.
    Hosts(MPI_Op, Data),
}

impl Operator for Reducer {
    #[inline]
    fn element_size(&self) -> usize {
        match self {
            Self::Ours(kernel) => kernel.element_size(),
            Self::Hosts(_, elements) => elements.element_size(),
        }
    }

    #[inline]
    fn onto_right(&self, left: &[u8], right: &mut [u8]) {
        match self {
            Self::Ours(kernel) => kernel.onto_right(left, right),
            Self::Hosts(op, elements) => elements.reduce(*op, left, right),
        }
    }

    #[inline]
    fn onto_left(&self, left: &mut [u8], right: &[u8]) {
        match self {
            Self::Ours(kernel) => kernel.onto_left(left, right),
            Self::Hosts(..) => self.onto_left_by_copy(left, right),
        }
    }
}

/// What a reduction starts from, and where its result goes.
pub struct Reduction {
    pub own: Data,
    pub result: Data,
    pub op: Reducer,
}

impl Reduction {
    /// # Safety
    /// Each buffer that the call uses on this rank is valid for `count` elements until the call ends.
    #[inline]
    pub unsafe fn new(
        [sendbuf, recvbuf]: [*const c_void; 2],
        count: impl Number,
        datatype: MPI_Datatype,
        op: MPI_Op,
    ) -> Outcome<Self> {
        require(op != OP_NULL && op != REPLACE && op != NO_OP, ERR_OP)?;
        let kernel = if datatype == DATATYPE_NULL { None } else { kernel_of(op, datatype)? };
        // SAFETY: `recvbuf` has `count` elements for as long as this is used.
        let result = unsafe { Data::new(recvbuf, count, datatype) }?;
        // SAFETY: so has `sendbuf`, unless it is `MPI_IN_PLACE`.
        let own = unsafe { result.at(if is_in_place(sendbuf) { recvbuf } else { sendbuf }) };
        let op = kernel.map_or_else(|| Reducer::Hosts(op, result.clone()), Reducer::Ours);
        Ok(Self { own, result, op })
    }

    /// This rank's values, or `None` if they are in the bytes that come second, where the result goes.
    /// Those are the program's own if they lie as they travel. Else they are `staged`, which
    /// [`unstage`](Self::unstage) must then be given.
    #[inline]
    pub fn operands<'a>(
        &'a mut self,
        staged: &'a mut Option<Vec<u8>>,
    ) -> (Option<&'a [u8]>, &'a mut [u8], &'a Reducer) {
        let (is_same, overlaps) = (self.own.is_at(&self.result), self.own.overlaps(&self.result));
        let out = if is_same || !overlaps { self.result.in_place() } else { None };
        match out {
            Some(out) if is_same => (None, out, &self.op),
            Some(out) => {
                let Cow::Borrowed(own) = self.own.packed() else {
                    unreachable!("both have one type")
                };
                (Some(own), out, &self.op)
            }
            None => (None, staged.insert(self.own.packed().into_owned()), &self.op),
        }
    }

    #[inline]
    pub fn unstage(&mut self, staged: Option<Vec<u8>>) {
        if let Some(bytes) = staged {
            self.result.unpack(&bytes);
        }
    }
}
