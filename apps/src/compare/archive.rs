//! The runs that `--out` keeps: one JSON file each, which appears whole or not at all.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ftcore::Result;
use serde::{Deserialize, Serialize};

use super::case::Case;
use super::machine::Machine;
use crate::child::Ended;
use crate::files;

const RUNS: &str = "runs";

#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    pub case: Case,
    /// 0 for the trial, which enters no figure.
    pub repeat: u32,
    pub command: String,
    pub machine: Machine,
    /// The wall time of the untimed run before it.
    #[serde(default)]
    pub cold_seconds: Option<f64>,
    #[serde(flatten)]
    pub ended: Ended,
}

impl Run {
    /// Its case as it ran, if it ended well.
    pub fn case_as_run(&self) -> Option<Case> {
        self.ended.success().map(|report| self.case.as_run(report))
    }
}

pub struct Archive {
    directory: Option<PathBuf>,
    pub runs: Vec<Run>,
}

impl Archive {
    /// Without a directory it keeps nothing.
    pub fn open(out: Option<&Path>) -> Result<Self> {
        let Some(out) = out else { return Ok(Self { directory: None, runs: Vec::new() }) };
        fs::create_dir_all(out.join(RUNS)).map_err(|why| files::bad(out, why))?;
        let runs = list(out)?.iter().map(|path| read(path)).collect::<Result<_>>()?;
        Ok(Self { directory: Some(out.join(RUNS)), runs })
    }

    pub fn find(&self, case: &Case, repeat: u32, machine: &Machine) -> Option<&Run> {
        self.runs
            .iter()
            .find(|run| run.repeat == repeat && run.case == *case && run.machine.is_like(machine))
    }

    pub fn keep(&mut self, run: &Run) -> Result<()> {
        let Some(directory) = &self.directory else { return Ok(()) };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let path = directory.join(format!("{now}-{}-n{}.json", run.case.protocol, run.case.ranks));
        let partial = path.with_extension("partial");
        files::write(&partial, files::json(run)?)?;
        fs::rename(partial, &path).map_err(|why| files::bad(&path, why))?;
        self.runs.push(run.clone());
        Ok(())
    }
}

/// The runs of all these directories. One that was copied or named twice counts once.
pub fn merge(directories: &[PathBuf]) -> Result<Vec<Run>> {
    let (mut runs, mut seen) = (Vec::new(), BTreeSet::new());
    for directory in directories {
        let paths = list(directory)?;
        if paths.is_empty() {
            return Err(files::bad(directory, "it holds no runs"));
        }
        for path in paths.iter().filter(|path| seen.insert(path.file_name().map(ToOwned::to_owned)))
        {
            runs.push(read(path)?);
        }
    }
    Ok(runs)
}

/// In the order in which they were made.
fn list(out: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(out.join(RUNS)).map_err(|why| {
        files::bad(out, format!("it is not a directory of `compare --out`: {why}"))
    })?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    let is_hidden =
        |path: &PathBuf| path.file_name().is_some_and(|n| n.as_encoded_bytes().starts_with(b"."));
    paths.retain(|path| path.extension().is_some_and(|end| end == "json") && !is_hidden(path));
    paths.sort();
    Ok(paths)
}

fn read(path: &Path) -> Result<Run> {
    serde_json::from_str(&files::read(path)?)
        .map_err(|why| files::bad(path, format!("it is not a kept run ({why}); remove it")))
}
