//! An insert by itself. It makes the accesses of a batch of one, with none of a batch's bookkeeping,
//! which would cost more than they do within a host.

use ftcore::{Fetch, Op, Rank, Step};

use crate::error::Result;
use crate::heap::Heap;
use crate::layout::{KEY, LINK, Link, Place, VALUE, WORDS, tag};
use crate::port::Port;

/// Stores a value word under `key`, whose slot is `home`. [`Search`](crate::search) says why this is right.
pub fn insert(
    step: &mut Step,
    (port, heap): (&mut Port, &Heap),
    (key, home): (u64, Place),
    word: u64,
) -> Result<()> {
    let owner = swap(step, port, (home, KEY), 0, tag(key))?;
    let mut place = home;
    if owner != 0 && owner != tag(key) {
        port.accesses.collisions += 1;
        place = claim_in_chain(step, port, heap, key, home)?;
    }
    write(step, port, (place, VALUE), [word])
}

fn claim_in_chain(
    step: &mut Step,
    port: &mut Port,
    heap: &Heap,
    key: u64,
    home: Place,
) -> Result<Place> {
    // Each pass adds a key to the chain, ours or another rank's.
    loop {
        let [front] = read(step, port, (home, LINK))?.map(Link);
        let mut link = front;
        while let Some(place) = link.towards(key).map(|cell| home.beside(cell)) {
            let cell: [u64; WORDS] = read(step, port, (place, 0))?;
            if cell[KEY] == key {
                return Ok(place);
            }
            link = Link(cell[LINK]);
        }
        let place = heap.take_one(step, port, home.rank)?;
        write(step, port, (place, LINK), [front.0, key])?;
        if swap(step, port, (home, LINK), front.0, front.with(key, place.cell).0)? == front.0 {
            return Ok(place);
        }
        heap.give_back(step, &[place])?;
    }
}

/// A word of a cell.
type Address = (Place, usize);

fn locate((place, field): Address) -> (Rank, usize) {
    (Rank::new(place.rank as usize), place.cell as usize * WORDS + field)
}

fn complete<const N: usize>(step: &mut Step, rank: Rank, fetch: Fetch<u64>) -> Result<[u64; N]> {
    let mut words = [0; N];
    step.flush(rank)?;
    step.take_into(fetch, &mut words)?;
    Ok(words)
}

fn read<const N: usize>(step: &mut Step, port: &mut Port, at: Address) -> Result<[u64; N]> {
    let (rank, offset) = locate(at);
    port.accesses.gets += 1;
    let fetch = step.get_accumulate(&port.window, rank, offset, &[0; N], Op::Keep)?;
    complete(step, rank, fetch)
}

fn write<const N: usize>(
    step: &mut Step,
    port: &mut Port,
    at: Address,
    words: [u64; N],
) -> Result<()> {
    let (rank, offset) = locate(at);
    port.accesses.puts += 1;
    step.accumulate(&port.window, rank, offset, &words, Op::Replace)?;
    Ok(step.flush(rank)?)
}

fn swap(step: &mut Step, port: &mut Port, at: Address, expected: u64, new: u64) -> Result<u64> {
    let (rank, offset) = locate(at);
    (port.accesses.gets, port.accesses.puts) = (port.accesses.gets + 1, port.accesses.puts + 1);
    let fetch = step.compare_and_swap(&port.window, rank, offset, &[expected], &[new])?;
    complete(step, rank, fetch).map(|[old]| old)
}
