//! Simulated stores, which outlive their processes unless they are destroyed.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ftcore_proto::checkpoint::{HeapReader, StoreBackend, StoreFactory};
use ftcore_proto::ids::StoreId;
use ftcore_proto::topology::HostId;

#[derive(Default)]
struct StoreContents {
    host: Option<HostId>,
    heap: Vec<u8>,
    records: BTreeMap<String, Vec<u8>>,
}

/// The stores that no process has open.
#[derive(Clone, Default)]
pub(super) struct Stores(Arc<Mutex<BTreeMap<StoreId, StoreContents>>>);

impl Stores {
    fn closed(&self) -> MutexGuard<'_, BTreeMap<StoreId, StoreContents>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has_any(&self) -> bool {
        !self.closed().is_empty()
    }

    /// A store is about to be opened on `host`. What it holds on another does not come along.
    pub fn bring(&self, store: StoreId, host: Option<HostId>) {
        let mut closed = self.closed();
        if closed.get(&store).is_none_or(|contents| contents.host != host) {
            closed.insert(store, StoreContents { host, ..StoreContents::default() });
        }
    }

    pub fn destroy(&self, store: StoreId) {
        self.closed().remove(&store);
    }
}

impl StoreFactory for Stores {
    fn open(&self, id: StoreId) -> io::Result<Box<dyn StoreBackend>> {
        let contents = self.closed().remove(&id).unwrap_or_default();
        Ok(Box::new(Open { id, contents, factory: self.clone() }))
    }
}

struct Open {
    id: StoreId,
    contents: StoreContents,
    factory: Stores,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.factory.closed().insert(self.id, std::mem::take(&mut self.contents));
    }
}

impl StoreBackend for Open {
    fn heap(&self) -> &[u8] {
        &self.contents.heap
    }

    fn heap_mut(&mut self) -> &mut [u8] {
        &mut self.contents.heap
    }

    fn reader(&self) -> Box<dyn HeapReader> {
        Box::new(HeapCopy(self.contents.heap.clone()))
    }

    fn grow(&mut self, len: usize) -> io::Result<()> {
        self.contents.heap.resize(len, 0);
        Ok(())
    }

    fn save(&mut self, name: &str, record: &[u8]) -> io::Result<()> {
        self.contents.records.insert(name.to_owned(), record.to_vec());
        Ok(())
    }

    fn load(&mut self, name: &str) -> io::Result<Vec<u8>> {
        self.contents.records.get(name).cloned().ok_or(io::ErrorKind::NotFound.into())
    }

    fn remove(&mut self, name: &str) {
        self.contents.records.remove(name);
    }

    /// Only a store that no process has open can be destroyed.
    fn recreate(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct HeapCopy(Vec<u8>);

impl HeapReader for HeapCopy {
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        bytes.copy_from_slice(&self.0[offset as usize..][..bytes.len()]);
        Ok(())
    }
}
