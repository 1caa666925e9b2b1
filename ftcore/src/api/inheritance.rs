//! The hook by which a program goes on with another number of ranks.

use bytemuck::Pod;
use ftcore_os::restart_source::read_image;
use ftcore_proto::error::{Error, Result};
use ftcore_proto::format::{BLOCK, blocks_of};
use ftcore_proto::ids::{Rank, StepId};
use ftcore_proto::restart_source::RestartSource;
use ftcore_proto::settings::OnFailure;

use super::job::Job;

/// The saved state of the ranks that the job had before. Any rank may read any of them.
#[derive(Clone, Debug)]
pub struct Inheritance(RestartSource);

impl Inheritance {
    /// How many ranks there were.
    pub fn ranks(&self) -> usize {
        self.0.ranks
    }

    /// The elements of an old rank's window, array or value. Each call reads all of that rank's
    /// checkpoint.
    pub fn read<T: Pod>(&self, rank: Rank, name: &str) -> Result<Vec<T>> {
        let missing = || {
            Error::program(format!("no old rank {rank} saved {name:?} with elements of this size"))
        };
        if rank.index() >= self.ranks() {
            return Err(missing());
        }
        let (descriptor, image) = read_image(&self.0, rank)?;
        let index = descriptor
            .parts
            .iter()
            .position(|part| part.name == name && part.saved)
            .ok_or_else(missing)?;
        let start = descriptor.parts[..index].iter().map(blocks_of).sum::<usize>() * BLOCK;
        let bytes = &image[start..][..descriptor.parts[index].bytes as usize];
        if size_of::<T>() == 0 || !bytes.len().is_multiple_of(size_of::<T>()) {
            return Err(missing());
        }
        Ok(bytemuck::pod_collect_to_vec(bytes))
    }
}

impl Job {
    /// Says that the program can go on with another number of ranks, as `--on-failure shrink` and
    /// `--resume` may ask. If it has to now, this gives it the old ranks' state.
    ///
    /// The program then shares that out, in its set-up code or in
    /// [`Phase::Setup`](crate::Phase::Setup), and the loop goes on at the checkpoint's step.
    pub fn inherit(&mut self) -> Option<Inheritance> {
        self.can_inherit = true;
        // Once the job has a checkpoint of its own, that replaces whatever the set-up makes.
        let is_needed = !self.runtime.lock().state.has_checkpoint();
        self.plan.restart_source.clone().filter(|_| is_needed).map(Inheritance)
    }

    /// The step that follows the set-up, if the job goes on from another's checkpoint.
    pub(super) fn inherited_step(&self, count: u64) -> Result<Option<StepId>> {
        let step = self.plan.restart_source.as_ref().and_then(|old| old.boundary.index());
        if let Some(step) = step.filter(|&step| step > count) {
            return Err(Error::lost(format!(
                "the checkpoint is damaged: it is of step {step}, and the program has only {count}"
            )));
        }
        let why = match &self.plan.restart_source {
            _ if self.can_inherit && step == Some(count) => return Ok(Some(StepId::FINISH)),
            restart_source if self.can_inherit => {
                return Ok(restart_source.as_ref().map(|old| old.boundary));
            }
            Some(old) => format!(
                "the checkpoint is of {} ranks, and going on with {}",
                old.ranks,
                self.ranks()
            ),
            None if self.plan.settings.on_failure == OnFailure::Shrink => {
                "--on-failure shrink".into()
            }
            None => return Ok(None),
        };
        Err(Error::input(format!(
            "{why} needs a program that shares out the old ranks' state, through Job::inherit"
        )))
    }
}
