//! An access to one 8-byte element. With its flush it is the commonest call within a host, where
//! decoding a batch would cost several times what the access does.

use bytemuck::{cast, cast_slice};

use super::access::{Access, HEAD, Head, Verb};
use super::at::{At, Shape};
use super::flush::Flush;
use super::lock::LockChange;
use super::number::{Op, Scalar, combine};
use super::region::{Geometry, RegionId};

pub const WORD: usize = size_of::<u64>();

/// It is the body of the batch that has just this access.
#[derive(Clone, Copy)]
pub struct WordAccess([u64; 6]);

impl WordAccess {
    /// `None` for any other shape. `fill` writes the operands.
    #[inline(always)]
    pub fn new(access: Access, at: At, len: usize, fill: impl FnOnce(&mut [u8])) -> Option<Self> {
        let offset = match at.0 {
            _ if (access.element, len) != (WORD, 1) => return None,
            Shape::Run { offset } | Shape::Indexed { starts: &[offset], block: 1 } => offset as u64,
            _ => return None,
        };
        let Access { verb, arithmetic, window, .. } = access;
        let head = Head {
            verb,
            arithmetic,
            index_width: 0,
            window,
            blocks: 1,
            block: 1,
            offset,
            stride: 0,
        };
        // Aligned as a batch's operands are.
        let mut operands = [0_u128];
        fill(&mut bytemuck::cast_slice_mut(&mut operands)[..WORD * verb.operands()]);
        let ([a, b, c, d], [e, f]): ([u64; 4], [u64; 2]) = (cast(head), cast(operands));
        Some(Self([a, b, c, d, e, f]))
    }

    #[inline(always)]
    fn head(&self) -> Head {
        cast([self.0[0], self.0[1], self.0[2], self.0[3]])
    }

    #[inline(always)]
    pub fn window(&self) -> RegionId {
        self.head().window
    }

    #[inline(always)]
    pub fn writes(&self) -> bool {
        self.head().verb != Verb::GET
    }

    #[inline(always)]
    pub fn fetched_bytes(&self) -> usize {
        if self.head().verb.fetches() { WORD } else { 0 }
    }

    #[inline(always)]
    pub fn body(&self) -> &[u8] {
        let bytes = cast_slice(&self.0);
        if self.writes() { bytes } else { &bytes[..HEAD] }
    }

    #[inline(always)]
    pub fn operands(&self) -> &[u8] {
        &self.body()[HEAD..][..WORD * self.head().verb.operands()]
    }

    /// The flush that has this access alone.
    #[inline(always)]
    pub fn flush<'a>(&'a self, fetched: &'a mut [u8; WORD]) -> Flush<'a> {
        Flush {
            body: self.body(),
            word: Some(self),
            windows: self.window().bit(),
            writes: self.writes().into(),
            lock: (RegionId(0), LockChange::NONE),
            fetched: &mut fetched[..self.fetched_bytes()],
        }
    }

    /// Its offset in bytes, if it is inside a window of words.
    #[inline(always)]
    pub fn offset_in(&self, window: Geometry) -> Option<usize> {
        let index = self.head().offset as usize;
        let is_of_words = window.element == WORD && window.displacement_unit.is_none();
        (is_of_words && index < window.elements).then(|| index * WORD)
    }

    /// Applies it to its element. `fetched` has room for what it fetches.
    #[inline(always)]
    pub fn apply(&self, element: &mut [u8; WORD], fetched: &mut [u8]) {
        let (Head { verb, arithmetic, .. }, [.., first, second]) = (self.head(), self.0);
        let old = u64::from_ne_bytes(*element);
        fetched.first_chunk_mut().into_iter().for_each(|fetched| *fetched = *element);
        let new = match (verb, arithmetic.number) {
            (Verb::GET, _) => return,
            (Verb::PUT, _) => first,
            (Verb::COMPARE_AND_SWAP, _) => {
                std::hint::select_unpredictable(old == first, second, old)
            }
            (_, 2) => combined::<i64>(arithmetic.op(), old, first),
            (_, 3) => combined::<u64>(arithmetic.op(), old, first),
            _ => combined::<f64>(arithmetic.op(), old, first),
        };
        *element = new.to_ne_bytes();
    }
}

#[inline(always)]
fn combined<T: Scalar>(op: Op, old: u64, operand: u64) -> u64 {
    let mut value: [T; 1] = [cast(old)];
    combine(op, &mut value, &[cast(operand)]);
    cast(value[0])
}
