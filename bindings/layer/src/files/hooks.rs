//! The C library's functions that open and truncate files.

use std::ffi::{CStr, CString, c_char, c_int};
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use ftcore::messaging::files::Access;
use libc::{AT_FDCWD, FILE, mode_t};

use super::routing::Intent;
use super::streams::{Opened, TEMPORARY};
use super::watch::{Watch, if_watched};
use crate::next;

pub(super) type Name = *const c_char;

/// No call finds a file of this name.
pub(super) const NOWHERE: Name = c"".as_ptr();

/// Nothing here is a file of the program's, nor is a cache of Python's.
const SYSTEM: [&str; 3] = ["/dev/", "/proc/", "/sys/"];
const INSTALLED: [&str; 3] = ["/usr/", "/lib/", "/etc/"];

/// The absolute path, unless the file is of no interest. `name` must be null or a string.
pub(super) unsafe fn path_of(
    directory: c_int,
    name: Name,
    access: Access,
    watch: &mut Watch,
) -> Option<String> {
    // SAFETY: the caller's promise.
    let name = Path::new(unsafe { name.as_ref().map(|name| CStr::from_ptr(name)) }?.to_str().ok()?);
    let path = match directory {
        _ if name.is_absolute() => name.to_owned(),
        AT_FDCWD => std::env::current_dir().ok()?.join(name),
        _ => fs::read_link(format!("/proc/self/fd/{directory}")).ok()?.join(name),
    };
    if access.reads() && INSTALLED.iter().any(|place| path.starts_with(place)) {
        return None;
    }
    let parent = watch.resolve(path.parent()?, access)?;
    let path = parent.join(path.file_name()?).into_os_string().into_string().ok()?;
    let path = if access == Access::Unlink { path } else { watch.follow(path, access)? };
    let is_under = |places: &[&str]| places.iter().any(|place| path.starts_with(place));
    let is_foreign = is_under(&SYSTEM) && !path.starts_with("/dev/shm/")
        || access.reads() && is_under(&INSTALLED)
        || path.contains("/__pycache__/")
        || Path::new(&path).starts_with(&watch.scratch);
    let is_special = match access {
        Access::Look | Access::Unlink => false,
        _ => fs::metadata(&path).is_ok_and(|file| !file.is_file()),
    };
    (!is_foreign && !is_special).then_some(path)
}

/// The writes of a C stream cannot be seen, so opening one for update counts as that.
fn intent_of(flags: c_int, is_stream: bool) -> Intent {
    let has = |flag| flags & flag != 0;
    let (mode, clears) = (flags & libc::O_ACCMODE, has(libc::O_TRUNC));
    let write = match mode {
        libc::O_RDONLY => None,
        _ if clears => Some(Access::Rewrite),
        _ if has(libc::O_APPEND) => Some(Access::Append),
        libc::O_WRONLY => Some(Access::Rewrite),
        _ => is_stream.then_some(Access::Update),
    };
    Intent {
        read: (mode != libc::O_WRONLY && !clears).then_some(Access::Read),
        write,
        may_write_later: mode == libc::O_RDWR && write.is_none(),
        clears,
        is_in_place: write == Some(Access::Rewrite) && !clears,
        creates: has(libc::O_CREAT),
        is_exclusive: has(libc::O_EXCL),
    }
}

pub(super) fn to_write(access: Access, clears: bool) -> Intent {
    let read = (access == Access::Update).then_some(Access::Read);
    Intent { read, write: Some(access), clears, ..Intent::default() }
}

/// `mode` must be a string.
unsafe fn flags_of(mode: Name) -> c_int {
    // SAFETY: the caller's promise.
    let mode = unsafe { CStr::from_ptr(mode) }.to_bytes();
    let (plain, others) = match mode {
        [b'w', ..] => (libc::O_WRONLY, libc::O_CREAT | libc::O_TRUNC),
        [b'a', ..] => (libc::O_WRONLY, libc::O_CREAT | libc::O_APPEND),
        _ => (libc::O_RDONLY, 0),
    };
    let exclusive = if mode.contains(&b'x') { libc::O_EXCL } else { 0 };
    others | exclusive | if mode.contains(&b'+') { libc::O_RDWR } else { plain }
}

/// The file that a call is to use.
pub(super) struct Target {
    given: Name,
    /// `None` if it is of no interest.
    path: Option<String>,
    pub stand_in: Option<CString>,
    /// For a set-up that runs again, since the given name may lead elsewhere by now.
    as_at_first: Option<CString>,
}

impl Target {
    /// Notes what the program is about to do. `given` must be null or a string.
    pub unsafe fn new(directory: c_int, given: Name, intent: Intent) -> Self {
        let routed = if_watched(|watch, endpoint| {
            let access = intent.write.or(intent.read).unwrap_or(Access::Read);
            // SAFETY: the caller's promise.
            let path = unsafe { path_of(directory, given, access, watch) }?;
            let stand_in = watch.route(endpoint, &path, intent).map(PathBuf::into_os_string);
            let stand_in = stand_in.and_then(|file| CString::new(file.into_vec()).ok());
            let is_repeated = watch.restoring.is_some() && access.reads();
            let as_at_first = is_repeated.then(|| CString::new(&*path).ok()).flatten();
            Some(Self { given, path: Some(path), stand_in, as_at_first })
        });
        routed.flatten().unwrap_or(Self::unwatched(given))
    }

    pub fn unwatched(given: Name) -> Self {
        Self { given, path: None, stand_in: None, as_at_first: None }
    }

    pub fn name(&self) -> Name {
        self.stand_in
            .as_ref()
            .or(self.as_at_first.as_ref())
            .map_or(self.given, |name| name.as_ptr())
    }

    pub fn file(&self) -> Option<&str> {
        self.stand_in.as_ref().map_or(self.path.as_deref(), |stand_in| stand_in.to_str().ok())
    }
}

/// Has `open` open the file or a stand-in.
unsafe fn opening<T: Handle>(
    directory: c_int,
    name: Name,
    flags: c_int,
    open: impl FnOnce(Name) -> T,
) -> T {
    let intent = intent_of(flags, T::IS_STREAM);
    // SAFETY: the caller's promise.
    let target = unsafe { Target::new(directory, name, intent) };
    let handle = open(target.name());
    if let (descriptor @ 0.., Some(path)) = (handle.descriptor(), target.path) {
        let (is_stand_in, is_written) = (target.stand_in.is_some(), intent.write.is_some());
        let opened = Opened { name: path.clone(), path, is_stand_in, is_written, is_mapped: false };
        if_watched(|watch, _| watch.note_opened(descriptor, opened));
    }
    handle
}

// A variadic `mode` is passed as a named one is, on every processor that this builds for.
macro_rules! opens {
    ($($function:ident($($argument:ident: $type:ty),*) -> $result:ty, $name:ident, $directory:expr, $flags:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function($($argument: $type),*) -> $result {
            // SAFETY: the caller's promise.
            unsafe {
                let open = |$name| next!(stringify!($function), ($($argument: $type),*) -> $result);
                opening($directory, $name, $flags, open)
            }
        }
    )*};
}

const CREATE: c_int = libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC;

trait Handle: Copy {
    const IS_STREAM: bool;
    /// Negative after a failure.
    fn descriptor(self) -> c_int;
}

impl Handle for c_int {
    const IS_STREAM: bool = false;

    fn descriptor(self) -> c_int {
        self
    }
}

impl Handle for *mut FILE {
    const IS_STREAM: bool = true;

    fn descriptor(self) -> c_int {
        // SAFETY: it is a stream that has just been opened.
        if self.is_null() { -1 } else { unsafe { libc::fileno(self) } }
    }
}

opens! {
    open(name: Name, flags: c_int, mode: mode_t) -> c_int, name, AT_FDCWD, flags;
    open64(name: Name, flags: c_int, mode: mode_t) -> c_int, name, AT_FDCWD, flags;
    __open_2(name: Name, flags: c_int) -> c_int, name, AT_FDCWD, flags;
    __open64_2(name: Name, flags: c_int) -> c_int, name, AT_FDCWD, flags;
    openat(at: c_int, name: Name, flags: c_int, mode: mode_t) -> c_int, name, at, flags;
    __openat_2(at: c_int, name: Name, flags: c_int) -> c_int, name, at, flags;
    __openat64_2(at: c_int, name: Name, flags: c_int) -> c_int, name, at, flags;
    openat64(at: c_int, name: Name, flags: c_int, mode: mode_t) -> c_int, name, at, flags;
    creat(name: Name, mode: mode_t) -> c_int, name, AT_FDCWD, CREATE;
    creat64(name: Name, mode: mode_t) -> c_int, name, AT_FDCWD, CREATE;
    fopen(name: Name, mode: Name) -> *mut FILE, name, AT_FDCWD, flags_of(mode);
    fopen64(name: Name, mode: Name) -> *mut FILE, name, AT_FDCWD, flags_of(mode);
    freopen(name: Name, mode: Name, old: *mut FILE) -> *mut FILE, name, AT_FDCWD, flags_of(mode);
    freopen64(name: Name, mode: Name, old: *mut FILE) -> *mut FILE, name, AT_FDCWD, flags_of(mode);
}

fn note_temporary(descriptor: c_int, path: String) {
    let opened = Opened { name: TEMPORARY.into(), path, ..Opened::default() };
    (descriptor >= 0).then(|| if_watched(|watch, _| watch.note_opened(descriptor, opened)));
}

/// Fills in the six `X`s before the suffix, so that they name no file. `template` must be a string.
unsafe fn choose_name(template: *mut c_char, suffix: c_int) -> Option<()> {
    // SAFETY: the caller's promise.
    let name =
        unsafe { std::slice::from_raw_parts_mut(template.cast::<u8>(), libc::strlen(template)) };
    let end = name.len().checked_sub(suffix.try_into().ok()?)?;
    let letters = end.checked_sub(6)?..end;
    (name[letters.clone()] == *b"XXXXXX").then_some(())?;
    let mut random = fastrand::Rng::with_seed(RandomState::new().hash_one(std::process::id()));
    loop {
        name[letters.clone()].fill_with(|| random.alphanumeric() as u8);
        if std::fs::symlink_metadata(std::ffi::OsStr::from_bytes(name)).is_err() {
            return Some(());
        }
    }
}

/// The C library would make the file before the journal could have its name, and a kill between the two
/// would leave it behind. `None` if the call is not the program's, or the template is not one.
unsafe fn make_temporary(template: *mut c_char, suffix: c_int, flags: c_int) -> Option<c_int> {
    // SAFETY: the caller's promise.
    unsafe {
        let path = if_watched(|watch, endpoint| {
            choose_name(template, suffix)?;
            let path = path_of(AT_FDCWD, template, Access::Rewrite, watch);
            Some(path.inspect(|path| watch.note_made(endpoint, path)))
        })??;
        let (flags, mode) =
            (flags & !libc::O_ACCMODE | libc::O_RDWR | libc::O_CREAT | libc::O_EXCL, 0o600);
        let descriptor = next!("open64", (template: Name, flags: c_int, mode: mode_t) -> c_int);
        path.into_iter().for_each(|path| note_temporary(descriptor, path));
        Some(descriptor)
    }
}

macro_rules! temporaries {
    ($($($function:ident)|+: $arguments:tt => $call:tt;)*) => {
        $($(temporaries!(@one $function $arguments => $call);)+)*
    };
    (@one $function:ident($($argument:ident: $type:ty),*) => ($($passed:expr),*)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function($($argument: $type),*) -> c_int {
            // SAFETY: the caller's promise.
            unsafe {
                make_temporary($($passed),*).unwrap_or_else(|| next!(stringify!($function), ($($argument: $type),*) -> c_int))
            }
        }
    };
}

temporaries! {
    mkstemp | mkstemp64: (name: *mut c_char) => (name, 0, 0);
    mkostemp | mkostemp64: (name: *mut c_char, flags: c_int) => (name, 0, flags);
    mkstemps | mkstemps64: (name: *mut c_char, suffix: c_int) => (name, suffix, 0);
    mkostemps | mkostemps64: (name: *mut c_char, suffix: c_int, flags: c_int) => (name, suffix, flags);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tmpfile() -> *mut FILE {
    // SAFETY: it takes no argument.
    let stream = unsafe { next!("tmpfile", () -> *mut FILE) };
    note_temporary(stream.descriptor(), String::new());
    stream
}

#[unsafe(no_mangle)]
unsafe extern "C" fn tmpfile64() -> *mut FILE {
    // SAFETY: as above. Files are long by default on every processor that this builds for.
    unsafe { tmpfile() }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn truncate(name: Name, len: libc::off_t) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let target = Target::new(AT_FDCWD, name, to_write(Access::Update, false));
        let name = target.name();
        next!("truncate", (name: Name, len: libc::off_t) -> c_int)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn truncate64(name: Name, len: libc::off_t) -> c_int {
    // SAFETY: as in `tmpfile64`.
    unsafe { truncate(name, len) }
}
