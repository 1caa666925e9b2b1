//! Collectives. Each checks its arguments, and runs one of the algorithms of `ftcore`'s `collective/`.
//! A call with a wrong argument does not count as one of its communicator's collectives.

use std::any::Any;
use std::ffi::{c_int, c_void};
use std::rc::Rc;

use ftcore::messaging::{Collective, Comm, Fit, Memory, Operator, Parts, Spawned, inside};

use crate::blocks::Blocks;
use crate::data::{Data, Hold, hold};
use crate::entry::{Dispatch, has_layer, in_turn, is_carrying, route};
use crate::host::*;
use crate::layer::Layer;
use crate::predefined::kernel_of;
use crate::reduction::Reduction;
use crate::request::{Done, Operation};

/// Defines a collective, and its non-blocking and persistent forms. The body has its `Communicator`, and
/// must have read its arguments before it first waits. After `keeps` are its arrays of types, with their lengths.
macro_rules! collectives {
    ($(fn $blocking:ident / $immediate:ident / $persistent:ident($($argument:ident: $type:ty),* $(,)?) |$on:ident|
        $(keeps [$($types:ident: $len:expr),*])? $body:block)*) => {$(calls! {
        carried fn $blocking + "_c"($($argument: $type,)* comm: MPI_Comm) on comm, |layer| {
            let $on = &*layer.communicators.get(comm)?;
            layer.endpoint.block_on(async move $body)
        }

        carried fn $immediate + "_c"($($argument: $type,)* comm: MPI_Comm, request: *mut MPI_Request) on comm, |layer| {
            let held = layer.communicators.get(comm)?;
            let spawned = layer.endpoint.spawn(async move {
                let $on = &*held;
                $body
            });
            *request = layer.requests.add(comm, $crate::calls::collective::started(spawned)?);
            Ok(())
        } => passing |tally, host| { tally.begins(request, host) }

        local fn $persistent + "_c"($($argument: $type,)* comm: MPI_Comm, _info: MPI_Info, request: *mut MPI_Request) on comm, |layer| {
            // Ranks may start such requests in different orders, so each has a context of its own.
            let parent = layer.communicators.get(comm)?;
            let held = std::rc::Rc::new($crate::communicator::Communicator { comm: parent.comm.duplicate(), ..(*parent).clone() });
            #[allow(unused_mut, reason = "a barrier has no arguments")]
            let mut kept = $crate::calls::collective::Kept::new(layer);
            $(kept.argument(&$argument);)*
            $(let $on = &*held; $(let $types = kept.array(array($types, $len));)*)?
            let start = move || {
                let (held, _) = (held.clone(), &kept);
                let spawned = layer.endpoint.spawn(async move {
                    let $on = &*held;
                    $body
                });
                $crate::request::Operation::Collective(spawned)
            };
            *request = layer.requests.add_persistent(comm, std::rc::Rc::new(start));
            Ok(())
        } => passing |tally, host| { tally.prepares(request, (0, PROC_NULL), host) }
    })*};
}
pub(super) use collectives;

/// The types of a persistent collective, which the program may free before the request.
pub struct Kept {
    holds: Vec<Rc<Hold>>,
    arrays: Vec<Vec<MPI_Datatype>>,
    _operator: Rc<()>,
}

impl Kept {
    pub fn new(layer: &Layer) -> Self {
        Self {
            holds: Vec::new(),
            arrays: Vec::new(),
            _operator: layer.requests.operator_users.clone(),
        }
    }

    pub fn argument(&mut self, argument: &dyn Any) {
        self.holds.extend(argument.downcast_ref().copied().map(hold));
    }

    /// Returns a copy that lasts as long as this.
    pub fn array(&mut self, types: &[MPI_Datatype]) -> *const MPI_Datatype {
        self.holds.extend(types.iter().copied().map(hold));
        self.arrays.push(types.into());
        self.arrays[self.arrays.len() - 1].as_ptr()
    }
}

/// The operation of a non-blocking collective, or the error in its arguments.
pub fn started(spawned: Spawned<Outcome>) -> Outcome<Operation> {
    match spawned.take() {
        None => Ok(Operation::Collective(spawned)),
        Some(Err(code)) if code != ERR_TRUNCATE => Err(code),
        Some(outcome) => Ok(Operation::Done(Done::of_outcome(outcome))),
    }
}

/// As in a receive, a message may be shorter than its buffer.
#[inline]
pub fn moved(call: &Collective) -> Outcome {
    require(call.fit() != Fit::Truncated, ERR_TRUNCATE)
}

/// A reduction of vectors whose lengths differ has no result.
#[inline]
fn reduced(call: &Collective) -> Outcome {
    require(call.fit() == Fit::Exact, ERR_TRUNCATE)
}

/// This rank's part in a collective that has a root.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Root,
    /// With the root's position in the call.
    Leaf(usize),
    /// On the root's side of an intercommunicator.
    Bystander,
}

#[inline]
fn role(comm: &Comm, root: c_int) -> Outcome<Role> {
    match (&comm.remote, root as usize) {
        (Some(_), _) if root == ROOT => Ok(Role::Root),
        (Some(_), _) if root == PROC_NULL => Ok(Role::Bystander),
        (None, root) if root == comm.position => Ok(Role::Root),
        (_, root) if root < comm.peers().len() => Ok(Role::Leaf(comm.position_of_peer(root))),
        _ => Err(ERR_ROOT),
    }
}

/// What `make` gives, or `None` for `MPI_IN_PLACE`.
#[inline]
fn unless_in_place<T>(
    buffer: *const c_void,
    make: impl FnOnce() -> Outcome<T>,
) -> Outcome<Option<T>> {
    (!is_in_place(buffer)).then(make).transpose()
}

/// Takes its turn among the communicator's collectives, and does nothing in it.
fn stand_by(comm: &Comm) -> Outcome {
    moved(&comm.collective())
}

#[inline]
pub async fn barrier(comm: &Comm) -> Outcome {
    let call = comm.collective();
    call.barrier().await;
    if comm.remote.is_some() {
        Box::pin(call.swap_sides(Vec::new())).await;
    }
    Ok(())
}

async fn broadcast(comm: &Comm, role: Role, mut data: Data) -> Outcome {
    let call = comm.collective();
    match (role, comm.remote.is_some()) {
        (Role::Bystander, _) => {}
        (Role::Root, false) => call.broadcast(&data.packed()).await,
        (Role::Root, true) => call.send(comm.position_of_peer(0), &data.packed()).await,
        (Role::Leaf(root), true) if comm.position == 0 => {
            let bytes = call.receive_whole(root).await;
            call.broadcast(&bytes).await;
            data.unpack(&bytes[..call.note(bytes.len(), data.size())]);
        }
        (Role::Leaf(root), is_inter) => {
            let root = if is_inter { 0 } else { root };
            if let Some(room) = data.in_place() {
                call.receive_broadcast(root, room).await;
            } else {
                let mut bytes = vec![0; data.size()];
                let len = call.receive_broadcast(root, &mut bytes).await;
                data.unpack(&bytes[..len]);
            }
        }
    }
    moved(&call)
}

/// `all` gives the root's blocks, and `own` this rank's unless that is in place. They are `are_equal` in
/// a call with no `v`.
async fn gather(
    comm: &Comm,
    (root, are_equal): (c_int, bool),
    all: impl FnOnce() -> Outcome<Blocks>,
    own: impl FnOnce() -> Outcome<Option<Data>>,
) -> Outcome {
    match role(comm, root)? {
        Role::Bystander => stand_by(comm),
        Role::Root => {
            let (own, mut all) = (if comm.remote.is_none() { own()? } else { None }, all()?);
            let (call, each) = (comm.collective(), all.each());
            call.gather(own.as_ref().map(Data::packed).as_deref(), &mut all, each).await;
            moved(&call)
        }
        Role::Leaf(root) => {
            let (own, call) = (own()?.ok_or(ERR_ARG)?, comm.collective());
            call.send_to_gather(root, &own.packed(), are_equal.then(|| own.size())).await;
            moved(&call)
        }
    }
}

/// The arguments are those of [`gather`].
async fn scatter(
    comm: &Comm,
    (root, are_equal): (c_int, bool),
    all: impl FnOnce() -> Outcome<Blocks>,
    own: impl FnOnce() -> Outcome<Option<Data>>,
) -> Outcome {
    match role(comm, root)? {
        Role::Bystander => stand_by(comm),
        Role::Root => {
            let (own, all) = (if comm.remote.is_none() { own()? } else { None }, all()?);
            let call = comm.collective();
            call.scatter(&all, all.each()).await;
            if let Some(own) = own {
                Blocks::Equal(own).put(0, &all.packed(comm.position), &call);
            }
            moved(&call)
        }
        Role::Leaf(root) => {
            let (mut own, call) = (Blocks::Equal(own()?.ok_or(ERR_ARG)?), comm.collective());
            let each = own.each().filter(|_| are_equal);
            call.receive_scatter(root, &mut own, each).await;
            moved(&call)
        }
    }
}

#[inline]
async fn all_gather(comm: &Comm, own: Option<Data>, mut all: Blocks) -> Outcome {
    require(own.is_some() || comm.remote.is_none(), ERR_ARG)?;
    let call = comm.collective();
    call.all_gather_into(own.as_ref().map(Data::packed).as_deref(), &mut all).await;
    moved(&call)
}

/// With no `sends`, each block is replaced in place.
#[inline]
async fn all_to_all(comm: &Comm, sends: Option<&Blocks>, receives: &mut Blocks) -> Outcome {
    let (call, each) = (comm.collective(), sends.unwrap_or(receives).each());
    call.all_to_all(sends.map(|sends| |index| sends.packed(index)), receives, each).await;
    moved(&call)
}

/// What one side of an intercommunicator comes to, on its first member. The others get no bytes.
async fn reduce_side(comm: &Comm, call: &Collective<'_>, reduction: &Reduction) -> Vec<u8> {
    let own = reduction.own.packed();
    let mut sum = vec![0; if comm.position == 0 { own.len() } else { 0 }];
    call.reduce(0, Some(&own), &mut sum, &reduction.op).await;
    sum
}

async fn reduce(comm: &Comm, role: Role, mut reduction: Reduction) -> Outcome {
    let (call, mut staged) = (comm.collective(), None);
    match (role, comm.remote.is_some()) {
        (Role::Bystander, _) => {}
        (Role::Root, false) => {
            let (own, out, op) = reduction.operands(&mut staged);
            call.reduce(comm.position, own, out, op).await;
            reduction.unstage(staged);
        }
        (Role::Leaf(root), false) => {
            call.reduce(root, Some(&reduction.own.packed()), &mut [], &reduction.op).await;
        }
        (Role::Root, true) => {
            Blocks::Equal(reduction.result).receive(0, comm.position_of_peer(0), &call).await;
        }
        (Role::Leaf(root), true) => {
            let sum = Box::pin(reduce_side(comm, &call, &reduction)).await;
            if comm.position == 0 {
                call.send(root, &sum).await;
            }
        }
    }
    reduced(&call)
}

#[inline]
async fn all_reduce(comm: &Comm, reduction: &mut Reduction) -> Outcome {
    let (call, mut staged) = (comm.collective(), None);
    if comm.remote.is_none() {
        let (own, out, op) = reduction.operands(&mut staged);
        call.all_reduce(own, out, op).await;
        reduction.unstage(staged);
    } else {
        let sum =
            Box::pin(async { call.swap_sides(reduce_side(comm, &call, reduction).await).await })
                .await;
        Blocks::Equal(reduction.result.clone()).put(0, &sum, &call);
    }
    reduced(&call)
}

/// Each member gets so many elements of the result.
async fn reduce_scatter(comm: &Comm, mut reduction: Reduction, counts: Vec<usize>) -> Outcome {
    (reduction.own.count, reduction.result.count) = (counts.iter().sum(), counts[comm.position]);
    let lens: Vec<usize> = counts.iter().map(|count| count * reduction.op.element_size()).collect();
    let call = comm.collective();
    if comm.remote.is_some() {
        let sum = reduce_side(comm, &call, &reduction).await;
        let sum = call.swap_sides(sum).await;
        if call.note(sum.len(), reduction.own.size()) == reduction.own.size() {
            let start: usize = lens[..comm.position].iter().sum();
            reduction.result.unpack(&sum[start..][..lens[comm.position]]);
        }
        return reduced(&call);
    }
    let Reduction { own, mut result, op } = reduction;
    let is_apart = !own.overlaps(&result);
    if let Some(out) = is_apart.then(|| result.in_place()).flatten() {
        call.reduce_scatter(&own.packed(), &lens, out, &op).await;
    } else {
        let mut out = vec![0; result.size()];
        call.reduce_scatter(&own.packed(), &lens, &mut out, &op).await;
        result.unpack(&out);
    }
    reduced(&call)
}

async fn scan(comm: &Comm, mut reduction: Reduction, is_inclusive: bool) -> Outcome {
    let (call, mut staged) = (comm.collective(), None);
    if is_inclusive || comm.position > 0 {
        let (own, out, op) = reduction.operands(&mut staged);
        call.scan(own, out, is_inclusive, op).await;
        reduction.unstage(staged);
    } else {
        // This rank has no result, and need not have a buffer for one.
        call.scan(None, &mut reduction.own.packed().into_owned(), false, &reduction.op).await;
    }
    reduced(&call)
}

// It needs no other rank, but must give what a reduction would. The host reports any wrong argument.
export!(MPI_Reduce_local(left: *const c_void, right: *mut c_void, count: c_int, datatype: MPI_Datatype, op: MPI_Op) -> c_int, |host| {
    let apply = || -> Outcome<Option<()>> {
        require(datatype != DATATYPE_NULL && !is_in_place(left) && !is_in_place(right), ERR_ARG)?;
        let Some(kernel) = kernel_of(op, datatype)? else { return Ok(None) };
        // SAFETY: by MPI's standard each buffer has `count` elements.
        let (left, mut right) = unsafe { (Data::new(left, count, datatype)?, Data::new(right, count, datatype)?) };
        let is_apart = !left.overlaps(&right);
        Ok(is_apart.then(|| right.in_place()).flatten().map(|right| kernel.onto_right(&left.packed(), right)))
    };
    let name = "MPI_Reduce_local";
    let is_carried = is_carrying() && has_layer() && !matches!(route(name), Dispatch::Host);
    if is_carried && in_turn(name, || inside(apply)) == Ok(Some(())) { 0 } else { host() }
});

collectives! {
    fn MPI_Barrier / MPI_Ibarrier / MPI_Barrier_init() |on| { barrier(&on.comm).await }

    fn MPI_Bcast / MPI_Ibcast / MPI_Bcast_init(buffer: *mut c_void, count: Count, datatype: MPI_Datatype, root: c_int) |on| {
        let role = role(&on.comm, root)?;
        let data = if role == Role::Bystander { Data::nothing() } else { Data::new(buffer, count, datatype)? };
        broadcast(&on.comm, role, data).await
    }

    fn MPI_Gather / MPI_Igather / MPI_Gather_init(
        sendbuf: *const c_void, sendcount: Count, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcount: Count, recvtype: MPI_Datatype, root: c_int,
    ) |on| {
        let own = || unless_in_place(sendbuf, || Data::new(sendbuf, sendcount, sendtype));
        gather(&on.comm, (root, true), || Blocks::equal(recvbuf, recvcount, recvtype), own).await
    }

    fn MPI_Gatherv / MPI_Igatherv / MPI_Gatherv_init(
        sendbuf: *const c_void, sendcount: Count, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcounts: *const Count, displs: *const Displacement, recvtype: MPI_Datatype, root: c_int,
    ) |on| {
        let all = || Blocks::varied(recvbuf, (recvcounts, displs), recvtype, on.comm.peers().len());
        let own = || unless_in_place(sendbuf, || Data::new(sendbuf, sendcount, sendtype));
        gather(&on.comm, (root, false), all, own).await
    }

    fn MPI_Scatter / MPI_Iscatter / MPI_Scatter_init(
        sendbuf: *const c_void, sendcount: Count, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcount: Count, recvtype: MPI_Datatype, root: c_int,
    ) |on| {
        let own = || unless_in_place(recvbuf, || Data::new(recvbuf, recvcount, recvtype));
        scatter(&on.comm, (root, true), || Blocks::equal(sendbuf, sendcount, sendtype), own).await
    }

    fn MPI_Scatterv / MPI_Iscatterv / MPI_Scatterv_init(
        sendbuf: *const c_void, sendcounts: *const Count, displs: *const Displacement, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcount: Count, recvtype: MPI_Datatype, root: c_int,
    ) |on| {
        let all = || Blocks::varied(sendbuf, (sendcounts, displs), sendtype, on.comm.peers().len());
        let own = || unless_in_place(recvbuf, || Data::new(recvbuf, recvcount, recvtype));
        scatter(&on.comm, (root, false), all, own).await
    }

    fn MPI_Allgather / MPI_Iallgather / MPI_Allgather_init(
        sendbuf: *const c_void, sendcount: Count, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcount: Count, recvtype: MPI_Datatype,
    ) |on| {
        let all = Blocks::equal(recvbuf, recvcount, recvtype)?;
        all_gather(&on.comm, unless_in_place(sendbuf, || Data::new(sendbuf, sendcount, sendtype))?, all).await
    }

    fn MPI_Allgatherv / MPI_Iallgatherv / MPI_Allgatherv_init(
        sendbuf: *const c_void, sendcount: Count, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcounts: *const Count, displs: *const Displacement, recvtype: MPI_Datatype,
    ) |on| {
        let all = Blocks::varied(recvbuf, (recvcounts, displs), recvtype, on.comm.peers().len())?;
        all_gather(&on.comm, unless_in_place(sendbuf, || Data::new(sendbuf, sendcount, sendtype))?, all).await
    }

    fn MPI_Alltoall / MPI_Ialltoall / MPI_Alltoall_init(
        sendbuf: *const c_void, sendcount: Count, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcount: Count, recvtype: MPI_Datatype,
    ) |on| {
        let sends = unless_in_place(sendbuf, || Blocks::equal(sendbuf, sendcount, sendtype))?;
        all_to_all(&on.comm, sends.as_ref(), &mut Blocks::equal(recvbuf, recvcount, recvtype)?).await
    }

    fn MPI_Alltoallv / MPI_Ialltoallv / MPI_Alltoallv_init(
        sendbuf: *const c_void, sendcounts: *const Count, sdispls: *const Displacement, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcounts: *const Count, rdispls: *const Displacement, recvtype: MPI_Datatype,
    ) |on| {
        let ranks = on.comm.peers().len();
        let sends = unless_in_place(sendbuf, || Blocks::varied(sendbuf, (sendcounts, sdispls), sendtype, ranks))?;
        all_to_all(&on.comm, sends.as_ref(), &mut Blocks::varied(recvbuf, (recvcounts, rdispls), recvtype, ranks)?).await
    }

    fn MPI_Alltoallw / MPI_Ialltoallw / MPI_Alltoallw_init(
        sendbuf: *const c_void, sendcounts: *const Count, sdispls: *const Displacement, sendtypes: *const MPI_Datatype,
        recvbuf: *mut c_void, recvcounts: *const Count, rdispls: *const Displacement, recvtypes: *const MPI_Datatype,
    ) |on| keeps [
        sendtypes: if is_in_place(sendbuf) { 0 } else { on.comm.peers().len() }, recvtypes: on.comm.peers().len()
    ] {
        let ranks = on.comm.peers().len();
        let blocks = |buffer, counts, starts, types| {
            Blocks::typed(buffer, array::<Count>(counts, ranks), array::<Displacement>(starts, ranks).iter().map(|start| start.get()), types)
        };
        let sends = unless_in_place(sendbuf, || blocks(sendbuf, sendcounts, sdispls, sendtypes))?;
        all_to_all(&on.comm, sends.as_ref(), &mut blocks(recvbuf, recvcounts, rdispls, recvtypes)?).await
    }

    fn MPI_Reduce / MPI_Ireduce / MPI_Reduce_init(
        sendbuf: *const c_void, recvbuf: *mut c_void, count: Count, datatype: MPI_Datatype, op: MPI_Op, root: c_int,
    ) |on| {
        let role = role(&on.comm, root)?;
        reduce(&on.comm, role, Reduction::new([sendbuf, recvbuf], count, datatype, op)?).await
    }

    fn MPI_Allreduce / MPI_Iallreduce / MPI_Allreduce_init(
        sendbuf: *const c_void, recvbuf: *mut c_void, count: Count, datatype: MPI_Datatype, op: MPI_Op,
    ) |on| {
        all_reduce(&on.comm, &mut Reduction::new([sendbuf, recvbuf], count, datatype, op)?).await
    }

    fn MPI_Reduce_scatter / MPI_Ireduce_scatter / MPI_Reduce_scatter_init(
        sendbuf: *const c_void, recvbuf: *mut c_void, counts: *const Count, datatype: MPI_Datatype, op: MPI_Op,
    ) |on| {
        let counts = array(counts, on.comm.members.len()).iter().copied();
        let (most, counts) = (counts.clone().max().unwrap_or(0), counts.map(count_of).collect::<Outcome<_>>()?);
        reduce_scatter(&on.comm, Reduction::new([sendbuf, recvbuf], most, datatype, op)?, counts).await
    }

    fn MPI_Reduce_scatter_block / MPI_Ireduce_scatter_block / MPI_Reduce_scatter_block_init(
        sendbuf: *const c_void, recvbuf: *mut c_void, count: Count, datatype: MPI_Datatype, op: MPI_Op,
    ) |on| {
        let counts = vec![count_of(count)?; on.comm.members.len()];
        reduce_scatter(&on.comm, Reduction::new([sendbuf, recvbuf], count, datatype, op)?, counts).await
    }

    fn MPI_Scan / MPI_Iscan / MPI_Scan_init(
        sendbuf: *const c_void, recvbuf: *mut c_void, count: Count, datatype: MPI_Datatype, op: MPI_Op,
    ) |on| {
        scan(on.intra()?, Reduction::new([sendbuf, recvbuf], count, datatype, op)?, true).await
    }

    fn MPI_Exscan / MPI_Iexscan / MPI_Exscan_init(
        sendbuf: *const c_void, recvbuf: *mut c_void, count: Count, datatype: MPI_Datatype, op: MPI_Op,
    ) |on| {
        scan(on.intra()?, Reduction::new([sendbuf, recvbuf], count, datatype, op)?, false).await
    }
}
