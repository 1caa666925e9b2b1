//! Keeps what a call is about to destroy.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ahash::HashMap;
use ftcore_files::contents::{self, Extent, SavedCopy};
use ftcore_files::places::{Name, Places};
use ftcore_files::record::FileEvent;
use ftcore_os::disk::create_private;
use ftcore_proto::hash;

/// The saved bytes of one step, for the files of one mount.
struct CopyFile {
    file: File,
    name: Name,
    len: u64,
}

pub struct ContentsSaver {
    /// Tells this agent's files from all others of the job.
    prefix: String,
    count: u64,
    /// By mount.
    directories: HashMap<u64, (PathBuf, Name)>,
    copy_files: HashMap<u64, CopyFile>,
    /// The records of new directories.
    pub events: Vec<FileEvent>,
    /// What a checkpoint on disk has to sync.
    pub unsynced: Vec<PathBuf>,
}

impl ContentsSaver {
    pub fn new(prefix: String) -> Self {
        let (count, directories, copy_files, events, unsynced) = Default::default();
        Self { prefix, count, directories, copy_files, events, unsynced }
    }

    /// A free path for something of a file on this mount.
    pub fn new_path(
        &mut self,
        places: &Places,
        file: &Path,
        mount: u64,
    ) -> io::Result<(PathBuf, Name)> {
        if !self.directories.get(&mount).is_some_and(|(directory, _)| directory.is_dir()) {
            let directory = places.keep_directory(file)?;
            let name = places.make_directory(&directory)?;
            self.events.push(FileEvent::KeepDirectory(name.clone()));
            self.unsynced.extend(directory.parent().map(Path::to_owned));
            self.directories.insert(mount, (directory, name));
        }
        self.count += 1;
        let ((directory, name), entry) =
            (&self.directories[&mount], format!("{}-{}", self.prefix, self.count));
        self.unsynced.push(directory.clone());
        Ok((directory.join(&entry), name.join(&entry)))
    }

    /// Gives a file a further name.
    pub fn keep(&mut self, places: &Places, file: &Path, mount: u64) -> io::Result<Name> {
        let (kept, name) = self.new_path(places, file, mount)?;
        contents::link_or_copy(file, &kept).map(|()| name)
    }

    /// Copies these parts of `source`. With `is_synced`, the copy is on disk when this returns.
    pub fn save(
        &mut self,
        places: &Places,
        (file, mount): (&Path, u64),
        source: &File,
        ranges: &[Range<u64>],
        is_synced: bool,
    ) -> io::Result<Vec<Extent>> {
        let (mut extents, mut parts) = (Vec::new(), Vec::new());
        for range in ranges {
            let data = contents::data_in(source, range.clone())?;
            let holes = rangemap::RangeSet::from_iter(data.iter().cloned());
            extents.extend(holes.gaps(range).map(|range| Extent { range, copy: None }));
            parts.extend(data);
        }
        if parts.is_empty() {
            return Ok(extents);
        }
        if !self.copy_files.contains_key(&mount) {
            let (path, name) = self.new_path(places, file, mount)?;
            self.copy_files.insert(mount, CopyFile { file: create_private(&path)?, name, len: 0 });
        }
        let copies = self.copy_files.get_mut(&mount).ok_or(io::ErrorKind::NotFound)?;
        let path = places.path(&copies.name);
        contents::check_room(&path, parts.iter().map(|part| part.end - part.start).sum())?;
        for range in parts {
            // Another rank may be cutting the file. It has then saved the bytes first.
            let bytes = match contents::read_range(source, range.clone()) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => continue,
                bytes => bytes?,
            };
            copies.file.write_all_at(&bytes, copies.len)?;
            let copy = SavedCopy {
                file: copies.name.clone(),
                offset: copies.len,
                hash: hash::of_bytes(&bytes),
            };
            copies.len += bytes.len() as u64;
            extents.push(Extent { range, copy: Some(copy) });
        }
        if is_synced {
            copies.file.sync_data()?;
        }
        self.unsynced.push(path);
        Ok(extents)
    }

    pub fn begin_step(&mut self) {
        self.copy_files.clear();
    }
}
