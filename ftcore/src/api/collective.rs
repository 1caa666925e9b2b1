//! Collectives over a group.

use std::borrow::Cow;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use ftcore_proto::error::{Error, Result};
use ftcore_proto::ids::Rank;
use ftcore_proto::packet::PacketKind;
use ftcore_proto::rma::{Arithmetic, Message, Op, Scalar, combine};

use super::group::{Call, Group, Tree};
use super::step::Step;

/// One collective call, as this rank sees it. Positions count from the root.
struct Exchange<'a> {
    step: &'a Step<'a>,
    call: Call,
    signature: u64,
    /// `None` for all ranks.
    members: Option<Cow<'a, [Rank]>>,
    root: usize,
    tree: Tree,
}

impl Exchange<'_> {
    fn rank_at(&self, position: usize) -> Rank {
        let index = (position + self.root) % self.tree.size;
        self.members.as_ref().map_or(Rank::new(index), |members| members[index])
    }

    fn send<T: Pod>(&self, to: usize, data: &[T]) -> Result<()> {
        self.step.send(self.rank_at(to), self.signature, cast_slice(data), &[])
    }

    fn receive(&self, from: usize) -> Result<Message> {
        self.step.receive(
            self.call.name(),
            self.rank_at(from),
            PacketKind::COLLECTIVE,
            self.signature,
        )
    }

    fn reduce<T: Scalar>(&self, values: &mut [T], op: Op) -> Result<()> {
        for child in self.tree.children() {
            combine(op, values, &self.receive(child.position)?.to_vec());
        }
        self.tree.parent().map_or(Ok(()), |parent| self.send(parent, values))
    }

    fn broadcast<T: Pod>(&self, data: &mut [T]) -> Result<()> {
        if let Some(parent) = self.tree.parent() {
            self.receive(parent)?.copy_to(cast_slice_mut(data));
        }
        self.tree.children().rev().try_for_each(|child| self.send(child.position, data))
    }

    /// Every member's data, in the group's order, at the root.
    fn gather<T: Pod>(&self, data: &[T]) -> Result<Vec<Vec<T>>> {
        if self.tree.position != 0 {
            return self.send(0, data).map(|()| Vec::new());
        }
        let others = (1..self.tree.size).map(|from| Ok(self.receive(from)?.to_vec()));
        let mut all = [Ok(data.to_vec())].into_iter().chain(others).collect::<Result<Vec<_>>>()?;
        all.rotate_right(self.root);
        Ok(all)
    }
}

/// # Collectives
///
/// Only the group's members call one, and all in the same order. None completes an access.
/// Reductions combine in an order that depends on the group alone.
impl Step<'_> {
    fn exchange<'a>(
        &'a mut self,
        call: Call,
        group: &'a Group,
        root: Option<Rank>,
        arguments: [usize; 3],
    ) -> Result<Exchange<'a>> {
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
        let tree = Tree { position: (own + size - root) % size, size };
        Ok(Exchange { step: self, call, signature, members: kept, root, tree })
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
        let exchange = self.exchange(Call::Barrier, group, None, [0; 3])?;
        exchange.reduce::<u64>(&mut [], Op::Keep)?;
        exchange.broadcast::<u64>(&mut [])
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
        self.exchange(Call::Broadcast, group, Some(root), [size_of::<T>(), data.len(), 0])?
            .broadcast(data)
    }

    /// At the root, every member's `data`, of any lengths, in the group's order. Elsewhere nothing.
    pub fn gather<T: Pod>(&mut self, group: &Group, root: Rank, data: &[T]) -> Result<Vec<Vec<T>>> {
        if self.meets_hole("gather", root)? {
            return Ok(Vec::new());
        }
        let parts =
            self.exchange(Call::Gather, group, Some(root), [size_of::<T>(), 0, 0])?.gather(data)?;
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
        let exchange = self.exchange(Call::AllGather, group, None, [size_of::<T>(), 0, 0])?;
        let parts = exchange.gather(data)?;
        let mut lengths: Vec<usize> = parts.iter().map(Vec::<T>::len).collect();
        lengths.resize(exchange.tree.size, 0);
        exchange.broadcast(&mut lengths)?;
        let mut joined = parts.concat();
        joined.resize(lengths.iter().sum(), T::zeroed());
        exchange.broadcast(&mut joined)?;
        let mut rest = joined.into_iter();
        let parts = lengths.into_iter().map(|len| rest.by_ref().take(len).collect()).collect();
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
        let exchange = self.exchange(Call::AllToAll, group, None, [size_of::<T>(), 0, 0])?;
        let Tree { position, size } = exchange.tree;
        (position + 1..size).chain(0..position).try_for_each(|to| exchange.send(to, parts[to]))?;
        let part = |from: usize| {
            if from == position {
                Ok(parts[from].clone())
            } else {
                Ok(exchange.receive(from)?.to_vec())
            }
        };
        let received = (0..size).map(part).collect::<Result<_>>()?;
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
        let is_root = root == self.rank();
        let exchange = self.exchange(Call::Reduce, group, Some(root), reduction(values, op)?)?;
        if is_root {
            exchange.reduce(values, op)
        } else {
            exchange.reduce(&mut values.to_vec(), op)
        }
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
        let exchange = self.exchange(Call::AllReduce, group, None, reduction(values, op)?)?;
        exchange.reduce(values, op)?;
        exchange.broadcast(values)
    }
}

fn reduction<T: Scalar>(values: &[T], op: Op) -> Result<[usize; 3]> {
    Ok([Arithmetic::of::<T>(op)?.number.into(), op as usize, values.len()])
}
