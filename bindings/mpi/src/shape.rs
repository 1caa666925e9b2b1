//! The size and extent of a datatype, and how it was made.

use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::host::*;

/// Predefined types with no gaps. Each word is 0, or has a type's key and, in its last byte, the type's size.
static PLAIN: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];

#[inline(always)]
fn entry_of(key: u64) -> &'static AtomicU64 {
    &PLAIN[(key ^ key >> 9) as usize % PLAIN.len()]
}

/// The size of a predefined type with no gaps, if [`TypeShape::of`] has lately been asked about it.
#[inline(always)]
pub fn plain_size(datatype: MPI_Datatype) -> Option<usize> {
    let key = datatype.key() as u64;
    let entry = entry_of(key).load(Relaxed);
    (entry >> 8 == key && entry as u8 != 0).then_some(usize::from(entry as u8))
}

#[derive(Clone, Copy)]
pub struct TypeShape {
    pub size: usize,
    pub extent: isize,
    /// Whether elements lie in memory as they do when packed.
    pub is_dense: bool,
    pub is_named: bool,
}

impl TypeShape {
    pub const NONE: Self = Self { size: 0, extent: 0, is_dense: true, is_named: true };

    #[inline(always)]
    pub fn of(datatype: MPI_Datatype) -> Outcome<Self> {
        match plain_size(datatype) {
            Some(size) => Ok(Self { size, extent: size as isize, is_dense: true, is_named: true }),
            None => Self::ask(datatype),
        }
    }

    #[inline(never)]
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
        let (is_plain, key) = (is_named && size as isize == extent, datatype.key() as u64);
        if is_plain && size < 1 << 8 && key < 1 << 56 {
            entry_of(key).store(key << 8 | size as u64, Relaxed);
        }
        Ok(Self { size, extent, is_dense: size == 0 || is_plain, is_named })
    }
}

/// How many integers, addresses, large counts and types a type was made from, and how.
pub fn envelope(datatype: MPI_Datatype) -> Outcome<([Length; 4], c_int)> {
    let mut lengths = [0; 4];
    let [integers, addresses, _counts, types] = &mut lengths;
    // SAFETY: the pointers are to live locals.
    let combiner = unsafe {
        out(|combiner| {
            #[cfg(large_counts)]
            return ffi::PMPI_Type_get_envelope_c(
                datatype, integers, addresses, _counts, types, combiner,
            );
            #[cfg(not(large_counts))]
            ffi::PMPI_Type_get_envelope(datatype, integers, addresses, types, combiner)
        })
    }?;
    Ok((lengths, combiner))
}

#[cfg(large_counts)]
pub type Length = MPI_Count;
#[cfg(not(large_counts))]
pub type Length = c_int;
