//! `ftrma plan`: groups, parity and interval for a machine.

mod break_even;
mod costs;
mod flags;
mod outlook;
mod prediction;
mod site;
mod view;

use std::process::ExitCode;

use ftcore::Result;

pub use self::flags::Flags;
use self::prediction::Prediction;
use crate::{chart, files};

pub fn run(flags: &Flags) -> Result<ExitCode> {
    let prediction = Prediction::new(flags)?;
    if let Some(path) = &flags.svg {
        files::check_apart(path, flags.trace.iter().chain(&flags.costs))?;
        files::write(path, chart::svg(&view::charts(&prediction))?)?;
    }
    if flags.json {
        files::print(files::json(&prediction)?)?
    } else {
        files::print(&prediction)?
    }
    Ok(ExitCode::SUCCESS)
}
