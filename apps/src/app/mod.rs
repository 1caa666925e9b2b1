//! The applications' flags. Each application is a library; its file here joins it to the command.

pub mod dht;
pub mod fft3d;
pub mod pcg;
pub mod pdgemm;

use std::process::ExitCode;

use ftcore::{Footprint, Job, Options, Protocol, Result};

use crate::job;
use crate::job_flags::JobFlags;

/// An application's own flags.
pub trait App: clap::Args {
    /// Its subcommand.
    const NAME: &str;
    /// Its default protocol.
    const PROTOCOL: Protocol = Protocol::Log;

    /// Checks flags and input before anything starts, sets `checksum_ranks` if it needs any, and
    /// says how much memory a rank needs.
    fn prepare(&self, options: &mut Options) -> Result<Footprint>;

    /// Runs one rank.
    fn run(&self, job: &mut Job) -> Result<()>;
}

/// An application's subcommand.
#[derive(clap::Args)]
pub struct Invocation<A: App> {
    #[command(flatten)]
    app: A,
    #[command(flatten)]
    flags: JobFlags,
}

impl<A: App> Invocation<A> {
    /// Supervises a job whose processes are this same command line.
    pub fn run(&self) -> Result<ExitCode> {
        if ftcore::is_supervised() {
            return Ok(ftcore::main(|job| self.app.run(job)));
        }
        let mut options = self.flags.options(A::PROTOCOL)?;
        let footprint = self.app.prepare(&mut options)?;
        let command =
            [std::env::current_exe()?.into()].into_iter().chain(std::env::args_os().skip(1));
        job::supervise(&self.flags, &options, command.collect(), footprint, Some(A::NAME))
    }
}
