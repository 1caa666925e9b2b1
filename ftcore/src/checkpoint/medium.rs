//! Where a store's bytes live.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use memmap2::{Advice, MmapMut, RemapOptions};

use crate::ids::StoreId;

const HEAP: &str = "heap";

/// Memory that outlives its process: a heap, and small named records.
pub(crate) trait Medium: Send {
    fn heap(&self) -> &[u8];
    fn heap_mut(&mut self) -> &mut [u8];
    /// Where another thread can read the heap, if it is a file.
    fn heap_path(&self) -> PathBuf {
        PathBuf::new()
    }
    fn grow(&mut self, len: usize) -> io::Result<()>;
    fn save(&mut self, name: &str, record: &[u8]) -> io::Result<()>;
    fn load(&self, name: &str) -> io::Result<Vec<u8>>;
    fn remove(&mut self, name: &str);
}

/// A node's stores.
pub(crate) trait Shelf {
    /// Opens a store, which is empty if it is new or was destroyed.
    fn open(&self, store: StoreId) -> io::Result<Box<dyn Medium>>;
}

/// Stores as directories, on a file system in memory.
pub(crate) struct Directory(pub PathBuf);

impl Shelf for Directory {
    fn open(&self, store: StoreId) -> io::Result<Box<dyn Medium>> {
        let directory = self.0.join(store.to_string());
        if !directory.is_dir() {
            fs::create_dir(&directory)?;
        }
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).open(directory.join(HEAP))?;
        let map = if file.metadata()?.len() == 0 { None } else { Some(map(&file)?) };
        Ok(Box::new(Files { directory, file, map }))
    }
}

fn map(file: &File) -> io::Result<MmapMut> {
    // SAFETY: the job's directory is private, and a store has one owner at a time.
    unsafe { MmapMut::map_mut(file) }
}

struct Files {
    directory: PathBuf,
    file: File,
    map: Option<MmapMut>,
}

impl Medium for Files {
    fn heap(&self) -> &[u8] {
        self.map.as_deref().unwrap_or_default()
    }

    fn heap_mut(&mut self) -> &mut [u8] {
        self.map.as_deref_mut().unwrap_or_default()
    }

    fn heap_path(&self) -> PathBuf {
        self.directory.join(HEAP)
    }

    fn grow(&mut self, len: usize) -> io::Result<()> {
        let old = self.heap().len();
        // Allocating first turns a full file system into an error here, not a SIGBUS later.
        loop {
            // SAFETY: the descriptor is open.
            match unsafe {
                libc::posix_fallocate(self.file.as_raw_fd(), old as _, (len - old) as _)
            } {
                0 => break,
                libc::EINTR => {}
                error => return Err(io::Error::from_raw_os_error(error)),
            }
        }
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
        fs::write(self.directory.join(name), record)
    }

    fn load(&self, name: &str) -> io::Result<Vec<u8>> {
        fs::read(self.directory.join(name))
    }

    fn remove(&mut self, name: &str) {
        // What cannot be removed now goes with the job's directory.
        let _ = fs::remove_file(self.directory.join(name));
    }
}
