//! Stores changed blocks ahead of a checkpoint, on the guess that they will stay as they are.
//!
//! The checkpoint then compares the state with these blocks, so a wrong guess costs only
//! its copy. A block that was guessed wrongly is left alone for twice as many checkpoints each
//! time. The first block of each run is its scout: the rest are tried only after it has been guessed
//! rightly, so a program whose state never settles pays almost nothing.

use std::io;

use super::image::{Image, padded};
use super::store::Store;
use crate::format::{BLOCK, blocks_of};
use crate::rma::Regions;

const LONGEST_REST: u8 = 128;
/// The blocks that share a scout.
const RUN: usize = 32;

#[derive(Clone, Copy)]
struct BlockHistory {
    /// The checkpoints that the block sits out, and how many it did last time.
    rest: u8,
    last_rest: u8,
}

/// One pass over the state.
struct Pass {
    image: Image,
    /// The next block, as a region, a position in it, and a position in the image.
    region: usize,
    position: usize,
    index: usize,
    /// The region's version when the pass entered it, unless a block has been left out since.
    version: Option<u64>,
}

#[derive(Default)]
pub(super) struct Speculation {
    history: Vec<BlockHistory>,
    pass: Option<Pass>,
}

impl Speculation {
    /// The latest image, with the blocks that were stored ahead.
    pub fn image(&self) -> Option<&Image> {
        self.pass.as_ref().map(|pass| &pass.image)
    }

    pub fn abandon(&mut self) {
        self.pass = None;
    }

    /// Starts a pass, unless one has been started.
    pub fn begin(&mut self, latest: &Image) {
        let untried = |index| BlockHistory { rest: u8::from(index % RUN != 0), last_rest: 0 };
        self.history.truncate(latest.table.len());
        self.history.extend((self.history.len()..latest.table.len()).map(untried));
        self.pass.get_or_insert_with(|| Pass {
            image: latest.clone(),
            region: 0,
            position: 0,
            index: 0,
            version: None,
        });
    }

    pub fn blocks_left(&self) -> usize {
        self.pass.as_ref().map_or(0, |pass| pass.image.table.len() - pass.index)
    }

    /// Goes through up to `count` blocks. False if the program is writing to the next.
    pub fn advance(
        &mut self,
        count: usize,
        regions: &Regions,
        store: &mut Store,
    ) -> io::Result<bool> {
        let Some(pass) = &mut self.pass else { return Ok(false) };
        let (start, end, mut writer) = (pass.index, pass.index + count, store.writer());
        while let Some((region, part)) =
            regions.iter().zip(&pass.image.descriptor.parts).nth(pass.region)
            && pass.index < end
            && !region.is_being_written()
        {
            let (blocks, bytes, version) =
                (blocks_of(part), region.bytes(), Some(region.version()));
            pass.version = if pass.position == 0 { version } else { pass.version };
            let is_known = pass.image.versions[pass.region] == version;
            let skip = is_known || bytes.len() as u64 != part.bytes;
            let last = if skip { blocks } else { blocks.min(pass.position + end - pass.index) };
            if skip {
                pass.version = version.filter(|_| is_known);
            } else {
                pass.image.versions[pass.region] = None;
            }
            for (index, bytes) in
                (pass.index..).zip(bytes.chunks(BLOCK).take(last).skip(pass.position))
            {
                if skip || self.history[index].rest > 0 {
                    pass.version = pass.version.filter(|_| skip);
                    continue;
                }
                let block = &mut pass.image.table.0[index];
                *block = writer.write_if_changed(&padded(bytes), *block)?;
            }
            (pass.index, pass.position) = (pass.index + last - pass.position, last);
            if last == blocks {
                pass.image.versions[pass.region] = pass.version.filter(|_| pass.version == version);
                (pass.region, pass.position) = (pass.region + 1, 0);
            }
        }
        Ok(pass.index > start)
    }

    /// The checkpoint has been taken: learns which guesses were wrong.
    pub fn settle(&mut self, latest: &Image, taken: &Image) {
        let Some(pass) = self.pass.take() else { return };
        for (index, history_of_block) in self.history.iter_mut().enumerate() {
            let (before, guess, now) =
                (latest.table.get(index), pass.image.table.get(index), taken.table.get(index));
            if history_of_block.rest > 0 {
                history_of_block.rest -= 1;
            } else if now == guess {
                history_of_block.last_rest = 0;
            } else if guess != before || index < pass.index {
                history_of_block.rest =
                    history_of_block.last_rest.saturating_mul(2).clamp(4, LONGEST_REST);
                history_of_block.last_rest = history_of_block.rest;
            }
        }
        for run in self.history.chunks_mut(RUN).filter(|run| run[0].last_rest > 0) {
            let wait = run[0].rest + 1;
            run[1..].iter_mut().for_each(|history_of_block| {
                history_of_block.rest = history_of_block.rest.max(wait)
            });
        }
    }
}
