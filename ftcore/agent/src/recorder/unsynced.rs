//! The files and directories that have changed since they were last made durable.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use ahash::{HashMap, HashSet};
use ftcore_files::status::FileStatus;

/// Beyond this many files, it is faster to sync their file systems whole.
const FEW: usize = 32;

#[derive(Default)]
pub struct Unsynced {
    paths: HashSet<PathBuf>,
    /// The directories of all the others.
    directories: HashSet<PathBuf>,
}

impl Unsynced {
    pub fn add(&mut self, path: &Path) {
        if self.paths.len() >= FEW {
            self.add_file_system(path.parent().unwrap_or(path));
        } else if !self.paths.contains(path) {
            self.paths.insert(path.into());
        }
    }

    pub fn add_file_system(&mut self, directory: &Path) {
        if !self.directories.contains(directory) {
            self.directories.insert(directory.into());
        }
    }

    pub fn has(&self, path: &Path) -> bool {
        self.paths.contains(path)
    }

    pub fn sync(self) -> Result<(), String> {
        let mut mounts = HashMap::default();
        for directory in &self.directories {
            let found =
                directory.ancestors().find_map(|it| Some((FileStatus::of(it).ok()??.mount, it)));
            mounts.extend(found);
        }
        let failed =
            |path: &Path, error: io::Error| format!("cannot sync {}: {error}", path.display());
        for directory in mounts.values() {
            let sync = File::open(directory).and_then(|it| Ok(rustix::fs::syncfs(it)?));
            sync.map_err(|error| failed(directory, error))?;
        }
        for path in &self.paths {
            let found = FileStatus::of(path).map_err(|error| failed(path, error))?;
            if found.is_some_and(|it| {
                (it.is_file() || it.is_directory()) && !mounts.contains_key(&it.mount)
            }) {
                let opened = File::open(path).or_else(|_| File::options().write(true).open(path));
                ftcore_files::contents::unless_gone(opened.and_then(|it| it.sync_all()))
                    .map_err(|error| failed(path, error))?;
            }
        }
        Ok(())
    }
}
