//! The `ftrma` command.

mod app;
mod chaos;
mod chart;
mod child;
mod compare;
mod console;
mod doctor;
mod files;
mod format;
mod inspect;
mod job;
mod job_flags;
mod manual;
mod plan;
mod published;
mod summary;
mod table;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::job_flags::JobFlags;

/// Runs MPI jobs that survive the loss of processes.
#[derive(Parser)]
#[command(name = "ftrma", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the NAS FT benchmark, a three-dimensional FFT
    Fft3d(app::Invocation<app::fft3d::Args>),
    /// Fill a distributed hashtable through RMA atomics
    Dht(app::Invocation<app::dht::Args>),
    /// Solve a sparse symmetric positive definite system by conjugate gradients
    Pcg(app::Invocation<app::pcg::Args>),
    /// Multiply dense matrices, C = alpha A B + beta C, protected by checksums
    Pdgemm(app::Invocation<app::pdgemm::Args>),
    /// List and verify the checkpoints in a directory
    Inspect(inspect::Args),
    /// Kill ranks of small jobs, and say which recoveries the installed MPI allows
    Doctor(doctor::Args),
    /// Run and protect an MPI program as it is, or one that uses ftcore
    #[command(after_long_help = ftcore::command::mpirun_help())]
    Run {
        #[command(flatten)]
        flags: JobFlags,
        /// The program and its arguments. mpirun's flags may come before it, and `:` before another.
        #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
        program: Vec<OsString>,
    },
    /// Measure the protocols side by side, with and without a failure
    Compare(Box<compare::Flags>),
    /// Merge saved comparisons into one report
    Report(compare::ReportFlags),
    /// Run a job again and again under random faults, and check it against a clean run
    Chaos(chaos::Flags),
    /// Predict the groups, parity and interval that suit a machine
    Plan(Box<plan::Flags>),
    /// Print a shell's completions for this command
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a directory
    #[command(hide = true)]
    Man { directory: PathBuf },
}

fn main() -> ExitCode {
    if !ftcore::is_launched() {
        ftcore::command::reset_signals();
    }
    let arguments = child::sort_arguments(Cli::command, std::env::args_os().collect());
    let outcome = match Cli::parse_from(job::sort_arguments(arguments)).command {
        Command::Fft3d(invocation) => invocation.run(),
        Command::Dht(invocation) => invocation.run(),
        Command::Pcg(invocation) => invocation.run(),
        Command::Pdgemm(invocation) => invocation.run(),
        Command::Inspect(args) => args.run(),
        Command::Doctor(doctor) => doctor.run(),
        Command::Run { flags, program } => job::run_program(&flags, program),
        Command::Compare(flags) => compare::run(&flags),
        Command::Report(flags) => compare::report(&flags),
        Command::Chaos(flags) => chaos::run(&flags),
        Command::Plan(flags) => plan::run(&flags),
        Command::Completions { shell } => manual::completions(Cli::command(), shell),
        Command::Man { directory } => manual::pages(Cli::command(), &directory),
    };
    outcome.unwrap_or_else(|error| {
        console::say(format_args!("error: {error}"));
        error.status().into()
    })
}
