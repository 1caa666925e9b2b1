//! Hosts, and the domains in which they fail together.

mod hostfile;
mod hostlist;
mod levels;
mod slurm;
mod text;

use std::path::Path;

use ftcore_proto::error::Result;
use ftcore_proto::topology::Topology;

use self::text::read_text;

pub use self::hostfile::{hosts_of_file, hosts_of_list};

/// Reads TOML or Slurm's `topology.conf`, whichever the file is.
pub fn read_topology(path: &Path) -> Result<Topology> {
    let text = read_text(path)?;
    let has_tables = text.lines().any(|line| line.trim_start().starts_with('['));
    let is_toml = has_tables || path.extension().is_some_and(|ending| ending == "toml");
    Ok(Topology(if is_toml { levels::parse(&text)? } else { slurm::parse(&text, path)? }))
}

#[cfg(test)]
mod tests;
