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

/// Those that were there once MPI had started, and so are MPI's.
static EXCUSED: OnceLock<Vec<String>> = OnceLock::new();

/// Which of them a file is. Python's packages put a hash after the name.
fn runtime_of(name: &[u8]) -> Option<&'static str> {
    let rest = |runtime: &str| loaded::file_name(name).strip_prefix(runtime.as_bytes());
    RUNTIMES.into_iter().find(|runtime| matches!(rest(runtime), Some([b'.' | b'-', ..])))
}

fn named_by(path: &CStr) -> Option<String> {
    runtime_of(path.to_bytes())
        .map(|_| String::from_utf8_lossy(loaded::file_name(path.to_bytes())).into())
}

/// The runtime that a program gets by this path, if MPI has loaded that already.
pub fn loaded_as(path: &CStr) -> Option<String> {
    let wanted = runtime_of(path.to_bytes())?;
    all_loaded().into_iter().find(|name| runtime_of(name.as_bytes()) == Some(wanted))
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
    // This waits for a `dlopen` that another thread is in.
    loaded::library_of(in_use as *mut _);
    all_loaded().into_iter().find(is_programs)
}
