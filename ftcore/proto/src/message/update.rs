//! Accesses to one word that fetch nothing. A program may make hundreds of millions, so each takes
//! only 16 bytes of a batch and of the log.

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct WordOp(pub u8);

impl WordOp {
    pub const SET: Self = Self(0);
    /// It wraps around.
    pub const ADD: Self = Self(1);
    pub const AND: Self = Self(2);
    pub const OR: Self = Self(3);
    pub const XOR: Self = Self(4);

    #[inline]
    fn combine(self, old: u64, operand: u64) -> u64 {
        match self {
            Self::ADD => old.wrapping_add(operand),
            Self::AND => old & operand,
            Self::OR => old | operand,
            Self::XOR => old ^ operand,
            _ => operand,
        }
    }

    /// `word` has 1, 2, 4 or 8 bytes.
    #[inline]
    pub fn apply(self, word: &mut [u8], operand: u64) {
        macro_rules! widths {
            ($($type:ty),*) => {$(
                if let Ok(word) = <&mut [u8; size_of::<$type>()]>::try_from(&mut *word) {
                    let new = self.combine(<$type>::from_ne_bytes(*word).into(), operand);
                    *word = (new as $type).to_ne_bytes();
                    return;
                }
            )*};
        }
        widths!(u64, u32, u16, u8);
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Update {
    /// The offset, then four bits of the operation, and four of the width.
    place: u64,
    operand: u64,
}

impl Update {
    /// Of the word of `width` bytes that is `offset` bytes from its window's base.
    #[inline]
    pub fn new(offset: usize, width: usize, op: WordOp, operand: u64) -> Self {
        Self { place: (offset as u64) << 8 | u64::from(op.0) << 4 | width as u64, operand }
    }

    #[inline]
    pub fn offset(self) -> usize {
        (self.place >> 8) as usize
    }

    #[inline]
    pub fn width(self) -> usize {
        (self.place & 15) as usize
    }

    #[inline]
    pub fn apply(self, word: &mut [u8]) {
        WordOp(self.place as u8 >> 4).apply(word, self.operand);
    }
}
