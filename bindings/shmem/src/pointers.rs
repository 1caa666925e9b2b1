//! Variables that point into private memory: to a `FILE`, an argument, or a block of `malloc`.
//!
//! Such memory is in no checkpoint, and lies elsewhere in each process. But every process runs the
//! set-up, which gives the variable its own address for the same thing, and a restore keeps that.
//!
//! A number can look like an address. It is taken for one only if both set-ups have left an address
//! that is mapped in the same variable, and the two differ, which a number of theirs would not.

use std::collections::BTreeMap;
use std::io;

use crate::executable::OwnExecutable;
use crate::heap;

const WORD: usize = size_of::<usize>();

/// The address of a variable, and its value at the end of the set-up.
pub type Pointer = [usize; 2];

fn is_private(executable: &OwnExecutable, address: usize) -> bool {
    !heap::ROOM.contains(address, 0)
        && !executable.is_constant(address, 0)
        && !executable.variables.iter().any(|segment| segment.contains(address, 0))
}

/// In the order of their addresses. It belongs inside a call.
pub fn find(executable: &OwnExecutable) -> io::Result<Vec<Pointer>> {
    let number = |text| usize::from_str_radix(text, 16).ok();
    let maps = String::from_utf8_lossy(&std::fs::read("/proc/self/maps")?).into_owned();
    let ranges = maps.lines().filter_map(|line| line.split(' ').next()?.split_once('-'));
    let mapped: Vec<_> = ranges.filter_map(|(start, end)| number(start).zip(number(end))).collect();
    let is_mapped = |address| {
        let next = mapped.get(mapped.partition_point(|&(_, end)| end <= address));
        next.is_some_and(|&(start, _)| start <= address)
    };
    let places = executable.variables.iter().flat_map(|segment| {
        (segment.address.div_ceil(WORD)..(segment.address + segment.len) / WORD).map(|at| at * WORD)
    });
    // SAFETY: the word is aligned, and in a variable.
    let words = places.map(|place| [place, unsafe { *(place as *const usize) }]);
    let is_pointer = |&[_, to]: &Pointer| to != 0 && is_mapped(to) && is_private(executable, to);
    let mut pointers: Vec<_> = words.filter(is_pointer).collect();
    pointers.sort_unstable();
    Ok(pointers)
}

/// The variables have just got the values of a process that had found `saved`. They may have been
/// exchanged or cleared since. `Err` is one that points anywhere else. It belongs inside a call.
pub fn translate(
    executable: &OwnExecutable,
    saved: &[Pointer],
    own: &[Pointer],
) -> Result<(), usize> {
    let pair = |&[place, old]: &Pointer| {
        let [_, new] = own[own.binary_search_by_key(&place, |&[place, _]| place).ok()?];
        (new != old).then_some((place, (old, new)))
    };
    let moved: Vec<_> = saved.iter().filter_map(pair).collect();
    let new_of: BTreeMap<_, _> = moved.iter().map(|&(_, addresses)| addresses).collect();
    for (place, _) in moved {
        // SAFETY: `find` has read this word.
        let value = unsafe { &mut *(place as *mut usize) };
        match new_of.get(value) {
            Some(&new) => *value = new,
            None if *value != 0 && is_private(executable, *value) => return Err(place),
            None => {}
        }
    }
    Ok(())
}
