//! A ring in shared memory, which takes records from one process to one other.
//!
//! A record is a short head and a body. A long body that lies in the writer's shared pool stays there,
//! and the record says where. The writer keeps it unchanged until the record has been read.
//!
//! Nobody ever waits for room or holds a lock, so a peer that dies or freezes at any point leaves only
//! whole records.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use ftcore_proto::memory::{Identity, Span, SpanRef, copy, prefetch_at};
use rustix::fs::FallocateFlags;

use crate::apart::FileMap;
use crate::peer_pool::PeerPool;
use crate::pid::Pid;

/// A record starts at a cache line, with a word that gives its layout.
const LINE: usize = 64;
const WORD: usize = size_of::<u64>();
/// Processors fetch cache lines in pairs. The ring begins with a pair for how far it has been read,
/// and one for what seldom changes.
const READ_SO_FAR: usize = 0;
const WANTS_ROOM: usize = 128;
/// The reader's process id, once it has mapped the writer's pool.
const READER: usize = 136;
const WRITER: usize = 144;
const FRONT: usize = 256;

/// A layout has the body's length, then the head's from this bit on, and these flags. One of 0 has
/// yet to be written.
const HEAD_SHIFT: u32 = 32;
const IS_RECORD: u64 = 1 << 62;
const IS_REFERENCE: u64 = 1 << 61;
/// Stands for "go on at the ring's start".
const WRAP: u64 = u64::MAX;

/// A shorter body is quicker to copy than to fetch from a second place.
const SHORTEST_REFERENCE: usize = 256;
/// The most bytes of unread references. It bounds what a reader that has stopped can pin.
const MOST_LENT: usize = 64 << 20;
/// The writer looks how far the ring has been read whenever it has lent this much more.
const RECLAIM_PERIOD: usize = 64 << 10;
/// The layouts of so many bytes ahead are cleared, outside the time that a record takes to arrive.
const CLEARED_AHEAD: u64 = 8 * LINE as u64;
/// A reader asks for this much of a body at once.
const PREFETCHED: usize = 2 << 10;

struct Memory {
    map: FileMap,
    /// A power of two.
    capacity: usize,
}

impl Memory {
    fn map(file: &File) -> io::Result<Self> {
        let map = FileMap::new(file)?;
        let capacity = map.size().checked_sub(FRONT).filter(|len| len.is_power_of_two());
        Ok(Self { capacity: capacity.ok_or(io::ErrorKind::InvalidData)?, map })
    }

    #[inline(always)]
    fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset < FRONT + self.capacity);
        // SAFETY: it is in the mapping, aligned, and not written as bytes while anyone may load it.
        unsafe { &*self.map.as_ptr().add(offset).cast() }
    }

    fn writer(&self) -> [&AtomicU64; 3] {
        [0, 1, 2].map(|word| self.word(WRITER + word * WORD))
    }

    /// Where in the ring a record is, by the bytes that have gone before it.
    #[inline]
    fn offset(&self, position: u64) -> usize {
        position as usize & (self.capacity - 1)
    }

    #[inline(always)]
    fn layout(&self, position: u64) -> &AtomicU64 {
        let offset = FRONT + (self.offset(position) & !(LINE - 1));
        // SAFETY: as in `word`.
        unsafe { &*self.map.as_ptr().add(offset).cast() }
    }

    #[inline]
    fn contents(&self, position: u64) -> *mut u8 {
        self.map.as_ptr().wrapping_add(FRONT + self.offset(position) + WORD)
    }
}

#[inline]
fn footprint(len: usize) -> u64 {
    (WORD + len).next_multiple_of(LINE) as u64
}

pub struct RingReader {
    memory: Memory,
    position: u64,
    pool: Option<PeerPool>,
}

impl RingReader {
    pub fn open(file: &File) -> io::Result<Self> {
        let memory = Memory::map(file)?;
        let writer: Identity = bytemuck::cast(memory.writer().map(|word| word.load(Relaxed)));
        // Without the writer's pool, every body comes through the ring.
        let pool = Some(writer).filter(|it| it.pid != 0).and_then(|it| PeerPool::open(&it).ok());
        if pool.is_some() {
            memory.word(READER).store(crate::pid::own().into(), Release);
        }
        Ok(Self { memory, position: 0, pool })
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.memory.layout(self.position).load(Relaxed) == 0
    }

    /// Shows `take` the head and the body of the oldest record, if there is one.
    #[inline(always)]
    pub fn read<T>(&mut self, take: impl FnOnce(&[u8], &[u8]) -> T) -> io::Result<Option<T>> {
        let (memory, mut position) = (&self.memory, self.position);
        let mut layout = memory.layout(position).load(Acquire);
        if layout == WRAP {
            position = position.next_multiple_of(memory.capacity as u64);
            layout = memory.layout(position).load(Acquire);
        }
        if layout == 0 {
            return Ok(None);
        }
        let (head, body) = (usize::from((layout >> HEAD_SHIFT) as u8), layout as u32 as usize);
        let len = head + if layout & IS_REFERENCE == 0 { body } else { WORD };
        // A stray store of the program's must not lead the copy out of the ring.
        if len > memory.capacity - memory.offset(position) - WORD {
            return Err(io::ErrorKind::InvalidData.into());
        }
        // SAFETY: the bytes are in the ring, and their writer leaves them alone until they are read.
        let contents = unsafe { std::slice::from_raw_parts(memory.contents(position), len) };
        let (head, mut bytes) = contents.split_at(head);
        if layout & IS_REFERENCE != 0 {
            let pool = self.pool.as_mut().ok_or(io::ErrorKind::InvalidData)?;
            // SAFETY: the writer leaves the body alone too, until the record is read or its reader gone.
            bytes = unsafe { pool.bytes(bytemuck::pod_read_unaligned(bytes), body) }?;
        }
        if bytes.len() > LINE {
            for line in bytes[..bytes.len().min(PREFETCHED)].chunks(LINE) {
                prefetch_at(line.as_ptr());
            }
        }
        let taken = take(head, bytes);
        self.position = position + footprint(len);
        memory.word(READ_SO_FAR).store(self.position, Release);
        Ok(Some(taken))
    }

    /// Whether the writer's last record has not fitted.
    #[inline]
    pub fn is_room_wanted(&self) -> bool {
        self.memory.word(WANTS_ROOM).load(Relaxed) != 0
    }
}

/// Keeps a buffer of the pool until the ring has been read up to `until`.
struct Loan {
    until: u64,
    span: Span,
    bytes: usize,
}

/// Drop it only once it [`has_no_loans`](Self::has_no_loans).
pub struct RingWriter {
    memory: Memory,
    position: u64,
    /// How far the peer is known to have read.
    read: u64,
    /// From `position` up to here, each line begins with a layout of 0.
    cleared: u64,
    wants_room: bool,
    loans: VecDeque<Loan>,
    /// The bytes of those, and how many they were at the last look.
    lent: (usize, usize),
}

impl RingWriter {
    /// Makes a ring of an empty file. `capacity` is a power of two. `pool` is the writer's, if shared.
    pub fn create(file: &File, capacity: usize, pool: Option<Identity>) -> io::Result<Self> {
        // A full file system would otherwise show as a SIGBUS.
        match rustix::fs::fallocate(file, FallocateFlags::empty(), 0, (FRONT + capacity) as u64) {
            Err(rustix::io::Errno::OPNOTSUPP) => file.set_len((FRONT + capacity) as u64)?,
            outcome => outcome?,
        }
        let memory = Memory::map(file)?;
        let identity: [u64; 3] = bytemuck::cast(pool.unwrap_or_default());
        for (word, value) in memory.writer().into_iter().zip(identity) {
            word.store(value, Relaxed);
        }
        let (position, read, wants_room, loans, lent) = Default::default();
        Ok(Self { memory, position, read, cleared: capacity as u64, wants_room, loans, lent })
    }

    /// The bytes that have gone through the ring.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Looks how many of those have been read, and takes back what that frees.
    pub fn reclaim(&mut self) -> u64 {
        self.read = self.memory.word(READ_SO_FAR).load(Acquire);
        while let Some(loan) = self.loans.front().filter(|loan| loan.until <= self.read) {
            self.lent.0 -= loan.bytes;
            self.loans.pop_front();
        }
        self.lent.1 = self.lent.0;
        self.read
    }

    pub fn is_all_read(&self) -> bool {
        self.memory.word(READ_SO_FAR).load(Relaxed) == self.position
    }

    /// Whether the reader is done with the pool's memory, or has exited.
    pub fn has_no_loans(&mut self) -> bool {
        self.reclaim();
        self.loans.is_empty() || Pid::is_gone(self.memory.word(READER).load(Relaxed) as u32)
    }

    /// Whether the reader would fetch this body from the pool.
    #[inline]
    pub fn lends(&self, body: SpanRef) -> bool {
        body.bytes().len() >= SHORTEST_REFERENCE
            && body.shared_offset().is_some()
            && self.memory.word(READER).load(Relaxed) != 0
    }

    /// Writes a record with no head, if it fits one cache line and there is known to be room.
    #[inline(always)]
    pub fn write_line(&mut self, body: &[u8]) -> bool {
        let (start, end) = (self.position, self.position + LINE as u64);
        let has_room = end + CLEARED_AHEAD <= self.read + self.memory.capacity as u64;
        if body.len() > LINE - WORD || !has_room || self.wants_room {
            return false;
        }
        // SAFETY: the line is in the ring, and the reader is done with it.
        copy(
            unsafe { std::slice::from_raw_parts_mut(self.memory.contents(start), body.len()) },
            body,
        );
        self.memory.layout(start).store(IS_RECORD | body.len() as u64, Release);
        self.move_to(end);
        true
    }

    #[inline(always)]
    fn move_to(&mut self, end: u64) {
        self.position = end;
        while self.cleared < end + CLEARED_AHEAD {
            self.memory.layout(self.cleared).store(0, Relaxed);
            self.cleared += LINE as u64;
        }
    }

    /// Writes a record. Its head has less than 256 bytes, and a body that it does not lend has at most a
    /// third of the capacity. False, with nothing written, if there is no room now.
    #[inline]
    pub fn write(&mut self, head: &[u8], body: SpanRef) -> bool {
        let offset = if self.lends(body) { body.shared_offset() } else { None };
        let reference = offset.map(u64::to_ne_bytes);
        let bytes = reference.as_ref().map_or(body.bytes(), |reference| reference);
        let (len, capacity) = (head.len() + bytes.len(), self.memory.capacity as u64);
        assert!(
            head.len() < 256 && 3 * bytes.len() <= self.memory.capacity,
            "a record fits its ring"
        );
        let size = footprint(len);
        let wraps = self.memory.offset(self.position) as u64 + size > capacity;
        let start = if wraps { self.position.next_multiple_of(capacity) } else { self.position };
        let end = start + size;
        let fits = |it: &Self| end + CLEARED_AHEAD <= it.read + capacity && it.lent.0 < MOST_LENT;
        if !fits(self) || self.wants_room {
            self.reclaim();
            if self.wants_room == fits(self) {
                self.wants_room = !self.wants_room;
                self.memory.word(WANTS_ROOM).store(self.wants_room.into(), Relaxed);
                fence(SeqCst);
            }
            if self.wants_room {
                return false;
            }
        }

        // Old bytes where the next record starts could pass for a layout.
        let memory = &self.memory;
        if self.cleared <= end {
            memory.layout(end).store(0, Relaxed);
            self.cleared = end + LINE as u64;
        }
        // SAFETY: the room is in the ring, and the reader is done with it.
        let room = unsafe { std::slice::from_raw_parts_mut(memory.contents(start), len) };
        if !head.is_empty() {
            room[..head.len()].copy_from_slice(head);
        }
        room[head.len()..].copy_from_slice(bytes);
        let lengths = (head.len() as u64) << HEAD_SHIFT | body.bytes().len() as u64;
        let flags = if offset.is_some() { IS_RECORD | IS_REFERENCE } else { IS_RECORD };
        memory.layout(start).store(flags | lengths, Release);
        if wraps {
            memory.layout(self.position).store(WRAP, Release);
        }
        self.move_to(end);
        if offset.is_some() {
            self.lend(body);
        }
        true
    }

    #[inline]
    fn lend(&mut self, body: SpanRef) {
        let (until, bytes) = (self.position, body.bytes().len());
        match self.loans.back_mut() {
            Some(last) if body.is_kept_by(&last.span) => {
                (last.until, last.bytes) = (until, last.bytes + bytes);
            }
            _ => {
                let span = body.share().expect("what is in the pool has a buffer");
                self.loans.push_back(Loan { until, span, bytes });
            }
        }
        self.lent.0 += bytes;
        if self.lent.0 >= self.lent.1 + RECLAIM_PERIOD {
            self.reclaim();
        }
    }
}

#[cfg(test)]
mod tests {
    use ftcore_proto::memory::{HostMemory, Pool};
    use rustix::fs::{MemfdFlags, memfd_create};

    use super::*;
    use crate::shared_memory::SharedMemory;

    #[test]
    fn records_of_any_length_arrive_whole_and_in_order_while_the_ring_wraps_and_the_pool_is_reused()
    {
        const RECORDS: u32 = 20_000;
        const CAPACITY: usize = 64 << 10;
        let body = |number: u32| {
            vec![number as u8 | 0x80; number as usize * 7919 % ((CAPACITY / 3) >> (number % 8))]
        };
        let shared = SharedMemory::new().unwrap();
        let file = File::from(memfd_create("ring", MemfdFlags::CLOEXEC).unwrap());
        let mut writer = RingWriter::create(&file, CAPACITY, Some(shared.identity())).unwrap();
        let pool = Pool::default().shared(Box::new(move |len| shared.allocate(len).ok()));
        let (mut reader, own_pool) = (RingReader::open(&file).unwrap(), pool.clone());
        let sender = std::thread::spawn(move || {
            let mut lent = 0;
            for number in 0..RECORDS {
                let bytes = body(number);
                let span = SpanRef::from(&bytes[..]).to_span(&own_pool);
                let body = if number % 3 == 0 { bytes[..].into() } else { span.borrow() };
                lent += usize::from(writer.lends(body));
                while !writer.write(&number.to_le_bytes(), body) {
                    std::thread::yield_now();
                }
            }
            (writer, lent)
        });
        for number in 0..RECORDS {
            let record = loop {
                match reader.read(|head, body| (head.to_vec(), body.to_vec())).unwrap() {
                    Some(record) => break record,
                    None => std::thread::yield_now(),
                }
            };
            assert_eq!(record, (number.to_le_bytes().to_vec(), body(number)));
        }
        let (mut writer, lent) = sender.join().unwrap();
        assert!(writer.is_all_read() && writer.has_no_loans() && reader.is_empty());
        assert!(lent > 5000 && pool.size() <= 8 << 20, "{lent} lent, of {}", pool.size());
    }
}
