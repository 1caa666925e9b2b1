//! The symmetric heap. It grows as it is used, and every PE places the same blocks in it.

use std::collections::BTreeMap;

use ftcore::messaging::{Growth, Segment};
use ftcore::{Error, Resizable, Result};

/// Far from where Linux puts anything unasked. Outside x86-64, addresses may have only 39 bits.
pub const ROOM: Segment = match cfg!(target_arch = "x86_64") {
    true => Segment { address: 0x3000_0000_0000, len: 16 << 40 },
    false => Segment { address: 0x10_0000_0000, len: 192 << 30 },
};
const HUGE_PAGE: usize = 2 << 20;
pub const ALIGNMENT: usize = 16;

/// Offsets count from the start of `ROOM`. The books are not in the heap, where a stray put could
/// reach them.
pub struct Heap {
    /// The length of each block and of each gap between two, by its offset.
    blocks: BTreeMap<usize, usize>,
    gaps: BTreeMap<usize, usize>,
    /// The end of the last block.
    top: usize,
    mapped: usize,
    /// How much of that its window has.
    exposed: usize,
    growth: Growth,
}

// SAFETY: a buffer has to be both. The one that lends the heap ends with the call, on the thread whose turn
// it is.
unsafe impl Send for Heap {}
// SAFETY: as above.
unsafe impl Sync for Heap {}

impl Heap {
    pub fn new(growth: Growth) -> Self {
        let (blocks, gaps) = Default::default();
        Self { blocks, gaps, top: 0, mapped: 0, exposed: 0, growth }
    }

    /// All that is mapped, if it has grown since the last call.
    pub fn take_growth(&mut self) -> Option<Segment> {
        let has_grown = std::mem::replace(&mut self.exposed, self.mapped) < self.mapped;
        has_grown.then_some(Segment { len: self.mapped, ..ROOM })
    }

    #[inline]
    pub fn in_use(&self) -> Segment {
        Segment { address: ROOM.address, len: self.top }
    }

    /// It belongs inside a call. The memory is private at first, since only that is refused for its size.
    fn map(&mut self, end: usize) -> Option<()> {
        let end = end.checked_next_multiple_of(HUGE_PAGE).filter(|&end| end <= ROOM.len)?;
        if end > self.mapped {
            let (start, len) = ((ROOM.address + self.mapped) as *mut _, end - self.mapped);
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
            // SAFETY: the mapping replaces none.
            unsafe {
                let map =
                    || libc::mmap(start, len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
                if map() != start && !(ftcore_layer::has_made_room(len) && map() == start) {
                    return None;
                }
                libc::madvise(start, len, libc::MADV_HUGEPAGE);
            }
            // SAFETY: the pages have just been mapped, and no block is in them yet.
            unsafe { self.growth.prepare(Segment { address: start.addr(), len }) };
            self.mapped = end;
        }
        Some(())
    }

    /// The first place that fits. `None` if there is no memory, and then nothing has changed.
    pub fn allocate(&mut self, size: usize, alignment: usize) -> Option<usize> {
        let len = size.checked_next_multiple_of(ALIGNMENT)?;
        let place = |gap: usize| {
            let start = (ROOM.address + gap).checked_next_multiple_of(alignment)? - ROOM.address;
            Some((start, start.checked_add(len)?))
        };
        let fits =
            |&(&gap, &room): &(&usize, &usize)| place(gap).is_some_and(|p| p.1 <= gap + room);
        let (gap, room) =
            self.gaps.iter().find(fits).map_or((self.top, 0), |(&at, &len)| (at, len));
        let (start, end) = place(gap)?;
        self.map(end)?;
        self.gaps.remove(&gap);
        let rest = [(gap, start - gap), (end, (gap + room).saturating_sub(end))];
        self.gaps.extend(rest.into_iter().filter(|&(_, len)| len > 0));
        self.blocks.insert(start, len);
        self.top = self.top.max(end);
        Some(ROOM.address + start)
    }

    /// `None` unless a block begins there.
    pub fn size_of(&self, address: usize) -> Option<usize> {
        self.blocks.get(&address.wrapping_sub(ROOM.address)).copied()
    }

    pub fn release(&mut self, address: usize) {
        let offset = address.wrapping_sub(ROOM.address);
        let Some(len) = self.blocks.remove(&offset) else { return };
        let start = self.blocks.range(..offset).next_back().map_or(0, |(at, len)| at + len);
        self.gaps.remove(&start);
        self.gaps.remove(&(offset + len));
        match self.blocks.range(offset..).next() {
            Some((next, _)) => drop(self.gaps.insert(start, next - start)),
            None => self.top = start,
        }
    }

    /// The offset and the length of each, in order.
    pub fn blocks(&self) -> Vec<[usize; 2]> {
        self.blocks.iter().map(|(&offset, &len)| [offset, len]).collect()
    }

    /// Follows [`assign`](Resizable::assign).
    pub fn set_blocks(&mut self, blocks: &[[usize; 2]]) {
        self.blocks = blocks.iter().map(|&[offset, len]| (offset, len)).collect();
        let ends = [0].into_iter().chain(blocks.iter().map(|[offset, len]| offset + len));
        let gaps = ends.zip(blocks).map(|(end, [offset, _])| (end, offset - end));
        self.gaps = gaps.filter(|&(_, len)| len > 0).collect();
    }
}

impl Resizable for Heap {
    fn bytes(&self) -> &[u8] {
        // SAFETY: it is mapped, and checkpoints are taken inside a call.
        unsafe { self.in_use().bytes() }
    }

    fn assign(&mut self, bytes: &[u8]) -> Result<()> {
        let why =
            || Error::lost(format!("no memory for a symmetric heap of {} bytes", bytes.len()));
        self.map(bytes.len()).ok_or_else(why)?;
        self.top = bytes.len();
        // SAFETY: as above.
        unsafe { self.in_use().bytes() }.copy_from_slice(bytes);
        Ok(())
    }
}
