//! The C library's functions that ask whether a file or a directory is there.

use std::ffi::c_int;

use ftcore::messaging::files::Access;
use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW, DIR};

use super::directories::has_premature;
use super::hooks::{NOWHERE, Name, Target, path_of};
use super::routing::Intent;
use super::watch::{Watch, if_watched, watches_looks};
use crate::next;

/// Whether it is a directory that the run has yet to make. `name` must be null or a string.
unsafe fn is_premature(directory: c_int, name: Name) -> bool {
    let is_hidden = |watch: &mut Watch, _: Option<&_>| {
        // SAFETY: the caller's promise.
        let path = unsafe { path_of(directory, name, Access::Unlink, watch) };
        path.is_some_and(|path| watch.directories.is_hidden(&path))
    };
    has_premature() && if_watched(is_hidden) == Some(true)
}

unsafe fn unless_premature(name: Name) -> Name {
    // SAFETY: the caller's promise.
    if unsafe { is_premature(AT_FDCWD, name) } { NOWHERE } else { name }
}

/// A set-up that runs again must not find the restart file that its loop has since made.
unsafe fn looking(name: Name, look: impl FnOnce(Name) -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    let asked = unsafe { unless_premature(name) };
    if asked != name || !watches_looks() {
        return look(asked);
    }
    let intent = Intent { read: Some(Access::Look), ..Intent::default() };
    // SAFETY: the caller's promise.
    let target = unsafe { Target::new(AT_FDCWD, name, intent) };
    look(target.name())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn access(name: Name, mode: c_int) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { looking(name, |name| next!("access", (name: Name, mode: c_int) -> c_int)) }
}

// Older C libraries do not export these four.
#[unsafe(no_mangle)]
unsafe extern "C" fn stat(name: Name, found: *mut libc::stat) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { looking(name, |name| libc::fstatat(AT_FDCWD, name, found, 0)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn stat64(name: Name, found: *mut libc::stat64) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { looking(name, |name| libc::fstatat64(AT_FDCWD, name, found, 0)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lstat(name: Name, found: *mut libc::stat) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { libc::fstatat(AT_FDCWD, unless_premature(name), found, AT_SYMLINK_NOFOLLOW) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lstat64(name: Name, found: *mut libc::stat64) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { libc::fstatat64(AT_FDCWD, unless_premature(name), found, AT_SYMLINK_NOFOLLOW) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn opendir(name: Name) -> *mut DIR {
    // SAFETY: the caller's promise.
    unsafe {
        let name = unless_premature(name);
        next!("opendir", (name: Name) -> *mut DIR)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn readdir64(directory: *mut DIR) -> *mut libc::dirent64 {
    loop {
        // SAFETY: the caller's promise. An entry may end with its name, so no reference is made.
        unsafe {
            let entry = next!("readdir64", (directory: *mut DIR) -> *mut libc::dirent64);
            let name = || (&raw const (*entry).d_name).cast();
            if entry.is_null() || !is_premature(libc::dirfd(directory), name()) {
                return entry;
            }
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn readdir(directory: *mut DIR) -> *mut libc::dirent {
    // SAFETY: the two are the same on every processor that this builds for.
    unsafe { readdir64(directory).cast() }
}
