//! Collectives over a group.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::future::pending;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::Rank;
use ftcore_proto::packet::PacketKind;
use ftcore_proto::rma::{Arithmetic, Message, Op, Scalar};

use super::group::{CollectiveName, Group, QUIET};
use super::step::Step;
use crate::collective::{Collective, Link, Tree, wrapping_sum};

/// The messages of one call, each with its signature. Positions count from the root.
///
/// A receive blocks, so a future over this link is pending only if the call has failed.
struct Signed<'a> {
    step: &'a Step<'a>,
    call: CollectiveName,
    signature: u64,
    /// `None` for all ranks.
    members: Option<Cow<'a, [Rank]>>,
    root: usize,
    tree: Tree,
    error: OnceCell<Error>,
}

impl Signed<'_> {
    fn rank_at(&self, position: usize) -> Rank {
        let index = wrapping_sum(position, self.root, self.tree.size);
        self.members.as_ref().map_or(Rank::new(index), |members| members[index])
    }

    /// Does nothing once the call has failed.
    fn attempt<T>(&self, work: impl FnOnce() -> Result<T>) -> Option<T> {
        if self.error.get().is_some() {
            return None;
        }
        work().map_err(|error| self.error.get_or_init(|| error)).ok()
    }

    async fn message(&self, from: usize) -> Message {
        let (call, from) = (self.call.name(), self.rank_at(from));
        match self.attempt(|| self.step.receive(call, from, PacketKind::COLLECTIVE, self.signature))
        {
            Some(message) => message,
            None => pending().await,
        }
    }
}

impl Link for Signed<'_> {
    fn position(&self) -> usize {
        self.tree.position
    }

    fn size(&self) -> usize {
        self.tree.size
    }

    fn send(&self, to: usize, bytes: &[u8]) {
        let is_mutual = matches!(
            self.call,
            CollectiveName::Barrier | CollectiveName::AllGather | CollectiveName::AllReduce
        );
        let is_quiet = is_mutual && to != 0 && Some(to) != self.tree.parent();
        let signature = if is_quiet { self.signature | QUIET } else { self.signature };
        self.attempt(|| self.step.send(self.rank_at(to), signature, bytes, &[]));
    }

    async fn receive(&self, from: usize, room: &mut [u8]) -> usize {
        let message = self.message(from).await;
        assert!(message.byte_count() <= room.len(), "a signature has the call's length");
        message.copy_to(&mut room[..message.byte_count()]);
        message.byte_count()
    }

    async fn receive_whole<T: Pod>(&self, from: usize) -> Vec<T> {
        self.message(from).await.to_vec()
    }
}

impl<'a> Collective<Signed<'a>> {
    fn run(mut self, algorithm: impl AsyncFnOnce(&Self)) -> Result<()> {
        let outcome = pin!(algorithm(&self)).poll(&mut Context::from_waker(Waker::noop()));
        if let Some(error) = self.link.error.take() {
            return Err(error);
        }
        assert_eq!(outcome, Poll::Ready(()), "only an error leaves a call pending");
        Ok(())
    }
}

/// # Collectives
///
/// Only the group's members call one, and all in the same order. None completes an access.
/// Reductions combine in an order that depends on the group alone.
impl Step<'_> {
    fn collective<'a>(
        &'a mut self,
        call: CollectiveName,
        group: &'a Group,
        root: Option<Rank>,
        arguments: [usize; 3],
    ) -> Result<Collective<Signed<'a>>> {
        let kept = match self.holes() {
            [] => group.0.as_deref().map(Cow::Borrowed),
            _ => Some(self.members(call.name(), group)?.into()),
        };
        let members = kept.as_deref();
        members
            .unwrap_or_default()
            .iter()
            .try_for_each(|&rank| self.check_peer(call.name(), rank))?;
        self.check_open(call.name())?;
        let size = members.map_or(self.job.plan.app_ranks(), <[Rank]>::len);
        let index_of = |rank: Rank| {
            let index =
                members.map_or(Some(rank.index()), |all| all.iter().position(|&r| r == rank));
            let why = || {
                Error::program(format!("rank {rank} is not in the group of this {}", call.name()))
            };
            index.filter(|&index| index < size).ok_or_else(why)
        };
        let own: usize = index_of(self.rank())?;
        let root: usize = root.map_or(Ok(0), index_of)?;
        self.before_waiting(false)?;
        let [a, b, c] = arguments;
        let signature = call.signature(&[size, root, a, b, c].map(|word| word as u64));
        let tree = Tree { position: wrapping_sum(own, size - root, size), size };
        let error = OnceCell::new();
        Ok(Collective::new(Signed {
            step: self,
            call,
            signature,
            members: kept,
            root,
            tree,
            error,
        }))
    }

    /// Gives each hole of a group an empty part, if there are parts.
    fn with_holes<T>(&self, group: &Group, parts: Vec<Vec<T>>) -> Vec<Vec<T>> {
        if self.holes().is_empty() || parts.is_empty() {
            return parts;
        }
        let mut parts = parts.into_iter();
        self.listed(group)
            .map(
                |rank| {
                    if self.job.is_hole(rank) {
                        Vec::new()
                    } else {
                        parts.next().unwrap_or_default()
                    }
                },
            )
            .collect()
    }

    /// Waits until every member has called it.
    pub fn barrier(&mut self, group: &Group) -> Result<()> {
        // An all-reduce begins as a gsync does, so ranks that mix the two up are told so.
        let nothing = Arithmetic::of::<u8>(Op::Keep)?.kernel();
        self.collective(CollectiveName::Barrier, group, None, [0; 3])?
            .run(async |call| call.all_reduce_in_tree_order(None, &mut [], &nothing).await)
    }

    /// Copies the root's `data` to every member's.
    ///
    /// ```
    /// # use ftcore::{Group, Options, Rank, sim::Sim};
    /// let report = Sim::new(Options::new(3)).run(|job| {
    ///     job.steps(1, |step| {
    ///         let mut size = [if step.rank().index() == 2 { 64_u32 } else { 0 }];
    ///         step.broadcast(&Group::all(), Rank::new(2), &mut size)?;
    ///         step.result(&format!("rank {}", step.rank()), size[0]);
    ///         Ok(())
    ///     })
    /// });
    /// assert_eq!(report.result["rank 0"], 64);
    /// ```
    pub fn broadcast<T: Pod>(&mut self, group: &Group, root: Rank, data: &mut [T]) -> Result<()> {
        if self.meets_hole("broadcast", root)? {
            return Ok(());
        }
        let (is_root, arguments) = (root == self.rank(), [size_of::<T>(), data.len(), 0]);
        self.collective(CollectiveName::Broadcast, group, Some(root), arguments)?.run(
            async |call| {
                if is_root {
                    call.broadcast(cast_slice(data)).await;
                } else {
                    call.receive_broadcast(0, cast_slice_mut(data)).await;
                }
            },
        )
    }

    /// At the root, every member's `data`, of any lengths, in the group's order. Elsewhere nothing.
    pub fn gather<T: Pod>(&mut self, group: &Group, root: Rank, data: &[T]) -> Result<Vec<Vec<T>>> {
        if self.meets_hole("gather", root)? {
            return Ok(Vec::new());
        }
        let (call, own) = (
            self.collective(CollectiveName::Gather, group, Some(root), [size_of::<T>(), 0, 0])?,
            cast_slice(data),
        );
        if call.link.position() != 0 {
            call.run(async |call| call.send_to_gather(0, own, None).await)?;
            return Ok(Vec::new());
        }
        let (mut parts, first) = (vec![Vec::new(); call.link.size()], call.link.root);
        call.run(async |call| call.gather(Some(own), &mut parts, None).await)?;
        parts.rotate_right(first);
        Ok(self.with_holes(group, parts))
    }

    /// Every member's `data`, of any lengths, in the group's order.
    ///
    /// ```
    /// # use ftcore::{Group, Options, sim::Sim};
    /// let report = Sim::new(Options::new(3)).run(|job| {
    ///     job.steps(1, |step| {
    ///         let rank = step.rank().index();
    ///         let parts = step.all_gather(&Group::all(), &vec![rank; rank])?;
    ///         step.result("parts", parts);
    ///         Ok(())
    ///     })
    /// });
    /// assert_eq!(report.result["parts"].to_string(), "[[],[1],[2,2]]");
    /// ```
    pub fn all_gather<T: Pod>(&mut self, group: &Group, data: &[T]) -> Result<Vec<Vec<T>>> {
        let call =
            self.collective(CollectiveName::AllGather, group, None, [size_of::<T>(), 0, 0])?;
        let mut parts = vec![Vec::new(); call.link.size()];
        call.run(async |call| call.all_gather_into(Some(cast_slice(data)), &mut parts).await)?;
        Ok(self.with_holes(group, parts))
    }

    /// Sends `parts[i]` to member `i`, and returns what each member sent this rank.
    ///
    /// ```
    /// # use ftcore::{Group, Options, sim::Sim};
    /// let report = Sim::new(Options::new(2)).run(|job| {
    ///     job.steps(1, |step| {
    ///         let rank = step.rank().index();
    ///         let received = step.all_to_all(&Group::all(), &[vec![rank], vec![10 + rank]])?;
    ///         step.result(&format!("rank {rank}"), received);
    ///         Ok(())
    ///     })
    /// });
    /// assert_eq!(report.result["rank 1"].to_string(), "[[10],[11]]");
    /// ```
    pub fn all_to_all<T: Pod>(&mut self, group: &Group, parts: &[Vec<T>]) -> Result<Vec<Vec<T>>> {
        let size = self.listed(group).count();
        if parts.len() != size {
            return Err(Error::program(format!(
                "all_to_all has {} parts for {size} ranks",
                parts.len()
            )));
        }
        let living = self.listed(group).zip(parts).filter(|&(rank, _)| !self.job.is_hole(rank));
        let parts: Vec<&Vec<T>> = living.map(|(_, part)| part).collect();
        let sends = |index: usize| cast_slice(parts[index]).into();
        let mut received = vec![Vec::new(); parts.len()];
        self.collective(CollectiveName::AllToAll, group, None, [size_of::<T>(), 0, 0])?
            .run(async |call| call.all_to_all(Some(sends), &mut received, None).await)?;
        Ok(self.with_holes(group, received))
    }

    /// Combines every member's `values` into the root's. The others' are left as they were.
    pub fn reduce<T: Scalar>(
        &mut self,
        group: &Group,
        root: Rank,
        values: &mut [T],
        op: Op,
    ) -> Result<()> {
        if self.meets_hole("reduce", root)? {
            return Ok(());
        }
        let (is_root, arithmetic) = (root == self.rank(), Arithmetic::of::<T>(op)?);
        let arguments = [arithmetic.number.into(), op as usize, values.len()];
        let bytes = cast_slice_mut(values);
        let (own, out) = if is_root { (None, bytes) } else { (Some(&*bytes), &mut [][..]) };
        self.collective(CollectiveName::Reduce, group, Some(root), arguments)?
            .run(async |call| call.reduce(0, own, out, &arithmetic.kernel()).await)
    }

    /// Combines every member's `values`, and gives all of them the same bits.
    ///
    /// ```
    /// # use ftcore::{Group, Op, Options, Rank, sim::Sim};
    /// let report = Sim::new(Options::new(4)).run(|job| {
    ///     job.steps(1, |step| {
    ///         let rank = step.rank().index();
    ///         let row = Group::new([rank / 2 * 2, rank / 2 * 2 + 1].map(Rank::new));
    ///         let mut sum = [rank as u32];
    ///         step.all_reduce(&row, &mut sum, Op::Sum)?;
    ///         step.result(&format!("row {}", rank / 2), sum[0]);
    ///         Ok(())
    ///     })
    /// });
    /// assert_eq!(report.result["row 0"], 1);
    /// assert_eq!(report.result["row 1"], 5);
    /// ```
    pub fn all_reduce<T: Scalar>(&mut self, group: &Group, values: &mut [T], op: Op) -> Result<()> {
        let arithmetic = Arithmetic::of::<T>(op)?;
        let arguments = [arithmetic.number.into(), op as usize, values.len()];
        self.collective(CollectiveName::AllReduce, group, None, arguments)?.run(async |call| {
            call.all_reduce_in_tree_order(None, cast_slice_mut(values), &arithmetic.kernel()).await
        })
    }
}
