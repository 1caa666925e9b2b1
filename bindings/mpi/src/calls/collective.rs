//! Collectives. Each reads its arguments, and gives the future that does its work.

use std::ffi::{c_int, c_void};

use ftcore::Rank;
use ftcore::messaging::{Collective, Comm, Memory};

use crate::data::Data;
use crate::host::*;
use crate::predefined::kernel_of;

/// Defines a collective and its non-blocking form. The body has its `Communicator`.
macro_rules! collectives {
    ($(fn $blocking:ident / $immediate:ident($($argument:ident: $type:ty),* $(,)?) |$on:ident| $body:block)*) => {$(calls! {
        carried fn $blocking($($argument: $type,)* comm: MPI_Comm) on comm, |layer| {
            let $on = layer.communicators.get(comm)?;
            layer.endpoint.block_on($body)
        }

        carried fn $immediate($($argument: $type,)* comm: MPI_Comm, request: *mut MPI_Request) on comm, |layer| {
            let $on = layer.communicators.get(comm)?;
            *request = layer.requests.add(comm, $crate::request::Operation::Collective(layer.endpoint.spawn($body)));
            Ok(())
        } => passing |tally, host| { tally.begins(request, host) }
    })*};
}
pub(super) use collectives;

pub type Parts = Vec<(Rank, Data)>;

/// This rank's part in a collective that has a root.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Root,
    /// With the root's position, on its side.
    Leaf(usize),
    /// On the root's side of an intercommunicator.
    Bystander,
}

fn role(comm: &Comm, root: c_int) -> Outcome<Role> {
    match (&comm.remote, root as usize) {
        (Some(_), _) if root == ROOT => Ok(Role::Root),
        (Some(_), _) if root == PROC_NULL => Ok(Role::Bystander),
        (None, root) if root == comm.position => Ok(Role::Root),
        (_, root) => require(root < comm.peers().len(), ERR_ROOT).map(|()| Role::Leaf(root)),
    }
}

/// A buffer with an equal block for each of `count` ranks.
pub unsafe fn blocks(
    buffer: *const c_void,
    each: c_int,
    datatype: MPI_Datatype,
    count: usize,
) -> Outcome<Vec<Data>> {
    // SAFETY: the caller's promise.
    let first = unsafe { Data::new(buffer, each, datatype) }?;
    Ok((0..count).map(|index| first.block(index)).collect())
}

/// The same with a count and a displacement for each.
pub unsafe fn varied(
    buffer: *const c_void,
    [counts, starts]: [*const c_int; 2],
    datatype: MPI_Datatype,
    count: usize,
) -> Outcome<Vec<Data>> {
    // SAFETY: the caller's promise.
    let (counts, starts) = unsafe { (array(counts, count), array(starts, count)) };
    // SAFETY: as above. The longest part has the type checked.
    let all = unsafe { Data::new(buffer, counts.iter().copied().max().unwrap_or(0), datatype) }?;
    counts
        .iter()
        .zip(starts)
        .map(|(&count, &start)| Ok(all.part(start as isize, count_of(count)?)))
        .collect()
}

/// The same with a type for each, and displacements in bytes.
pub unsafe fn typed(
    buffer: *const c_void,
    counts: &[c_int],
    starts: impl Iterator<Item = isize>,
    types: *const MPI_Datatype,
) -> Outcome<Vec<Data>> {
    // SAFETY: the caller's promise.
    unsafe {
        let parts = counts.iter().zip(starts).zip(array(types, counts.len()));
        parts
            .map(|((&count, start), &datatype)| {
                Data::new(buffer.wrapping_byte_offset(start), count, datatype)
            })
            .collect()
    }
}

pub async fn exchange(call: Collective, sends: Parts, receives: Parts) -> Outcome {
    require(call.exchange(sends, receives).await, ERR_TRUNCATE)
}

/// Each block with its peer. Ranks begin with different ones, so that none is everybody's first.
fn by_peer(comm: &Comm, blocks: Vec<Data>) -> Parts {
    let mut parts: Parts = comm.peers().iter().copied().zip(blocks).collect();
    let first = (comm.position + 1) % parts.len();
    parts.rotate_left(first);
    parts
}

/// The root's parts and this rank's own of a gather or a scatter. `None` is `MPI_IN_PLACE`.
fn rooted(
    comm: &Comm,
    root: c_int,
    all: impl FnOnce(usize) -> Outcome<Vec<Data>>,
    own: impl FnOnce() -> Outcome<Option<Data>>,
) -> Outcome<[Parts; 2]> {
    let me = comm.endpoint.rank();
    Ok(match role(comm, root)? {
        Role::Bystander => [Vec::new(), Vec::new()],
        Role::Leaf(root) => {
            [Vec::new(), Vec::from_iter(own()?.map(|own| (comm.peers()[root], own)))]
        }
        Role::Root => {
            let own = if comm.remote.is_none() { own()? } else { None };
            let mut all = by_peer(comm, all(comm.peers().len())?);
            all.retain(|&(rank, _)| rank != me || own.is_some());
            [all, Vec::from_iter(own.map(|own| (me, own)))]
        }
    })
}

unsafe fn unless_in_place(
    buffer: *const c_void,
    count: c_int,
    datatype: MPI_Datatype,
) -> Outcome<Option<Data>> {
    // SAFETY: the caller's promise.
    (!is_in_place(buffer)).then(|| unsafe { Data::new(buffer, count, datatype) }).transpose()
}

async fn all_gather(call: Collective, own: Option<Data>, blocks: Vec<Data>) -> Outcome {
    /// Among more ranks than this, short parts go round in a logarithmic number of messages.
    const MANY: (usize, usize) = (8, 64 << 10);
    let (comm, is_in_place) = (&call.comm, own.is_none());
    let own = own.or_else(|| blocks.get(comm.position).cloned()).ok_or(ERR_ARG)?;
    if comm.remote.is_none()
        && blocks.len() > MANY.0
        && blocks.iter().map(Data::size).sum::<usize>() < MANY.1
    {
        let parts = call.all_gather(own.packed().into_owned()).await;
        return blocks
            .into_iter()
            .zip(parts)
            .try_for_each(|(mut block, part)| put(&mut block, &part));
    }
    let mut receives = by_peer(comm, blocks);
    receives.retain(|&(rank, _)| !is_in_place || rank != comm.endpoint.rank());
    let sends = receives.iter().map(|&(rank, _)| (rank, own.clone())).collect();
    exchange(call, sends, receives).await
}

/// With no `sends`, each block is replaced in place.
fn all_to_all(
    comm: &Comm,
    sends: Option<Vec<Data>>,
    receives: Vec<Data>,
) -> impl Future<Output = Outcome> + use<> {
    let sends = by_peer(comm, sends.unwrap_or_else(|| receives.clone()));
    let mut receives = by_peer(comm, receives);
    receives.reverse();
    exchange(comm.collective(), sends, receives)
}

fn put(data: &mut Data, bytes: &[u8]) -> Outcome {
    require(bytes.len() <= data.size(), ERR_TRUNCATE).map(|()| data.unpack(bytes))
}

/// What a reduction starts from, and where its result goes.
struct Reduction {
    own: Data,
    result: Data,
    op: MPI_Op,
}

impl Reduction {
    unsafe fn new(
        [sendbuf, recvbuf]: [*const c_void; 2],
        count: c_int,
        datatype: MPI_Datatype,
        op: MPI_Op,
    ) -> Outcome<Self> {
        require(op != OP_NULL && op != REPLACE && op != NO_OP, ERR_OP)?;
        if datatype != DATATYPE_NULL {
            kernel_of(op, datatype)?;
        }
        let source = if is_in_place(sendbuf) { recvbuf } else { sendbuf };
        // SAFETY: the caller's promise.
        unsafe {
            Ok(Self {
                own: Data::new(source, count, datatype)?,
                result: Data::new(recvbuf, count, datatype)?,
                op,
            })
        }
    }

    fn values(&self) -> Vec<u8> {
        self.own.packed().into_owned()
    }

    fn combine(&self) -> impl FnMut(&[u8], &mut [u8]) {
        |left, right| self.own.reduce(self.op, left, right)
    }

    async fn at_root(mut self, call: Collective, role: Role) -> Outcome {
        let comm = &call.comm;
        let takes_part = comm.remote.is_none() || matches!(role, Role::Leaf(_));
        let sum = if takes_part { call.reduce(self.values(), self.combine()).await } else { None };
        match (role, sum) {
            (Role::Root, Some(sum)) => put(&mut self.result, &sum)?,
            (Role::Root, None) => {
                require(call.receive_into(comm.peers()[0], &mut self.result).await, ERR_TRUNCATE)?
            }
            (Role::Leaf(root), Some(sum)) => call.send(comm.peers()[root], &sum).await,
            _ => {}
        }
        Ok(())
    }

    async fn at_all(mut self, call: Collective) -> Outcome {
        let sum = match call.comm.remote {
            None => call.all_reduce(self.values(), self.combine()).await,
            Some(_) => {
                call.swap_sides(
                    call.reduce(self.values(), self.combine()).await.unwrap_or_default(),
                )
                .await
            }
        };
        put(&mut self.result, &sum)
    }

    /// Each member gets so many elements of the result.
    async fn scattered(mut self, call: Collective, counts: Vec<usize>) -> Outcome {
        let comm = &call.comm;
        (self.own.count, self.result.count) = (counts.iter().sum(), counts[comm.position]);
        let Some(mut sum) = call.reduce(self.values(), self.combine()).await else {
            return require(
                call.receive_into(comm.members[0], &mut self.result).await,
                ERR_TRUNCATE,
            );
        };
        if let Some(remote) = &comm.remote {
            sum = call.swap(remote[0], &sum, remote[0]).await;
        }
        let (size, mut rest) = (self.own.part(0, 1).size(), &sum[..]);
        for (position, count) in counts.into_iter().enumerate() {
            let (part, later) = rest.split_at_checked(count * size).ok_or(ERR_COUNT)?;
            match position {
                0 => put(&mut self.result, part)?,
                _ => call.send(comm.members[position], part).await,
            }
            rest = later;
        }
        Ok(())
    }

    async fn scan(mut self, call: Collective, is_inclusive: bool) -> Outcome {
        let before = call.exclusive_scan(self.values(), self.combine()).await;
        if !is_inclusive {
            return before.map_or(Ok(()), |before| put(&mut self.result, &before));
        }
        let mut sum = self.values();
        before.inspect(|before| self.own.reduce(self.op, before, &mut sum));
        put(&mut self.result, &sum)
    }
}

pub async fn barrier(call: Collective) -> Outcome {
    call.barrier().await;
    if call.comm.remote.is_some() {
        call.swap_sides(Vec::new()).await;
    }
    Ok(())
}

async fn broadcast(call: Collective, role: Role, mut data: Data) -> Outcome {
    let comm = &call.comm;
    let fits = match (role, &comm.remote) {
        (Role::Bystander, _) => true,
        (Role::Root, None) => call.broadcast(comm.position, &mut data).await,
        (Role::Leaf(root), None) => call.broadcast(root, &mut data).await,
        (Role::Root, Some(remote)) => {
            call.send(remote[0], &data.packed()).await;
            true
        }
        (Role::Leaf(root), Some(remote)) => {
            (comm.position > 0 || call.receive_into(remote[root], &mut data).await)
                & call.broadcast(0, &mut data).await
        }
    };
    require(fits, ERR_TRUNCATE)
}

collectives! {
    fn MPI_Barrier / MPI_Ibarrier() |on| { barrier(on.comm.collective()) }

    fn MPI_Bcast / MPI_Ibcast(buffer: *mut c_void, count: c_int, datatype: MPI_Datatype, root: c_int) |on| {
        let role = role(&on.comm, root)?;
        let data = if role == Role::Bystander { Data::nothing() } else { Data::new(buffer, count, datatype)? };
        broadcast(on.comm.collective(), role, data)
    }

    fn MPI_Gather / MPI_Igather(
        sendbuf: *const c_void, sendcount: c_int, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcount: c_int, recvtype: MPI_Datatype, root: c_int,
    ) |on| {
        let all = |ranks| blocks(recvbuf, recvcount, recvtype, ranks);
        let [all, own] = rooted(&on.comm, root, all, || unless_in_place(sendbuf, sendcount, sendtype))?;
        exchange(on.comm.collective(), own, all)
    }

    fn MPI_Gatherv / MPI_Igatherv(
        sendbuf: *const c_void, sendcount: c_int, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcounts: *const c_int, displs: *const c_int, recvtype: MPI_Datatype, root: c_int,
    ) |on| {
        let all = |ranks| varied(recvbuf, [recvcounts, displs], recvtype, ranks);
        let [all, own] = rooted(&on.comm, root, all, || unless_in_place(sendbuf, sendcount, sendtype))?;
        exchange(on.comm.collective(), own, all)
    }

    fn MPI_Scatter / MPI_Iscatter(
        sendbuf: *const c_void, sendcount: c_int, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcount: c_int, recvtype: MPI_Datatype, root: c_int,
    ) |on| {
        let all = |ranks| blocks(sendbuf, sendcount, sendtype, ranks);
        let [all, own] = rooted(&on.comm, root, all, || unless_in_place(recvbuf, recvcount, recvtype))?;
        exchange(on.comm.collective(), all, own)
    }

    fn MPI_Scatterv / MPI_Iscatterv(
        sendbuf: *const c_void, sendcounts: *const c_int, displs: *const c_int, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcount: c_int, recvtype: MPI_Datatype, root: c_int,
    ) |on| {
        let all = |ranks| varied(sendbuf, [sendcounts, displs], sendtype, ranks);
        let [all, own] = rooted(&on.comm, root, all, || unless_in_place(recvbuf, recvcount, recvtype))?;
        exchange(on.comm.collective(), all, own)
    }

    fn MPI_Allgather / MPI_Iallgather(
        sendbuf: *const c_void, sendcount: c_int, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcount: c_int, recvtype: MPI_Datatype,
    ) |on| {
        let all = blocks(recvbuf, recvcount, recvtype, on.comm.peers().len())?;
        all_gather(on.comm.collective(), unless_in_place(sendbuf, sendcount, sendtype)?, all)
    }

    fn MPI_Allgatherv / MPI_Iallgatherv(
        sendbuf: *const c_void, sendcount: c_int, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcounts: *const c_int, displs: *const c_int, recvtype: MPI_Datatype,
    ) |on| {
        let all = varied(recvbuf, [recvcounts, displs], recvtype, on.comm.peers().len())?;
        all_gather(on.comm.collective(), unless_in_place(sendbuf, sendcount, sendtype)?, all)
    }

    fn MPI_Alltoall / MPI_Ialltoall(
        sendbuf: *const c_void, sendcount: c_int, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcount: c_int, recvtype: MPI_Datatype,
    ) |on| {
        let ranks = on.comm.peers().len();
        let sends = (!is_in_place(sendbuf)).then(|| blocks(sendbuf, sendcount, sendtype, ranks)).transpose()?;
        all_to_all(&on.comm, sends, blocks(recvbuf, recvcount, recvtype, ranks)?)
    }

    fn MPI_Alltoallv / MPI_Ialltoallv(
        sendbuf: *const c_void, sendcounts: *const c_int, sdispls: *const c_int, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcounts: *const c_int, rdispls: *const c_int, recvtype: MPI_Datatype,
    ) |on| {
        let ranks = on.comm.peers().len();
        let sends = (!is_in_place(sendbuf)).then(|| varied(sendbuf, [sendcounts, sdispls], sendtype, ranks)).transpose()?;
        all_to_all(&on.comm, sends, varied(recvbuf, [recvcounts, rdispls], recvtype, ranks)?)
    }

    fn MPI_Alltoallw / MPI_Ialltoallw(
        sendbuf: *const c_void, sendcounts: *const c_int, sdispls: *const c_int, sendtypes: *const MPI_Datatype,
        recvbuf: *mut c_void, recvcounts: *const c_int, rdispls: *const c_int, recvtypes: *const MPI_Datatype,
    ) |on| {
        let ranks = on.comm.peers().len();
        let parts = |buffer, counts, starts, types| {
            typed(buffer, array(counts, ranks), array::<c_int>(starts, ranks).iter().map(|&start| start as isize), types)
        };
        let sends = (!is_in_place(sendbuf)).then(|| parts(sendbuf, sendcounts, sdispls, sendtypes)).transpose()?;
        all_to_all(&on.comm, sends, parts(recvbuf, recvcounts, rdispls, recvtypes)?)
    }

    fn MPI_Reduce / MPI_Ireduce(
        sendbuf: *const c_void, recvbuf: *mut c_void, count: c_int, datatype: MPI_Datatype, op: MPI_Op, root: c_int,
    ) |on| {
        let role = role(&on.comm, root)?;
        Reduction::new([sendbuf, recvbuf], count, datatype, op)?.at_root(on.comm.collective(), role)
    }

    fn MPI_Allreduce / MPI_Iallreduce(
        sendbuf: *const c_void, recvbuf: *mut c_void, count: c_int, datatype: MPI_Datatype, op: MPI_Op,
    ) |on| {
        Reduction::new([sendbuf, recvbuf], count, datatype, op)?.at_all(on.comm.collective())
    }

    fn MPI_Reduce_scatter / MPI_Ireduce_scatter(
        sendbuf: *const c_void, recvbuf: *mut c_void, counts: *const c_int, datatype: MPI_Datatype, op: MPI_Op,
    ) |on| {
        let counts = array(counts, on.comm.members.len()).iter().copied();
        let (most, counts) = (counts.clone().max().unwrap_or(0), counts.map(count_of).collect::<Outcome<_>>()?);
        Reduction::new([sendbuf, recvbuf], most, datatype, op)?.scattered(on.comm.collective(), counts)
    }

    fn MPI_Reduce_scatter_block / MPI_Ireduce_scatter_block(
        sendbuf: *const c_void, recvbuf: *mut c_void, count: c_int, datatype: MPI_Datatype, op: MPI_Op,
    ) |on| {
        let counts = vec![count_of(count)?; on.comm.members.len()];
        Reduction::new([sendbuf, recvbuf], count, datatype, op)?.scattered(on.comm.collective(), counts)
    }

    fn MPI_Scan / MPI_Iscan(
        sendbuf: *const c_void, recvbuf: *mut c_void, count: c_int, datatype: MPI_Datatype, op: MPI_Op,
    ) |on| {
        Reduction::new([sendbuf, recvbuf], count, datatype, op)?.scan(on.intra()?.collective(), true)
    }

    fn MPI_Exscan / MPI_Iexscan(
        sendbuf: *const c_void, recvbuf: *mut c_void, count: c_int, datatype: MPI_Datatype, op: MPI_Op,
    ) |on| {
        Reduction::new([sendbuf, recvbuf], count, datatype, op)?.scan(on.intra()?.collective(), false)
    }
}
