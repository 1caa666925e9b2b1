//! The man pages and shell completions, made from the command's own flags.

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::Command;
use clap_complete::Shell;
use ftcore::{Error, Result};

pub fn completions(mut command: Command, shell: Shell) -> Result<ExitCode> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "ftrma", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

pub fn pages(command: Command, directory: &Path) -> Result<ExitCode> {
    clap_mangen::generate_to(command, directory).map_err(|error| {
        Error::input(format!("cannot write to {}: {error}", directory.display()))
    })?;
    Ok(ExitCode::SUCCESS)
}
