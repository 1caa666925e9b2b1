//! The C library's functions that link, rename and remove files, and make and remove directories.

use std::ffi::c_int;
use std::fs::{self, FileType};

use ftcore::messaging::files::Access;
use libc::{AT_FDCWD, mode_t};

use super::directories::Call;
use super::hooks::{NOWHERE, Name, Target, path_of, to_write};
use super::repair::name_of;
use super::watch::{Watch, if_watched};
use crate::next;

/// A directory's descriptor, and a name from there that is null or a string.
type Place = (c_int, Name);

/// Its path, and what is there.
unsafe fn find(watch: &mut Watch, (directory, name): Place) -> Option<(String, Option<FileType>)> {
    // SAFETY: the caller's promise.
    let path = unsafe { path_of(directory, name, Access::Unlink, watch) }?;
    let kind = fs::symlink_metadata(&path).ok().map(|file| file.file_type());
    Some((path, kind))
}

/// The name is about to lose its file, which gets this `access` unless it is a symbolic link.
unsafe fn vacate(place: Place, access: Access, clears: bool) -> Target {
    // SAFETY: the caller's promise.
    unsafe {
        let is_early_link = if_watched(|watch, _| {
            find(watch, place)?.1?.is_symlink().then_some(watch.early.is_some())
        });
        match is_early_link.flatten() {
            // The link that takes its place is made for real, too.
            Some(true) => Target::unwatched(place.1),
            Some(false) => Target::new(place.0, place.1, to_write(Access::Unlink, clears)),
            None => Target::new(place.0, place.1, to_write(access, clears)),
        }
    }
}

/// Has `rename` move the file or its stand-in. If it `swaps`, the other takes its place.
unsafe fn renaming(
    (old, new): (Place, Place),
    swaps: bool,
    rename: impl FnOnce(Name, Name) -> c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    let of_directory = if_watched(|watch, endpoint| unsafe {
        let ((old, kind), (new, _)) = (find(watch, old)?, find(watch, new)?);
        if !kind?.is_dir() {
            if kind?.is_file() && !swaps && watch.restoring.is_none() && watch.early.is_none() {
                watch.note_move(endpoint, (&old, &new), Access::Update);
            }
            return None;
        } else if swaps && watch.restoring.is_none() {
            watch.before_move(endpoint, &new, &old);
        }
        Some(watch.before_move(endpoint, &old, &new))
    });
    match of_directory.flatten() {
        Some(Call::Skipped) => return 0,
        Some(Call::Premature) => return rename(NOWHERE, new.1),
        Some(Call::Made) => return rename(old.1, new.1),
        None => {}
    }
    let replaced = if swaps { Access::Update } else { Access::Rewrite };
    // SAFETY: the caller's promise.
    let (old, new) = unsafe { (vacate(old, Access::Update, false), vacate(new, replaced, false)) };
    let Some((from, to)) =
        old.file().zip(new.file()).filter(|_| old.stand_in.is_some() != new.stand_in.is_some())
    else {
        return rename(old.name(), new.name());
    };
    // They are on different file systems.
    ftcore::messaging::inside(|| fs::copy(from, to).and_then(|_| fs::remove_file(from)))
        .map_or(-1, |()| 0)
}

/// Has `remove` take the file away, or its stand-in, or if it `takes_directories` one of those.
unsafe fn removing(
    place: Place,
    takes_directories: bool,
    remove: impl FnOnce(Name) -> c_int,
) -> c_int {
    let of_directory = if_watched(|watch, endpoint| {
        // SAFETY: the caller's promise.
        let (path, kind) = unsafe { find(watch, place) }?;
        (takes_directories && kind?.is_dir()).then(|| watch.before_rmdir(endpoint, &path))
    });
    match of_directory.flatten() {
        Some(Call::Skipped) => 0,
        Some(Call::Premature) => remove(NOWHERE),
        Some(Call::Made) => remove(place.1),
        // SAFETY: the caller's promise.
        None => remove(unsafe { vacate(place, Access::Rewrite, true) }.name()),
    }
}

unsafe fn making_directory(place: Place, make: impl FnOnce() -> c_int) -> c_int {
    let call = if_watched(|watch, endpoint| {
        // SAFETY: the caller's promise.
        let (path, _) = unsafe { find(watch, place) }?;
        Some(watch.before_mkdir(endpoint, &path))
    });
    if call.flatten() == Some(Call::Skipped) { 0 } else { make() }
}

/// A set-up that runs again has the link that it made at first, whatever it has done to a stand-in.
unsafe fn linking(place: Place, link: impl FnOnce() -> c_int) -> c_int {
    let is_there = if_watched(|watch, endpoint| {
        // SAFETY: the caller's promise.
        let (path, _) = unsafe { find(watch, place) }?;
        let had_stand_in = watch.stand_ins.by_path.remove(&path).is_some();
        if name_of(&path).is_some() {
            return (had_stand_in || watch.restoring.is_some()).then_some(());
        } else if watch.early.is_none() {
            watch.note_made(endpoint, &path);
        }
        None
    });
    is_there.flatten().map_or_else(link, |()| 0)
}

macro_rules! hooks {
    ($($function:ident($($argument:ident: $type:ty),*) => $hook:ident($($given:expr),*) $(|$($name:ident),+|)?;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $function($($argument: $type),*) -> c_int {
            // SAFETY: the caller's promise.
            unsafe {
                $hook($($given,)* |$($($name),+)?| next!(stringify!($function), ($($argument: $type),*) -> c_int))
            }
        }
    )*};
}

hooks! {
    rename(old: Name, new: Name) => renaming(((AT_FDCWD, old), (AT_FDCWD, new)), false) |old, new|;
    renameat(from: c_int, old: Name, to: c_int, new: Name) => renaming(((from, old), (to, new)), false) |old, new|;
    renameat2(from: c_int, old: Name, to: c_int, new: Name, flags: u32) => renaming(((from, old), (to, new)), flags & libc::RENAME_EXCHANGE != 0) |old, new|;
    unlink(name: Name) => removing((AT_FDCWD, name), false) |name|;
    unlinkat(at: c_int, name: Name, flags: c_int) => removing((at, name), flags & libc::AT_REMOVEDIR != 0) |name|;
    remove(name: Name) => removing((AT_FDCWD, name), true) |name|;
    rmdir(name: Name) => removing((AT_FDCWD, name), true) |name|;
    mkdir(name: Name, mode: mode_t) => making_directory((AT_FDCWD, name));
    mkdirat(at: c_int, name: Name, mode: mode_t) => making_directory((at, name));
    link(old: Name, new: Name) => linking((AT_FDCWD, new));
    linkat(from: c_int, old: Name, to: c_int, new: Name, flags: c_int) => linking((to, new));
    symlink(target: Name, new: Name) => linking((AT_FDCWD, new));
    symlinkat(target: Name, to: c_int, new: Name) => linking((to, new));
}
