//! Moves bytes between runs in memory and runs in a file.
//!
//! Each function here is unsafe as [`Runs::take`] is, for its `memory`, which has as many bytes as its `place`.

use std::borrow::Cow;
use std::io;

use bytemuck::{cast_slice, pod_collect_to_vec, pod_read_unaligned};
use ftcore::messaging::{Call, Comm};

use super::system::{SystemFile, as_program};
use super::tiling::{Runs, Tiling};
use crate::host::*;

/// The most bytes that go through a buffer at once. They stay in the cache.
const STAGED: usize = 512 << 10;
/// Blocks that are closer to each other than this are read with their gaps.
const SIEVED: u64 = 4 << 10;
/// Ranks that write shorter blocks than this among each other's first exchange them.
const GATHERED: u64 = 16 << 10;
/// Each rank then writes one stripe of the file in a round.
const STRIPE: u64 = 1 << 20;

/// Begins a call of the rank's.
pub type OpenCall<'c> = &'c dyn Fn() -> Call<'c>;

/// Whether the next call goes straight to or from memory, for a run of the file's of this length.
fn is_direct(memory: &Runs, len: usize) -> bool {
    memory.peek().is_some_and(|(_, own)| own >= len.min(STAGED))
}

/// Returns how many bytes the file has had.
pub unsafe fn read(
    file: &SystemFile,
    view: &Tiling,
    position: u64,
    mut memory: Runs,
) -> Outcome<u64> {
    let (wanted, is_sieved) = (memory.left, view.grain()[1] < SIEVED);
    let (mut place, mut staged, mut start) = (view.runs(position, wanted), Vec::new(), 0);
    let end =
        if view.is_ascending && wanted > 0 { view.offset_of(position + wanted - 1) + 1 } else { 0 };
    as_program(|| {
        while let Some((offset, len)) = place.peek() {
            let within = |start| usize::try_from(offset - start).unwrap_or(usize::MAX);
            let is_staged = within(start) < staged.len();
            // SAFETY: the condition of this file.
            let done = unsafe {
                if !is_staged && !is_sieved && is_direct(&memory, len) {
                    let room = memory.take(len);
                    let done = file.read(room, offset)?;
                    if done < room.len() {
                        return Ok(wanted - place.left + done as u64);
                    }
                    done
                } else {
                    if !is_staged {
                        let ahead = if is_sieved { (end - offset).max(0) as usize } else { 0 };
                        staged.resize(len.max(ahead).min(STAGED), 0);
                        let done = file.read(&mut staged, offset)?;
                        staged.truncate(done);
                        start = offset;
                    }
                    let bytes = &staged[within(start)..];
                    memory.scatter(&bytes[..len.min(bytes.len())]);
                    len.min(bytes.len())
                }
            };
            if done == 0 {
                break;
            }
            place.skip(done);
        }
        Ok(wanted - place.left)
    })
}

pub unsafe fn write(file: &SystemFile, mut place: Runs, mut memory: Runs) -> Outcome {
    let mut staged = Vec::new();
    as_program(|| {
        while let Some((offset, len)) = place.peek() {
            // SAFETY: the condition of this file.
            let bytes = unsafe {
                if is_direct(&memory, len) {
                    memory.take(len)
                } else {
                    staged.clear();
                    memory.gather(len.min(STAGED), &mut staged);
                    &staged[..]
                }
            };
            file.write(bytes, offset as u64)?;
            place.skip(bytes.len());
        }
        Ok(())
    })
}

/// All members call it, inside a call. It gives the offsets that they write between, if they should exchange
/// their blocks first.
pub fn interleaved(comm: &Comm, view: &Tiling, position: u64, len: u64) -> Option<[u64; 2]> {
    let span = || [view.offset_of(position) as u64, view.offset_of(position + len - 1) as u64 + 1];
    let [start, end] = if len > 0 { span() } else { [0; 2] };
    let is_fine = view.grain()[0] < GATHERED && end.wrapping_sub(start) > len;
    let own = [start, end, is_fine.into(), (!view.is_ascending || (start | end) >> 63 != 0).into()];
    let all = comm.endpoint.block_on(comm.collective().all_gather(cast_slice(&own)));
    let mut all = pod_collect_to_vec::<u8, [u64; 4]>(&all.concat());
    all.retain(|[start, end, ..]| start != end);
    all.sort_unstable();
    let overlap = all.windows(2).any(|pair| pair[1][0] < pair[0][1]);
    let is_worth_it = overlap && all.iter().any(|it| it[2] != 0) && all.iter().all(|it| it[3] == 0);
    is_worth_it.then(|| [all[0][0], all.iter().map(|it| it[1]).max().unwrap_or(0)])
}

/// A stripe's blocks from one rank: their bytes, then each one's offset in the stripe and length, then their number.
unsafe fn pack(place: &mut Runs, memory: &mut Runs, start: u64, message: &mut Vec<u8>) {
    let mut blocks = Vec::<[u32; 2]>::new();
    message.clear();
    while let Some((offset, len)) =
        place.peek().filter(|&(offset, _)| (offset as u64) < start + STRIPE)
    {
        let within = offset as u64 - start;
        let len = len.min((STRIPE - within) as usize);
        blocks.push([within as u32, len as u32]);
        place.skip(len);
    }
    if !blocks.is_empty() {
        // SAFETY: the condition of this file.
        unsafe { memory.gather(blocks.iter().map(|it| it[1] as usize).sum(), message) };
        message.extend_from_slice(cast_slice(&blocks));
        message.extend_from_slice(&blocks.len().to_ne_bytes());
    }
}

/// Writes the messages for the stripe at `start`, in as few calls as their gaps allow.
fn write_stripe(
    file: &SystemFile,
    start: u64,
    messages: &[Vec<u8>],
    stripe: &mut [u8],
) -> io::Result<()> {
    let mut all = Vec::new();
    for (rest, count) in messages.iter().filter_map(|message| message.split_last_chunk()) {
        let (mut bytes, blocks) = rest.split_at(rest.len() - 8 * usize::from_ne_bytes(*count));
        for [offset, len] in blocks.chunks(8).map(pod_read_unaligned::<[u32; 2]>) {
            let (own, range) =
                (bytes.split_off(..len as usize), offset as usize..(offset + len) as usize);
            stripe[range].copy_from_slice(own.expect("a message has its blocks"));
            all.push((offset, offset + len));
        }
    }
    // Each rank's are in order, which this sort makes use of.
    all.sort();
    all.dedup_by(|next, run| (next.0 <= run.1).then(|| run.1 = run.1.max(next.1)).is_some());
    all.iter().try_for_each(|&(from, to)| {
        file.write(&stripe[from as usize..to as usize], start + u64::from(from))
    })
}

/// All members call it, with what [`interleaved`] has given.
pub unsafe fn write_together(
    (file, comm): (&SystemFile, &Comm),
    [mut start, end]: [u64; 2],
    (mut place, mut memory): (Runs, Runs),
    call: OpenCall,
) -> Outcome {
    let (endpoint, members) = (&comm.endpoint, comm.members.len());
    let (mut sends, mut receives) = (vec![Vec::new(); members], vec![Vec::new(); members]);
    let (mut stripe, mut outcome) = (vec![0; STRIPE as usize], Ok(()));
    while start < end {
        let first = start / STRIPE * STRIPE;
        for (index, message) in (0..).zip(&mut sends) {
            // SAFETY: the condition of this file.
            unsafe { pack(&mut place, &mut memory, first + index * STRIPE, message) };
        }
        let next = place.peek().map_or(end, |(offset, _)| offset as u64);
        {
            let _call = call();
            let packed = |index: usize| Cow::from(&sends[index][..]);
            endpoint.block_on(comm.collective().all_to_all(Some(packed), &mut receives, None));
            start = !endpoint.block_on(comm.collective().largest(!next));
        }
        let own = first + comm.position as u64 * STRIPE;
        outcome =
            outcome.and_then(|()| as_program(|| write_stripe(file, own, &receives, &mut stripe)));
    }
    outcome
}
