//! The synchronisation of all ranks.
//!
//! It goes up a tree and down again. On the way, ranks learn how many batches to wait for. A count
//! travels only as high as the lowest subtree that has its target, so a rank's traffic grows with
//! its subtree's neighbours and not with the job.

use std::collections::BTreeMap;

use bytemuck::{cast_slice, pod_collect_to_vec};
use ftcore_proto::checkpoint::CheckpointDecision;
use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::{Rank, StepId};
use ftcore_proto::packet::PacketKind;
use ftcore_proto::rma::{Arithmetic, Number, Op, RegionId, combine};

use super::group::CollectiveName;
use super::step::Step;
use crate::collective::Tree;

/// Batches, by the number of their target.
type Counts = BTreeMap<u32, u32>;

/// One gsync, as it goes through this rank.
struct Fence<'a, T> {
    call: CollectiveName,
    signature: u64,
    counts: Counts,
    values: &'a mut [T],
    decision: CheckpointDecision,
}

/// # Synchronisation with all ranks
impl Step<'_> {
    /// Completes every rank's accesses. Those that were not flushed take effect here, in the order
    /// of their origins, so their result is the same in every run. Until then they wait in their
    /// target's memory. On [`Engine::Windows`](crate::Engine::Windows) they take effect at any time
    /// until here, and in any order.
    pub fn gsync(&mut self) -> Result<()> {
        self.fence::<u64>(CollectiveName::Gsync, &mut [], Op::Keep, None)
    }

    /// The gsync that ends the step, early, so that it doubles as the program's last one. Only
    /// local work may follow.
    ///
    /// In a free loop it completes this rank's accesses, and passes its boundary.
    pub fn close(&mut self) -> Result<()> {
        self.close_with::<u64>(&mut [], Op::Keep)
    }

    /// [`close`](Self::close), and an [`all_reduce`](Self::all_reduce) over all ranks in the same
    /// messages.
    pub fn close_with<T: Number>(&mut self, values: &mut [T], op: Op) -> Result<()> {
        if self.iteration.is_some() {
            if !values.is_empty() {
                self.fence(CollectiveName::Gsync, values, op, None)?;
            }
            return self.close_iteration();
        }
        self.close_step(values, op)
    }

    pub(super) fn close_step<T: Number>(&mut self, values: &mut [T], op: Op) -> Result<()> {
        if let Some((_, target)) = self.locks.first() {
            return Err(Error::program(format!("the step ends with a lock on rank {target} held")));
        }
        self.check_epochs_closed()?;
        self.fence(CollectiveName::Close, values, op, None)
    }

    /// Closes the step with no checkpoint, unless each of `counts` comes to 0 over all ranks.
    pub(crate) fn close_unless_busy(&mut self, counts: &mut [i64; 2]) -> Result<()> {
        self.close_step(counts, Op::Sum)?;
        if let Some(decision) = self.closed.as_mut().filter(|_| *counts != [0, 0]) {
            self.job.runtime.lock().state.put_off(std::mem::take(decision));
        }
        Ok(())
    }

    pub(super) fn check_epochs_closed(&self) -> Result<()> {
        if !self.started.is_empty() || !self.posted.is_empty() {
            return Err(Error::program("the step ends without the complete or wait that is due"));
        }
        Ok(())
    }

    pub(super) fn gsync_and_resize(&mut self, window: RegionId, bytes: usize) -> Result<()> {
        self.fence::<u64>(CollectiveName::Resize, &mut [], Op::Keep, Some((window, bytes)))
    }

    fn fence<T: Number>(
        &mut self,
        call: CollectiveName,
        values: &mut [T],
        op: Op,
        resize: Option<(RegionId, usize)>,
    ) -> Result<()> {
        self.check_open(call.name())?;
        let closing = matches!(call, CollectiveName::Close);
        let arithmetic = Arithmetic::of::<T>(op)?;
        let all = closing && std::mem::take(&mut self.job.loop_state().wants_checkpoint);
        let sent = self.job.data_path.get_mut().start_gsync(&self.job.runtime)?;
        let windows = match self.id {
            StepId::SETUP => self.job.runtime.lock().state.regions().signature(),
            _ => 0,
        };
        let requests = closing.then(|| self.job.runtime.lock().state.checkpoint_requests(all));
        self.before_waiting(closing)?;

        let window = resize.map_or(0, |(window, _)| window.0.into());
        let arguments = [windows, window, arithmetic.number.into(), op as u64, values.len() as u64];
        let mut fence = Fence {
            call,
            signature: call.signature(&arguments),
            counts: sent.iter().map(|&(target, batches)| (target.0, batches)).collect(),
            values,
            decision: requests.unwrap_or_default(),
        };
        if self.job.plan.program.is_carried() {
            let messages = self.job.runtime.lock().state.take_message_counts();
            fence.counts.extend(messages.into_iter().map(|(to, packets)| (to.0, packets)));
        }
        self.traverse(&mut fence, op)?;

        let batches = fence.counts.get(&self.rank().0).copied().unwrap_or(0);
        let awaited = self.job.awaited_in(call.name());
        self.job.runtime.wait(awaited, |state| state.end_epoch(batches, closing, resize))?;
        self.closed = closing.then_some(fence.decision);
        let targets: Vec<_> = sent.iter().map(|&(target, _)| target).collect();
        let resized = resize.map(|(window, _)| window);
        self.job.data_path.get_mut().finish_gsync(&self.job.runtime, awaited, &targets, resized)
    }

    fn traverse<T: Number>(&self, fence: &mut Fence<T>, op: Op) -> Result<()> {
        let tree = Tree { position: self.job.position_of(self.rank()), size: self.job.living() };
        for child in tree.children() {
            let (values, requests) = self.receive_from(fence, child.position)?;
            combine(op, fence.values, &values);
            fence.decision.merge(requests);
        }

        if let Some(parent) = tree.parent() {
            self.send_to(fence, parent, |target| !tree.span().contains(&target))?;
            let (values, decision) = self.receive_from(fence, parent)?;
            fence.values.copy_from_slice(&values);
            fence.decision = decision;
        } else if matches!(fence.call, CollectiveName::Close) {
            let next = self.next.filter(|_| self.id != StepId::REPAIR).unwrap_or_default();
            let requests = std::mem::take(&mut fence.decision);
            // A request that the process has by now counts for this boundary.
            self.job.runtime.lock().progress();
            fence.decision = self.job.runtime.call(|state| state.decide(requests, next))?;
        }
        tree.children().rev().try_for_each(|child| {
            self.send_to(fence, child.position, |target| child.span().contains(&target))
        })
    }

    /// Sends the values, and hands over the counts of some targets.
    fn send_to<T: Number>(
        &self,
        fence: &mut Fence<T>,
        to: usize,
        targets: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let mut body = cast_slice::<T, u8>(fence.values).to_vec();
        fence.counts.retain(|&target, &mut batches| {
            let leaves = targets(self.job.position_of(Rank(target)));
            if leaves {
                body.extend(cast_slice(&[target, batches]));
            }
            !leaves
        });
        self.send(self.job.rank_at(to), fence.signature, &body, &fence.decision.encode())
    }

    fn receive_from<T: Number>(
        &self,
        fence: &mut Fence<T>,
        from: usize,
    ) -> Result<(Vec<T>, CheckpointDecision)> {
        let message = self.receive(
            fence.call.name(),
            self.job.rank_at(from),
            PacketKind::COLLECTIVE,
            fence.signature,
        )?;
        let body = message.to_vec::<u8>();
        let (values, counts) = body.split_at(size_of_val(fence.values));
        for [target, batches] in pod_collect_to_vec::<u8, [u32; 2]>(counts) {
            let count = fence.counts.entry(target).or_default();
            *count = count.wrapping_add(batches);
        }
        Ok((pod_collect_to_vec(values), CheckpointDecision::decode(message.last().decision())))
    }
}
