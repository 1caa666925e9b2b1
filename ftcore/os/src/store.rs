//! Stores as directories on a file system in memory, which outlive their processes.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ftcore_proto::checkpoint::{HeapReader, StoreBackend, StoreFactory};
use ftcore_proto::ids::StoreId;
use memmap2::{Advice, MmapMut, RemapOptions};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::{Errno, retry_on_intr};

use crate::headroom::grow_in_steps;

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

/// The job's directory on one host.
pub struct StoreDirectory(pub PathBuf);

impl StoreFactory for StoreDirectory {
    fn open(&self, store: StoreId) -> io::Result<Box<dyn StoreBackend>> {
        let directory = self.0.join(store.to_string());
        let file = open_heap(&directory)?;
        let map = if file.metadata()?.len() == 0 { None } else { Some(map(&file)?) };
        Ok(Box::new(FileStore { directory, file, map, records: BTreeMap::new() }))
    }
}

fn open_heap(directory: &Path) -> io::Result<Arc<File>> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let mut options = File::options();
    options.read(true).write(true).create(true).open(directory.join(HEAP)).map(Arc::new)
}

fn map(file: &File) -> io::Result<MmapMut> {
    // SAFETY: the job's directory is private, and a store has one owner at a time.
    unsafe { MmapMut::map_mut(file) }
}

struct FileStore {
    directory: PathBuf,
    file: Arc<File>,
    map: Option<MmapMut>,
    /// Copies, from which a deleted store is written again.
    records: BTreeMap<String, Vec<u8>>,
}

impl StoreBackend for FileStore {
    fn heap(&self) -> &[u8] {
        self.map.as_deref().unwrap_or_default()
    }

    fn heap_mut(&mut self) -> &mut [u8] {
        self.map.as_deref_mut().unwrap_or_default()
    }

    fn reader(&self) -> Box<dyn HeapReader> {
        Box::new(HeapFile(self.file.clone()))
    }

    fn grow(&mut self, len: usize) -> io::Result<()> {
        let old = self.heap().len();
        // Allocating first turns a full file system into an error here, not a SIGBUS later.
        grow_in_steps(old..len, |step| {
            let (start, more) = (step.start as u64, step.len() as u64);
            match retry_on_intr(|| fallocate(&self.file, FallocateFlags::empty(), start, more)) {
                Err(Errno::OPNOTSUPP) => self.file.write_all_at(&vec![0; step.len()], start),
                outcome => Ok(outcome?),
            }
        })?;
        let map = match &mut self.map {
            None => self.map.insert(map(&self.file)?),
            Some(map) => {
                // SAFETY: the file is now `len` long, and `&mut self` rules out any borrow.
                unsafe { map.remap(len, RemapOptions::new().may_move(true))? };
                map
            }
        };
        // Both are hints, which old kernels refuse.
        let _ = map.advise(Advice::HugePage);
        let _ = map.advise_range(Advice::PopulateWrite, old, len - old);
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
            let file = match open_heap(&self.directory) {
                // It is still being deleted, and the next heartbeat will find it missing again.
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                file => file?,
            };
            file.write_all_at(self.heap(), 0)?;
            self.map = self.map.as_ref().map(|_| map(&file)).transpose()?;
            self.file = file;
        }
        self.records.clone().iter().try_for_each(|(name, record)| self.save(name, record))
    }
}
