//! What a checkpoint has of a marked program. Its buffers and windows lie in one region, and all
//! else is serialised into another.

use ftcore_proto::error::{Error, Result};
use ftcore_proto::format::BLOCK;
use ftcore_proto::message::SavedMessage;
use ftcore_proto::rma::Region;
use serde::{Deserialize, Serialize};

use crate::api::Buffer;

#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    /// Whether the program's calls went to the host's MPI.
    pub is_on_host_mpi: bool,
    /// Whether the rank was at the iteration that the checkpoint is named for.
    pub is_in_step: bool,
    /// What the set-up was told of whether it would be restored.
    pub was_restarted: bool,
    /// Whether it had communicators that its set-up does not make.
    pub has_late_handles: bool,
    pub contexts: u64,
    /// Each context, and how many collectives it had had.
    pub collectives: Vec<(u64, u64)>,
    pub messages: Vec<SavedMessage>,
    pub parts: Vec<Part>,
    /// How many of those are windows' memory.
    pub windows: usize,
    pub surroundings: Vec<u8>,
}

/// Where a buffer is in its region.
#[derive(Serialize, Deserialize)]
pub(super) struct Part {
    name: String,
    offset: usize,
    len: usize,
    /// Its length at the first mark.
    first_len: usize,
}

/// A long buffer begins a block, so that a change in another's size leaves its blocks whole.
pub(super) fn write_parts(
    buffers: &[&Buffer],
    first_lens: &[usize],
    region: &mut Region,
) -> Result<Vec<Part>> {
    let mut end = 0_usize;
    let place = |(buffer, &first_len): (&&Buffer, _)| {
        let len = buffer.bytes().len();
        let offset = if len >= BLOCK { end.next_multiple_of(BLOCK) } else { end };
        end = offset + len;
        Part { name: buffer.name().into(), offset, len, first_len }
    };
    let parts: Vec<_> = buffers.iter().zip(first_lens).map(place).collect();
    region.resize(end)?;
    let bytes = region.bytes_mut();
    for (part, buffer) in parts.iter().zip(buffers) {
        bytes[part.offset..][..part.len].copy_from_slice(buffer.bytes());
    }
    Ok(parts)
}

/// Overwrites the buffers. The inner `Err` says why not, if it is only that the program has since
/// changed a size that a restore cannot.
pub(super) fn read_parts(
    parts: &[Part],
    bytes: &[u8],
    buffers: &mut [Buffer],
) -> Result<Result<(), String>> {
    let theirs: Vec<_> = parts.iter().map(|part| &*part.name).collect();
    let ours: Vec<_> = buffers.iter().map(|buffer| buffer.name()).collect();
    if ours != theirs {
        let why = format!("the checkpoint holds {theirs:?}, but the program protects {ours:?}");
        return Err(Error::input(why));
    }
    for (Part { name, offset, len, first_len }, buffer) in parts.iter().zip(buffers) {
        if !buffer.overwrite(&bytes[*offset..][..*len])? {
            let here = buffer.bytes().len();
            let why = format!("{name:?} has {here} bytes, but {len} in the checkpoint");
            return if here == *first_len { Ok(Err(why)) } else { Err(Error::input(why)) };
        }
    }
    Ok(Ok(()))
}
