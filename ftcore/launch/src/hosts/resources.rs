//! What this host has to give.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// NFS, Lustre, GPFS, BeeGFS, Ceph and PanFS, as `statfs` numbers them. `survey.sh` has them too.
const NETWORK_FILE_SYSTEMS: [u32; 6] =
    [0x6969, 0xbd00bd0, 0x47504653, 0x19830326, 0xc36400, 0xaad7aaea];

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The bytes that this user could write in `directory`, or in its nearest ancestor if it has yet
/// to be made. With `only_local`, a network file system has none.
pub(crate) fn free_space(directory: &Path, only_local: bool) -> u64 {
    let existing = directory.ancestors().find(|path| path.is_dir()).unwrap_or(Path::new("."));
    let Ok(path) = CString::new(existing.as_os_str().as_bytes()) else { return 0 };
    // SAFETY: `statfs` is plain data, and the pointers are valid for the calls.
    let status = unsafe {
        let mut status: libc::statfs = std::mem::zeroed();
        if libc::access(path.as_ptr(), libc::W_OK) != 0
            || libc::statfs(path.as_ptr(), &mut status) != 0
        {
            return 0;
        }
        status
    };
    match status.f_blocks {
        _ if only_local && NETWORK_FILE_SYSTEMS.contains(&(status.f_type as u32)) => 0,
        // A file system in memory that was given no size.
        0 => u64::MAX,
        _ => status.f_bavail.saturating_mul(status.f_frsize as u64),
    }
}
