//! Rings in shared memory, which take short packets between the processes of one host.
//!
//! Each process has a set of rings, and a peer claims one of them for good. Nobody ever waits for
//! room or holds a lock, so a peer that dies or freezes at any point leaves only whole records.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::{Pod, Zeroable};
use ftcore_proto::ids::ProcessId;
use ftcore_proto::memory::{HostMemory, Identity, Pages};

const RINGS: usize = 24;
const RING: usize = 64 << 10;
/// Processors fetch cache lines in such pairs. A record starts at one, with a head of 8 bytes.
const LINE: usize = 128;
const HEAD: usize = size_of::<u64>();
/// A line for the count of claims, and one for each ring's owner and for how far it has been read.
const FRONT: usize = (1 + RINGS) * LINE;
const BYTES: usize = FRONT + RINGS * RING;
/// Stands in a head for "go on at the ring's start". A head of 0 has yet to be written.
const WRAP: u64 = u64::MAX;

/// The most that a record can hold.
pub const LONGEST_RECORD: usize = RING / 4;

/// Where a process's rings are.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RingAddress {
    owner: Identity,
    offset: u64,
}

struct Memory(Pages);

impl Memory {
    fn at<T>(&self, offset: usize) -> *mut T {
        self.0.start().as_ptr().wrapping_add(offset).cast()
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset + HEAD <= BYTES);
        // SAFETY: it is in the mapping, aligned, and not written as bytes while anyone may load it.
        unsafe { &*self.at(offset) }
    }

    #[inline]
    fn claims(&self) -> &AtomicU32 {
        // SAFETY: the mapping begins with it.
        unsafe { &*self.at(0) }
    }

    #[inline]
    fn read_so_far(&self, ring: usize) -> &AtomicU64 {
        self.word((1 + ring) * LINE)
    }

    #[inline]
    fn writer(&self, ring: usize) -> &AtomicU64 {
        self.word((1 + ring) * LINE + HEAD)
    }
}

/// The offset of a record, by the bytes that its ring has taken before it.
#[inline]
fn place(ring: usize, position: u64) -> usize {
    FRONT + ring * RING + position as usize % RING
}

#[inline]
fn footprint(len: usize) -> u64 {
    (HEAD + len).next_multiple_of(LINE) as u64
}

/// A process's own rings.
pub struct RingSet {
    memory: Memory,
    address: RingAddress,
}

/// The oldest record in a ring.
pub struct Record<'a> {
    pub from: ProcessId,
    pub label: u32,
    pub bytes: &'a [u8],
}

impl RingSet {
    pub fn new(host: &dyn HostMemory) -> io::Result<Self> {
        let pages = host.allocate(BYTES)?;
        let offset = pages.shared_offset().ok_or(io::ErrorKind::Unsupported)?;
        Ok(Self { memory: Memory(pages), address: RingAddress { owner: host.identity(), offset } })
    }

    pub fn address(&self) -> RingAddress {
        self.address
    }

    /// The rings from 0 up to this one have writers.
    #[inline]
    pub fn claimed(&self) -> usize {
        (self.memory.claims().load(Relaxed) as usize).min(RINGS)
    }

    /// Shows `take` a ring's oldest record, which stays there if that gives `None`.
    #[inline]
    pub fn read<T>(&mut self, ring: usize, take: impl FnOnce(Record) -> Option<T>) -> Option<T> {
        let memory = &self.memory;
        let mut position = memory.read_so_far(ring).load(Relaxed);
        let mut head = memory.word(place(ring, position)).load(Acquire);
        if head == WRAP {
            position = position.next_multiple_of(RING as u64);
            head = memory.word(place(ring, position)).load(Acquire);
        }
        let (label, len) = ((head >> 32) as u32, head as u32 as usize);
        // A stray store of the program's must not lead the copy out of the ring.
        if len == 0 || position as usize % RING + HEAD + len > RING {
            return None;
        }
        // SAFETY: the bytes are in the ring, and their writer leaves them alone until they are read.
        let bytes =
            unsafe { std::slice::from_raw_parts(memory.at(place(ring, position) + HEAD), len) };
        let from = ProcessId(memory.writer(ring).load(Relaxed) as u32);
        let taken = take(Record { from, label, bytes })?;
        memory.read_so_far(ring).store(position + footprint(len), Release);
        Some(taken)
    }
}

/// The sending end of one of a peer's rings.
pub struct RingWriter {
    memory: Memory,
    ring: usize,
    position: u64,
    /// How far the peer is known to have read.
    read: u64,
}

impl RingWriter {
    /// `None` if the rings cannot be mapped, or all are taken.
    pub fn claim(host: &dyn HostMemory, address: RingAddress, own: ProcessId) -> Option<Self> {
        let is_here = address.owner.host == host.identity().host;
        let memory =
            Memory(is_here.then(|| host.map(&address.owner, address.offset, BYTES))?.ok()?);
        let ring =
            Some(memory.claims().fetch_add(1, Relaxed) as usize).filter(|&ring| ring < RINGS)?;
        memory.writer(ring).store(own.0.into(), Relaxed);
        Some(Self { memory, ring, position: 0, read: 0 })
    }

    /// False, with nothing written, if the bytes are too many or there is no room for them now.
    #[inline]
    pub fn write(&mut self, label: u32, bytes: &[u8]) -> bool {
        let (memory, size) = (&self.memory, footprint(bytes.len()));
        let wraps = self.position % RING as u64 + size > RING as u64;
        let start = if wraps { self.position.next_multiple_of(RING as u64) } else { self.position };
        // The head that follows is cleared too, since old bytes there could pass for one.
        let fits = |read| start + size + LINE as u64 <= read + RING as u64;
        if !fits(self.read) {
            self.read = memory.read_so_far(self.ring).load(Acquire);
        }
        if !fits(self.read) || !(1..=LONGEST_RECORD).contains(&bytes.len()) {
            return false;
        }
        let head = |position| memory.word(place(self.ring, position));
        head(start + size).store(0, Relaxed);
        let body = memory.at::<u8>(place(self.ring, start) + HEAD);
        // SAFETY: the room is in the ring, and the reader is done with it.
        unsafe { body.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        head(start).store(u64::from(label) << 32 | bytes.len() as u64, Release);
        if wraps {
            head(self.position).store(WRAP, Release);
        }
        self.position = start + size;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shared_memory::SharedMemory;

    #[test]
    fn records_of_any_length_arrive_whole_and_in_order_while_the_ring_fills_and_wraps() {
        const RECORDS: u32 = 20_000;
        let body = |label: u32| {
            let len = 1 + label as usize * 7919 % (LONGEST_RECORD >> (label % 8));
            vec![label as u8 | 0x80; len]
        };
        let host = SharedMemory::new().unwrap();
        let mut rings = RingSet::new(&host).unwrap();
        let claim = |own| RingWriter::claim(&host, rings.address(), ProcessId(own));
        let mut writer = Vec::from_iter((0..RINGS as u32).filter_map(claim)).remove(RINGS - 1);
        assert!(claim(99).is_none() && !writer.write(0, &[1; LONGEST_RECORD + 1]));
        let sender = std::thread::spawn(move || {
            for label in 0..RECORDS {
                while !writer.write(label, &body(label)) {
                    std::thread::yield_now();
                }
            }
        });
        for label in 0..RECORDS {
            let copy =
                |record: Record| Some((record.from.index(), record.label, record.bytes.to_vec()));
            let record = loop {
                match rings.read(RINGS - 1, copy) {
                    Some(record) => break record,
                    None => std::thread::yield_now(),
                }
            };
            assert_eq!(record, (RINGS - 1, label, body(label)));
        }
        sender.join().unwrap();
        assert!(rings.read(RINGS - 1, |_| Some(())).is_none());
    }
}
