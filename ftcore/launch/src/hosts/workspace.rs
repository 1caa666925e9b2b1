//! The job's node-local directory, which has its stores and all of MPI's files.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ftcore_os::dial::Reachability;
use ftcore_os::headroom::available_memory;
use ftcore_proto::error::{Error, Result};

use super::janitor::Janitor;
use super::resources::free_space;

const PREFIX: &str = "ftcore-job-";
const RANDOM_BYTES: usize = 6;
/// In a job on several hosts, each process holds this lock shared and keeps it fresh.
const HOST_LOCK: &str = "lodgers.lock";
/// Between two launches nobody holds it, but that never takes this long.
const VACANCY: Duration = Duration::from_secs(3600);

/// Removes the directory when dropped.
pub(crate) struct Workspace {
    path: PathBuf,
    pub janitor: Janitor,
    /// The directory itself, so that it holds until the last of it has gone. The kernel lets go of
    /// it however the job ends.
    lock: File,
}

/// Unguessable text.
pub(crate) fn random_hex<const BYTES: usize>() -> io::Result<String> {
    let mut bytes = [0; BYTES];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// The directories in which a job may make its own, the best first.
pub(crate) fn store_parents(given: Option<&Path>) -> Vec<PathBuf> {
    let absolute = |path: PathBuf| std::path::absolute(&path).unwrap_or(path);
    if let Some(given) = given {
        return vec![absolute(given.into())];
    }
    let usual = ["/dev/shm".into(), std::env::temp_dir(), "/tmp".into(), "/var/tmp".into()];
    let mut parents: Vec<PathBuf> =
        usual.into_iter().filter(|path| path.is_dir()).map(absolute).collect();
    parents.dedup();
    if parents.is_empty() { vec![std::env::temp_dir()] } else { parents }
}

/// The room that each of them has on this host.
pub(crate) fn room_in(parents: &[PathBuf]) -> Vec<u64> {
    parents.iter().enumerate().map(|(index, parent)| free_space(parent, index > 0)).collect()
}

/// The room to ask for when a job's size is unknown. The usual `/dev/shm` has half of the memory,
/// so this passes over only one that is cut down, as in containers, or nearly full.
pub(crate) fn ample_room(memory: u64) -> u64 {
    memory / 4
}

/// The first directory that has the room that each host wants, or else the one that comes closest.
/// Each host gives the room in each directory, and what it wants.
pub(crate) fn choose_parent(parents: usize, hosts: &[(&[u64], u64)]) -> usize {
    let shortage = |&index: &usize| {
        let free = |room: &[u64]| room.get(index).copied().unwrap_or(0);
        hosts.iter().map(|(room, wanted)| wanted.saturating_sub(free(room))).max()
    };
    (0..parents).min_by_key(shortage).unwrap_or(0)
}

/// The directory in which a job of unknown size makes its own on this host.
pub fn store_parent(given: Option<&Path>) -> PathBuf {
    let mut parents = store_parents(given);
    let wanted = ample_room(available_memory().unwrap_or(0));
    parents.swap_remove(choose_parent(parents.len(), &[(&room_in(&parents), wanted)]))
}

impl Workspace {
    pub fn create(given: Option<&Path>) -> Result<Self> {
        store_parents(given).iter().for_each(|parent| clear_dead_jobs(parent));
        Self::create_in(&store_parent(given))
    }

    /// Starts afresh in `parent`, unless it is there already.
    pub fn move_to(&mut self, parent: &Path) -> Result<()> {
        if self.path.parent() != Some(parent) {
            *self = Self::create_in(parent)?;
        }
        Ok(())
    }

    fn create_in(parent: &Path) -> Result<Self> {
        Self::try_create_in(parent).map_err(|error| {
            Error::input(format!("cannot keep stores in {}: {error}", parent.display()))
        })
    }

    fn try_create_in(parent: &Path) -> io::Result<Self> {
        fs::create_dir_all(parent)?;
        let path = parent.join(format!("{PREFIX}{}", random_hex::<RANDOM_BYTES>()?));
        let janitor = Janitor::start(&path)?;
        Ok(Self { lock: create_locked(&path)?, path, janitor })
    }

    /// Makes the directory again and locks it, if it has been deleted.
    pub fn renew(&mut self) -> io::Result<()> {
        if self.lock.metadata()?.nlink() == 0 {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
            self.lock = File::open(&self.path)?;
            self.lock.lock_shared()?;
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// It gets its name only once it is locked, so no other job takes this one for dead.
fn create_locked(path: &Path) -> io::Result<File> {
    let unnamed = path.with_extension("new");
    DirBuilder::new().mode(0o700).create(&unnamed)?;
    let lock = File::open(&unnamed)?;
    lock.lock_shared()?;
    fs::rename(unnamed, path).map(|()| lock)
}

impl Drop for Workspace {
    fn drop(&mut self) {
        // If this fails, the janitor tries again.
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// A process's hold on the job's directory on its own host.
pub struct HostLock(File);

impl HostLock {
    pub fn take(path: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        // The path shows in process lists before it is made here.
        let found = fs::symlink_metadata(path)?;
        if !found.is_dir() || found.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other(format!("{} is another user's", path.display())));
        }
        let lock = ftcore_os::apart::descriptor(File::create(path.join(HOST_LOCK))?);
        lock.lock_shared()?;
        path.parent().into_iter().for_each(clear_dead_jobs);
        Ok(Self(lock))
    }

    pub fn renew(&self) {
        // The lock alone protects the directory for as long as this process lives.
        let _ = self.0.set_modified(SystemTime::now());
    }

    /// Lets go, and says whether nobody will use the job's directory here again. While the supervisor
    /// may be there, it can have the stores of living ranks.
    pub fn leaves_nobody(&self, supervisor: Reachability) -> bool {
        let is_last = || self.0.unlock().is_ok() && self.0.try_lock().is_ok();
        supervisor == Reachability::Gone || supervisor == Reachability::OutOfReach && is_last()
    }
}

fn is_dead(directory: &Path) -> bool {
    let is_vacant = |lock: File| {
        let age = lock.metadata().and_then(|file| file.modified()).map(|time| time.elapsed());
        matches!(age, Ok(Ok(age)) if age > VACANCY) && lock.try_lock().is_ok()
    };
    File::open(directory).is_ok_and(|lock| lock.try_lock().is_ok())
        && File::open(directory.join(HOST_LOCK)).ok().is_none_or(is_vacant)
}

/// Removes what jobs left that were killed whole.
fn clear_dead_jobs(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let random = name.to_str().and_then(|name| name.strip_prefix(PREFIX));
        if random.is_some_and(|hex| {
            hex.len() == 2 * RANDOM_BYTES && hex.bytes().all(|digit| digit.is_ascii_hexdigit())
        }) && entry.file_type().is_ok_and(|kind| kind.is_dir())
            && is_dead(&entry.path())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
