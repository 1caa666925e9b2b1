//! Handing out the cells of the overflow heaps.

use ftcore::{Array, Op, Rank, Step};

use crate::error::{Error, Result};
use crate::layout::{HEAD, LINK, Place, Shape, WORDS};
use crate::port::Port;

/// One rank's view of all heaps.
///
/// A cell is taken before the race to link it is decided. The loser keeps it as a spare and uses
/// it next, so that ranks which insert the same keys do not fill the heaps with empty cells.
pub struct Heap {
    shape: Shape,
    /// Sorted pairs of rank and cell.
    spares: Array<[u32; 2]>,
}

impl Heap {
    pub fn new(shape: Shape, spares: Array<[u32; 2]>) -> Self {
        Self { shape, spares }
    }

    /// Takes one cell on each of `ranks`, which are sorted, with one fetch-and-add for each part.
    pub fn take(
        &self,
        step: &mut Step,
        port: &mut Port,
        ranks: impl Iterator<Item = u32>,
    ) -> Result<Vec<Place>> {
        let mut places: Vec<_> = ranks.map(|rank| Place { rank, cell: HEAD }).collect();
        self.use_spares(step, &mut places)?;
        let mut wants: Vec<_> =
            places.chunk_by_mut(|a, b| a == b).filter(|run| run[0].cell == HEAD).collect();
        let counts = wants.iter().map(|run| run.len() as u64);
        let used = port.aim(&wants, LINK, |run| run[0]).fetch_and_op(step, Op::Sum, counts)?;

        let mut full = None;
        for (run, &used) in wants.iter_mut().zip(used) {
            let left = u64::from(self.shape.heap).saturating_sub(used) as usize;
            if left < run.len() {
                full = Some(Rank::new(run[0].rank as usize));
            }
            for (place, next) in run.iter_mut().take(left).zip(used as u32..) {
                place.cell = self.shape.first_heap_cell() + next;
            }
        }
        let Some(rank) = full else { return Ok(places) };
        places.retain(|place| place.cell != HEAD);
        self.give_back(step, &places)?;
        Err(Error::Full { rank, cells: self.shape.heap as usize })
    }

    /// Takes one cell on `rank`.
    pub fn take_one(&self, step: &mut Step, port: &mut Port, rank: u32) -> Result<Place> {
        if step.local(&self.spares)?.iter().any(|spare| spare[0] == rank) {
            return Ok(self.take(step, port, [rank].into_iter())?[0]);
        }
        let (owner, counter, mut used) =
            (Rank::new(rank as usize), HEAD as usize * WORDS + LINK, [0]);
        (port.accesses.gets, port.accesses.puts) = (port.accesses.gets + 1, port.accesses.puts + 1);
        let fetch = step.fetch_and_op(&port.window, owner, counter, 1, Op::Sum)?;
        step.flush(owner)?;
        step.take_into(fetch, &mut used)?;
        if used[0] >= self.shape.heap.into() {
            return Err(Error::Full { rank: owner, cells: self.shape.heap as usize });
        }
        Ok(Place { rank, cell: self.shape.first_heap_cell() + used[0] as u32 })
    }

    /// Keeps cells that no other rank has seen for later calls of [`Heap::take`].
    pub fn give_back(&self, step: &mut Step, places: &[Place]) -> Result<()> {
        if places.is_empty() {
            return Ok(());
        }
        let mut spares = step.local(&self.spares)?.to_vec();
        spares.extend(places.iter().map(|place| [place.rank, place.cell]));
        spares.sort_unstable();
        self.keep(step, &spares)
    }

    /// Forgets the spares, for when the heaps start again from empty.
    pub fn reset(&self, step: &mut Step) -> Result<()> {
        self.keep(step, &[])
    }

    fn use_spares(&self, step: &mut Step, places: &mut [Place]) -> Result<()> {
        let mut spares = step.local(&self.spares)?.to_vec();
        let before = spares.len();
        let mut next = 0;
        spares.retain(|&[rank, cell]| {
            next += places[next..].partition_point(|place| place.rank < rank);
            let Some(place) = places.get_mut(next).filter(|place| place.rank == rank) else {
                return true;
            };
            place.cell = cell;
            next += 1;
            false
        });
        if spares.len() < before { self.keep(step, &spares) } else { Ok(()) }
    }

    fn keep(&self, step: &mut Step, spares: &[[u32; 2]]) -> Result<()> {
        step.resize_array(&self.spares, spares.len())?;
        step.local_mut(&self.spares)?.copy_from_slice(spares);
        Ok(())
    }
}
