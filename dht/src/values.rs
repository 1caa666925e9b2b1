//! Reading and changing value words.
//!
//! A key is in the table exactly while its value word is not zero. Every operation takes effect
//! in one atomic access to that word, so none can see a key without its value.

use std::collections::HashMap;
use std::iter::repeat_n;

use ftcore::{Op, Step};

use crate::error::Result;
use crate::heap::Heap;
use crate::layout::{Code, KEY, VALUE};
use crate::port::{Port, refill};
use crate::search::Probe;

/// Fills `words` with the value word for each probe, boxing the values that need it.
pub fn encode(
    step: &mut Step,
    port: &mut Port,
    heap: &Heap,
    probes: &[Probe],
    entries: &[(u64, u64)],
    words: &mut Vec<u64>,
) -> Result<()> {
    let value = |probe: &Probe| entries[probe.position].1;
    refill(words, probes.iter().map(|probe| Code::inline(probe.key, value(probe)).unwrap_or(0)));
    if !words.contains(&0) {
        return Ok(());
    }
    let boxed: Vec<_> = (0..words.len()).filter(|&index| words[index] == 0).collect();
    let cells = heap.take(step, port, boxed.iter().map(|&index| probes[index].place.rank))?;
    let values = boxed.iter().map(|&index| value(&probes[index]));
    port.aim(&cells, KEY, |place| *place).write(step, 1, values)?;
    for (index, place) in boxed.into_iter().zip(cells) {
        words[index] = place.cell.into();
    }
    Ok(())
}

/// Stores the value that each word stands for at its probe's position in `values`.
pub fn decode(
    step: &mut Step,
    port: &mut Port,
    probes: &[Probe],
    words: &[u64],
    values: &mut [Option<u64>],
) -> Result<()> {
    let mut boxed = Vec::new();
    for (probe, &word) in probes.iter().zip(words) {
        match Code::read(probe.key, word) {
            Code::Absent => {}
            Code::Inline(value) => values[probe.position] = Some(value),
            Code::Boxed(cell) => boxed.push((probe.position, probe.place.beside(cell))),
        }
    }
    let contents = port.aim(&boxed, KEY, |(_, place)| *place).read(step, 1)?;
    for ((position, _), &value) in boxed.iter().zip(contents) {
        values[*position] = Some(value);
    }
    Ok(())
}

/// Clears the value words that were seen present. `words` ends with what each probe removed.
pub fn clear(step: &mut Step, port: &mut Port, probes: &[Probe], words: &mut [u64]) -> Result<()> {
    let present = present(words);
    let old = port.aim(&present, VALUE, |&index| probes[index].place).fetch_and_op(
        step,
        Op::Replace,
        repeat_n(0, present.len()),
    )?;
    for (&index, &old) in present.iter().zip(old) {
        words[index] = old;
    }
    Ok(())
}

/// Replaces value words with `new` as long as they are present. `words` starts with what each
/// probe last saw, and ends with what it replaced.
pub fn replace(
    step: &mut Step,
    port: &mut Port,
    probes: &[Probe],
    words: &mut [u64],
    new: &[u64],
) -> Result<()> {
    let mut open = present(words);
    // A pass leaves a probe open only if another rank has changed its word meanwhile.
    while !open.is_empty() {
        // Repeats of a key each expect the one before, so that all can succeed in one pass.
        let mut latest = HashMap::new();
        for &index in &open {
            if let Some(earlier) = latest.insert(probes[index].place, new[index]) {
                words[index] = earlier;
            }
        }
        let seen = port.aim(&open, VALUE, |&index| probes[index].place).compare_and_swap(
            step,
            open.iter().map(|&index| words[index]),
            open.iter().map(|&index| new[index]),
        )?;
        open = (open.into_iter().zip(seen))
            .filter(|&(index, &seen)| {
                std::mem::replace(&mut words[index], seen) != seen && seen != 0
            })
            .map(|(index, _)| index)
            .collect();
    }
    Ok(())
}

fn present(words: &[u64]) -> Vec<usize> {
    (0..words.len()).filter(|&index| words[index] != 0).collect()
}
