//! The journal of the program's files, as lines of JSON beside the copies that it names.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use ftcore_proto::files::{JournalEntry, KEPT_FILES};

fn path(directory: &Path) -> PathBuf {
    directory.join(KEPT_FILES).join("journal")
}

/// The old contents may be those of a private file.
fn make_private(directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    DirBuilder::new().recursive(true).mode(0o700).create(directory.join(KEPT_FILES))
}

fn lines(entries: &[JournalEntry]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for entry in entries {
        // A line that a kill has cut short must not run into the next.
        bytes.push(b'\n');
        serde_json::to_writer(&mut bytes, entry)?;
    }
    Ok(bytes)
}

/// A line that was cut short is left out: its process had yet to make the write.
pub(super) fn read(directory: &Path) -> io::Result<Vec<JournalEntry>> {
    let bytes = match fs::read(path(directory)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        bytes => bytes?,
    };
    let lines = bytes.split(|&byte| byte == b'\n');
    Ok(lines.filter_map(|line| serde_json::from_slice(line).ok()).collect())
}

/// Records whose journal this is, or says why it is another job's. Its paths are absolute, so in a
/// copy of the run's directory it would undo the original's files.
pub(super) fn claim(directory: &Path, problem: &str) -> io::Result<Result<(), String>> {
    let (file, run) = (directory.join("ftcore-files.owner"), std::env::current_dir()?);
    let run = run.to_string_lossy();
    if path(directory).exists() && file.exists() {
        let (owner, place): (String, String) = serde_json::from_slice(&fs::read(&file)?)?;
        if owner != problem {
            return Ok(Err(format!("another problem, {owner:?}")));
        } else if place != run {
            return Ok(Err(format!("a job that ran in {place}")));
        }
    }
    fs::write(file, serde_json::to_vec(&(problem, run))?).map(Ok)
}

pub(super) fn add(directory: &Path, entries: &[JournalEntry]) -> io::Result<()> {
    make_private(directory)?;
    File::options().create(true).append(true).open(path(directory))?.write_all(&lines(entries)?)
}

pub(super) fn replace(directory: &Path, entries: &[JournalEntry]) -> io::Result<()> {
    let (path, new) = (path(directory), path(directory).with_extension("new"));
    if entries.is_empty() && !path.exists() {
        return Ok(());
    }
    make_private(directory)?;
    let mut file = File::create(&new)?;
    file.write_all(&lines(entries)?)?;
    file.sync_all()?;
    fs::rename(new, path)
}

pub(super) fn clear(directory: &Path) -> io::Result<()> {
    match fs::remove_dir_all(directory.join(KEPT_FILES)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
