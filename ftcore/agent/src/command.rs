//! Starts a process's command, and waits for it and its orphans.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use ftcore_os::connection::{
    IMAGES_VARIABLE, LAYER_VARIABLE, LINK_VARIABLE, PARENT_VARIABLE, PROCESS_VARIABLE, RESTORES,
};
use ftcore_os::{locked, pid, signals, transfer};
use ftcore_proto::ids::ProcessId;
use rustix::process::{Signal, WaitOptions};

use crate::invocation::{self, RankPlacement};
use crate::wire::ImageUse;

/// A program that has an agent in it holds parity or logs events if this is its first argument.
pub const HOLDER_ARGUMENT: &str = "--ftcore-holder";
/// The agent prints this, the process's number and its status on standard error.
pub const EXIT_MARK: &str = "ftcore-exit ";
pub const KILLED: i32 = 128 + libc::SIGKILL;

pub fn say(message: impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("ftcore: {message}\n").as_bytes());
}

/// It follows all that the command has printed there.
pub fn report_end(process: ProcessId, status: i32) {
    // Nobody may be left to read it.
    let _ = io::stderr().write_all(format!("{EXIT_MARK}{} {status}\n", process.0).as_bytes());
}

/// What the launcher has given the agent.
pub struct Given {
    pub words: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
}

impl Given {
    /// The user's command, with the layer preloaded.
    pub fn command(&self, place: Option<RankPlacement>) -> io::Result<Command> {
        let mut command = invocation::command(&self.words, &self.environment, place)?;
        command.env(PARENT_VARIABLE, std::process::id().to_string()).env_remove(LINK_VARIABLE);
        let value = |wanted| command.get_envs().find(|&(name, _)| name == wanted)?.1;
        if let Some(mut libraries) = value(LAYER_VARIABLE).map(OsString::from) {
            libraries.extend(value("LD_PRELOAD").into_iter().flat_map(|it| [":".as_ref(), it]));
            command.env("LD_PRELOAD", libraries);
        }
        Ok(command)
    }

    /// The command of a process that the launcher's MPI knows nothing of. It inherits the `tripwire`,
    /// and none of the agent's other descriptors.
    pub fn command_apart(
        &self,
        (agent, process): (ProcessId, ProcessId),
        place: Option<RankPlacement>,
        tripwire: Option<RawFd>,
    ) -> io::Result<Command> {
        let mut command = match place {
            Some(_) => self.command(place)?,
            None => self.holder(),
        };
        // The launcher's own pipe serves only the first to read it.
        if place.is_some_and(|place| place.rank == 0) && process.0 != 0 {
            command.stdin(OwnedFd::from(transfer::stdin()?));
        } else if process != agent {
            command.stdin(Stdio::null());
        }
        pid::without_descriptors(command.env(PROCESS_VARIABLE, process.0.to_string()));
        let inherit = move || {
            // SAFETY: the agent keeps the descriptor open for good.
            let descriptor = tripwire.map(|number| unsafe { BorrowedFd::borrow_raw(number) });
            let flags = rustix::io::FdFlags::empty();
            Ok(descriptor.map_or(Ok(()), |it| rustix::io::fcntl_setfd(it, flags))?)
        };
        // SAFETY: it makes one system call, and allocates nothing.
        unsafe { command.pre_exec(inherit) };
        Ok(command)
    }

    fn holder(&self) -> Command {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("ftcore").arg(HOLDER_ARGUMENT).env_clear().envs(self.environment.clone());
        command.env(PARENT_VARIABLE, std::process::id().to_string());
        command
    }
}

/// Has the command begin as a launcher's own child does: in a process group of its own, and with no
/// signal blocked.
pub fn set_apart(command: &mut Command) {
    let unblock = || {
        signals::unblock_signals();
        Ok(())
    };
    // SAFETY: it makes only system calls, and allocates nothing.
    unsafe { command.process_group(0).pre_exec(unblock) };
}

/// Gives a process that takes images the addresses that any other has, so that a replay allocates what
/// the first run did.
pub fn prepare_for(images: ImageUse, command: &mut Command) {
    let value = match images {
        ImageUse::None => return,
        ImageUse::Takes => "take",
        ImageUse::Restores => RESTORES,
    };
    let fix_addresses = || {
        // SAFETY: no memory is involved. Where a container refuses it, a replay only has other addresses.
        unsafe {
            let old = libc::personality(libc::c_ulong::from(u32::MAX));
            libc::personality((old.max(0) | libc::ADDR_NO_RANDOMIZE) as libc::c_ulong);
        }
        Ok(())
    };
    // SAFETY: it makes only system calls, and allocates nothing.
    unsafe { command.env(IMAGES_VARIABLE, value).pre_exec(fix_addresses) };
}

/// What becomes of a command.
pub enum CommandProgress {
    Started(u32),
    /// With the status that a shell would give.
    Ended(i32),
}

/// Returns once no child is left. The command ends with the calling thread.
pub fn run(command: io::Result<Command>, mut tell: impl FnMut(CommandProgress)) {
    // A thread that still waits for an earlier command's children would take this one's status.
    static WAITING: Mutex<()> = Mutex::new(());
    let _turn = locked(&WAITING);
    let mut command = match command {
        Ok(command) => command,
        Err(error) => {
            say(error);
            return tell(CommandProgress::Ended(126));
        }
    };
    // SAFETY: it makes one system call, and allocates nothing.
    unsafe {
        command
            .pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?))
    };
    let child = match command.spawn() {
        Ok(child) => child.id(),
        Err(error) => {
            say(format_args!("cannot run {}: {error}", command.get_program().display()));
            return tell(CommandProgress::Ended(if error.kind() == io::ErrorKind::NotFound {
                127
            } else {
                126
            }));
        }
    };
    drop(command);
    tell(CommandProgress::Started(child));
    loop {
        match rustix::process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if pid.as_raw_nonzero().get() as u32 == child => {
                let signal = status.terminating_signal().map(|number| 128 + number);
                status
                    .exit_status()
                    .or(signal)
                    .into_iter()
                    .for_each(|it| tell(CommandProgress::Ended(it)));
            }
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(_) => return,
        }
    }
}
