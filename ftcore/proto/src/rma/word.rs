//! An access to one word of 1, 2, 4 or 8 bytes. With its flush it is the commonest call within a
//! host, where decoding a batch would cost several times what the access does.

use bytemuck::{cast, cast_slice};

use super::access::{Access, HEAD, Head, Verb};
use super::at::{At, Shape};
use super::number::{Arithmetic, NumberType, Op, Scalar, combine};
use super::region::{Geometry, RegionId};

pub const WORD: usize = size_of::<u64>();

/// A word's bytes, and then zeros.
pub type Word = [u8; WORD];

#[derive(Clone, Copy)]
pub struct WordAccess {
    /// The body of the batch that has just this access.
    body: [u64; 6],
    width: usize,
}

impl WordAccess {
    /// `None` for any other shape, and for an atomic on several numbers. `fill` writes the operands.
    #[inline(always)]
    pub fn new(access: Access, at: At, len: usize, fill: impl FnOnce(&mut [u8])) -> Option<Self> {
        let Access { verb, arithmetic, window, element } = access;
        let width = element.saturating_mul(len);
        if !matches!(width, 1 | 2 | 4 | WORD)
            || verb.is_atomic() && arithmetic.number_type().size() != width
        {
            return None;
        }
        let offset = match at.0 {
            Shape::Run { offset } => offset,
            Shape::Indexed { starts: &[offset], block } if block == len => offset,
            _ => return None,
        };
        let head = Head {
            verb,
            arithmetic,
            index_width: 0,
            window,
            blocks: 1,
            block: len as u32,
            offset: offset as u64,
            stride: 0,
        };
        // Aligned as a batch's operands are.
        let mut operands = [0_u128];
        fill(&mut bytemuck::cast_slice_mut(&mut operands)[..width * verb.operands()]);
        let ([a, b, c, d], [e, f]): ([u64; 4], [u64; 2]) = (cast(head), cast(operands));
        Some(Self { body: [a, b, c, d, e, f], width })
    }

    #[inline(always)]
    fn head(&self) -> Head {
        cast([self.body[0], self.body[1], self.body[2], self.body[3]])
    }

    #[inline(always)]
    pub fn window(&self) -> RegionId {
        self.head().window
    }

    #[inline(always)]
    pub fn width(&self) -> usize {
        self.width
    }

    #[inline(always)]
    pub fn writes(&self) -> bool {
        self.head().verb != Verb::GET
    }

    #[inline(always)]
    pub fn fetched_bytes(&self) -> usize {
        if self.head().verb.fetches() { self.width } else { 0 }
    }

    #[inline(always)]
    pub fn body(&self) -> &[u8] {
        let bytes = cast_slice(&self.body);
        if self.writes() { bytes } else { &bytes[..HEAD] }
    }

    #[inline(always)]
    pub fn operands(&self) -> &[u8] {
        &self.body()[HEAD..][..self.width * self.head().verb.operands()]
    }

    /// Its offset in bytes, if it is inside a window of the elements that it was made for.
    #[inline(always)]
    pub fn offset_in(&self, window: Geometry) -> Option<usize> {
        let Head { offset, block, .. } = self.head();
        let (index, len) = (offset as usize, block as usize);
        let fits = len * window.element == self.width && window.displacement_unit.is_none();
        (fits && index.saturating_add(len) <= window.elements).then(|| index * window.element)
    }

    /// What the access leaves in a word that holds `old`.
    #[inline(always)]
    pub fn applied_to(&self, old: Word) -> Word {
        let (Head { verb, arithmetic, .. }, [.., first, second]) = (self.head(), self.body);
        match verb {
            Verb::GET => old,
            Verb::PUT => first.to_ne_bytes(),
            Verb::COMPARE_AND_SWAP if self.width == WORD => {
                let old = u64::from_ne_bytes(old);
                std::hint::select_unpredictable(old == first, second, old).to_ne_bytes()
            }
            Verb::COMPARE_AND_SWAP => {
                let (expected, new) = self.operands().split_at(self.width);
                if read_word(expected) == old { read_word(new) } else { old }
            }
            _ => combine_words(arithmetic, old, first.to_ne_bytes()),
        }
    }
}

/// Reads 1, 2, 4 or 8 bytes.
#[inline(always)]
pub fn read_word(bytes: &[u8]) -> Word {
    let mut word = [0; WORD];
    copy_bytes(&mut word[..bytes.len()], bytes);
    word
}

/// `to.copy_from_slice(from)`, which for a word is one load and one store and no call.
#[inline(always)]
pub fn copy_bytes(to: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn copy<const N: usize>(to: &mut [u8], from: &[u8]) -> bool {
        let (Ok(to), Ok(from)) = (<&mut [u8; N]>::try_from(to), <&[u8; N]>::try_from(from)) else {
            return false;
        };
        *to = *from;
        true
    }
    if !(copy::<8>(to, from) || copy::<4>(to, from) || copy::<2>(to, from) || copy::<1>(to, from)) {
        to.copy_from_slice(from);
    }
}

/// `old op operand`, for a type that fits in a word.
#[inline(always)]
pub(super) fn combine_words(arithmetic: Arithmetic, mut old: Word, operand: Word) -> Word {
    #[inline(always)]
    fn combined<T: Scalar>(op: Op, old: Word, operand: Word) -> Word {
        let mut value: [T; 1] = [cast(old)];
        combine(op, &mut value, &[cast(operand)]);
        cast(value[0])
    }
    match arithmetic.number_type() {
        NumberType::I64 => combined::<i64>(arithmetic.op(), old, operand),
        NumberType::U64 => combined::<u64>(arithmetic.op(), old, operand),
        NumberType::F64 => combined::<f64>(arithmetic.op(), old, operand),
        number => {
            arithmetic.kernel().onto_left(&mut old[..number.size()], &operand[..number.size()]);
            old
        }
    }
}
