//! The applications' flags. Each application is a library; its file here joins it to the command.

pub mod dht;
pub mod fft3d;
pub mod pcg;
pub mod pdgemm;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use ftcore::{Error, Footprint, Job, OnFailure, Options, Protocol, Result};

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

    /// Everything that the state depends on, so that another problem's checkpoints are refused.
    /// Checkpoints record it, so it must read the same in every release.
    fn problem(&self) -> Result<String>;

    /// The files that it reads, and those that it writes.
    fn files(&self) -> [Vec<Option<&Path>>; 2] {
        Default::default()
    }

    /// Runs one rank.
    fn run(&self, job: &mut Job) -> Result<()>;
}

/// Names input files by their contents, wherever they are.
fn name_files<const N: usize>(files: [(&str, &Option<PathBuf>); N]) -> Result<String> {
    let mut names = String::new();
    for (flag, path) in files.into_iter().filter_map(|(flag, path)| Some((flag, path.as_ref()?))) {
        let mut hash = crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc64Nvme);
        let read = File::open(path).and_then(|mut file| io::copy(&mut file, &mut hash));
        read.map_err(|error| Error::input(format!("cannot read {}: {error}", path.display())))?;
        names += &format!(" {flag}={:016x}", hash.finalize());
    }
    Ok(names)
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
        if ftcore::is_launched() {
            return Ok(ftcore::main_with(|| self.options(), |job| self.app.run(job)));
        }
        let (mut options, footprint) = self.prepare()?;
        self.name_problem(&mut options)?;
        let command =
            [std::env::current_exe()?.into()].into_iter().chain(std::env::args_os().skip(1));
        job::supervise(&options, command.collect(), footprint)
    }

    /// Checks flags and input, and starts nothing.
    pub fn prepare(&self) -> Result<(Options, Footprint)> {
        let mut options = self.flags.options(A::PROTOCOL)?;
        if options.on_failure == OnFailure::Blank {
            return Err(Error::input(format!(
                "{} needs every rank's data, so none can be left blank",
                A::NAME
            )));
        }
        if !options.corruptions.is_empty() && A::PROTOCOL != Protocol::Abft {
            return Err(Error::input("--corrupt is for pdgemm and pcg, which can correct a flip"));
        }
        let footprint = self.app.prepare(&mut options)?;
        Ok((options, footprint))
    }

    fn options(&self) -> Result<Options> {
        let mut options = self.flags.options(A::PROTOCOL)?;
        self.name_problem(&mut options).map(|()| options)
    }

    fn name_problem(&self, options: &mut Options) -> Result<()> {
        let [inputs, outputs] = self.app.files();
        options.inputs.extend(inputs.into_iter().flatten().map(PathBuf::from));
        options.outputs.extend(outputs.into_iter().flatten().map(PathBuf::from));
        options.application = Some(A::NAME.into());
        if options.checkpoint_dir.is_some() {
            // The user's name cannot take the place of what the state's layout depends on.
            let problem = format!("{} {} {}", A::NAME, self.app.problem()?, options.problem);
            options.problem = problem.trim_end().into();
        }
        Ok(())
    }
}
