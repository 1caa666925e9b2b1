//! What a process first says to its supervisor.

use ftcore_launch::library_version;
use ftcore_os::connection::{self, Hello, PARENT_VARIABLE, Purpose};
use ftcore_os::host_command;
use ftcore_proto::ids::ProcessId;

use crate::process::capabilities::{Capabilities, Communication};

pub(super) fn hello(
    token: String,
    process: ProcessId,
    capabilities: Capabilities,
    is_supervised: bool,
) -> Hello {
    let parent = std::os::unix::process::parent_id().to_string();
    Hello {
        token,
        version: env!("CARGO_PKG_VERSION").into(),
        library: library_version().unwrap_or_default(),
        process,
        pid: ftcore_os::pid::own(),
        start_time: host_command::start_time_of(ftcore_os::pid::own()).unwrap_or_default(),
        host: connection::host_name(),
        // A supervisor in process 0 has started no extra process, so it has no plan to change.
        own_mpi: is_supervised && capabilities.communication == Communication::HostMpi,
        program: capabilities.program,
        is_openshmem: capabilities.communication == Communication::OpenShmem,
        is_wrapped: std::env::var(PARENT_VARIABLE).ok() != Some(parent),
        is_followed: ftcore_os::agent::has_asked(),
        purpose: Purpose::Control,
    }
}
