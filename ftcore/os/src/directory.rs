//! Lists directories without the C library's heap, which is the program's.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::str::FromStr;

use rustix::fs::{Dir, Mode, OFlags};

pub fn names(path: impl AsRef<Path>) -> io::Result<Vec<OsString>> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let mut names = Vec::new();
    for entry in Dir::new(rustix::fs::open(path.as_ref(), flags, Mode::empty())?)? {
        names.push(OsString::from_vec(entry?.file_name().to_bytes().into()));
    }
    names.retain(|name| name != "." && name != "..");
    Ok(names)
}

/// The names that are numbers, in order. Empty if the directory has gone, as one in `/proc` may.
pub fn numbers<T: FromStr + Ord>(path: impl AsRef<Path>) -> Vec<T> {
    let names = names(path).unwrap_or_default();
    let mut numbers = Vec::from_iter(names.iter().filter_map(|it| it.to_str()?.parse().ok()));
    numbers.sort_unstable();
    numbers
}
