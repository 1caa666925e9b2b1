//! Reads the checkpoint of a job that had another number of ranks.

use std::io::BufReader;

use ftcore_proto::checkpoint::read_stores;
use ftcore_proto::error::{Error, Result};
use ftcore_proto::format::ImageDescriptor;
use ftcore_proto::ids::Rank;
use ftcore_proto::restart_source::{ImageSource, RestartSource};

use crate::connection::{self, LONGEST_LINE, Purpose};
use crate::disk::read_rank_file;
use crate::remote_store::JobStores;
use crate::transfer;

/// One of the old ranks' images, checked against its hash.
pub fn read_image(source: &RestartSource, rank: Rank) -> Result<(ImageDescriptor, Vec<u8>)> {
    let place = transfer::connect(Purpose::LocateImage(rank))
        .and_then(|stream| connection::read_line(&mut BufReader::new(stream), LONGEST_LINE))
        .map_err(|why| {
            Error::lost(format!("cannot ask for old rank {rank}'s checkpoint: {why}"))
        })?;
    match place {
        ImageSource::Disk { number, file } => {
            let mut image = Vec::new();
            let keep = |block: &[u8]| {
                image.extend_from_slice(block);
                Ok(())
            };
            read_rank_file(&source.directory, number, rank.index(), &file, keep)
                .map_err(Error::lost)?;
            Ok((file.descriptor, image))
        }
        ImageSource::Stores { round, group, stores, descriptor } => {
            let factory = JobStores(source.directory.clone());
            let image = read_stores(&factory, (round, &stores), (rank, &descriptor), &group);
            let why =
                || Error::lost(format!("the checkpoint of old rank {rank} cannot be rebuilt"));
            Ok((descriptor, image.ok_or_else(why)?))
        }
    }
}
