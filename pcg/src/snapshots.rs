//! Diskless checkpoints of x, r and p.
//!
//! Each compute rank keeps a copy of its own part, and each checksum rank a weighted sum of its group's copies.
//! There are two slots, and a kill at any moment leaves one of them whole:
//!
//! - A rank removes a slot's label before the slot changes, and labels it only when its own part is complete.
//!   A checksum is complete only when all of its group's copies are.
//! - Labelling is followed by the step's closing gsync. So by the time any rank overwrites the older slot,
//!   every rank has labelled the newer.
//!
//! The copies are scaled by the square root of A's diagonal, to a power of two. Otherwise a row of large
//! numbers would drown the small ones that share its checksum.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use ftcore::checksum::Weights;
use ftcore::{Error, Job, Op, Protocol, Rank, Result, Step, Value, Window};

use crate::arrays::power_of_two;
use crate::groups::{checksum_groups, checksum_ranks};
use crate::state::{Cg, Progress};

/// The elements that a rank sends between two gsyncs, which its targets must buffer.
const PIECE: usize = 1 << 17;

/// What a slot holds.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Label {
    /// The step at whose start it was taken. Step 0 takes none, so 0 means that the slot is empty.
    pub step: u64,
    pub progress: Progress,
}

/// The ranks that this one must send its slot to, each with the factor.
type Shares = Vec<(Rank, f64)>;

pub(crate) struct Snapshots {
    pub labels: Value<[Label; 2]>,
    /// Two slots of three vectors, each as long as the longest of any rank.
    slots: Window<f64>,
    /// Each group's compute ranks, then its checksum ranks.
    groups: Vec<Vec<Rank>>,
    /// The code of this rank's group.
    weights: Weights,
    members: Vec<Rank>,
}

impl Snapshots {
    pub fn declare(job: &mut Job) -> Result<Option<Self>> {
        if job.protocol() != Protocol::Abft {
            return Ok(None);
        }
        let (ranks, parity, spare) = (job.ranks(), job.parity(), job.checksum_ranks());
        let usual = checksum_ranks(ranks, None, parity)?;
        let count = spare / parity;
        if !(1..=ranks).contains(&count) || spare % parity != 0 {
            return Err(Error::input(format!(
                "under abft, pcg needs {parity} checksum ranks a group, such as {usual} in all, but the job has {spare}"
            )));
        }
        let groups: Vec<Vec<Rank>> = checksum_groups(ranks, spare, parity).collect();
        let members = groups
            .iter()
            .find(|members| members.contains(&job.rank()))
            .cloned()
            .unwrap_or_default();
        Ok(Some(Self {
            labels: job.value("snapshot labels", [Label::zeroed(); 2])?,
            slots: job.window("snapshots", 0)?,
            weights: Weights::new(members.len() - parity, parity),
            groups,
            members,
        }))
    }

    pub fn make_room(&self, step: &mut Step, bounds: &[usize]) -> Result<()> {
        let longest = bounds.windows(2).map(|pair| pair[1] - pair[0]).fold(1, usize::max);
        step.resize(&self.slots, 2 * 3 * longest)
    }

    /// The slot with this rank's latest snapshot.
    pub fn newest(&self, step: &Step) -> Result<Option<usize>> {
        let labels = step.local(&self.labels)?;
        Ok((0..2).filter(|&slot| labels[slot].step > 0).max_by_key(|&slot| labels[slot].step))
    }

    pub fn forget(&self, step: &Step) -> Result<()> {
        *step.local_mut(&self.labels)? = Zeroable::zeroed();
        Ok(())
    }

    /// Saves the solver's state, whose x must be settled. Collective.
    pub fn take(&self, step: &mut Step, cg: &Cg) -> Result<()> {
        let slot = self.newest(step)?.map_or(0, |newest| 1 - newest);
        step.local_mut(&self.labels)?[slot] = Label::zeroed();
        self.pair_up(step, cg, slot, |live, saved, scale| *saved = *live * scale)?;
        self.rebuild(step, slot, &self.members[self.weights.data()..])?;
        let progress = *step.local(&cg.progress)?;
        step.local_mut(&self.labels)?[slot] = Label { step: step.index(), progress };
        Ok(())
    }

    /// Returns the solver to a slot's state. Collective.
    pub fn restore(&self, step: &mut Step, cg: &Cg, slot: usize) -> Result<()> {
        self.pair_up(step, cg, slot, |live, saved, scale| *live = *saved / scale)?;
        *step.local_mut(&cg.progress)? = step.local(&self.labels)?[slot].progress;
        cg.precondition(step)?;
        cg.turn_halo(step)
    }

    /// Whether every group has a checksum for each of its `lost` members.
    pub fn covers(&self, lost: &[Rank]) -> bool {
        let losses =
            |members: &Vec<Rank>| members.iter().filter(|member| lost.contains(member)).count();
        self.groups.iter().all(|members| losses(members) <= self.weights.checksums())
    }

    /// Computes the `missing` ranks' slot from the rest of their groups', which stay as they are. Returns the
    /// factor by which this rank's group may have magnified its rounding errors. Collective.
    pub fn rebuild(&self, step: &mut Step, slot: usize, missing: &[Rank]) -> Result<f64> {
        let (shares, growth) = self.shares(step.rank(), missing)?;
        let range = self.range(step, slot)?;
        if missing.contains(&step.rank()) {
            step.local_mut(&self.slots)?[range.clone()].fill(0.0);
        }
        step.gsync()?;
        let mut weighted = Vec::new();
        for first in range.clone().step_by(PIECE) {
            for &(target, factor) in &shares {
                weighted.clear();
                let piece = first..range.end.min(first + PIECE);
                weighted.extend(step.local(&self.slots)?[piece].iter().map(|saved| factor * saved));
                step.accumulate(&self.slots, target, first, &weighted, Op::Sum)?;
            }
            step.gsync()?;
        }
        Ok(growth)
    }

    fn shares(&self, rank: Rank, missing: &[Rank]) -> Result<(Shares, f64)> {
        let lost: Vec<usize> =
            (0..self.members.len()).filter(|&at| missing.contains(&self.members[at])).collect();
        let recipes = self.weights.rebuild(&lost);
        let (mut shares, mut growth) = (Vec::new(), 0.0);
        for recipe in
            recipes.ok_or_else(|| Error::beyond_repair("the checksums cannot be solved"))?
        {
            let own = recipe.terms.iter().filter(|&&(from, _)| self.members[from] == rank);
            shares.extend(own.map(|&(_, factor)| (self.members[recipe.member], factor)));
            growth += recipe.terms.iter().map(|(_, factor)| factor.abs()).sum::<f64>();
        }
        Ok((shares, growth))
    }

    fn range(&self, step: &Step, slot: usize) -> Result<Range<usize>> {
        let len = step.local(&self.slots)?.len() / 2;
        Ok(slot * len..(slot + 1) * len)
    }

    /// Visits each element of x, r and p with its place in a slot and the factor that it has there.
    fn pair_up(
        &self,
        step: &Step,
        cg: &Cg,
        slot: usize,
        visit: impl Fn(&mut f64, &mut f64, f64),
    ) -> Result<()> {
        let range = self.range(step, slot)?;
        let (mut slots, inverse) =
            (step.local_mut(&self.slots)?, step.local(&cg.inverse_diagonal)?);
        let places = slots[range.clone()].chunks_mut(range.len() / 3);
        for ((vector, is_residual), saved) in
            [(&cg.x, false), (&cg.r, true), (&cg.p, false)].into_iter().zip(places)
        {
            for ((live, saved), &inverse) in
                step.local_mut(vector)?.iter_mut().zip(saved).zip(&*inverse)
            {
                let root = power_of_two(inverse.sqrt());
                visit(live, saved, if is_residual { root } else { root.recip() });
            }
        }
        Ok(())
    }
}
