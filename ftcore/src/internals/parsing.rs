//! The parsers that no public call reaches by itself.

use std::path::Path;

use ftcore_launch::hosts_of_file;
use ftcore_os::connection::{FromProcess, Hello, LONGEST_LINE, Welcome, read_line, write_line};
use ftcore_proto::control::ToRank;
use ftcore_proto::error::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Reads the bytes as each kind of control message, and counts those that they hold.
///
/// # Panics
/// If a message that was accepted cannot be written and read again.
pub fn read_control_lines(bytes: &[u8]) -> usize {
    count::<Hello>(bytes)
        + count::<Welcome>(bytes)
        + count::<FromProcess>(bytes)
        + count::<ToRank>(bytes)
}

fn count<T: Serialize + DeserializeOwned>(mut bytes: &[u8]) -> usize {
    let messages = std::iter::from_fn(|| read_line::<T>(&mut bytes, LONGEST_LINE).ok());
    let again = messages.inspect(|message| {
        let mut line = Vec::new();
        write_line(&mut line, message).expect("it can be written");
        read_line::<T>(&mut &line[..], LONGEST_LINE).expect("it can be read again");
    });
    again.count()
}

/// The number of levels in a `--topology` file.
pub fn read_topology(path: &Path) -> Result<usize> {
    ftcore_launch::read_topology(path).map(|topology| topology.0.len())
}

/// The number of hosts in a `--hostfile`.
pub fn read_host_file(path: &Path) -> Result<usize> {
    hosts_of_file(path).map(|hosts| hosts.len())
}
