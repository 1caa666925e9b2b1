//! Where a store's bytes live.

use std::io;

use crate::ids::StoreId;

/// Memory that outlives its process: a heap, and small named records.
pub trait StoreBackend: Send {
    fn heap(&self) -> &[u8];
    fn heap_mut(&mut self) -> &mut [u8];
    /// Lets another thread read the blocks that are in the heap now.
    fn reader(&self) -> Box<dyn HeapReader>;
    fn grow(&mut self, len: usize) -> io::Result<()>;
    fn save(&mut self, name: &str, record: &[u8]) -> io::Result<()>;
    fn load(&mut self, name: &str) -> io::Result<Vec<u8>>;
    fn remove(&mut self, name: &str);
    /// Makes all of it outlive the process again, if it has been deleted from under it.
    fn recreate(&mut self) -> io::Result<()>;
}

pub trait HeapReader: Send {
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()>;
}

/// A host's stores.
pub trait StoreFactory {
    /// Opens a store, which is empty if it is new or was destroyed.
    fn open(&self, store: StoreId) -> io::Result<Box<dyn StoreBackend>>;
}
