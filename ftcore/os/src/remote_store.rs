//! Reads the stores of an ended launch from other hosts, for a job that goes on with fewer ranks.
//!
//! The supervisor asks a process on the store's host for it, and passes the bytes on. They are a
//! line with the names and lengths of the store's files, and then each file. A store that is gone
//! has no files. The reader checks every block against its hash, as for a store of its own host.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ftcore_proto::checkpoint::{HeapReader, StoreBackend, StoreFactory};
use ftcore_proto::ids::StoreId;

use crate::connection::{self, LONGEST_LINE, Purpose};
use crate::store::{HEAP, StoreDirectory, heap_path};
use crate::transfer::connect;

/// A transfer breaks when its sender dies, and the supervisor then soon has another.
const TRIES: usize = 4;
const PAUSE: Duration = Duration::from_millis(500);

type Listing = Vec<(String, u64)>;

/// The job's directory on all of its hosts.
pub struct JobStores(pub PathBuf);

impl StoreFactory for JobStores {
    fn open(&self, store: StoreId) -> io::Result<Box<dyn StoreBackend>> {
        if heap_path(&self.0, store).exists() {
            return StoreDirectory { path: self.0.clone(), on_disk: None }.open(store);
        }
        let mut records = (1..TRIES).fold(fetch(store), |outcome, _| {
            outcome.or_else(|_| {
                thread::sleep(PAUSE);
                fetch(store)
            })
        })?;
        let heap = Arc::new(records.remove(HEAP).ok_or(io::ErrorKind::NotFound)?);
        Ok(Box::new(FetchedStore { heap, records }))
    }
}

fn fetch(store: StoreId) -> io::Result<BTreeMap<String, Vec<u8>>> {
    let mut stream = BufReader::new(connect(Purpose::FetchStore(store))?);
    let listing: Listing = connection::read_line(&mut stream, LONGEST_LINE)?;
    let read = |(name, len)| {
        let mut bytes = vec![0; len as usize];
        stream.read_exact(&mut bytes).map(|()| (name, bytes))
    };
    listing.into_iter().map(read).collect()
}

/// Answers a request for a store in the job's `directory` on this host.
pub fn send(directory: &Path, store: StoreId, request: u64) -> io::Result<()> {
    let mut stream = connect(Purpose::SendStore(request))?;
    // The supervisor reads the first line by itself, and says when the rest may follow.
    stream.read_exact(&mut [0])?;
    let (mut listing, mut files) = (Listing::new(), Vec::new());
    for entry in fs::read_dir(directory.join(store.to_string())).into_iter().flatten() {
        let entry = entry?;
        listing.push((entry.file_name().to_string_lossy().into(), entry.metadata()?.len()));
        files.push(File::open(entry.path())?);
    }
    connection::write_line(&stream, &listing)?;
    files.iter_mut().try_for_each(|file| io::copy(file, &mut stream).map(drop))
}

/// The answer for a store that no process can reach.
pub fn send_none(stream: impl Write) -> io::Result<()> {
    connection::write_line(stream, &Listing::new())
}

/// A copy in this process's memory, for reading.
struct FetchedStore {
    heap: Arc<Vec<u8>>,
    records: BTreeMap<String, Vec<u8>>,
}

struct FetchedHeap(Arc<Vec<u8>>);

impl HeapReader for FetchedHeap {
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        self.0.get(offset as usize..).unwrap_or_default().read_exact(bytes)
    }
}

impl StoreBackend for FetchedStore {
    fn heap(&self) -> &[u8] {
        &self.heap
    }

    fn heap_mut(&mut self) -> &mut [u8] {
        Arc::make_mut(&mut self.heap).as_mut_slice()
    }

    fn reader(&self) -> Box<dyn HeapReader> {
        Box::new(FetchedHeap(self.heap.clone()))
    }

    fn grow(&mut self, _: usize) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn save(&mut self, _: &str, _: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn load(&mut self, name: &str) -> io::Result<Vec<u8>> {
        self.records.get(name).cloned().ok_or(io::ErrorKind::NotFound.into())
    }

    fn remove(&mut self, name: &str) {
        self.records.remove(name);
    }

    fn recreate(&mut self) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }
}
