//! Where keys live and how they are stored. Pure arithmetic, the same on every machine.
//!
//! A part is an array of three-word cells: cell 0, then the slots, then the overflow heap.
//! A zero word means "nothing" in every field, so a fresh window is an empty table.

/// Words in a cell.
pub const WORDS: usize = 3;
/// The word that leads on to the rest of a chain; see [`Link`].
pub const LINK: usize = 0;
/// The word that says whose cell this is; see [`tag`]. It is written once.
pub const KEY: usize = 1;
/// The word that holds the value; see [`Code`].
pub const VALUE: usize = 2;

/// Cell 0 is the home of key 0 and of no other key. It never has a chain, so its link word is
/// free to count the heap cells that have been handed out.
pub const HEAD: u32 = 0;

/// One cell of the table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place {
    pub rank: u32,
    pub cell: u32,
}

impl Place {
    /// Another cell of the same part.
    pub fn beside(self, cell: u32) -> Self {
        Self { cell, ..self }
    }
}

/// The sizes of a table, which are the same for all its parts.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub ranks: u32,
    pub slots: u32,
    pub heap: u32,
}

impl Shape {
    /// A shape with room for `capacity` keys, or `None` if a part's cells cannot be numbered.
    ///
    /// At three slots for two keys, 27.0% of the keys overflow. The heap adds many standard
    /// deviations to that, and the cells that racing batches may hold without using them.
    pub fn new(capacity: u64, batch: usize, ranks: usize) -> Option<Self> {
        let keys = u64::from(u32::try_from(capacity.div_ceil(ranks as u64)).ok()?);
        let slots = (keys + keys / 2).max(1);
        let heap = keys * 28 / 100 + 8 * keys.isqrt() + 16 + capacity.min(batch as u64);
        u32::try_from(1 + slots + heap).ok()?;
        Some(Self { ranks: ranks as u32, slots: slots as u32, heap: heap as u32 })
    }

    pub fn first_heap_cell(self) -> u32 {
        1 + self.slots
    }

    /// The length of a part.
    pub fn words(self) -> usize {
        (self.first_heap_cell() + self.heap) as usize * WORDS
    }

    /// The slot that holds `key` or starts its chain.
    pub fn home(self, key: u64) -> Place {
        if key == 0 {
            return Place { rank: 0, cell: HEAD };
        }
        let scaled = u128::from(mix(key)) * u128::from(self.ranks);
        let slot = (u128::from(scaled as u64) * u128::from(self.slots)) >> 64;
        Place { rank: (scaled >> 64) as u32, cell: 1 + slot as u32 }
    }
}

/// SplitMix64's finaliser, a bijection.
pub fn mix(word: u64) -> u64 {
    let word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

/// What a key word holds for `key`. Key 0 can pass for 1 because it has a cell to itself.
pub fn tag(key: u64) -> u64 {
    key.max(1)
}

/// The next cell of a chain in the low half, and a Bloom filter of all keys from there on in the
/// high half. The filter spares a new key the walk, however long the chain is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Link(pub u64);

impl Link {
    /// The cell to look at next, unless `key` is certainly not in the rest of the chain.
    pub fn towards(self, key: u64) -> Option<u32> {
        let bits = Self::filter(key);
        (self.0 & bits == bits).then_some(self.0 as u32)
    }

    /// The link to this chain with `key`, in `cell`, at its front.
    pub fn with(self, key: u64, cell: u32) -> Self {
        Self((self.0 >> 32 << 32) | Self::filter(key) | u64::from(cell))
    }

    fn filter(key: u64) -> u64 {
        let hash = mix(key);
        (1 << (32 + hash % 32)) | (1 << (32 + hash / 32 % 32))
    }
}

/// What a value word holds.
///
/// One atomic word must tell 2^64 values and "absent" apart, which is one state too many. So a
/// value is stored under a mask made from its key, and the one in 2^32 that then looks like a
/// cell number goes into a heap cell of its own, which the word names instead.
pub enum Code {
    Absent,
    Inline(u64),
    /// The value is in this cell's key word, which never changes.
    Boxed(u32),
}

impl Code {
    /// The word for `value`, unless it needs a box.
    pub fn inline(key: u64, value: u64) -> Option<u64> {
        Some(value ^ Self::mask(key)).filter(|word| word >> 32 != 0)
    }

    pub fn read(key: u64, word: u64) -> Self {
        match u32::try_from(word) {
            Ok(0) => Self::Absent,
            Ok(cell) => Self::Boxed(cell),
            Err(_) => Self::Inline(word ^ Self::mask(key)),
        }
    }

    fn mask(key: u64) -> u64 {
        (key ^ 0x6a09_e667_f3bc_c908).wrapping_mul(0xd134_2543_de82_ef95)
    }
}
