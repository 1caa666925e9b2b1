//! The part of a file that a rank sees, and the form that its data has there.

use std::ffi::{CStr, c_int};
use std::rc::Rc;

use ftcore::messaging::Memory;

use super::tiling::Tiling;
use crate::data::{Data, Hold, hold};
use crate::flatten::FlatType;
use crate::host::*;
use crate::shape::TypeShape;

const EXTERNAL: &CStr = c"external32";
const REPRESENTATIONS: [&CStr; 3] = [c"native", c"internal", EXTERNAL];

pub struct View {
    pub displacement: i64,
    /// The elementary type, and the file's.
    pub types: [MPI_Datatype; 2],
    pub representation: &'static CStr,
    /// The bytes of an elementary type in the file.
    pub unit: u64,
    pub tiling: Tiling,
    /// Whether the file's type has no bytes.
    pub is_empty: bool,
    _holds: [Rc<Hold>; 2],
}

fn external_size(count: usize, datatype: MPI_Datatype) -> Outcome<usize> {
    // SAFETY: the name ends in a NUL, and the pointer is to a live local.
    let ask = |size: *mut MPI_Aint| unsafe {
        ffi::PMPI_Pack_external_size(EXTERNAL.as_ptr(), 1, datatype, size.cast())
    };
    // SAFETY: it writes a number.
    quietly(|| unsafe { out(ask) }).map(|size| size as usize * count)
}

impl View {
    pub fn of_bytes() -> Self {
        expected(Self::new(0, [BYTE; 2], REPRESENTATIONS[0]))
    }

    pub fn new(
        displacement: i64,
        types: [MPI_Datatype; 2],
        representation: &CStr,
    ) -> Outcome<Self> {
        let is_meant = |it: &&CStr| it.to_bytes().eq_ignore_ascii_case(representation.to_bytes());
        let representation =
            REPRESENTATIONS.into_iter().find(is_meant).ok_or(ERR_UNSUPPORTED_DATAREP)?;
        require(displacement >= 0, ERR_ARG)?;
        // SAFETY: no element is used. It checks that the type is committed.
        let size =
            |datatype| unsafe { Data::new(std::ptr::null(), 1, datatype) }.map(|it| it.size());
        let (unit, tile) = (size(types[0])?, size(types[1])?);
        require(tile.is_multiple_of(unit), ERR_ARG)?;
        let tiling = Tiling::new(displacement, types[1])?;
        let (is_empty, _holds) = (tile == 0, types.map(hold));
        let mut view =
            Self { displacement, types, representation, unit: 0, tiling, is_empty, _holds };
        view.unit = view.size_of(1, types[0])?.max(1) as u64;
        // The gaps of a type would have to shrink with its numbers.
        require(
            !view.tiling.has_gaps() || view.size_of(1, types[1])? == tile,
            ERR_UNSUPPORTED_DATAREP,
        )
        .map(|()| view)
    }

    pub fn is_external(&self) -> bool {
        self.representation == EXTERNAL
    }

    /// The bytes of so many elements in the file.
    pub fn size_of(&self, count: usize, datatype: MPI_Datatype) -> Outcome<usize> {
        match self.is_external() && count > 0 {
            true => external_size(count, datatype),
            false if count == 0 => Ok(0),
            false => Ok(count * TypeShape::of(datatype)?.size),
        }
    }

    pub fn extent_of(&self, datatype: MPI_Datatype) -> Outcome<isize> {
        require(datatype != DATATYPE_NULL, ERR_TYPE)?;
        let (extent, basic) = (TypeShape::of(datatype)?.extent, FlatType::of_one(datatype)?.basic);
        Ok(extent * self.size_of(1, basic)?.max(1) as isize
            / TypeShape::of(basic)?.size.max(1) as isize)
    }
}

/// The elements as they are in `external32`.
pub fn to_external(data: &Data) -> Outcome<Vec<u8>> {
    let (mut bytes, count) =
        (vec![0; external_size(data.count, data.datatype)?], count_for_host(data.count)?);
    let (from, to, len) = (data.base.cast(), bytes.as_mut_ptr().cast(), bytes.len() as _);
    quietly(|| {
        // SAFETY: the promise of `Data::new`, and the bytes have room.
        checked(unsafe {
            ffi::PMPI_Pack_external(EXTERNAL.as_ptr(), from, count, data.datatype, to, len, &mut 0)
        })
    })?;
    Ok(bytes)
}

/// Fills as many whole elements as there are, and returns their bytes in memory.
pub fn from_external(bytes: &[u8], data: &Data) -> Outcome<usize> {
    let count = bytes.len() / external_size(1, data.datatype)?.max(1);
    let (from, len, to, own) =
        (bytes.as_ptr().cast(), bytes.len() as _, data.base.cast(), count_for_host(count)?);
    quietly(|| {
        // SAFETY: the promise of `Data::new`, which has at least so many elements.
        checked(unsafe {
            ffi::PMPI_Unpack_external(EXTERNAL.as_ptr(), from, len, &mut 0, to, own, data.datatype)
        })
    })?;
    Ok(count * data.element_size())
}

fn count_for_host(count: usize) -> Outcome<c_int> {
    count.try_into().map_err(|_| ERR_COUNT)
}
