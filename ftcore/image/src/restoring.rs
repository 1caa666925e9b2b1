//! Prepares a restore: checks an image, and maps its memory at addresses that are set apart.
//!
//! Nearly all that can fail does so here, while the process is still whole and can say why.

use std::cell::RefCell;
use std::fs::File;
use std::path::{Path, PathBuf};

use ftcore_os::HUGE_PAGE;
use ftcore_proto::checkpoint::StoredProcess;
use ftcore_proto::format::BLOCK;
use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::files::{FileIdentity, Name};
use crate::mappings::{self, Backing, Mapping};
use crate::reopening::Reopened;
use crate::swap::reserve_like;
use crate::taking::{self, Description, VERSION};
use crate::threads::StoppedThreads;
use crate::{Obstacle, pages, processor, swap};

const WRITABLE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// An image whose memory is in this process, and has yet to be moved to its place.
pub struct Staged {
    description: Description,
    /// Where each of its mappings is for now.
    places: Vec<usize>,
    run: PathBuf,
}

fn read(stored: &StoredProcess) -> Result<Description, Obstacle> {
    let other = || "it was taken by another version of ftrma".to_owned();
    let (version, rest) =
        postcard::take_from_bytes::<u32>(&stored.description).map_err(|_| other())?;
    let description = Some(rest).filter(|_| version == VERSION).map(postcard::from_bytes);
    let description: Description = description.and_then(Result::ok).ok_or_else(other)?;
    check_features(&description.features).map(|()| description)
}

fn check_features(features: &[String]) -> Result<(), Obstacle> {
    let own = processor::features();
    match features.iter().find(|feature| !own.contains(feature)) {
        Some(feature) => Err(format!("this processor lacks {feature}, which the program may use")),
        None => Ok(()),
    }
}

/// Finds the image's files. This process's own library and executable take the place of the image's.
struct Finder<'f> {
    run: &'f Path,
    /// The old path of each of the two, and its path now.
    moved: [[PathBuf; 2]; 2],
    /// The file that was last found to be the same. Its mappings follow each other.
    checked: RefCell<Option<(PathBuf, FileIdentity)>>,
}

impl<'f> Finder<'f> {
    fn new(description: &Description, run: &'f Path) -> Result<Self, Obstacle> {
        let own = mappings::list()?.into_iter().find(|it| it.range.contains(&taking::own_code()));
        let old = description.mappings.iter().find(|it| it.range.contains(&description.own_code));
        let (Some(own), Some(Backing::Private { name, identity, .. })) =
            (own, old.map(|it| &it.backing))
        else {
            return Err("ftrma's library was replaced while the program ran".into());
        };
        if !File::open(&own.path).and_then(|it| identity.is_of(&it)).unwrap_or(false) {
            let new = own.path.display();
            return Err(format!("it was taken with another build of ftrma than {new}"));
        } else if description.own_code != taking::own_code() {
            return Err("this host's loader has put ftrma's library at another address".into());
        }
        let executable = [description.executable.under(run), taking::executable()?];
        Ok(Self { run, moved: [[name.under(run), own.path], executable], checked: None.into() })
    }

    fn path(&self, name: &Name) -> PathBuf {
        let old = name.under(self.run);
        self.moved.iter().find(|[it, _]| *it == old).map_or(old, |[_, new]| new.clone())
    }

    /// The file behind a mapping, and the offset in it.
    fn open(&self, mapping: &Mapping) -> Result<Option<(File, u64)>, Obstacle> {
        let (name, identity, offset) = match &mapping.backing {
            Backing::Private { name, identity, offset } => (name, Some(identity), offset),
            Backing::Shared { name, offset } => (name, None, offset),
            Backing::Anonymous | Backing::Whole => return Ok(None),
        };
        let path = &self.path(name);
        let unread = |error| format!("{} cannot be opened again: {error}", path.display());
        let writes = identity.is_none() && mapping.rights().contains(ProtFlags::WRITE);
        let file = File::options().read(true).write(writes).open(path).map_err(unread)?;
        if let Some(old) = identity {
            let known = Some((path.clone(), *old));
            if self.checked.replace(known.clone()) != known && !old.is_of(&file).map_err(unread)? {
                return Err(format!("{} has changed since", path.display()));
            }
        }
        Ok(Some((file, *offset)))
    }
}

/// Refuses other code or a poorer processor, while the program's files are yet to be put back. Code that is
/// missing may be among those.
pub fn check_code(stored: &StoredProcess, run: &Path) -> Result<(), Obstacle> {
    taking::ability()?;
    let description = read(stored)?;
    let finder = Finder::new(&description, run)?;
    let is_code = |it: &&Mapping| {
        let is_there =
            matches!(&it.backing, Backing::Private { name, .. } if finder.path(name).exists());
        it.rights().contains(ProtFlags::EXEC) && is_there
    };
    description.mappings.iter().filter(is_code).try_for_each(|it| finder.open(it).map(drop))
}

/// Maps it somewhere else, so that so many of its pages can be written.
fn stage(mapping: &Mapping, file: Option<(File, u64)>, pages: usize) -> std::io::Result<usize> {
    let (len, place) = (mapping.range.len(), reserve_like(&mapping.range)?);
    let (at, rights) = (place as *mut _, if pages > 0 { WRITABLE } else { mapping.rights() });
    let mut flags = MapFlags::FIXED_NOREPLACE;
    flags |= if mapping.is_shared { MapFlags::SHARED } else { MapFlags::PRIVATE };
    flags.set(MapFlags::GROWSDOWN, mapping.grows_down);
    flags.set(MapFlags::NORESERVE, mapping.is_unreserved);
    // SAFETY: it replaces no mapping, and the advice changes no contents.
    unsafe {
        match &file {
            Some((file, offset)) => mm::mmap(at, len, rights, flags, file, *offset)?,
            None => mm::mmap_anonymous(at, len, rights, flags)?,
        };
        // Page faults are most of what a restore costs. A kernel may refuse the hint.
        let is_full = len >= HUGE_PAGE && pages * BLOCK >= len - len / 16 && !mapping.grows_down;
        if mapping.is_huge || is_full {
            let _ = mm::madvise(at, len, Advice::LinuxHugepage);
        }
    }
    Ok(place)
}

impl Staged {
    /// `None` if the image is damaged. `as_program` runs what opens the program's own files.
    pub fn new(
        stored: &StoredProcess,
        run: &Path,
        as_program: &dyn Fn(&mut dyn FnMut()),
    ) -> Result<Option<Self>, Obstacle> {
        taking::ability()?;
        let description = read(stored)?;
        let (finder, all) = (Finder::new(&description, run)?, &description.mappings);
        let index_of = |page: usize| all.partition_point(|mapping| mapping.range.end <= page);
        let is_saved = |index: usize| !matches!(all[index].backing, Backing::Shared { .. });
        let mut counts = vec![0; all.len()];
        stored.addresses().map(index_of).filter(|&it| is_saved(it)).for_each(|it| counts[it] += 1);
        let mut places = Vec::new();
        for (index, mapping) in all.iter().enumerate() {
            let mut place = Ok(0);
            let mut map = || {
                let no_room = |error| format!("there is no room for its memory: {error}");
                place = finder
                    .open(mapping)
                    .and_then(|it| stage(mapping, it, counts[index]).map_err(no_room));
            };
            if is_saved(index) {
                map()
            } else {
                as_program(&mut map)
            }
            places.push(place?);
        }
        for address in stored.addresses() {
            let index = index_of(address);
            let is_fresh = matches!(all[index].backing, Backing::Anonymous | Backing::Whole);
            if is_saved(index) && !(is_fresh && stored.is_zero(address)) {
                let to = (places[index] + address - all[index].range.start) as *mut [u8; BLOCK];
                // SAFETY: the page is in a mapping that has just been made, and can be written.
                if !stored.read(address, unsafe { &mut *to }) {
                    return Ok(None);
                }
            }
        }
        for (mapping, &place) in all.iter().zip(&places) {
            let rights = MprotectFlags::from_bits_retain(mapping.rights().bits());
            // SAFETY: nothing refers to the memory yet.
            unsafe { mm::mprotect(place as *mut _, mapping.range.len(), rights) }
                .map_err(|error| format!("its memory cannot have its rights: {error}"))?;
        }
        pages::continue_from(&stored.slots);
        Ok(Some(Self { description, places, run: run.into() }))
    }

    /// Turns this process into the image, in which [`take`](crate::take) then returns `word`. If it returns,
    /// the process can only say why and end.
    pub fn become_it(self, word: usize, as_program: &dyn Fn(&mut dyn FnMut())) -> Obstacle {
        let Self { description, places, run } = &self;
        description.limits.apply();
        let files = getrlimit(Resource::Nofile);
        let allow = |current| setrlimit(Resource::Nofile, Rlimit { current, ..files });
        // Up to the maximum it cannot fail.
        let _ = allow(files.maximum);
        let mut reopened = Err(String::new());
        as_program(&mut || {
            let directory = description.directory.under(run);
            reopened = std::env::set_current_dir(&directory)
                .map_err(|error| format!("{} cannot be entered: {error}", directory.display()))
                .and_then(|()| Reopened::new(&description.descriptors, run));
        });
        let ready = || {
            let (reopened, stopped) = (reopened?, StoppedThreads::stop()?);
            if !stopped.end_others() {
                return Err("a thread of the new process does not end".to_owned());
            }
            let steps = swap::plan(description, places)?;
            reopened.install(run)?;
            allow(files.current).map(|()| (stopped, steps)).map_err(|error| error.to_string())
        };
        match ready() {
            Ok((_stopped, steps)) => swap::run(&steps, word),
            Err(why) => why,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_poorer_processor_is_refused_and_a_richer_one_is_not() {
        let own = processor::features();
        assert_eq!(check_features(&own[..own.len() / 2]), Ok(()));
        let why = check_features(&[own, vec!["avx1024".into()]].concat()).unwrap_err();
        assert_eq!(why, "this processor lacks avx1024, which the program may use");
    }
}
