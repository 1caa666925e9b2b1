//! What the program and its libraries import.

use std::ffi::{CStr, CString, c_int, c_void};

use memchr::memmem;

const STRING_TABLE: i64 = 5;
const STRING_TABLE_SIZE: i64 = 10;
/// Libraries that are MPI's own or ftcore's, and so say nothing of the program.
const RUNTIMES: [&str; 4] = ["/libmpi", "/libopen-", "/libftcore", "/libmca_"];

/// Whether any of them has this among the names of its symbols and libraries.
pub(crate) fn mentions(name: &[u8]) -> bool {
    any_mentions(&|path| !RUNTIMES.iter().any(|own| path.contains(own)), name)
}

/// The same for the one library at this path.
pub(crate) fn library_mentions(library: &str, name: &[u8]) -> bool {
    any_mentions(&|path| path == library, name)
}

/// The path of the library that has this address.
pub(crate) fn library_of(address: *mut c_void) -> Option<String> {
    // SAFETY: `Dl_info` is plain data, and the loader gives a path that ends in a NUL.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut found) != 0)
            .then(|| CStr::from_ptr(found.dli_fname).to_string_lossy().into_owned())
    }
}

/// Which paths to look at, and the name to look for.
type Search<'a> = (&'a dyn Fn(&str) -> bool, &'a [u8]);

fn any_mentions(is_wanted: &dyn Fn(&str) -> bool, name: &[u8]) -> bool {
    let mut wanted: Search = (is_wanted, name);
    // SAFETY: the callback is given a pointer to `wanted`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(search), (&raw mut wanted).cast()) != 0 }
}

unsafe extern "C" fn search(
    object: *mut libc::dl_phdr_info,
    _: usize,
    wanted: *mut c_void,
) -> c_int {
    // SAFETY: the loader describes an object that is mapped, and whose dynamic section ends in a
    // tag of 0.
    unsafe {
        let (object, (is_wanted, name)) = (&*object, *wanted.cast::<Search>());
        let path = CStr::from_ptr(object.dlpi_name).to_string_lossy();
        let headers = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        let dynamic = headers.iter().find(|header| header.p_type == libc::PT_DYNAMIC);
        let Some(dynamic) = dynamic.filter(|_| is_wanted(&path)) else {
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

/// Whether the program's own file has this among its constants, as from a library that is linked in.
pub(crate) fn program_contains(text: &[u8]) -> bool {
    unsafe extern "C" fn search(
        program: *mut libc::dl_phdr_info,
        _: usize,
        text: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes an object that is mapped.
        unsafe {
            let (program, text) = (&*program, *text.cast::<&[u8]>());
            let headers = std::slice::from_raw_parts(program.dlpi_phdr, program.dlpi_phnum.into());
            let has_it = |header: &libc::Elf64_Phdr| {
                let start = (program.dlpi_addr + header.p_vaddr) as *const u8;
                header.p_type == libc::PT_LOAD
                    && header.p_flags & (libc::PF_R | libc::PF_W) == libc::PF_R
                    && memmem::find(
                        std::slice::from_raw_parts(start, header.p_filesz as usize),
                        text,
                    )
                    .is_some()
            };
            // The program comes first, and either answer ends the search.
            if headers.iter().any(has_it) { 1 } else { -1 }
        }
    }
    let mut text = text;
    // SAFETY: the callback is given a pointer to `text`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(search), (&raw mut text).cast()) > 0 }
}

/// A symbol of a library that was loaded for one module alone, as Python loads them, or null. `name`
/// ends in a NUL.
pub(crate) fn private_symbol(name: &str) -> *mut c_void {
    unsafe extern "C" fn list(
        object: *mut libc::dl_phdr_info,
        _: usize,
        paths: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes an object, and `paths` is the vector below.
        unsafe { (*paths.cast::<Vec<CString>>()).push(CStr::from_ptr((*object).dlpi_name).into()) };
        0
    }
    let mut paths = Vec::<CString>::new();
    // SAFETY: the names end in a NUL. Only loaded libraries are opened, and the one that has the symbol
    // stays so.
    unsafe {
        libc::dl_iterate_phdr(Some(list), (&raw mut paths).cast());
        let own = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr().cast());
        let find = |path: &CString| {
            let library =
                libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD).as_mut()?;
            let address = libc::dlsym(library, name.as_ptr().cast());
            let is_found = !address.is_null() && address != own;
            (!is_found).then(|| libc::dlclose(library));
            is_found.then_some(address)
        };
        paths.iter().find_map(find).unwrap_or(std::ptr::null_mut())
    }
}
