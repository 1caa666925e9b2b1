//! Runs one job for a person or a script.

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use ftcore::command::{other_command, split_job_flags};
use ftcore::{Error, Footprint, Options, Protocol, Result, Status, Supervisor};

use crate::console::{Console, say};
use crate::files;

use crate::job_flags::JobFlags;
use crate::summary::Summary;

/// Rewrites `ftrma run ...` as its job flags, `--`, and what `mpirun` would be given.
pub fn sort_arguments(mut arguments: Vec<OsString>) -> Vec<OsString> {
    if arguments.get(1).is_some_and(|name| name == "run") {
        let (job_flags, line) = split_job_flags(arguments.split_off(2));
        arguments.extend(job_flags);
        // A last flag that lacks its value must not take the dashes for it.
        arguments.extend((!line.is_empty()).then(|| "--".into()).into_iter().chain(line));
    }
    arguments
}

pub fn run_program(flags: &JobFlags, line: Vec<OsString>) -> Result<ExitCode> {
    let mut options = flags.options(Protocol::Log)?;
    let resumed = options.checkpoint_dir.as_deref().filter(|_| options.resume);
    if let Some(kept) = resumed.and_then(other_command) {
        say(format_args!("another build of ftrma took the images, so {} goes on", kept.display()));
        let error = Command::new(&kept).args(std::env::args_os().skip(1)).exec();
        return Err(Error::lost(format!("cannot run {}: {error}", kept.display())));
    }
    let program = options.set_mpirun_line(line)?;
    options.layer = ftcore_embed::shared_library_of!(ftcore_mpi);
    supervise(&options, program, Footprint::default())
}

pub fn supervise(
    options: &Options,
    command: Vec<OsString>,
    footprint: Footprint,
) -> Result<ExitCode> {
    let supervisor = Supervisor::new(options, command, footprint)?;
    let mut console = Console::new(options.json);
    let report = supervisor.run(|event| console.show(event));
    let is_bare = report.digest.is_none() && report.verified.is_none() && report.result.is_empty();
    let written = match &report.error {
        _ if options.json => files::print(files::json(&report)?),
        Some(_) if report.digest.is_none() => Ok(()),
        // It has no result but what it has printed, and that stays as it is under `mpirun`.
        _ if options.application.is_none() && is_bare => {
            let _ = write!(std::io::stderr(), "{}", Summary(&report));
            Ok(())
        }
        _ => files::print(Summary(&report)),
    };
    let severity = if report.status == Status::Stopped { "" } else { "error: " };
    report.error.iter().for_each(|why| say(format_args!("{severity}{why}")));
    written.map(|()| report.status.into())
}
