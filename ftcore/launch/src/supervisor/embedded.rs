//! The supervisor of a job that was started without one: a thread of process 0.
//!
//! It can start and replace no process, so all that the job has is checkpoints on disk.

use std::io::{self, Write};
use std::sync::mpsc::{self, Sender};
use std::thread;

use ftcore_proto::error::{Error, Result};
use ftcore_proto::event::Event;
use ftcore_proto::report::Report;
use ftcore_proto::settings::Protocol;

use super::job::Supervisor;
use super::start::{Invitation, Start};
use crate::hosts::capacity::Footprint;
use crate::options::Options;

/// Starts the thread, which ends by dismissing every process with the job's status.
pub fn start_embedded(
    mut options: Options,
    processes: usize,
    many_hosts: bool,
) -> Result<Invitation> {
    (options.ranks, options.protocol) = (processes, Protocol::None);
    if !options.kills.is_empty() {
        return Err(Error::input("--kill needs a supervisor: start the job with ftrma"));
    }
    let (invite, invitation): (Sender<Invitation>, _) = mpsc::channel();
    let called_off = invite.clone();
    let command: Vec<_> = std::env::args_os().collect();
    let mut supervisor = Supervisor::prepare(
        &options,
        &command,
        Footprint::default(),
        Start::Embedded { invite, many_hosts },
        false,
    )?;
    supervisor.open_files(&options, None)?;
    say(match options.checkpoint_dir {
        Some(_) => {
            "there is no supervisor, so after a failure this job can only be resumed from disk"
        }
        None => "there is no supervisor and no FTCORE_CHECKPOINT_DIR, so this job is unprotected",
    });
    let run = move || {
        let report = supervisor
            .run_then(|event| show(event, options.json), |report| conclude(report, options.json));
        called_off.send(Err(report.status))
    };
    thread::Builder::new().name("ftcore-supervisor".into()).spawn(run)?;
    invitation.recv().map_err(|_| Error::lost("the job could not start"))
}

fn say(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "ftcore: {message}");
}

fn show(event: &Event, quiet: bool) {
    match event {
        Event::Output { text, .. } if quiet => drop(writeln!(io::stderr(), "{text}")),
        Event::Output { text, .. } => drop(writeln!(io::stdout(), "{text}")),
        event => event.message().into_iter().for_each(say),
    }
}

fn conclude(report: &Report, json: bool) {
    if let Some(line) = serde_json::to_string(report).ok().filter(|_| json) {
        let _ = writeln!(io::stdout(), "{line}");
    }
    match (&report.error, &report.digest) {
        (Some(why), _) => say(why),
        (None, Some(digest)) if report.verified.is_some() => {
            say(format_args!("verified, with digest {digest}"))
        }
        (None, Some(digest)) => say(format_args!("finished, with digest {digest}")),
        (None, None) => {}
    }
}
