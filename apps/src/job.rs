//! Runs one job for a person or a script.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use ftcore::{Footprint, Options, Protocol, Result, Status, Supervisor};

use crate::console::{Console, say};

use crate::job_flags::JobFlags;
use crate::summary::Summary;

pub fn run_program(flags: &JobFlags, program: Vec<OsString>) -> Result<ExitCode> {
    supervise(&flags.options(Protocol::Log)?, program, Footprint::default())
}

pub fn supervise(
    options: &Options,
    command: Vec<OsString>,
    footprint: Footprint,
) -> Result<ExitCode> {
    let supervisor = Supervisor::new(options, command, footprint)?;
    let mut console = Console::new(options.quiet);
    let report = supervisor.run(|event| console.show(event));
    let written = match &report.error {
        _ if options.quiet => {
            writeln!(io::stdout(), "{}", serde_json::to_string(&report).map_err(io::Error::from)?)
        }
        Some(_) if report.digest.is_none() => Ok(()),
        _ => write!(io::stdout(), "{}", Summary(&report)),
    };
    let severity = if report.status == Status::Stopped { "" } else { "error: " };
    report.error.iter().for_each(|why| say(format_args!("{severity}{why}")));
    // A reader that has had enough, such as `head`, is no error.
    written.or_else(
        |error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) },
    )?;
    Ok(report.status.into())
}
