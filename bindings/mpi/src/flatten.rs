//! Turns a datatype into blocks of bytes, for a file, or a target that does not have the type.

use std::ffi::c_int;

use ftcore::messaging::Block;

use crate::host::*;
use crate::shape::{Length, TypeShape, envelope};

/// The blocks of some elements, in the order of their type map.
pub struct FlatType {
    pub blocks: Vec<Block>,
    /// The predefined type that it is made of, or one of them.
    pub basic: MPI_Datatype,
    pub extent: i64,
}

/// How a derived type was made.
struct Contents {
    /// In the order of its constructor's arguments.
    numbers: Vec<i64>,
    parts: Vec<FlatType>,
}

pub fn is_predefined(combiner: c_int) -> bool {
    [COMBINER_NAMED, COMBINER_F90_REAL, COMBINER_F90_COMPLEX, COMBINER_F90_INTEGER]
        .contains(&combiner)
}

impl Contents {
    fn of(datatype: MPI_Datatype, ([i, a, c, t], combiner): ([Length; 4], c_int)) -> Outcome<Self> {
        let (mut integers, mut addresses) = (vec![0; i as usize], vec![0; a as usize]);
        let (mut counts, mut types) = (vec![0_i64; c as usize], vec![DATATYPE_NULL; t as usize]);
        let (to_i, to_a, _to_c, to_t) = (
            integers.as_mut_ptr(),
            addresses.as_mut_ptr(),
            counts.as_mut_ptr(),
            types.as_mut_ptr(),
        );
        #[cfg(large_counts)]
        // SAFETY: the arrays have the lengths that the envelope gave.
        checked(unsafe {
            ffi::PMPI_Type_get_contents_c(datatype, i, a, c, t, to_i, to_a, _to_c, to_t)
        })?;
        #[cfg(not(large_counts))]
        // SAFETY: the same.
        checked(unsafe { ffi::PMPI_Type_get_contents(datatype, i, a, t, to_i, to_a, to_t) })?;
        let mut numbers = Vec::from_iter(integers.into_iter().map(i64::from));
        numbers.extend(addresses.into_iter().map(|address: ffi::MPI_Aint| address as i64));
        let before_counts = if combiner == COMBINER_DARRAY {
            3
        } else {
            usize::from(combiner == COMBINER_SUBARRAY)
        };
        numbers.splice(before_counts..before_counts, counts);
        let part = |mut datatype| {
            let layout = FlatType::of_one(datatype);
            if !is_predefined(envelope(datatype)?.1) {
                // SAFETY: the host has made this handle for its caller to free.
                checked(unsafe { ffi::PMPI_Type_free(&mut datatype) })?;
            }
            layout
        };
        Ok(Self { numbers, parts: types.into_iter().map(part).collect::<Outcome<_>>()? })
    }
}

impl FlatType {
    pub fn of(datatype: MPI_Datatype, count: usize) -> Outcome<Self> {
        let shape = TypeShape::of(datatype)?;
        if shape.is_dense {
            let block = Block { offset: 0, len: (count * shape.size) as u64 };
            return Ok(Self { blocks: vec![block], basic: datatype, extent: 0 });
        }
        let mut all = Self { blocks: Vec::new(), basic: datatype, extent: 0 };
        all.add(&Self::of_one(datatype)?, 0, count as i64);
        Ok(all)
    }

    fn push(&mut self, offset: i64, len: u64) {
        match self.blocks.last_mut() {
            Some(last) if last.offset + last.len as i64 == offset => last.len += len,
            _ => self.blocks.extend((len > 0).then_some(Block { offset, len })),
        }
    }

    /// Adds `count` of `part` in a row, from the byte `start` on.
    fn add(&mut self, part: &Self, start: i64, count: i64) {
        if count > 0 && !part.blocks.is_empty() {
            self.basic = part.basic;
        }
        match part.blocks[..] {
            [only] if only.len as i64 == part.extent => {
                self.push(start + only.offset, only.len * count as u64)
            }
            _ => {
                for start in (0..count).map(|index| start + index * part.extent) {
                    part.blocks.iter().for_each(|block| self.push(start + block.offset, block.len));
                }
            }
        }
    }

    pub fn of_one(datatype: MPI_Datatype) -> Outcome<Self> {
        let (shape, (lengths, combiner)) = (TypeShape::of(datatype)?, envelope(datatype)?);
        let mut all = Self { blocks: Vec::new(), basic: datatype, extent: shape.extent as i64 };
        if datatype == SHORT_INT {
            [(0, 2), (4, 4)].into_iter().for_each(|(offset, len)| all.push(offset, len));
        } else if is_predefined(combiner) {
            all.push(0, shape.size as u64);
        } else {
            all.add_derived(combiner, &Contents::of(datatype, (lengths, combiner))?)?;
        }
        Ok(all)
    }

    fn add_derived(&mut self, combiner: c_int, Contents { numbers, parts }: &Contents) -> Outcome {
        let count = numbers.first().map_or(1, |&count| count as usize);
        let Some(part) = parts.first() else { return Ok(()) };
        let mut each = |place: &dyn Fn(usize) -> (i64, i64)| {
            (0..count).map(place).for_each(|(start, len)| self.add(part, start, len));
        };
        let is_in_bytes =
            [COMBINER_HVECTOR, COMBINER_HINDEXED, COMBINER_HINDEXED_BLOCK].contains(&combiner);
        let unit = if is_in_bytes { 1 } else { part.extent };
        match combiner {
            c if c == COMBINER_DUP || c == COMBINER_RESIZED => self.add(part, 0, 1),
            c if c == COMBINER_CONTIGUOUS => self.add(part, 0, count as i64),
            c if c == COMBINER_VECTOR || c == COMBINER_HVECTOR => {
                each(&|i| (i as i64 * numbers[2] * unit, numbers[1]))
            }
            c if c == COMBINER_INDEXED || c == COMBINER_HINDEXED => {
                each(&|i| (numbers[1 + count + i] * unit, numbers[1 + i]))
            }
            c if c == COMBINER_INDEXED_BLOCK || c == COMBINER_HINDEXED_BLOCK => {
                each(&|i| (numbers[2 + i] * unit, numbers[1]))
            }
            c if c == COMBINER_STRUCT => {
                (0..count).for_each(|i| self.add(&parts[i], numbers[1 + count + i], numbers[1 + i]))
            }
            c if c == COMBINER_SUBARRAY => {
                let axis = |i| {
                    let [size, len, start] = [0, 1, 2].map(|array| numbers[1 + array * count + i]);
                    Axis { size, start, len, stride: size.max(1) }
                };
                self.add_array(part, (0..count).map(axis).collect(), numbers[1 + 3 * count]);
            }
            c if c == COMBINER_DARRAY => {
                let (mut rank, count) = (numbers[1], numbers[2] as usize);
                // The grid of ranks is in C's order, whatever the array's is.
                let axis = |i| {
                    let [size, kind, given, ranks] =
                        [0, 1, 2, 3].map(|array| numbers[3 + array * count + i]);
                    let position = rank % ranks;
                    rank /= ranks;
                    let len = match kind as c_int {
                        kind if kind != DISTRIBUTE_BLOCK && kind != DISTRIBUTE_CYCLIC => size,
                        _ if given != i64::from(DISTRIBUTE_DFLT_DARG) => given,
                        kind if kind == DISTRIBUTE_BLOCK => (size + ranks - 1) / ranks,
                        _ => 1,
                    };
                    Axis { size, start: position * len, len, stride: (ranks * len).max(1) }
                };
                let mut axes: Vec<_> = (0..count).rev().map(axis).collect();
                axes.reverse();
                self.add_array(part, axes, numbers[3 + 4 * count]);
            }
            _ => return Err(ERR_TYPE),
        }
        Ok(())
    }

    fn add_array(&mut self, part: &Self, mut axes: Vec<Axis>, order: i64) {
        if order != i64::from(ORDER_C) {
            axes.reverse();
        }
        self.add_rows(part, &axes, 0);
    }

    /// The slowest axis comes first. `outer` is the index so far.
    fn add_rows(&mut self, part: &Self, axes: &[Axis], outer: i64) {
        let [Axis { size, start, len, stride }, ref inner @ ..] = *axes else { return };
        for start in (start..size).step_by(stride as usize) {
            let (first, len) = (outer * size + start, len.min(size - start));
            match inner {
                [] => self.add(part, first * part.extent, len),
                _ => (first..first + len).for_each(|index| self.add_rows(part, inner, index)),
            }
        }
    }
}

/// The indices that a part of an array has: `len` of them from `start` on, and again after each `stride`.
#[derive(Clone, Copy)]
struct Axis {
    size: i64,
    start: i64,
    len: i64,
    stride: i64,
}
