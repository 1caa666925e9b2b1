//! What the program and its libraries import.

use std::ffi::{CStr, c_int, c_void};

use memchr::memmem;

const STRING_TABLE: i64 = 5;
const STRING_TABLE_SIZE: i64 = 10;
/// Libraries that are MPI's own or ftcore's, and so say nothing of the program.
const RUNTIMES: [&str; 4] = ["/libmpi", "/libopen-", "/libftcore", "/libmca_"];

/// Whether any of them has this among the names of its symbols and libraries.
pub(crate) fn mentions(name: &[u8]) -> bool {
    let mut name = name;
    // SAFETY: the callback is given a pointer to `name`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(search), (&raw mut name).cast()) != 0 }
}

unsafe extern "C" fn search(object: *mut libc::dl_phdr_info, _: usize, name: *mut c_void) -> c_int {
    // SAFETY: the loader describes an object that is mapped, and whose dynamic section ends in a
    // tag of 0.
    unsafe {
        let (object, name) = (&*object, *name.cast::<&[u8]>());
        let path = CStr::from_ptr(object.dlpi_name).to_string_lossy();
        let headers = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        let dynamic = headers.iter().find(|header| header.p_type == libc::PT_DYNAMIC);
        let Some(dynamic) = dynamic.filter(|_| !RUNTIMES.iter().any(|own| path.contains(own)))
        else {
            return 0;
        };
        let entries = (object.dlpi_addr + dynamic.p_vaddr) as *const [i64; 2];
        let value = |wanted| {
            let mut entries =
                (0..).map(|index| *entries.add(index)).take_while(|[tag, _]| *tag != 0);
            entries.find(|[tag, _]| *tag == wanted).map(|[_, value]| value as u64)
        };
        let Some((start, len)) = value(STRING_TABLE).zip(value(STRING_TABLE_SIZE)) else {
            return 0;
        };
        // The loader leaves a read-only section as it is, with offsets for addresses.
        let start = if start < object.dlpi_addr { start + object.dlpi_addr } else { start };
        memmem::find(std::slice::from_raw_parts(start as *const u8, len as usize), name)
            .is_some()
            .into()
    }
}
