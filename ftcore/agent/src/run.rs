//! The agent's process, from its start to its end.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ftcore_os::connection::{self, LINK_VARIABLE};
use ftcore_os::{pid, signals};
use ftcore_proto::ids::ProcessId;
use rustix::process::WaitOptions;

use crate::command::{self, CommandProgress, Given, KILLED, report_end, say};
use crate::family;
use crate::invocation::Environment;
use crate::service::{self, Join};

/// A program that has this crate in it is an agent if this is its first argument. The command follows.
pub const ARGUMENT: &str = "--ftcore-agent";

/// OpenBLAS starts a thread for each core as it is loaded, and an agent may be linked with it. So an agent
/// gets 1 in the first of these, and in the second its command's value, which is empty for none.
pub const BLAS_VARIABLES: [&str; 2] = ["OPENBLAS_NUM_THREADS", "FTCORE_BLAS_THREADS"];

/// Is the agent of the command that follows [`ARGUMENT`]. The process must have no other thread yet.
pub fn main(join: Join) -> ! {
    let number = connection::launcher_number().unwrap_or_default();
    let words = std::env::args_os().skip(2).collect();
    let given = Given { words, environment: commands_environment() };
    if let Err(error) = run(number, given, join) {
        say(format_args!("the agent has failed: {error}"));
        family::kill();
        report_end(number, KILLED);
    }
    leave()
}

fn commands_environment() -> Vec<(OsString, OsString)> {
    let mut all: Environment = std::env::vars_os().collect();
    let [name, saved] = BLAS_VARIABLES.map(OsString::from);
    // Any other value than ours has been put there by the launcher's options.
    if let Some(value) = all.remove(&saved).filter(|_| all.get(&name).is_some_and(|it| it == "1")) {
        all.remove(&name);
        all.extend((!value.is_empty()).then_some((name, value)));
    }
    all.into_iter().collect()
}

fn leave() -> ! {
    // SAFETY: `_exit` is safe at any point. Hydra kills all its processes when one gives another status.
    unsafe { libc::_exit(0) }
}

fn run(number: ProcessId, given: Given, join: Join) -> io::Result<()> {
    signals::keep_children();
    pid::adopt_orphans();
    // A scheduler sends these to every process, and Hydra tells of a death by SIGUSR1. Unlike an ignored
    // signal, a handled one is not passed down to the command.
    for number in signals::STOP_SIGNALS.into_iter().chain([libc::SIGUSR2, libc::SIGPIPE]) {
        if signals::disposition(number) != libc::SIG_IGN {
            signal_hook::flag::register(number, Arc::new(AtomicBool::new(false)))?;
        }
    }
    if std::env::var_os(LINK_VARIABLE).is_some() {
        let keeper = std::process::id();
        leave_to_child(number)?;
        return service::serve(number, given, keeper, join);
    }
    // SAFETY: no memory is involved. The command is in the group that Hydra signals.
    unsafe { libc::signal(libc::SIGUSR1, libc::SIG_IGN) };
    command::run(given.command(None), |progress| {
        if let CommandProgress::Ended(status) = progress {
            report_end(number, status);
            leave()
        }
    });
    Ok(())
}

/// Returns in a child, which is the agent. This process stays behind as its keeper: it ends whatever
/// a killed agent leaves, and keeps that death from the launcher.
fn leave_to_child(number: ProcessId) -> io::Result<()> {
    // SAFETY: there is no other thread.
    let agent = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()),
        0 => {
            pid::adopt_orphans();
            // A launcher that kills the keeper's group leaves the agent to end the command.
            return Ok(rustix::process::setpgid(None, None)?);
        }
        agent => rustix::process::Pid::from_raw(agent),
    };
    let status =
        rustix::io::retry_on_intr(|| rustix::process::waitpid(agent, WaitOptions::empty()))?;
    for orphan in family::kill() {
        orphan.await_exit(service::EXIT_LIMIT);
        orphan.reap();
    }
    if status.is_some_and(|(_, status)| status.signaled()) {
        report_end(number, KILLED);
    }
    leave()
}
