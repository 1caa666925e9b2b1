//! Turns a datatype into blocks of bytes, for a target that does not have it.

use std::ffi::c_int;

use ftcore::messaging::Block;

use crate::host::*;
use crate::shape::{TypeShape, envelope};
use crate::trap::trap;

/// The blocks of some elements, in the order of their type map.
pub struct FlatType {
    pub blocks: Vec<Block>,
    /// The predefined type that it is made of, or one of them.
    pub basic: MPI_Datatype,
    extent: i64,
}

/// How a derived type was made.
struct Contents {
    integers: Vec<i64>,
    addresses: Vec<i64>,
    parts: Vec<FlatType>,
}

fn is_predefined(combiner: c_int) -> bool {
    [COMBINER_NAMED, COMBINER_F90_REAL, COMBINER_F90_COMPLEX, COMBINER_F90_INTEGER]
        .contains(&combiner)
}

impl Contents {
    fn of(datatype: MPI_Datatype, [i, a, t]: [c_int; 3]) -> Outcome<Self> {
        let (mut integers, mut addresses) = (vec![0; i as usize], vec![0; a as usize]);
        let mut types = vec![DATATYPE_NULL; t as usize];
        // SAFETY: the arrays have the lengths that the envelope gave.
        checked(unsafe {
            ffi::PMPI_Type_get_contents(
                datatype,
                i,
                a,
                t,
                integers.as_mut_ptr(),
                addresses.as_mut_ptr(),
                types.as_mut_ptr(),
            )
        })?;
        let part = |mut datatype| {
            let layout = FlatType::of_one(datatype);
            if !is_predefined(envelope(datatype)?.1) {
                // SAFETY: the host has made this handle for its caller to free.
                checked(unsafe { ffi::PMPI_Type_free(&mut datatype) })?;
            }
            layout
        };
        Ok(Self {
            integers: integers.into_iter().map(i64::from).collect(),
            addresses: addresses.into_iter().map(|address: ffi::MPI_Aint| address as i64).collect(),
            parts: types.into_iter().map(part).collect::<Outcome<_>>()?,
        })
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

    fn of_one(datatype: MPI_Datatype) -> Outcome<Self> {
        let (shape, (lengths, combiner)) = (TypeShape::of(datatype)?, envelope(datatype)?);
        let mut all = Self { blocks: Vec::new(), basic: datatype, extent: shape.extent as i64 };
        if datatype == SHORT_INT {
            [(0, 2), (4, 4)].into_iter().for_each(|(offset, len)| all.push(offset, len));
        } else if is_predefined(combiner) {
            all.push(0, shape.size as u64);
        } else {
            all.add_derived(combiner, &Contents::of(datatype, lengths)?);
        }
        Ok(all)
    }

    fn add_derived(&mut self, combiner: c_int, Contents { integers, addresses, parts }: &Contents) {
        let count = integers.first().map_or(1, |&count| count as usize);
        let Some(part) = parts.first() else { return };
        let mut each = |place: &dyn Fn(usize) -> (i64, i64)| {
            (0..count).map(place).for_each(|(start, len)| self.add(part, start, len));
        };
        match combiner {
            c if c == COMBINER_DUP || c == COMBINER_RESIZED => self.add(part, 0, 1),
            c if c == COMBINER_CONTIGUOUS => self.add(part, 0, count as i64),
            c if c == COMBINER_VECTOR => {
                each(&|i| (i as i64 * integers[2] * part.extent, integers[1]))
            }
            c if c == COMBINER_HVECTOR => each(&|i| (i as i64 * addresses[0], integers[1])),
            c if c == COMBINER_INDEXED => {
                each(&|i| (integers[1 + count + i] * part.extent, integers[1 + i]))
            }
            c if c == COMBINER_HINDEXED => each(&|i| (addresses[i], integers[1 + i])),
            c if c == COMBINER_INDEXED_BLOCK => {
                each(&|i| (integers[2 + i] * part.extent, integers[1]))
            }
            c if c == COMBINER_HINDEXED_BLOCK => each(&|i| (addresses[i], integers[1])),
            c if c == COMBINER_STRUCT => {
                (0..count).for_each(|i| self.add(&parts[i], addresses[i], integers[1 + i]))
            }
            c if c == COMBINER_SUBARRAY => {
                let axis = |i| [0, 1, 2].map(|array| integers[1 + array * count + i]);
                let mut axes: Vec<_> = (0..count).map(axis).collect();
                if integers[1 + 3 * count] != i64::from(ORDER_C) {
                    axes.reverse();
                }
                self.add_subarray(part, &axes, 0);
            }
            _ => {
                trap("uses a distributed array's datatype in a window, or one of over 2 GiB".into())
            }
        }
    }

    /// Each axis is a size, a length and a start, the slowest first. `outer` is the index so far.
    fn add_subarray(&mut self, part: &Self, axes: &[[i64; 3]], outer: i64) {
        match *axes {
            [] => {}
            [[size, len, start]] => self.add(part, (outer * size + start) * part.extent, len),
            [[size, len, start], ref inner @ ..] => {
                (start..start + len)
                    .for_each(|index| self.add_subarray(part, inner, outer * size + index));
            }
        }
    }
}
