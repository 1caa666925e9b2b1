//! A ring in shared memory, which takes records from one process to one other.
//!
//! Nobody ever waits for room or holds a lock, so a peer that dies or freezes at any point leaves only
//! whole records.

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use memmap2::MmapRaw;
use rustix::fs::FallocateFlags;

/// Processors fetch cache lines in such pairs. A record starts at one, with a head of 8 bytes.
const LINE: usize = 128;
const HEAD: usize = size_of::<u64>();
/// A line for how far the ring has been read, and one for whether its writer wants room.
const FRONT: usize = 2 * LINE;
/// Stands in a head for "go on at the ring's start". A head of 0 has yet to be written.
const WRAP: u64 = u64::MAX;

struct Memory {
    map: MmapRaw,
    /// A power of two.
    capacity: usize,
}

impl Memory {
    fn map(file: &File) -> io::Result<Self> {
        let map = MmapRaw::map_raw(file)?;
        let capacity = map.len().checked_sub(FRONT).filter(|len| len.is_power_of_two());
        Ok(Self { capacity: capacity.ok_or(io::ErrorKind::InvalidData)?, map })
    }

    #[inline]
    fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset + HEAD <= self.map.len());
        // SAFETY: it is in the mapping, aligned, and not written as bytes while anyone may load it.
        unsafe { &*self.map.as_ptr().add(offset).cast() }
    }

    #[inline]
    fn read_so_far(&self) -> &AtomicU64 {
        self.word(0)
    }

    #[inline]
    fn wants_room(&self) -> &AtomicU64 {
        self.word(LINE)
    }

    /// Where in the ring a record is, by the bytes that have gone before it.
    #[inline]
    fn offset(&self, position: u64) -> usize {
        position as usize & (self.capacity - 1)
    }

    #[inline]
    fn head(&self, position: u64) -> &AtomicU64 {
        self.word(FRONT + self.offset(position))
    }

    #[inline]
    fn body(&self, position: u64) -> *mut u8 {
        self.map.as_mut_ptr().wrapping_add(FRONT + self.offset(position) + HEAD)
    }
}

#[inline]
fn footprint(len: usize) -> u64 {
    (HEAD + len).next_multiple_of(LINE) as u64
}

pub struct RingReader {
    memory: Memory,
    position: u64,
}

impl RingReader {
    pub fn open(file: &File) -> io::Result<Self> {
        Ok(Self { memory: Memory::map(file)?, position: 0 })
    }

    /// Shows `take` the oldest record, if there is one.
    #[inline]
    pub fn read<T>(&mut self, take: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let (memory, mut position) = (&self.memory, self.position);
        let mut len = memory.head(position).load(Acquire);
        if len == WRAP {
            position = position.next_multiple_of(memory.capacity as u64);
            len = memory.head(position).load(Acquire);
        }
        // A stray store of the program's must not lead the copy out of the ring.
        if len == 0 || len > (memory.capacity - memory.offset(position) - HEAD) as u64 {
            return None;
        }
        // SAFETY: the bytes are in the ring, and their writer leaves them alone until they are read.
        let taken =
            take(unsafe { std::slice::from_raw_parts(memory.body(position), len as usize) });
        self.position = position + footprint(len as usize);
        memory.read_so_far().store(self.position, Release);
        Some(taken)
    }

    pub fn is_empty(&self) -> bool {
        self.memory.head(self.position).load(Relaxed) == 0
    }

    /// Whether the writer's last record has not fitted.
    #[inline]
    pub fn is_room_wanted(&self) -> bool {
        self.memory.wants_room().load(Relaxed) != 0
    }
}

pub struct RingWriter {
    memory: Memory,
    position: u64,
    /// How far the peer is known to have read.
    read: u64,
    wants_room: bool,
}

impl RingWriter {
    /// Makes a ring of an empty file. `capacity` is a power of two.
    pub fn create(file: &File, capacity: usize) -> io::Result<Self> {
        // A full file system would otherwise show as a SIGBUS.
        match rustix::fs::fallocate(file, FallocateFlags::empty(), 0, (FRONT + capacity) as u64) {
            Err(rustix::io::Errno::OPNOTSUPP) => file.set_len((FRONT + capacity) as u64)?,
            outcome => outcome?,
        }
        Ok(Self { memory: Memory::map(file)?, position: 0, read: 0, wants_room: false })
    }

    pub fn is_all_read(&self) -> bool {
        self.memory.read_so_far().load(Relaxed) == self.position
    }

    /// Writes the parts as one record, which has at least a byte and at most a third of the capacity.
    /// False, with nothing written, if there is no room now.
    #[inline]
    pub fn write(&mut self, parts: [&[u8]; 2]) -> bool {
        let (memory, len) = (&self.memory, parts[0].len() + parts[1].len());
        assert!((1..=memory.capacity / 3).contains(&len), "a record fits its ring");
        let (size, capacity) = (footprint(len), memory.capacity as u64);
        let wraps = memory.offset(self.position) as u64 + size > capacity;
        let start = if wraps { self.position.next_multiple_of(capacity) } else { self.position };
        // The head that follows is cleared too, since old bytes there could pass for one.
        let fits = |read| start + size + LINE as u64 <= read + capacity;
        if !fits(self.read) {
            self.read = memory.read_so_far().load(Acquire);
        }
        if self.wants_room == fits(self.read) {
            self.wants_room = !self.wants_room;
            memory.wants_room().store(self.wants_room.into(), Relaxed);
            fence(SeqCst);
        }
        if self.wants_room {
            return false;
        }
        memory.head(start + size).store(0, Relaxed);
        let [first, second] = parts;
        // SAFETY: the room is in the ring, and the reader is done with it.
        unsafe {
            memory.body(start).copy_from_nonoverlapping(first.as_ptr(), first.len());
            memory
                .body(start)
                .add(first.len())
                .copy_from_nonoverlapping(second.as_ptr(), second.len());
        }
        memory.head(start).store(len as u64, Release);
        if wraps {
            memory.head(self.position).store(WRAP, Release);
        }
        self.position = start + size;
        true
    }
}

#[cfg(test)]
mod tests {
    use rustix::fs::{MemfdFlags, memfd_create};

    use super::*;

    #[test]
    fn records_of_any_length_arrive_whole_and_in_order_while_the_ring_fills_and_wraps() {
        const RECORDS: u32 = 20_000;
        const CAPACITY: usize = 64 << 10;
        let body = |number: u32| {
            vec![number as u8 | 0x80; number as usize * 7919 % ((CAPACITY / 3 - 4) >> (number % 8))]
        };
        let file = File::from(memfd_create("ring", MemfdFlags::CLOEXEC).unwrap());
        let mut writer = RingWriter::create(&file, CAPACITY).unwrap();
        let mut reader = RingReader::open(&file).unwrap();
        let sender = std::thread::spawn(move || {
            for number in 0..RECORDS {
                while !writer.write([&number.to_le_bytes(), &body(number)]) {
                    std::thread::yield_now();
                }
            }
            writer
        });
        for number in 0..RECORDS {
            let record = loop {
                match reader.read(<[u8]>::to_vec) {
                    Some(record) => break record,
                    None => std::thread::yield_now(),
                }
            };
            assert_eq!(record, [&number.to_le_bytes()[..], &body(number)].concat());
        }
        assert!(sender.join().unwrap().is_all_read() && reader.is_empty());
    }
}
