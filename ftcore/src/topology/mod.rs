//! Hosts, and the domains in which they fail together.

mod hostfile;
mod hostlist;
mod levels;
mod slurm;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

pub(crate) use self::hostfile::{Host, hosts_of_file, hosts_of_list};
use crate::{Error, Result};

/// The longest file that is read, and the most names that it may stand for.
const LONGEST_FILE: u64 = 16 << 20;
const MOST_NAMES: usize = 1 << 20;
/// The most levels above the host.
pub(crate) const MOST_LEVELS: usize = 7;

/// One kind of failure domain, such as the cabinet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tier {
    pub name: String,
    /// Each host's domain, by the host's name.
    pub domains: BTreeMap<String, usize>,
}

/// The levels above the host, the lowest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Topology(pub Vec<Tier>);

impl Topology {
    /// Reads TOML or Slurm's `topology.conf`, whichever the file is.
    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path)?;
        let has_tables = text.lines().any(|line| line.trim_start().starts_with('['));
        let is_toml = has_tables || path.extension().is_some_and(|ending| ending == "toml");
        let tiers = if is_toml { levels::parse(&text)? } else { slurm::parse(&text, path)? };
        Ok(Self(tiers))
    }
}

/// A small text file, without the marks that some editors add.
fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LONGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::input(format!("cannot read it: {error}")))?;
    if bytes.len() as u64 > LONGEST_FILE {
        return Err(Error::input(format!("it is longer than {} MiB", LONGEST_FILE >> 20)));
    }
    if bytes.contains(&0) {
        return Err(Error::input("it is not UTF-8 text: save it as that"));
    }
    // Names are ASCII, so other encodings can differ only in comments.
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn at_line(number: usize, why: impl std::fmt::Display) -> Error {
    Error::input(format!("line {number}: {why}"))
}

#[cfg(test)]
mod tests;
