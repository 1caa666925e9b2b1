//! Which pages an image has, and where in it each lies.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use ftcore_os::locked;
use ftcore_proto::checkpoint::{SLOT, Slot};
use ftcore_proto::format::BLOCK;
use rustix::mm::{self, Advice, MprotectFlags, ProtFlags};

use crate::Obstacle;
use crate::mappings::{Backing, Mapping};

/// In an entry of `pagemap`.
const IS_TOUCHED: u64 = 0b11 << 62;
const IS_FILES: u64 = 1 << 61;
const ENTRIES_AT_ONCE: usize = 1 << 15;

/// Those of the last image. Addresses keep their slot, so that an image differs from it only where memory does.
#[unsafe(link_section = "ftcore_apart")]
static LAST: Mutex<Vec<Slot>> = Mutex::new(Vec::new());

pub(crate) fn continue_from(slots: &[Slot]) {
    *locked(&LAST) = slots.to_vec();
}

/// A bit for each page, by the address of its slot.
#[derive(Default)]
struct PageSet(BTreeMap<u64, u64>);

impl PageSet {
    fn insert(&mut self, pages: impl Iterator<Item = usize>) {
        let mut pages = pages.peekable();
        while let Some(slot) = pages.peek().map(|page| page / SLOT) {
            let bits = self.0.entry((slot * SLOT) as u64).or_default();
            while let Some(page) = pages.next_if(|page| page / SLOT == slot) {
                *bits |= 1 << (page % SLOT / BLOCK);
            }
        }
    }

    fn into_slots(mut self, last: &[Slot]) -> Vec<Slot> {
        let keep = |old: &Slot| Slot { pages: self.0.remove(&old.address).unwrap_or(0), ..*old };
        let mut slots = Vec::from_iter(last.iter().map(keep));
        let mut new = self.0.into_iter().map(|(address, pages)| Slot { address, pages });
        for (free, new) in slots.iter_mut().filter(|slot| slot.pages == 0).zip(&mut new) {
            *free = new;
        }
        slots.extend(new);
        slots.truncate(slots.iter().rposition(|slot| slot.pages != 0).map_or(0, |last| last + 1));
        slots
    }
}

/// Pages that can be read for as long as this lasts.
pub(crate) struct Pages<'m> {
    pub slots: Vec<Slot>,
    /// The mappings that have been made readable.
    opened: Vec<&'m Mapping>,
}

fn protect(mapping: &Mapping, rights: ProtFlags) -> rustix::io::Result<()> {
    let (range, rights) = (&mapping.range, MprotectFlags::from_bits_retain(rights.bits()));
    // SAFETY: no other thread runs, and the mapping gets its own rights back before any does.
    unsafe { mm::mprotect(range.start as *mut _, range.len(), rights) }
}

impl<'m> Pages<'m> {
    /// It has all pages of the `wanted` ranges too.
    pub fn find(mappings: &'m [Mapping], wanted: &[Range<usize>]) -> Result<Self, Obstacle> {
        let unread = |error| format!("/proc/self/pagemap: {error}");
        let pagemap = File::open("/proc/self/pagemap").map_err(unread)?;
        let (mut set, mut entries) = (PageSet::default(), vec![0; 8 * ENTRIES_AT_ONCE]);
        let mut pages = Self { slots: Vec::new(), opened: Vec::new() };
        for mapping in mappings {
            let (range, is_readable) = (&mapping.range, mapping.rights().contains(ProtFlags::READ));
            let is_whole = mapping.backing == Backing::Whole && (is_readable || mapping.is_shared);
            let mut has_any = is_whole;
            if is_whole {
                set.insert(range.clone().step_by(BLOCK));
            } else if !matches!(mapping.backing, Backing::Shared { .. }) {
                for start in range.clone().step_by(ENTRIES_AT_ONCE * BLOCK) {
                    let entries =
                        &mut entries[..8 * ENTRIES_AT_ONCE.min((range.end - start) / BLOCK)];
                    pagemap.read_exact_at(entries, (start / BLOCK * 8) as u64).map_err(unread)?;
                    let entries = entries.as_chunks().0.iter().map(|it| u64::from_ne_bytes(*it));
                    let own = entries.zip((start..).step_by(BLOCK));
                    let own =
                        own.filter(|(entry, _)| entry & IS_TOUCHED != 0 && entry & IS_FILES == 0);
                    set.insert(own.map(|(_, page)| page).inspect(|_| has_any = true));
                }
            }
            let unreadable =
                |error| format!("the memory at {:#x} cannot be read: {error}", range.start);
            if has_any && !is_readable {
                protect(mapping, mapping.rights() | ProtFlags::READ).map_err(unreadable)?;
                pages.opened.push(mapping);
            }
            if is_whole {
                // SAFETY: it changes no contents. It fails where a read would raise SIGBUS.
                unsafe {
                    mm::madvise(range.start as *mut _, range.len(), Advice::LinuxPopulateRead)
                }
                .map_err(unreadable)?;
            }
        }
        for range in wanted.iter().filter(|range| !range.is_empty()) {
            set.insert((range.start / BLOCK * BLOCK..range.end).step_by(BLOCK));
        }
        let mut last = locked(&LAST);
        pages.slots = set.into_slots(&last);
        last.clone_from(&pages.slots);
        Ok(pages)
    }
}

impl Drop for Pages<'_> {
    fn drop(&mut self) {
        for mapping in &self.opened {
            protect(mapping, mapping.rights()).expect("a whole mapping can have its rights back");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slots(pages: &[usize], last: &[Slot]) -> Vec<Slot> {
        let mut set = PageSet::default();
        set.insert(pages.iter().copied());
        set.into_slots(last)
    }

    #[test]
    fn addresses_keep_their_slot_and_a_free_one_is_used_again() {
        let places = |all: &[Slot]| {
            Vec::from_iter(all.iter().map(|it| (it.address as usize / SLOT, it.pages)))
        };
        let first = slots(&[SLOT, SLOT + BLOCK, 5 * SLOT, 9 * SLOT + 63 * BLOCK], &[]);
        assert_eq!(places(&first), [(1, 3), (5, 1), (9, 1 << 63)]);
        let second = slots(&[2 * SLOT, 3 * SLOT, 5 * SLOT, 9 * SLOT], &first);
        assert_eq!(places(&second), [(2, 1), (5, 1), (9, 1), (3, 1)]);
        assert_eq!(places(&slots(&[5 * SLOT], &second)), [(2, 0), (5, 1)]);
    }
}
