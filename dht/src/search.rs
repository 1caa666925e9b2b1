//! Finding the cells of a batch of keys, and making them for keys that have none.
//!
//! No rank ever waits for another here. A key has at most one cell because
//!
//! - a slot's key word is claimed once, by compare-and-swap;
//! - a chain grows only at its front, by a compare-and-swap on the slot's link, and only with a
//!   key that was not in the chain which that link led to;
//! - a cell's key and link are complete before it is linked, and never change afterwards.

use std::iter::repeat_n;

use ftcore::Step;

use crate::error::Result;
use crate::heap::Heap;
use crate::layout::{KEY, LINK, Link, Place, VALUE, WORDS, tag};
use crate::port::{Port, refill};

/// One operation of a batch. Batches are sorted by rank, and otherwise keep the caller's order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Probe {
    pub key: u64,
    /// The key's home at first, and its cell once that has been found.
    pub place: Place,
    /// Where the operation stands in the caller's slice.
    pub position: usize,
}

/// A probe whose slot belongs to another key.
#[derive(Clone, Copy)]
struct Overflow {
    probe: usize,
    key: u64,
    home: Place,
    /// The slot's link as last seen.
    link: Link,
}

/// Work space for searches.
#[derive(Default)]
pub struct Search {
    overflows: Vec<Overflow>,
    picked: Vec<usize>,
}

impl Search {
    /// Points each probe whose key has a cell at that cell, and returns the value words, with
    /// zero for the other keys.
    pub fn find(
        &mut self,
        step: &mut Step,
        port: &mut Port,
        probes: &mut [Probe],
    ) -> Result<Vec<u64>> {
        let mut words = vec![0; probes.len()];
        let cells = port.aim(probes, 0, |probe| probe.place).read(step, WORDS)?;
        self.overflows.clear();
        for (index, (probe, cell)) in probes.iter().zip(cells.chunks_exact(WORDS)).enumerate() {
            if cell[KEY] == tag(probe.key) {
                words[index] = cell[VALUE];
            } else if cell[KEY] != 0 {
                self.overflows.push(Overflow::new(index, probe, Link(cell[LINK])));
            }
        }
        self.walk(step, port, |index, place, word| {
            probes[index].place = place;
            words[index] = word;
        })?;
        Ok(words)
    }

    /// Points every probe at its key's cell, which is made if need be.
    pub fn claim(
        &mut self,
        step: &mut Step,
        port: &mut Port,
        heap: &Heap,
        probes: &mut [Probe],
    ) -> Result<()> {
        let (empty, tags) = (repeat_n(0, probes.len()), probes.iter().map(|probe| tag(probe.key)));
        let owners =
            port.aim(probes, KEY, |probe| probe.place).compare_and_swap(step, empty, tags)?;

        // Collisions come at random, so a branch here would often be mispredicted.
        self.picked.resize(probes.len(), 0);
        let mut collisions = 0;
        for (index, (probe, &owner)) in probes.iter().zip(owners).enumerate() {
            self.picked[collisions] = index;
            collisions += usize::from((owner != 0) & (owner != tag(probe.key)));
        }
        port.accesses.collisions += collisions as u64;
        let overflow = |&index: &usize| Overflow::new(index, &probes[index], Link::default());
        refill(&mut self.overflows, self.picked[..collisions].iter().map(overflow));

        // Each pass adds a key to every contended chain, ours or another rank's.
        while !self.overflows.is_empty() {
            let links = port.aim(&self.overflows, LINK, |overflow| overflow.home).read(step, 1)?;
            for (overflow, &link) in self.overflows.iter_mut().zip(links) {
                overflow.link = Link(link);
            }
            self.walk(step, port, |index, place, _| probes[index].place = place)?;
            self.overflows.retain(|overflow| overflow.is_open(probes));
            self.prepend(step, port, heap, probes)?;
            self.overflows.retain(|overflow| overflow.is_open(probes));
        }
        Ok(())
    }

    /// Follows the chains, and reports each key found with its probe, cell and value word.
    fn walk(
        &self,
        step: &mut Step,
        port: &mut Port,
        mut found: impl FnMut(usize, Place, u64),
    ) -> Result<()> {
        let next = |overflow: &Overflow, link: Link| {
            link.towards(overflow.key).map(|cell| (*overflow, overflow.home.beside(cell)))
        };
        let mut walkers: Vec<_> =
            self.overflows.iter().filter_map(|overflow| next(overflow, overflow.link)).collect();
        while !walkers.is_empty() {
            let cells = port.aim(&walkers, 0, |(_, place)| *place).read(step, WORDS)?;
            let visits = walkers.into_iter().zip(cells.chunks_exact(WORDS));
            walkers = visits
                .filter_map(|((overflow, place), cell)| {
                    if cell[KEY] != overflow.key {
                        return next(&overflow, Link(cell[LINK]));
                    }
                    found(overflow.probe, place, cell[VALUE]);
                    None
                })
                .collect();
        }
        Ok(())
    }

    /// Tries to put a new cell at the front of each chain.
    fn prepend(
        &mut self,
        step: &mut Step,
        port: &mut Port,
        heap: &Heap,
        probes: &mut [Probe],
    ) -> Result<()> {
        if self.overflows.is_empty() {
            return Ok(());
        }
        self.pick_one_per_chain();
        let picked = self.picked.iter().map(|&index| &self.overflows[index]);
        let cells = heap.take(step, port, picked.clone().map(|overflow| overflow.home.rank))?;
        let contents = picked.clone().flat_map(|overflow| [overflow.link.0, overflow.key]);
        port.aim(&cells, LINK, |place| *place).write(step, 2, contents)?;

        let old = picked.clone().map(|overflow| overflow.link.0);
        let fresh = picked.zip(&cells);
        let new =
            fresh.clone().map(|(overflow, place)| overflow.link.with(overflow.key, place.cell).0);
        let seen = port
            .aim(&self.picked, LINK, |&index| self.overflows[index].home)
            .compare_and_swap(step, old, new)?;
        let mut unused = Vec::new();
        for ((overflow, &place), &seen) in fresh.zip(seen) {
            if seen == overflow.link.0 {
                probes[overflow.probe].place = place;
            } else {
                unused.push(place);
            }
        }
        heap.give_back(step, &unused)
    }

    /// Of a batch's attempts on one chain only the first can win, so the others need no cell.
    /// The memory of chains is lossy: a repeat that slips through just loses its race.
    fn pick_one_per_chain(&mut self) {
        let mut recent = vec![Place::default(); self.overflows.len().next_power_of_two()];
        let mask = recent.len() - 1;
        let firsts = self.overflows.iter().enumerate().filter(|(_, Overflow { home, .. })| {
            std::mem::replace(&mut recent[home.cell as usize & mask], *home) != *home
        });
        refill(&mut self.picked, firsts.map(|(index, _)| index));
    }
}

impl Overflow {
    fn new(index: usize, probe: &Probe, link: Link) -> Self {
        Self { probe: index, key: probe.key, home: probe.place, link }
    }

    /// Whether the key still lacks a cell.
    fn is_open(&self, probes: &[Probe]) -> bool {
        probes[self.probe].place == self.home
    }
}
