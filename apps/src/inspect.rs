//! `ftrma inspect`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use ftcore::{Error, Inspected, Result, Status};
use serde_json::json;

#[derive(clap::Args)]
pub struct Args {
    /// A job's --checkpoint-dir
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    /// Status 0 if every checkpoint is whole, 1 if only some are, and 3 if none is.
    pub fn run(&self) -> Result<ExitCode> {
        let checkpoints = ftcore::inspect(&self.directory)?;
        if checkpoints.is_empty() {
            return Err(Error::input(format!("{} has no checkpoints", self.directory.display())));
        }
        let mut out = io::stdout();
        if self.json {
            writeln!(out, "{}", json!({ "checkpoints": checkpoints }))?;
        } else {
            checkpoints.iter().try_for_each(|checkpoint| describe(&mut out, checkpoint))?;
        }
        let status =
            match checkpoints.iter().filter(|checkpoint| checkpoint.damage.is_none()).count() {
                0 => Status::Lost,
                whole if whole < checkpoints.len() => Status::Wrong,
                _ => Status::Done,
            };
        Ok(status.into())
    }
}

fn describe(out: &mut impl Write, checkpoint: &Inspected) -> io::Result<()> {
    const YEAR_9999: u64 = 253_370_764_800;
    let Inspected { number, problem, ranks, step, damage, .. } = checkpoint;
    match damage {
        None => writeln!(out, "checkpoint {number}: whole")?,
        Some(why) => writeln!(out, "checkpoint {number}: DAMAGED: {why}")?,
    }
    if *ranks == 0 {
        return Ok(());
    }
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(checkpoint.time.min(YEAR_9999));
    let (state, written) = (ByteSize(checkpoint.state_bytes), ByteSize(checkpoint.written_bytes));
    writeln!(out, "  {}, on {ranks} ranks, before step {step}", problem.escape_debug())?;
    writeln!(
        out,
        "  {}; {state} of state, {written} written",
        humantime::format_rfc3339_seconds(time)
    )
}
