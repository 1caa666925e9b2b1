//! The memory that simulated processes share, and what becomes of it when they die.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use ftcore_proto::memory::{HostMemory, Identity, Pages, Preemption};

/// No gate reads as free with this in its guard.
const POISON: u8 = 0xdb;

/// It lasts as long as any process maps it.
struct Extent {
    pages: Mutex<Pages>,
    len: usize,
}

#[derive(Default)]
struct Machine {
    /// By process, in the order of their offsets.
    extents: BTreeMap<u32, Vec<Weak<Extent>>>,
    dead: BTreeSet<u32>,
}

/// All hosts of one launch.
#[derive(Clone, Default)]
pub(super) struct SimHosts(Arc<Mutex<Machine>>);

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl SimHosts {
    pub fn of(&self, process: u32, host: u64, preemption: Preemption) -> Arc<dyn HostMemory> {
        let identity = Identity { host, pid: process, ..Identity::default() };
        Arc::new(SimHost { hosts: self.clone(), identity, preemption })
    }

    pub fn note_exit(&self, process: u32) {
        locked(&self.0).dead.insert(process);
    }

    /// Overwrites what survivors still map of dead processes, so that any use of it shows. None may
    /// be in the middle of a flush. False if there was nothing.
    pub fn poison_the_dead(&self) -> bool {
        let machine = &mut *locked(&self.0);
        let extents = machine.dead.iter().filter_map(|dead| machine.extents.remove(dead)).flatten();
        let poison = |extent: Arc<Extent>| {
            // SAFETY: the pages have this length, and no process is running.
            unsafe { locked(&extent.pages).start().write_bytes(POISON, extent.len) }
        };
        extents.filter_map(|extent| extent.upgrade()).map(poison).count() > 0
    }
}

struct SimHost {
    hosts: SimHosts,
    identity: Identity,
    preemption: Preemption,
}

fn mapping(extent: Arc<Extent>) -> Pages {
    let start = locked(&extent.pages).start();
    // SAFETY: the extent's pages are initialised and aligned, and last as long as it does.
    unsafe { Pages::owned_by(start, Box::new(extent)) }
}

impl HostMemory for SimHost {
    fn identity(&self) -> Identity {
        self.identity
    }

    fn allocate(&self, len: usize) -> io::Result<Pages> {
        let extent = Arc::new(Extent { pages: Mutex::new(Pages::on_heap(len)?), len });
        let mut machine = locked(&self.hosts.0);
        let extents = machine.extents.entry(self.identity.pid).or_default();
        extents.push(Arc::downgrade(&extent));
        Ok(mapping(extent).shared_at(extents.len() as u64 - 1))
    }

    fn map(&self, owner: &Identity, offset: u64, len: usize) -> io::Result<Pages> {
        assert_eq!(owner.host, self.identity.host, "memory is mapped only within a host");
        let machine = locked(&self.hosts.0);
        let extents =
            machine.extents.get(&owner.pid).filter(|_| !machine.dead.contains(&owner.pid));
        let extent = extents.and_then(|extents| extents.get(offset as usize)?.upgrade());
        let extent = extent.ok_or(io::ErrorKind::NotFound)?;
        assert_eq!(extent.len, len, "an extent is mapped whole");
        Ok(mapping(extent))
    }

    fn has_exited(&self, process: &Identity) -> bool {
        locked(&self.hosts.0).dead.contains(&process.pid)
    }

    fn preemption(&self) -> Option<Preemption> {
        Some(self.preemption.clone())
    }
}
