//! A buffer of the program's that has a block for each rank.

use std::borrow::Cow;
use std::ffi::c_void;

use ftcore::messaging::{CollectiveOver, Link, Memory, Parts};

use crate::data::Data;
use crate::host::*;

#[derive(Clone)]
pub enum Blocks {
    /// The first of equal blocks that follow each other.
    Equal(Data),
    Listed(Vec<Data>),
}

impl Blocks {
    /// # Safety
    /// The buffer has `each` elements for every block that is used, for as long as this is used.
    #[inline]
    pub unsafe fn equal(
        buffer: *const c_void,
        each: impl Number,
        datatype: MPI_Datatype,
    ) -> Outcome<Self> {
        // SAFETY: the buffer has the first block, as it has every other.
        unsafe { Data::new(buffer, each, datatype) }.map(Self::Equal)
    }

    /// With a count and a displacement for each of `count` blocks.
    ///
    /// # Safety
    /// Both arrays have `count` entries, and the buffer has those blocks for as long as this is used.
    pub unsafe fn varied(
        buffer: *const c_void,
        (counts, starts): (*const impl Number, *const impl Number),
        datatype: MPI_Datatype,
        count: usize,
    ) -> Outcome<Self> {
        // SAFETY: both arrays have `count` entries.
        let (counts, starts) = unsafe { (array(counts, count), array(starts, count)) };
        // SAFETY: only blocks that the buffer has are used. The longest block has the type checked.
        let all = unsafe {
            Data::new(buffer, counts.iter().map(|it| it.get()).max().unwrap_or(0), datatype)
        }?;
        let block = |(count, start)| Ok(all.part(start, count_of(count)?));
        counts
            .iter()
            .map(|it| it.get())
            .zip(starts.iter().map(|it| it.get()))
            .map(block)
            .collect::<Outcome<_>>()
            .map(Self::Listed)
    }

    /// The same with a type for each, and displacements in bytes.
    ///
    /// # Safety
    /// There are as many `types` as `counts`, and the buffer has those blocks for as long as this is used.
    pub unsafe fn typed(
        buffer: *const c_void,
        counts: &[impl Number],
        starts: impl Iterator<Item = isize>,
        types: *const MPI_Datatype,
    ) -> Outcome<Self> {
        // SAFETY: `types` is as long as `counts`.
        let blocks = counts.iter().zip(starts).zip(unsafe { array(types, counts.len()) });
        // SAFETY: the buffer has this block.
        let block = |((&count, start), &datatype)| unsafe {
            Data::new(buffer.wrapping_byte_offset(start), count, datatype)
        };
        blocks.map(block).collect::<Outcome<_>>().map(Self::Listed)
    }

    /// The bytes in each block, if MPI requires that to be the same for all.
    #[inline]
    pub fn each(&self) -> Option<usize> {
        match self {
            Self::Equal(first) => Some(first.size()),
            Self::Listed(_) => None,
        }
    }

    #[inline]
    fn block(&self, index: usize) -> Data {
        match self {
            Self::Equal(first) => first.block(index),
            Self::Listed(blocks) => blocks[index].clone(),
        }
    }
}

impl Parts for Blocks {
    #[inline]
    fn packed(&self, index: usize) -> Cow<'_, [u8]> {
        match self {
            Self::Equal(first) => first.packed_block(index),
            Self::Listed(blocks) => blocks[index].packed(),
        }
    }

    #[inline]
    fn put(&mut self, index: usize, bytes: &[u8], call: &CollectiveOver<impl Link>) {
        let mut block = self.block(index);
        let len = call.note(bytes.len(), block.size());
        match block.in_place() {
            // SAFETY: both have this length. A program may give its own block as both, with no
            // `MPI_IN_PLACE`, and that then stays as it is.
            Some(room) => unsafe { std::ptr::copy(bytes.as_ptr(), room.as_mut_ptr(), len) },
            None => block.unpack(&bytes[..len]),
        }
    }

    #[inline]
    async fn receive(&mut self, index: usize, from: usize, call: &CollectiveOver<impl Link>) {
        match self.block(index).in_place() {
            Some(room) => _ = call.receive(from, room).await,
            None => self.put(index, &call.receive_whole(from).await, call),
        }
    }
}
