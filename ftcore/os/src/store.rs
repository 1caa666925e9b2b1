//! Stores as directories, mostly on a file system in memory, which outlive their processes.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::slice;
use std::sync::Arc;

use ftcore_proto::checkpoint::{HeapReader, StoreBackend, StoreFactory};
use ftcore_proto::ids::StoreId;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::{Errno, retry_on_intr};

use crate::apart::{self, FileMap};
use crate::headroom::{grow_in_steps, steps_of};
use crate::shared_memory::grow_in_huge_pages;

pub(crate) const HEAP: &str = "heap";

struct HeapFile(Arc<File>);

impl HeapReader for HeapFile {
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.0.read_exact_at(bytes, offset)
    }
}

/// The file whose absence shows that a store in the job's `directory` has been deleted.
pub fn heap_path(directory: &Path, store: StoreId) -> PathBuf {
    directory.join(store.to_string()).join(HEAP)
}

pub struct StoreDirectory {
    /// The job's directory on one host.
    pub path: PathBuf,
    /// Where heaps go that memory has no room for, once that exists.
    pub on_disk: Option<PathBuf>,
}

impl StoreFactory for StoreDirectory {
    fn open(&self, store: StoreId) -> io::Result<Box<dyn StoreBackend>> {
        let (directory, job) = (self.path.join(store.to_string()), self.path.file_name());
        let name = format!("{}.{store}", job.unwrap_or_default().display());
        let (file, on_disk) =
            (open_heap(&directory)?, self.on_disk.as_ref().map(|it| it.join(name)));
        let map = if file.metadata()?.len() == 0 { None } else { Some(FileMap::new(&file)?) };
        Ok(Box::new(FileStore { directory, on_disk, file, map, records: BTreeMap::new() }))
    }
}

fn open_heap(directory: &Path) -> io::Result<Arc<File>> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    open_file(&directory.join(HEAP))
}

fn open_file(path: &Path) -> io::Result<Arc<File>> {
    let file = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(path)?;
    Ok(apart::descriptor(file).into())
}

/// Whether a file's contents take memory that cannot be reclaimed.
pub fn is_in_memory(file: impl AsFd) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|it| it.f_type == libc::TMPFS_MAGIC)
}

/// Gives a file these bytes, which have nothing yet. A full file system is then an error here, and no SIGBUS later.
pub fn allocate(file: &File, bytes: Range<usize>) -> io::Result<()> {
    let take = |step: Range<usize>| {
        let (start, more) = (step.start as u64, step.len() as u64);
        match retry_on_intr(|| fallocate(file, FallocateFlags::empty(), start, more)) {
            Err(Errno::OPNOTSUPP) => file.write_all_at(&vec![0; step.len()], start),
            outcome => Ok(outcome?),
        }
    };
    match is_in_memory(file) {
        true => {
            grow_in_steps(bytes, |it| grow_in_huge_pages(file, it.clone()).and_then(|()| take(it)))
        }
        false => steps_of(bytes).try_for_each(take),
    }
}

struct FileStore {
    directory: PathBuf,
    /// The heap's place if it has to leave memory. A link then leads there.
    on_disk: Option<PathBuf>,
    file: Arc<File>,
    map: Option<FileMap>,
    /// Copies, from which a deleted store is written again.
    records: BTreeMap<String, Vec<u8>>,
}

impl FileStore {
    fn copy_to(&mut self, file: Arc<File>) -> io::Result<()> {
        file.write_all_at(self.heap(), 0)?;
        self.map = self.map.as_ref().map(|_| FileMap::new(&file)).transpose()?;
        self.file = file;
        Ok(())
    }

    /// Follows the job's other stores to the disk.
    fn leave_memory(&mut self) -> io::Result<()> {
        let is_due = |it: &PathBuf| {
            it.with_file_name("").exists() && !self.directory.join(HEAP).is_symlink()
        };
        let Some(path) = self.on_disk.clone().filter(is_due) else { return Ok(()) };
        self.copy_to(open_file(&path)?)?;
        // A process that is killed here leaves its link behind.
        let link = self.directory.join(format!("link-{}", crate::pid::own()));
        symlink(path, &link).and_then(|()| fs::rename(link, self.directory.join(HEAP)))
    }
}

impl StoreBackend for FileStore {
    fn heap(&self) -> &[u8] {
        // SAFETY: the job's directory is private, and a store has one owner at a time.
        let bytes = |map: &FileMap| unsafe { slice::from_raw_parts(map.as_ptr(), map.size()) };
        self.map.as_ref().map(bytes).unwrap_or_default()
    }

    fn heap_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and `&mut self` rules out any other borrow.
        let bytes = |map: &FileMap| unsafe { slice::from_raw_parts_mut(map.as_ptr(), map.size()) };
        self.map.as_ref().map(bytes).unwrap_or_default()
    }

    fn reader(&self) -> Box<dyn HeapReader> {
        Box::new(HeapFile(self.file.clone()))
    }

    fn grow(&mut self, len: usize) -> io::Result<()> {
        self.leave_memory()?;
        let old = self.heap().len();
        allocate(&self.file, old..len)?;
        let map = match &mut self.map {
            None => self.map.insert(FileMap::new(&self.file)?),
            Some(map) => map.grow(&self.file, len).map(|()| map)?,
        };
        if is_in_memory(&self.file) {
            map.populate(old);
        }
        Ok(())
    }

    fn save(&mut self, name: &str, record: &[u8]) -> io::Result<()> {
        self.records.insert(name.to_owned(), record.to_vec());
        match fs::write(self.directory.join(name), record) {
            // The store has been deleted, and `recreate` will write the record.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    fn load(&mut self, name: &str) -> io::Result<Vec<u8>> {
        let record = fs::read(self.directory.join(name))?;
        self.records.insert(name.to_owned(), record.clone());
        Ok(record)
    }

    fn remove(&mut self, name: &str) {
        self.records.remove(name);
        // What cannot be removed now goes with the job's directory.
        let _ = fs::remove_file(self.directory.join(name));
    }

    fn recreate(&mut self) -> io::Result<()> {
        if !self.directory.join(HEAP).exists() {
            if self.directory.join(HEAP).is_symlink() {
                // The checkpoint directory has been deleted, and the heap with it.
                fs::remove_file(self.directory.join(HEAP))?;
            }
            let file = match open_heap(&self.directory) {
                // It is still being deleted, and the next heartbeat will find it missing again.
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                file => file?,
            };
            self.copy_to(file)?;
        }
        self.records.clone().iter().try_for_each(|(name, record)| self.save(name, record))
    }
}
