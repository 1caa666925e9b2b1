//! Notices a GPU runtime among the program's libraries.

use std::ffi::CStr;
use std::sync::OnceLock;

use crate::loaded;

/// Those that give a program pointers to device memory: CUDA, HIP, Level Zero, OpenMP's offloading and OpenACC.
const RUNTIMES: [&str; 12] = [
    "libcuda",
    "libcudart",
    "libamdhip64",
    "libhsa-runtime64",
    "libze_loader",
    "libsycl",
    "libomptarget",
    "libgomp-plugin-nvptx",
    "libgomp-plugin-gcn",
    "libacccuda",
    "libaccdevice",
    "libnvshmem_host",
];
/// A program that has CUDA's runtime linked into it loads the driver by this name.
const DRIVER: &[u8] = b"libcuda.so.1\0";

/// Those that were there once MPI had started, and so are MPI's.
static EXCUSED: OnceLock<Vec<String>> = OnceLock::new();

/// The file's name, if it is a runtime's. Python's packages put a hash after that.
pub fn named_by(path: &CStr) -> Option<String> {
    let name = loaded::file_name(path.to_bytes());
    let stem = name.strip_suffix(b".so").unwrap_or(name);
    let begins = |runtime: &&str| {
        stem.strip_prefix(runtime.as_bytes())
            .is_some_and(|rest| matches!(rest, [] | [b'.' | b'-', ..]))
    };
    RUNTIMES.iter().any(begins).then(|| String::from_utf8_lossy(name).into())
}

fn all_loaded() -> Vec<String> {
    loaded::paths().iter().filter_map(|path| named_by(path)).collect()
}

pub fn excuse_loaded() {
    EXCUSED.get_or_init(all_loaded);
}

/// A runtime that the program has. One that only MPI or another runtime is linked with does not count.
pub fn in_use() -> Option<String> {
    let is_programs = |name: &String| match EXCUSED.get() {
        Some(excused) if !excused.contains(name) => true,
        excused => {
            let users = loaded::users_of(name);
            let is_own = |user: &CStr| !loaded::is_runtime(user) && named_by(user).is_none();
            users.iter().any(|user| is_own(user)) || users.is_empty() && excused.is_none()
        }
    };
    let is_linked_in = || EXCUSED.get().is_none() && loaded::program_contains(DRIVER);
    all_loaded().into_iter().find(is_programs).or_else(|| is_linked_in().then(|| "of CUDA".into()))
}
