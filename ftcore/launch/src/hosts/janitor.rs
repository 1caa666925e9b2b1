//! A process that clears up after a supervisor that was killed.
//!
//! It waits on a pipe, which the kernel closes however the supervisor ends. It knows the job's
//! processes by a variable in their environment, so it also finds those that are stopped, orphaned
//! or still starting.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::SystemTime;

/// Holds the job's directory, in its launchers and all that they start.
pub(crate) const JOB_VARIABLE: &str = "FTCORE_JOB";
/// The same for one launch and its directory.
pub(crate) const LAUNCH_VARIABLE: &str = "FTCORE_LAUNCH_FILES";
pub(crate) const SWEEP: &str = include_str!("sweep.sh");
const SCRIPT: &str = include_str!("janitor.sh");
/// The seconds that a visit to other hosts may take.
const REMOTE_LIMIT: &str = "60";

/// Dropping it removes the job's files from this host.
pub(crate) struct Janitor(Child);

/// The time as `sweep.sh` takes it. It is a second early, since files are dated by a coarser clock.
pub(crate) fn timestamp() -> String {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().saturating_sub(1).to_string()
}

/// Kills what is left on this host of the launch with this directory.
pub(crate) fn end_strays(directory: &Path) {
    let variable = [LAUNCH_VARIABLE.as_ref(), directory.as_os_str()].join(OsStr::new("="));
    let mut command = Command::new("/bin/sh");
    command.args(["-c", SWEEP, "sh", "", "", "processes"]).arg(variable);
    // A stray that is missed finds that its launch is over, if it ever connects.
    let _ = command.stdin(Stdio::null()).stderr(Stdio::null()).status();
}

impl Janitor {
    pub fn start(directory: &Path) -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT, "ftcore-janitor", SWEEP]).arg(directory).arg(timestamp());
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // A kill of the supervisor's whole group must miss it.
        command.env_remove(JOB_VARIABLE).process_group(0);
        // Under a bare launcher the supervisor is in a program, whose pipes must close when it says.
        ftcore_os::pid::without_descriptors(&mut command).spawn().map(Self)
    }

    /// Has it run `remote` if the supervisor is killed.
    pub fn add_command(&mut self, remote: &Command) -> io::Result<()> {
        let mut line = format!("timeout -s KILL {REMOTE_LIMIT} env").into_bytes();
        let mut push = |word: &OsStr| {
            line.extend(b" '");
            for &byte in word.as_bytes() {
                match byte {
                    b'\'' => line.extend(br"'\''"),
                    // The command must stay on one line, and the default `IFS` ends in a newline.
                    b'\n' => line.extend(br#"'"${IFS#??}"'"#),
                    _ => line.push(byte),
                }
            }
            line.push(b'\'');
        };
        for (name, _) in remote.get_envs().filter(|(_, value)| value.is_none()) {
            ["-u".as_ref(), name].into_iter().for_each(&mut push);
        }
        for (name, value) in remote.get_envs().filter_map(|(name, value)| Some((name, value?))) {
            push(&[name, value].join("=".as_ref()));
        }
        [remote.get_program()].into_iter().chain(remote.get_args()).for_each(push);
        line.push(b'\n');
        self.tell(&line)
    }

    fn tell(&mut self, line: &[u8]) -> io::Result<()> {
        self.0.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(line)
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // A write to a janitor that was killed would raise SIGPIPE in a C program.
        if matches!(self.0.try_wait(), Ok(None)) && self.tell(b"done\n").is_ok() {
            // SAFETY: no memory is involved, and the id is that of a child not yet waited for.
            unsafe { libc::kill(self.0.id() as _, libc::SIGCONT) };
            let _ = self.0.wait();
        }
    }
}
