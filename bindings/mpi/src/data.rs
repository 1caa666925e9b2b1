//! A buffer of the program's with its datatype. The host packs it.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::rc::{Rc, Weak};

use ftcore::messaging::Memory;
use ftcore_layer::next;

use crate::flatten::FlatType;
use crate::host::*;
use crate::predefined::{is_predefined, kernel_of};
use crate::shape::TypeShape;
use crate::trap::amid_call;

/// The host counts bytes in an `int`.
const MOST_AT_ONCE: usize = 1 << 30;

struct Holds(RefCell<BTreeMap<usize, Weak<Hold>>>);

// SAFETY: only a thread that has the layer uses it.
unsafe impl Sync for Holds {}

static HOLDS: Holds = Holds(RefCell::new(BTreeMap::new()));

/// Keeps a derived type alive while an operation uses it.
pub struct Hold {
    datatype: MPI_Datatype,
    is_freed: Cell<bool>,
}

impl Drop for Hold {
    fn drop(&mut self) {
        HOLDS.0.borrow_mut().remove(&self.datatype.key());
        if self.is_freed.get() {
            let datatype = &raw mut self.datatype;
            // SAFETY: the program has freed it, and nothing uses it any more.
            let code = amid_call(|| unsafe {
                next!("PMPI_Type_free", (datatype: *mut MPI_Datatype) -> c_int)
            });
            if code != 0 {
                ftcore::say(format!(
                    "MPI_Type_free, put off while the type was in use, gave the error {code}"
                ));
            }
        }
    }
}

/// Puts off the freeing of a type that is in use. False if it is not.
pub fn free_later(datatype: MPI_Datatype) -> bool {
    let hold = HOLDS.0.borrow().get(&datatype.key()).and_then(Weak::upgrade);
    hold.inspect(|hold| hold.is_freed.set(true)).is_some()
}

pub fn hold(datatype: MPI_Datatype) -> Rc<Hold> {
    let holds = &mut *HOLDS.0.borrow_mut();
    holds.get(&datatype.key()).and_then(Weak::upgrade).unwrap_or_else(|| {
        let hold = Rc::new(Hold { datatype, is_freed: false.into() });
        holds.insert(datatype.key(), Rc::downgrade(&hold));
        hold
    })
}

#[derive(Clone)]
pub struct Data {
    pub base: *mut u8,
    pub count: usize,
    pub datatype: MPI_Datatype,
    shape: TypeShape,
    _hold: Option<Rc<Hold>>,
}

impl Data {
    /// The buffer must stay valid while this or any part of it is used.
    #[inline(always)]
    pub unsafe fn new(
        buffer: *const c_void,
        count: impl Number,
        datatype: MPI_Datatype,
    ) -> Outcome<Self> {
        let (base, count) = (buffer.cast_mut().cast(), count_of(count)?);
        let is_null = datatype == DATATYPE_NULL;
        require(!is_null || count == 0, ERR_TYPE)?;
        let shape = if is_null { TypeShape::NONE } else { TypeShape::of(datatype)? };
        require(
            count.checked_mul(shape.size).is_some_and(|len| isize::try_from(len).is_ok()),
            ERR_COUNT,
        )?;
        if !shape.is_named && count > 0 {
            let mut room = 0_u8;
            let nothing = &raw mut room;
            // SAFETY: no element is packed. The host says whether the type is committed.
            checked(unsafe {
                ffi::PMPI_Pack(nothing.cast(), 0, datatype, nothing.cast(), 1, &mut 0, blank())
            })?;
        }
        Ok(Self { base, count, datatype, shape, _hold: (!shape.is_named).then(|| hold(datatype)) })
    }

    pub fn nothing() -> Self {
        Self {
            base: std::ptr::null_mut(),
            count: 0,
            datatype: BYTE,
            shape: TypeShape::NONE,
            _hold: None,
        }
    }

    /// `count` elements of the same buffer, from the element `first` on.
    #[inline]
    pub fn part(&self, first: isize, count: usize) -> Self {
        Self { base: self.base.wrapping_offset(first * self.shape.extent), count, ..self.clone() }
    }

    #[inline]
    pub fn element_size(&self) -> usize {
        self.shape.size
    }

    /// As many elements in another buffer.
    ///
    /// # Safety
    /// As for [`new`](Self::new).
    #[inline]
    pub unsafe fn at(&self, buffer: *const c_void) -> Self {
        Self { base: buffer.cast_mut().cast(), ..self.clone() }
    }

    #[inline]
    pub fn is_at(&self, other: &Self) -> bool {
        self.base == other.base
    }

    /// Whether the two may have a byte in common. Only for elements that lie as they travel.
    #[inline]
    pub fn overlaps(&self, other: &Self) -> bool {
        let (own, theirs) = (self.base.addr(), other.base.addr());
        own < theirs + other.size() && theirs < own + self.size()
    }

    /// The bytes of a [`block`](Self::block), as they travel.
    #[inline]
    pub fn packed_block(&self, index: usize) -> Cow<'_, [u8]> {
        if !self.shape.is_dense {
            return self.block(index).packed().into_owned().into();
        }
        // SAFETY: the promise of `new`.
        unsafe { array(self.base.wrapping_add(index * self.size()), self.size()) }.into()
    }

    /// The same number of elements again, after `index` such blocks.
    #[inline]
    pub fn block(&self, index: usize) -> Self {
        self.part((index * self.count) as isize, self.count)
    }

    /// Runs of elements that the host can take at once: their addresses and their counts.
    fn runs(&self, elements: usize) -> impl Iterator<Item = (*mut c_void, usize)> {
        let (most, base, shape) =
            ((MOST_AT_ONCE / self.shape.size.max(1)).max(1), self.base, self.shape);
        let start = move |first: usize| base.wrapping_offset(first as isize * shape.extent).cast();
        (0..elements).step_by(most).map(move |first| (start(first), most.min(elements - first)))
    }

    /// The memory of so many elements in the order of packing, if one alone is more than the host can count.
    fn long_blocks(&self, elements: usize) -> Option<impl Iterator<Item = (*mut u8, usize)>> {
        let is_long = self.shape.size > c_int::MAX as usize;
        let layout = is_long.then(|| expected(FlatType::of(self.datatype, elements)))?;
        let (base, blocks) = (self.base, layout.blocks);
        Some(
            blocks
                .into_iter()
                .map(move |it| (base.wrapping_offset(it.offset as isize), it.len as usize)),
        )
    }

    #[inline(never)]
    fn pack(&self) -> Vec<u8> {
        if let Some(blocks) = self.long_blocks(self.count) {
            let mut bytes = Vec::with_capacity(self.size());
            // SAFETY: the promise of `new`.
            blocks.for_each(|(start, len)| bytes.extend_from_slice(unsafe { array(start, len) }));
            return bytes;
        }
        let (mut bytes, mut done) = (vec![0; self.size()], 0);
        for (start, count) in self.runs(self.count) {
            let (to, len) = (bytes[done..].as_mut_ptr().cast(), count * self.shape.size);
            // SAFETY: as above, and the bytes have room for all runs.
            expect_success(unsafe {
                ffi::PMPI_Pack(
                    start,
                    count as c_int,
                    self.datatype,
                    to,
                    len as c_int,
                    &mut 0,
                    blank(),
                )
            });
            done += len;
        }
        bytes
    }

    fn unpack_elements(&self, mut bytes: &[u8]) {
        if let Some(blocks) = self.long_blocks(bytes.len() / self.shape.size) {
            return blocks.for_each(|(start, len)| {
                let now;
                (now, bytes) = bytes.split_at(len);
                // SAFETY: the promise of `new`.
                unsafe { array_mut(start, len) }.copy_from_slice(now);
            });
        }
        for (start, count) in self.runs(bytes.len() / self.shape.size) {
            let (now, later) = bytes.split_at(count * self.shape.size);
            let (from, len) = (now.as_ptr().cast(), now.len() as c_int);
            // SAFETY: the promise of `new`.
            expect_success(unsafe {
                ffi::PMPI_Unpack(from, len, &mut 0, start, count as c_int, self.datatype, blank())
            });
            bytes = later;
        }
    }

    /// `right = left op right`, on any number of packed elements of this type.
    pub fn reduce(&self, op: MPI_Op, left: &[u8], right: &mut [u8]) {
        if let Some(kernel) = expected(kernel_of(op, self.datatype)) {
            return kernel.onto_right(left, right);
        }
        let count = left.len().min(right.len()).checked_div(self.shape.size).unwrap_or(0);
        let apply = |left: &Self, right: &Self| {
            for ((left, count), (right, _)) in left.runs(count).zip(right.runs(count)) {
                let (count, datatype) = (count as c_int, self.datatype);
                // SAFETY: both have this many elements.
                let call = || unsafe {
                    next!("PMPI_Reduce_local", (left: *mut c_void, right: *mut c_void, count: c_int, datatype: MPI_Datatype, op: MPI_Op) -> c_int)
                };
                expect_success(if is_predefined(op) { call() } else { amid_call(call) });
            }
        };
        let at = |base: *const u8| Self { base: base.cast_mut(), count, ..self.clone() };
        if self.shape.is_dense || count == 0 {
            return apply(&at(left.as_ptr()), &at(right.as_mut_ptr()));
        }
        let (mut first, mut span): (MPI_Aint, MPI_Aint) = (0, 0);
        // SAFETY: the pointers are to live locals.
        expect_success(unsafe {
            ffi::PMPI_Type_get_true_extent(
                self.datatype,
                (&raw mut first).cast(),
                (&raw mut span).cast(),
            )
        });
        let last = (count as isize - 1) * self.shape.extent;
        // The layout keeps the alignment that it has at address 0.
        let start = (first + last.min(0)).div_euclid(16) * 16;
        let words = ((first + last.max(0) + span - start) as usize).div_ceil(16);
        let mut room = [vec![0_u128; words], vec![0_u128; words]];
        let [mut new, mut old] =
            room.each_mut().map(|room| at(room.as_mut_ptr().cast::<u8>().wrapping_offset(-start)));
        new.unpack(&left[..new.size()]);
        old.unpack(&right[..old.size()]);
        apply(&new, &old);
        right[..old.size()].copy_from_slice(&old.packed());
    }
}

impl Memory for Data {
    #[inline]
    fn size(&self) -> usize {
        self.count * self.shape.size
    }

    #[inline(always)]
    fn packed(&self) -> Cow<'_, [u8]> {
        if self.shape.is_dense {
            // SAFETY: the promise of `new`.
            return unsafe { array(self.base, self.size()) }.into();
        }
        self.pack().into()
    }

    #[inline]
    fn in_place(&mut self) -> Option<&mut [u8]> {
        // SAFETY: the promise of `new`.
        self.shape.is_dense.then(|| unsafe { array_mut(self.base, self.size()) })
    }

    fn unpack(&mut self, bytes: &[u8]) {
        if let Some(memory) = self.in_place() {
            return memory[..bytes.len()].copy_from_slice(bytes);
        }
        let (whole, rest) = bytes.split_at(bytes.len() - bytes.len() % self.shape.size);
        self.unpack_elements(whole);
        if !rest.is_empty() {
            // The host unpacks only whole elements, so the last keeps what the message lacks.
            let last = self.part((whole.len() / self.shape.size) as isize, 1);
            let mut element = last.packed().into_owned();
            element[..rest.len()].copy_from_slice(rest);
            last.unpack_elements(&element);
        }
    }
}
