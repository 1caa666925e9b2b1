//! The copy of ftrma that a checkpoint directory keeps. Only the build that took an image can restore it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::layout::{self, BUILD};

const COMMAND: &str = "bin/ftrma";

fn are_alike(one: &Path, other: &Path) -> bool {
    let stamp = |path| fs::metadata(path).ok().map(|it| (it.len(), it.mtime()));
    stamp(one) == stamp(other)
}

/// Copies this command, and its `layer` to where a command that is installed there finds it. That is done
/// once, since the layer may be replaced while the job runs.
pub fn keep(directory: &Path, layer: &Path, installed: &str) -> io::Result<()> {
    let (build, own) = (directory.join(BUILD), Path::new("/proc/self/exe"));
    if are_alike(own, &build.join(COMMAND)) {
        return Ok(());
    }
    layout::make_private(&build)?;
    for (from, name) in [(layer, installed), (own, COMMAND)] {
        let (to, partial) = (build.join(name), build.join("partial"));
        fs::create_dir_all(to.with_file_name(""))?;
        fs::copy(from, &partial)?;
        let copy = File::open(&partial)?;
        copy.set_modified(fs::metadata(from)?.modified()?)?;
        copy.sync_all().and_then(|()| fs::rename(partial, to))?;
    }
    Ok(())
}

/// The command that has to resume from this directory, unless that is this one or may be any.
pub fn other_command(directory: &Path) -> Option<PathBuf> {
    let command = directory.join(BUILD).join(COMMAND);
    let is_own = fs::metadata(&command).ok()?.uid() == rustix::process::geteuid().as_raw();
    (is_own && !are_alike(&command, Path::new("/proc/self/exe"))).then_some(command)
}
