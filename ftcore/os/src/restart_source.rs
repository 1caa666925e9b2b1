//! Reads the checkpoint of a job that had another number of ranks.

use ftcore_proto::checkpoint::read_stores;
use ftcore_proto::error::{Error, Result};
use ftcore_proto::format::ImageDescriptor;
use ftcore_proto::ids::Rank;
use ftcore_proto::restart_source::{RestartLevel, RestartSource};

use crate::disk::read_rank_file;
use crate::store::StoreDirectory;

/// One of the old ranks' images, checked against its hash.
pub fn read_image(source: &RestartSource, rank: Rank) -> Result<(&ImageDescriptor, Vec<u8>)> {
    match &source.level {
        RestartLevel::Disk { number, files } => {
            let (file, mut image) = (&files[rank.index()], Vec::new());
            let keep = |block: &[u8]| {
                image.extend_from_slice(block);
                Ok(())
            };
            read_rank_file(&source.directory, *number, rank.index(), file, keep)
                .map_err(Error::lost)?;
            Ok((&file.descriptor, image))
        }
        RestartLevel::Stores { round, stores, groups, descriptors } => {
            let (factory, descriptor) =
                (StoreDirectory(source.directory.clone()), &descriptors[rank.index()]);
            let group = groups.iter().find(|group| group.members.contains(&rank));
            let image = group.and_then(|group| {
                read_stores(&factory, (*round, stores), (rank, descriptor), group)
            });
            let why =
                || Error::lost(format!("the checkpoint of old rank {rank} cannot be rebuilt"));
            Ok((descriptor, image.ok_or_else(why)?))
        }
    }
}
