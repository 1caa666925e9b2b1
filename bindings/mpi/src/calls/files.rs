//! MPI-IO.

use std::ffi::{CStr, CString, c_char, c_int, c_void};

use ftcore_layer::mpi_files::{note_closed, note_moved};
use ftcore_layer::next;

use crate::data::Data;
use crate::entry::calling_back;
use crate::file::{Deed, File, Start};
use crate::flatten::is_predefined;
use crate::host::*;
use crate::layer::Layer;
use crate::request::{Done, Operation};
use crate::shape::envelope;

/// # Safety
/// It is null, or ends in a NUL.
unsafe fn text<'t>(start: *const c_char, error: c_int) -> Outcome<&'t CStr> {
    // SAFETY: the same condition.
    require(!start.is_null(), error).map(|()| unsafe { CStr::from_ptr(start) })
}

/// The file reports its hints, and follows none.
fn take_hints(file: &File, info: MPI_Info) -> Outcome {
    let mut key = vec![0_u8; MAX_INFO_KEY as usize + 1];
    // SAFETY: the pointers are to live locals, and the key has the length that MPI asks for.
    unsafe {
        let count = if info == INFO_NULL {
            0
        } else {
            quietly(|| out(|count| ffi::PMPI_Info_get_nkeys(info, count)))?
        };
        for index in 0..count {
            handled(ffi::PMPI_Info_get_nthkey(info, index, key.as_mut_ptr().cast()))?;
            let key = CStr::from_ptr(key.as_ptr().cast());
            file.hints.borrow_mut().extend(hint(info, key)?.map(|value| [key.into(), value]));
        }
    }
    let hints = &mut *file.hints.borrow_mut();
    hints.reverse();
    hints.sort_by(|one, other| one[0].cmp(&other[0]));
    hints.dedup_by(|one, other| one[0] == other[0]);
    Ok(())
}

fn report_hints(file: &File) -> Outcome<MPI_Info> {
    let name = [CString::from(c"filename"), file.name.clone()];
    let fits =
        |[_, value]: &&[CString; 2]| (1..MAX_INFO_VAL as usize).contains(&value.count_bytes());
    // SAFETY: the texts end in a NUL, and the pointer is to a live local.
    unsafe {
        let info = out(|info| ffi::PMPI_Info_create(info))?;
        for [key, value] in file.hints.borrow().iter().chain([&name]).filter(fits) {
            handled(ffi::PMPI_Info_set(info, key.as_ptr(), value.as_ptr()))?;
        }
        Ok(info)
    }
}

/// A handle that the program frees, unless the type is predefined.
fn lend(datatype: MPI_Datatype) -> Outcome<MPI_Datatype> {
    if is_predefined(envelope(datatype)?.1) {
        return Ok(datatype);
    }
    // SAFETY: the pointer is to a live local. The program's own functions copy the attributes.
    calling_back(|| unsafe {
        out(|new| next!("PMPI_Type_dup", (datatype: MPI_Datatype, new: *mut MPI_Datatype) -> c_int))
    })
}

calls! {
    carried fn MPI_File_open(comm: MPI_Comm, name: *const c_char, mode: c_int, info: MPI_Info, handle: *mut MPI_File) on FILE_NULL, |layer| {
        *handle = FILE_NULL;
        let file = File::open(layer.communicators.get(comm)?.intra()?, text(name, ERR_BAD_FILE)?, mode)?;
        let hints = take_hints(&file, info);
        *handle = stand_in_file()?;
        layer.files.insert(*handle, file);
        hints
    }

    carried fn MPI_File_close(handle: *mut MPI_File) on FILE_NULL, |layer| {
        let closed = layer.files.remove(*handle)?.close();
        closed.and(checked(ffi::PMPI_File_close(handle)))
    } => first { handle.as_ref().into_iter().for_each(|handle| note_closed(handle.key())) }

    carried fn MPI_File_set_size(handle: MPI_File, size: MPI_Offset) on handle, |layer| {
        layer.files.get(handle)?.resize(size, false)
    }

    carried fn MPI_File_preallocate(handle: MPI_File, size: MPI_Offset) on handle, |layer| {
        layer.files.get(handle)?.resize(size, true)
    }

    local fn MPI_File_get_size(handle: MPI_File, size: *mut MPI_Offset) on handle, |layer| {
        layer.files.get(handle)?.length().map(|len| *size = len as MPI_Offset)
    }

    local fn MPI_File_sync(handle: MPI_File) on handle, |layer| {
        layer.files.get(handle)?.sync(&|| layer.call("MPI_File_sync"))
    }

    local fn MPI_File_get_group(handle: MPI_File, group: *mut MPI_Group) on handle, |layer| {
        layer.groups.add(layer.files.get(handle)?.comm.members.clone()).map(|made| *group = made)
    }

    local fn MPI_File_get_amode(handle: MPI_File, mode: *mut c_int) on handle, |layer| {
        layer.files.get(handle).map(|file| *mode = file.mode)
    }

    local fn MPI_File_set_info(handle: MPI_File, info: MPI_Info) on handle, |layer| {
        take_hints(&*layer.files.get(handle)?, info)
    }

    local fn MPI_File_get_info(handle: MPI_File, info: *mut MPI_Info) on handle, |layer| {
        report_hints(&*layer.files.get(handle)?).map(|made| *info = made)
    }

    carried fn MPI_File_set_atomicity(handle: MPI_File, flag: c_int) on handle, |layer| {
        layer.files.get(handle)?.set_atomic(flag != 0)
    }

    local fn MPI_File_get_atomicity(handle: MPI_File, flag: *mut c_int) on handle, |layer| {
        layer.files.get(handle).map(|file| *flag = file.is_atomic.get().into())
    }

    carried fn MPI_File_set_view(
        handle: MPI_File, displacement: MPI_Offset, etype: MPI_Datatype, filetype: MPI_Datatype,
        representation: *const c_char, info: MPI_Info,
    ) on handle, |layer| {
        let file = layer.files.get(handle)?;
        file.set_view(displacement, [etype, filetype], text(representation, ERR_UNSUPPORTED_DATAREP)?)?;
        take_hints(&file, info)
    } => first { note_moved(handle.key()) }

    local fn MPI_File_get_view(
        handle: MPI_File, displacement: *mut MPI_Offset, etype: *mut MPI_Datatype, filetype: *mut MPI_Datatype,
        representation: *mut c_char,
    ) on handle, |layer| {
        let view = layer.files.get(handle)?.view();
        (*displacement, *etype, *filetype) = (view.displacement, lend(view.types[0])?, lend(view.types[1])?);
        representation.copy_from(view.representation.as_ptr(), view.representation.count_bytes() + 1);
        Ok(())
    }

    local fn MPI_File_get_type_extent + "_c"(handle: MPI_File, datatype: MPI_Datatype, extent: *mut MPI_Aint) on handle, |layer| {
        layer.files.get(handle)?.view().extent_of(datatype).map(|found| *extent = found)
    }

    local fn MPI_File_seek(handle: MPI_File, offset: MPI_Offset, whence: c_int) on handle, |layer| {
        let file = layer.files.get(handle)?;
        file.seek(file.position.get(), offset, whence).map(|to| file.position.set(to))
    } => first { note_moved(handle.key()) }

    carried fn MPI_File_seek_shared(handle: MPI_File, offset: MPI_Offset, whence: c_int) on handle, |layer| {
        layer.files.get(handle)?.seek_shared(offset, whence)
    } => first { note_moved(handle.key()) }

    local fn MPI_File_get_position(handle: MPI_File, offset: *mut MPI_Offset) on handle, |layer| {
        let file = layer.files.get(handle)?;
        file.may_seek().map(|()| *offset = file.position.get() as MPI_Offset)
    }

    carried fn MPI_File_get_position_shared(handle: MPI_File, offset: *mut MPI_Offset) on handle, |layer| {
        layer.files.get(handle).map(|file| *offset = file.shared_position() as MPI_Offset)
    }

    local fn MPI_File_get_byte_offset(handle: MPI_File, offset: MPI_Offset, byte: *mut MPI_Offset) on handle, |layer| {
        layer.files.get(handle)?.byte_offset(offset).map(|found| *byte = found)
    }
}

impl Layer {
    /// # Safety
    /// The buffer has this many elements.
    unsafe fn access_file(
        &self,
        (name, handle): (&'static str, MPI_File),
        what: (Deed, Start),
        (buffer, count, datatype): (*const c_void, isize, MPI_Datatype),
    ) -> Outcome<usize> {
        // SAFETY: the same condition.
        unsafe {
            self.files
                .get(handle)?
                .access(what, &Data::new(buffer, count, datatype)?, &|| self.call(name))
        }
    }
}

fn note_access(handle: MPI_File, start: Start) {
    if !matches!(start, Start::At(_)) {
        note_moved(handle.key());
    }
}

/// Defines an access in each of the forms that it has: blocking, non-blocking, and the two halves of a split one.
macro_rules! accesses {
    ($($form:ident fn $first:ident / $second:ident $offset:tt: $deed:ident, $start:expr;)*) => {$(
        accesses!(@$form $first $second $offset $deed, $start);
    )*};
    (@whole $blocking:ident $immediate:ident($($offset:ident)?) $deed:ident, $start:expr) => {
        accesses!(@blocking $blocking($($offset)?) $deed, $start);
        calls! {
            local fn $immediate + "_c"(
                handle: MPI_File, $($offset: MPI_Offset,)? buf: *mut c_void, count: Count, datatype: MPI_Datatype, request: *mut MPI_Request,
            ) on handle, |layer| {
                // It must not wait for other ranks.
                let deed = if Deed::$deed == Deed::Read { Deed::Read } else { Deed::Write };
                let bytes = layer.access_file((stringify!($immediate), handle), (deed, $start), (buf, count.get(), datatype))?;
                *request = layer.requests.add(COMM_WORLD, Operation::Done(Done::of_bytes(bytes)));
                Ok(())
            } => first { note_access(handle, $start) } => passing |tally, host| { tally.begins(request, host) }
        }
    };
    (@ordered $read:ident $write:ident() $deed:ident, $start:expr) => {
        accesses!(@blocking $read() Read, $start);
        accesses!(@blocking $write() $deed, $start);
    };
    (@blocking $name:ident($($offset:ident)?) $deed:ident, $start:expr) => {
        calls! {
            local fn $name + "_c"(
                handle: MPI_File, $($offset: MPI_Offset,)? buf: *mut c_void, count: Count, datatype: MPI_Datatype, status: *mut MPI_Status,
            ) on handle, |layer| {
                let bytes = layer.access_file((stringify!($name), handle), (Deed::$deed, $start), (buf, count.get(), datatype))?;
                Done::of_bytes(bytes).write(status)
            } => first { note_access(handle, $start) }
        }
    };
    (@split $begin:ident $end:ident($($offset:ident)?) $deed:ident, $start:expr) => {
        calls! {
            local fn $begin + "_c"(
                handle: MPI_File, $($offset: MPI_Offset,)? buf: *mut c_void, count: Count, datatype: MPI_Datatype,
            ) on handle, |layer| {
                let file = layer.files.get(handle)?;
                require(file.split.get().is_none(), ERR_IO)?;
                let bytes = layer.access_file((stringify!($begin), handle), (Deed::$deed, $start), (buf, count.get(), datatype))?;
                file.split.set(Some(bytes));
                Ok(())
            } => first { note_access(handle, $start) }

            local fn $end(handle: MPI_File, _buf: *mut c_void, status: *mut MPI_Status) on handle, |layer| {
                Done::of_bytes(layer.files.get(handle)?.split.take().ok_or(ERR_IO)?).write(status)
            }
        }
    };
}

accesses! {
    whole fn MPI_File_read_at / MPI_File_iread_at(offset): Read, Start::At(offset);
    whole fn MPI_File_write_at / MPI_File_iwrite_at(offset): Write, Start::At(offset);
    whole fn MPI_File_read_at_all / MPI_File_iread_at_all(offset): Read, Start::At(offset);
    whole fn MPI_File_write_at_all / MPI_File_iwrite_at_all(offset): WriteAll, Start::At(offset);
    whole fn MPI_File_read / MPI_File_iread(): Read, Start::Own;
    whole fn MPI_File_write / MPI_File_iwrite(): Write, Start::Own;
    whole fn MPI_File_read_all / MPI_File_iread_all(): Read, Start::Own;
    whole fn MPI_File_write_all / MPI_File_iwrite_all(): WriteAll, Start::Own;
    whole fn MPI_File_read_shared / MPI_File_iread_shared(): Read, Start::Shared;
    whole fn MPI_File_write_shared / MPI_File_iwrite_shared(): Write, Start::Shared;
    ordered fn MPI_File_read_ordered / MPI_File_write_ordered(): WriteAll, Start::Ordered;
    split fn MPI_File_read_at_all_begin / MPI_File_read_at_all_end(offset): Read, Start::At(offset);
    split fn MPI_File_write_at_all_begin / MPI_File_write_at_all_end(offset): WriteAll, Start::At(offset);
    split fn MPI_File_read_all_begin / MPI_File_read_all_end(): Read, Start::Own;
    split fn MPI_File_write_all_begin / MPI_File_write_all_end(): WriteAll, Start::Own;
    split fn MPI_File_read_ordered_begin / MPI_File_read_ordered_end(): Read, Start::Ordered;
    split fn MPI_File_write_ordered_begin / MPI_File_write_ordered_end(): WriteAll, Start::Ordered;
}
