//! The size and extent of a datatype, and how it was made.

use std::cell::Cell;
use std::ffi::c_int;

use crate::host::*;

thread_local! {
    /// The shapes of predefined types, by their keys. The progress thread has its own.
    static NAMED: [Cell<(usize, Shape)>; 16] = const { [const { Cell::new((0, Shape::NONE)) }; 16] };
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub size: usize,
    pub extent: isize,
    /// Whether elements lie in memory as they do when packed.
    pub is_dense: bool,
    pub is_named: bool,
}

impl Shape {
    pub const NONE: Self = Self { size: 0, extent: 0, is_dense: true, is_named: true };

    #[inline(always)]
    pub fn of(datatype: MPI_Datatype) -> Outcome<Self> {
        let (key, slot) = (datatype.key(), (datatype.key() ^ datatype.key() >> 9) % 16);
        match NAMED.with(|named| named[slot].get()) {
            (known, shape) if known == key && key != 0 => Ok(shape),
            _ => {
                let shape = Self::ask(datatype)?;
                NAMED.with(|named| shape.is_named.then(|| named[slot].set((key, shape))));
                Ok(shape)
            }
        }
    }

    #[cold]
    fn ask(datatype: MPI_Datatype) -> Outcome<Self> {
        // SAFETY: the datatype is the host's, and the pointers are to live locals.
        let (size, extent) = unsafe {
            (
                out::<MPI_Count>(|size| ffi::PMPI_Type_size_x(datatype, size))?,
                out::<MPI_Aint>(|extent| {
                    ffi::PMPI_Type_get_extent(datatype, &mut 0, extent.cast())
                })?,
            )
        };
        // A size that the host cannot count is `MPI_UNDEFINED`.
        let size = usize::try_from(size).map_err(|_| ERR_TYPE)?;
        let is_named = envelope(datatype)?.1 == COMBINER_NAMED;
        Ok(Self {
            size,
            extent,
            is_dense: size == 0 || is_named && size as isize == extent,
            is_named,
        })
    }
}

/// How many integers, addresses and types a type was made from, and how.
pub fn envelope(datatype: MPI_Datatype) -> Outcome<([c_int; 3], c_int)> {
    let [mut integers, mut addresses, mut types] = [0; 3];
    // SAFETY: the pointers are to live locals.
    let combiner = unsafe {
        out(|combiner| {
            ffi::PMPI_Type_get_envelope(
                datatype,
                &mut integers,
                &mut addresses,
                &mut types,
                combiner,
            )
        })
    }?;
    Ok(([integers, addresses, types], combiner))
}
