//! Makes any program that has this crate in it an agent, or a parity holder for one.
//!
//! Any program can be a job's supervisor, and the one file that it is sure to have on each host is its
//! own. So both begin before that program's `main`, and never return to it.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use ftcore_agent::Site;
use ftcore_agent::wire::Introduction;
use ftcore_launch::HostLock;
use ftcore_os::dial::Reachability;
use ftcore_os::host_command;
use ftcore_proto::ids::ProcessId;
use rustix::thread::CpuSet;

#[cfg(feature = "mpi")]
use crate::process::{Courier, hold_or_log};
#[cfg(not(feature = "mpi"))]
use crate::without_mpi::{Courier, hold_or_log};

extern "C" fn before_main() {
    match std::env::args_os().nth(1) {
        Some(first) if first == ftcore_agent::ARGUMENT => ftcore_agent::main(join),
        Some(first) if first == ftcore_agent::HOLDER_ARGUMENT => hold_or_log(),
        _ => {}
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = before_main;

struct AgentHost {
    directory: PathBuf,
    /// `None` in a job on one host.
    host_lock: Option<HostLock>,
    courier: Option<Courier>,
}

fn join(number: ProcessId, introduction: &Introduction) -> io::Result<Arc<dyn Site>> {
    let directory = PathBuf::from(&introduction.workspace);
    let host_lock = introduction.spans_hosts.then(|| HostLock::take(&directory)).transpose()?;
    let files = host_command::mpi_files(&directory, introduction.launch);
    fs::create_dir_all(&files)?;
    let courier = introduction.has_couriers.then(|| Courier::start(number, introduction, &files));
    Ok(Arc::new(AgentHost { directory, host_lock, courier: courier.transpose()? }))
}

impl Site for AgentHost {
    fn is_alive(&self) -> bool {
        self.host_lock.iter().for_each(HostLock::renew);
        self.courier.as_ref().is_none_or(Courier::has_come_round)
    }

    fn move_beside(&self, cores: CpuSet) {
        self.courier.iter().for_each(|courier| courier.move_to(cores));
    }

    fn forget(&self, agent: ProcessId) {
        self.courier.iter().for_each(|courier| courier.forget(agent));
    }

    fn renew(&self, process: ProcessId) {
        self.courier.iter().for_each(|courier| courier.renew(process));
    }

    fn leave(&self, supervisor: Reachability) {
        // On the supervisor's own host, the janitor does this.
        if self.host_lock.as_ref().is_some_and(|lock| lock.leaves_nobody(supervisor)) {
            host_command::clear(&self.directory);
        }
    }
}
