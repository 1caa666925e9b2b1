//! Runs one job for a person or a script.

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use ftcore::{Footprint, Options, Protocol, Result, Supervisor};

use crate::console::{Console, say};
use crate::event_log::EventLog;
use crate::job_flags::JobFlags;
use crate::summary::Summary;

pub fn run_program(flags: &JobFlags, program: Vec<OsString>) -> Result<ExitCode> {
    supervise(flags, &flags.options(Protocol::Log)?, program, Footprint::default(), None)
}

/// `name` replaces the program's file name in the report.
pub fn supervise(
    flags: &JobFlags,
    options: &Options,
    command: Vec<OsString>,
    footprint: Footprint,
    name: Option<&str>,
) -> Result<ExitCode> {
    let supervisor = Supervisor::new(options, command, footprint)?;
    let mut log = flags.events.as_deref().map(EventLog::create).transpose()?;
    let mut console = Console::new(flags.json);
    let mut report = supervisor.run(|event| {
        console.show(event);
        log.iter_mut().for_each(|log| log.append(event));
    });
    if let Some(name) = name {
        report.app = name.to_owned();
    }
    let written = match &report.error {
        _ if flags.json => {
            writeln!(io::stdout(), "{}", serde_json::to_string(&report).map_err(io::Error::from)?)
        }
        Some(_) if report.digest.is_none() => Ok(()),
        _ => write!(io::stdout(), "{}", Summary(&report)),
    };
    report.error.iter().for_each(|why| say(format_args!("error: {why}")));
    // A reader that has had enough, such as `head`, is no error.
    written.or_else(
        |error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) },
    )?;
    Ok(report.status.into())
}
