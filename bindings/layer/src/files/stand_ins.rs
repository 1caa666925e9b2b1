//! Private files that take the place of the program's, for code whose writes must not count yet.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use ftcore::messaging::files::{Access, FileUse, Kept, Stamp};

use super::kept;
use super::repair::stamp;

pub(super) struct StandIn {
    /// It is missing if the program is to find no file.
    pub file: PathBuf,
    /// As it was made.
    pub first: Option<Stamp>,
    pub is_only_appended: bool,
}

#[derive(Default)]
pub(super) struct StandIns {
    directory: PathBuf,
    count: u64,
    pub by_path: BTreeMap<String, StandIn>,
}

/// What a stand-in begins with.
pub(super) enum Origin<'f> {
    Missing,
    /// Nothing that the program will read, of this length.
    Blank(u64),
    /// What a read has found.
    Input(&'f FileUse),
    Present,
}

impl StandIns {
    pub fn new(scratch: &Path) -> Self {
        let directory = scratch.join(format!("stand-ins-{}", std::process::id()));
        Self { directory, ..Self::default() }
    }

    /// A new one, for a single use.
    pub fn make(&mut self, path: &str, origin: &Origin) -> io::Result<PathBuf> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
        self.count += 1;
        let file = self.directory.join(self.count.to_string());
        let (version, contents) = match origin {
            Origin::Missing => (None, None),
            Origin::Blank(len) => return File::create(&file)?.set_len(*len).map(|()| file),
            Origin::Input(input) => (input.before, input.contents.as_ref()),
            Origin::Present => (stamp(path), None),
        };
        if let Some(version) = version {
            kept::put(contents.unwrap_or(&Kept::InPlace), (path, version, None), &file)?;
        }
        Ok(file)
    }

    /// A new one, for every use of the path from now on.
    pub fn add(&mut self, path: &str, origin: &Origin, access: Access) -> io::Result<PathBuf> {
        let file = self.make(path, origin)?;
        let (first, is_only_appended) = (stamp(&file), access == Access::Append);
        self.by_path.insert(path.into(), StandIn { file: file.clone(), first, is_only_appended });
        Ok(file)
    }

    pub fn get(&mut self, path: &str, may_overwrite: bool) -> Option<PathBuf> {
        let stand_in = self.by_path.get_mut(path)?;
        stand_in.is_only_appended &= !may_overwrite;
        Some(stand_in.file.clone())
    }

    pub fn clear(&mut self) {
        self.by_path.clear();
        if self.count > 0 {
            // It goes with the job's directory at the latest.
            let _ = fs::remove_dir_all(&self.directory);
        }
    }
}
