//! The C library's functions that open, rename and remove files.

use std::ffi::{CStr, CString, c_char, c_int};
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use ftcore::messaging::files::Access;
use libc::{AT_FDCWD, FILE, mode_t};

use super::watch::with_watch;
use crate::current::if_program;
use crate::next;

type Name = *const c_char;

/// Nothing here is a file of the program's, nor is a cache of Python's.
const SYSTEM: [&str; 3] = ["/dev/", "/proc/", "/sys/"];
const INSTALLED: [&str; 3] = ["/usr/", "/lib/", "/etc/"];

/// The absolute path, unless the file is of no interest. `name` must be null or a string.
unsafe fn path_of(directory: c_int, name: Name, access: Access) -> Option<String> {
    // SAFETY: the caller's promise.
    let name = Path::new(unsafe { name.as_ref().map(|name| CStr::from_ptr(name)) }?.to_str().ok()?);
    let path = match directory {
        _ if name.is_absolute() => name.to_owned(),
        AT_FDCWD => std::env::current_dir().ok()?.join(name),
        _ => fs::read_link(format!("/proc/self/fd/{directory}")).ok()?.join(name),
    };
    let path = path
        .parent()?
        .canonicalize()
        .ok()?
        .join(path.file_name()?)
        .into_os_string()
        .into_string()
        .ok()?;
    let is_under = |places: &[&str]| places.iter().any(|place| path.starts_with(place));
    let is_foreign = is_under(&SYSTEM) && !path.starts_with("/dev/shm/")
        || access == Access::Read && is_under(&INSTALLED)
        || path.contains("/__pycache__/")
        || with_watch(|watch| Path::new(&path).starts_with(&watch.scratch));
    let is_special =
        access != Access::MakeDirectory && fs::metadata(&path).is_ok_and(|file| !file.is_file());
    (!is_foreign && !is_special).then_some(path)
}

fn access_of(flags: c_int) -> Access {
    match flags & libc::O_ACCMODE {
        libc::O_RDONLY => Access::Read,
        _ if flags & libc::O_TRUNC != 0 => Access::Rewrite,
        _ if flags & libc::O_APPEND != 0 => Access::Append,
        libc::O_WRONLY => Access::Rewrite,
        _ => Access::Update,
    }
}

/// `mode` must be a string.
unsafe fn flags_of(mode: Name) -> c_int {
    // SAFETY: the caller's promise.
    match unsafe { CStr::from_ptr(mode) }.to_bytes() {
        [b'w', ..] => libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC,
        [b'a', ..] => libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND,
        mode if mode.contains(&b'+') => libc::O_RDWR,
        _ => libc::O_RDONLY,
    }
}

fn stand_in_for(path: &str, flags: c_int, scratch: &Path) -> Option<(PathBuf, CString)> {
    let stand_in = scratch.join(format!("stand-in-{}", std::process::id()));
    // A file that the program may read, it has to find as it is.
    if flags & libc::O_CREAT == 0 || access_of(flags) == Access::Update && flags & libc::O_EXCL == 0
    {
        fs::copy(path, &stand_in).ok()?;
    }
    Some((stand_in.clone(), CString::new(stand_in.into_os_string().into_vec()).ok()?))
}

/// Has `open` open the file or a stand-in. `descriptor` gives the result's, or a negative number.
unsafe fn opening<T: Copy>(
    (directory, name, flags): (c_int, Name, c_int),
    open: impl FnOnce(Name) -> T,
    descriptor: impl FnOnce(T) -> c_int,
) -> T {
    let access = access_of(flags);
    let noted = if_program(|endpoint| {
        // SAFETY: the caller's promise.
        let path = unsafe { path_of(directory, name, access) }?;
        with_watch(|watch| {
            let is_off_limits = access != Access::Read && watch.is_off_limits(&path);
            let stand_in =
                is_off_limits.then(|| stand_in_for(&path, flags, &watch.scratch)).flatten();
            if stand_in.is_none() {
                watch.note(endpoint, &path, access);
            }
            Some((path, stand_in))
        })
    });
    let Some((path, stand_in)) = noted.flatten() else { return open(name) };
    let opened = open(stand_in.as_ref().map_or(name, |(_, name)| name.as_ptr()));
    if_program(|_| {
        stand_in.iter().for_each(|(stand_in, _)| _ = fs::remove_file(stand_in));
        if let (descriptor @ 0.., false) = (descriptor(opened), access == Access::Read) {
            with_watch(|watch| watch.note_writer(descriptor, path, stand_in.is_some()));
        }
    });
    opened
}

/// Notes that a file is about to be replaced or removed. False if it must be left alone.
unsafe fn may_replace(name: Name) -> bool {
    let note = |endpoint: &_| {
        // SAFETY: the caller's promise.
        let path = unsafe { path_of(AT_FDCWD, name, Access::Rewrite) }?;
        with_watch(|watch| {
            Some(
                (!watch.is_off_limits(&path)).then(|| watch.note(endpoint, &path, Access::Rewrite)),
            )
        })
    };
    if_program(note).flatten() != Some(None)
}

// A variadic `mode` is passed as a named one is, on every processor that this builds for.
macro_rules! opens {
    ($($function:ident($($argument:ident: $type:ty),*) -> $result:ty, $name:ident, $directory:expr, $flags:expr, $descriptor:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function($($argument: $type),*) -> $result {
            // SAFETY: the caller's promise.
            unsafe {
                let open = |$name| next!(stringify!($function), ($($argument: $type),*) -> $result);
                opening(($directory, $name, $flags), open, $descriptor)
            }
        }
    )*};
}

const CREATE: c_int = libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC;

fn same(descriptor: c_int) -> c_int {
    descriptor
}

fn of_stream(stream: *mut FILE) -> c_int {
    // SAFETY: it is a stream that has just been opened.
    if stream.is_null() { -1 } else { unsafe { libc::fileno(stream) } }
}

opens! {
    open(name: Name, flags: c_int, mode: mode_t) -> c_int, name, AT_FDCWD, flags, same;
    open64(name: Name, flags: c_int, mode: mode_t) -> c_int, name, AT_FDCWD, flags, same;
    __open_2(name: Name, flags: c_int) -> c_int, name, AT_FDCWD, flags, same;
    __open64_2(name: Name, flags: c_int) -> c_int, name, AT_FDCWD, flags, same;
    openat(at: c_int, name: Name, flags: c_int, mode: mode_t) -> c_int, name, at, flags, same;
    openat64(at: c_int, name: Name, flags: c_int, mode: mode_t) -> c_int, name, at, flags, same;
    creat(name: Name, mode: mode_t) -> c_int, name, AT_FDCWD, CREATE, same;
    creat64(name: Name, mode: mode_t) -> c_int, name, AT_FDCWD, CREATE, same;
    fopen(name: Name, mode: Name) -> *mut FILE, name, AT_FDCWD, flags_of(mode), of_stream;
    fopen64(name: Name, mode: Name) -> *mut FILE, name, AT_FDCWD, flags_of(mode), of_stream;
    freopen(name: Name, mode: Name, old: *mut FILE) -> *mut FILE, name, AT_FDCWD, flags_of(mode), of_stream;
    freopen64(name: Name, mode: Name, old: *mut FILE) -> *mut FILE, name, AT_FDCWD, flags_of(mode), of_stream;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rename(old: Name, new: Name) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let may = may_replace(old) && may_replace(new);
        if may { next!("rename", (old: Name, new: Name) -> c_int) } else { 0 }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unlink(name: Name) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { if may_replace(name) { next!("unlink", (name: Name) -> c_int) } else { 0 } }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn remove(name: Name) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { if may_replace(name) { next!("remove", (name: Name) -> c_int) } else { 0 } }
}

/// A directory is never taken away again, since others may have filled it. Making it once more succeeds.
#[unsafe(no_mangle)]
unsafe extern "C" fn mkdir(name: Name, mode: mode_t) -> c_int {
    // SAFETY: the caller's promise.
    let code = unsafe { next!("mkdir", (name: Name, mode: mode_t) -> c_int) };
    let was_made = if_program(|endpoint| {
        // SAFETY: the caller's promise.
        let path = unsafe { path_of(AT_FDCWD, name, Access::MakeDirectory) }?;
        with_watch(|watch| match code {
            0 => Some(()).inspect(|()| watch.note(endpoint, &path, Access::MakeDirectory)),
            _ => (Path::new(&path).is_dir() && watch.has_made(&path)).then_some(()),
        })
    });
    was_made.flatten().map_or(code, |()| 0)
}
