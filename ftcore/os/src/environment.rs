//! Changes the process's environment while other threads may be reading it.
//!
//! `setenv` and `unsetenv` change or free the array that `getenv` walks. These functions publish a new
//! array in one store instead, and never free any, so a reader sees either the old one or the new.
//! Like `getenv` itself, they must not run during another thread's `setenv`.

use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

unsafe extern "C" {
    /// An atomic has the layout of the pointer in it.
    safe static environ: AtomicPtr<*const c_char>;
}

/// Pointers to each `NAME=value`. The array is copied, since a later `setenv` may free it.
fn entries() -> Vec<*const c_char> {
    let (array, mut entries) = (environ.load(Acquire), Vec::new());
    // SAFETY: `environ` is null, or an array that ends in a null.
    while let Some(&entry) = unsafe { array.add(entries.len()).as_ref() }
        && !entry.is_null()
    {
        entries.push(entry);
    }
    entries
}

fn publish(mut entries: Vec<*const c_char>) {
    entries.push(ptr::null());
    environ.store(entries.leak().as_mut_ptr(), Release);
}

/// Removes these variables.
pub fn remove(names: &[&str]) {
    let is_kept = |&entry: &*const c_char| {
        // SAFETY: an entry ends in a NUL, and the C library never frees one.
        let name = unsafe { CStr::from_ptr(entry) }.to_bytes().split(|&byte| byte == b'=').next();
        !names.iter().any(|removed| name == Some(removed.as_bytes()))
    };
    publish(entries().into_iter().filter(is_kept).collect());
}

/// Runs `work` with no variables but `replacement`, each of which is a `NAME=value`. Other threads see
/// the same meanwhile.
pub fn with_only<T>(replacement: impl Iterator<Item = CString>, work: impl FnOnce() -> T) -> T {
    // Whoever calls `getenv` may keep the pointer.
    while_published(replacement.map(|entry| entry.into_raw().cast_const()).collect(), work)
}

/// The same with one `NAME=value` ahead of the others.
pub fn with<T>(entry: &'static CStr, work: impl FnOnce() -> T) -> T {
    while_published([vec![entry.as_ptr()], entries()].concat(), work)
}

fn while_published<T>(replacement: Vec<*const c_char>, work: impl FnOnce() -> T) -> T {
    let own = entries();
    publish(replacement);
    let value = work();
    publish(own);
    value
}
