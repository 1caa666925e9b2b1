//! What the program and its libraries are linked with.

use std::ffi::{CStr, CString, c_int, c_void};

use memchr::memmem;

use crate::symbols::LoadedFile;

/// How the names begin of the libraries that are MPI's own or ftcore's, and so say nothing of the
/// program.
const RUNTIMES: [&str; 9] = [
    "libmpi",
    "libopen-",
    "libftcore",
    "libmca_",
    "mca_",
    "libuct",
    "libucm",
    "libfabric",
    "libhwloc",
];

/// Shows `visit` the program and then each library, until it returns true.
fn any_file(mut visit: impl FnMut(&LoadedFile) -> bool) -> bool {
    type Visitor<'a> = &'a mut dyn FnMut(&LoadedFile) -> bool;
    unsafe extern "C" fn call(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: this is the loader's callback, and `visit` is the one below.
        unsafe { (*visit.cast::<Visitor>())(&LoadedFile::new(&*info)).into() }
    }
    let mut visit: Visitor = &mut visit;
    // SAFETY: the callback is given a pointer to `visit`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visit).cast()) != 0 }
}

/// The same for the program and its own libraries.
fn any_of_program(mut visit: impl FnMut(&LoadedFile) -> bool) -> bool {
    any_file(|file| !is_runtime(file.path) && visit(file))
}

pub(crate) fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

pub(crate) fn is_runtime(path: &CStr) -> bool {
    begins_with_any(file_name(path.to_bytes()), &RUNTIMES)
}

fn paths_where(is_wanted: impl Fn(&LoadedFile) -> bool) -> Vec<CString> {
    let mut paths = Vec::new();
    any_file(|file| {
        paths.extend(is_wanted(file).then(|| file.path.into()));
        false
    });
    paths
}

/// Those of the program, which is empty, and of all libraries.
pub(crate) fn paths() -> Vec<CString> {
    paths_where(|_| true)
}

/// Those that are linked with the library of this name.
pub(crate) fn users_of(library: &str) -> Vec<CString> {
    paths_where(|file| file.needed().any(|name| file_name(name) == library.as_bytes()))
}

fn begins_with_any(name: &[u8], prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

/// Whether the program, or a library of its own, uses one of these functions of another library.
pub fn imports(names: &[&str]) -> bool {
    let is_wanted = |import: &[u8]| names.iter().any(|name| import == name.as_bytes());
    any_of_program(|file| file.imports().any(is_wanted))
}

/// Whether one of them imports or defines a symbol whose name begins in one of these ways.
pub(crate) fn has_symbol_in(families: &[&str]) -> bool {
    any_of_program(|file| file.names().any(|name| begins_with_any(name, families)))
}

/// Whether one of them is linked with a library whose name begins in one of these ways.
pub(crate) fn needs_library_in(families: &[&str]) -> bool {
    any_of_program(|file| file.needed().any(|name| begins_with_any(name, families)))
}

/// Whether the library at this path imports or defines such a symbol.
pub(crate) fn library_has_symbol_in(library: &CStr, families: &[&str]) -> bool {
    any_file(|file| file.path == library && file.names().any(|it| begins_with_any(it, families)))
}

/// Whether the process has a Python interpreter, in the program or in a library that it is linked with.
pub(crate) fn has_python() -> bool {
    // SAFETY: the name ends in a NUL.
    unsafe {
        let is_found = !libc::dlsym(libc::RTLD_DEFAULT, c"Py_BytesMain".as_ptr()).is_null();
        if !is_found {
            // The program must not find this failure in its own `dlerror`.
            libc::dlerror();
        }
        is_found
    }
}

/// The path of the library that has this address.
pub(crate) fn library_of(address: *mut c_void) -> Option<CString> {
    // SAFETY: `Dl_info` is plain data, and the loader gives a path that ends in a NUL.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut found) != 0).then(|| CStr::from_ptr(found.dli_fname).into())
    }
}

/// Whether the program's own file has this among its constants. A runtime that is linked in statically
/// leaves no other trace in a stripped program than its messages.
pub(crate) fn program_contains(text: &[u8]) -> bool {
    let mut is_found = false;
    any_file(|program| {
        is_found = program.constants().any(|bytes| memmem::find(bytes, text).is_some());
        true
    });
    is_found
}

/// A symbol of a library that was loaded for one module alone, as Python loads them, or null. `name`
/// ends in a NUL.
pub(crate) fn private_symbol(name: &str) -> *mut c_void {
    // SAFETY: the names end in a NUL. Only loaded libraries are opened, and the one that has the symbol
    // stays so.
    unsafe {
        let own = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr().cast());
        for path in paths() {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if library.is_null() {
                continue;
            }
            let address = libc::dlsym(library, name.as_ptr().cast());
            if !address.is_null() && address != own {
                return address;
            }
            libc::dlclose(library);
        }
    }
    std::ptr::null_mut()
}
