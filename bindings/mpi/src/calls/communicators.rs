//! Making, asking about and freeing communicators.

use std::ffi::c_int;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{cast_slice, pod_collect_to_vec};
use ftcore::Rank;
use ftcore::messaging::{Comm, Members, Mode, Tag};
use ftcore_layer::next;

use super::attributes::copy_from_world;
use super::collective::barrier;
use super::environment::WORLD;
use super::groups::compare;
use crate::communicator::{Communicator, tag_of};
use crate::entry::{Caller, Dispatch, calling_back, in_turn, is_carrying, route};
use crate::hardware;
use crate::host::*;
use crate::layer::Layer;
use crate::request::{Done, Operation};

/// The context and the members that a leader tells others of.
fn encode(context: u64, members: &[Rank]) -> Vec<u8> {
    [&context.to_ne_bytes()[..], cast_slice(members)].concat()
}

fn decode(bytes: &[u8]) -> Outcome<(u64, Vec<Rank>)> {
    let (context, members) = bytes.split_first_chunk().ok_or(ERR_OTHER)?;
    Ok((u64::from_ne_bytes(*context), pod_collect_to_vec(members)))
}

/// Threads that make communicators at the same time give different tags.
fn meeting_place(comm: &Comm, tag: c_int) -> Outcome<(u64, Tag)> {
    Ok((comm.context.wrapping_add(tag_of(tag)?.0 as u64), Tag::INTRODUCTION))
}

impl Layer {
    /// The communicator of those who give the same `color`, in the order of their keys.
    pub(super) fn split(&self, comm: &Comm, color: Option<u64>, key: c_int) -> Option<Comm> {
        let (call, context) = (comm.collective(), comm.derive_context(color.unwrap_or(0)));
        let own = [color.is_some().into(), color.unwrap_or(0) as i64, key.into()];
        let (ours, theirs) = self.endpoint.block_on(async {
            let ours = call.all_gather(cast_slice(&own)).await.concat();
            let theirs = if comm.remote.is_some() {
                call.swap_sides(ours.clone()).await
            } else {
                Vec::new()
            };
            (ours, theirs)
        });
        let chosen = |all: &Members, choices: &[u8]| {
            let choices = pod_collect_to_vec::<u8, [i64; 3]>(choices);
            let mut alike: Vec<_> =
                all.iter().zip(choices).filter(|(_, choice)| choice[..2] == own[..2]).collect();
            alike.sort_by_key(|(_, choice)| choice[2]);
            Members::new(alike.into_iter().map(|(&rank, _)| rank))
        };
        let remote = comm.remote.as_ref().map(|remote| chosen(remote, &theirs));
        let exists = color.is_some() && remote.as_ref().is_none_or(|remote| !remote.is_empty());
        exists.then(|| {
            Comm::new(self.endpoint.clone(), context, chosen(&comm.members, &ours), remote)
        })
    }

    fn duplicate(&self, parent: MPI_Comm) -> Outcome<MPI_Comm> {
        let old = self.communicators.get(parent)?;
        let (comm, mut handle) = (old.comm.duplicate(), COMM_NULL);
        // The program's own functions copy the attributes, and may call MPI.
        if parent == COMM_WORLD {
            handle = self.communicators.new_handle(parent)?;
            if let Err(code) = calling_back(|| copy_from_world(handle)) {
                let new = &raw mut handle;
                // SAFETY: nothing else has the handle.
                let free = || unsafe { next!("PMPI_Comm_free", (new: *mut MPI_Comm) -> c_int) };
                return handled(calling_back(free)).and(Err(code));
            }
        } else {
            let new = &raw mut handle;
            // SAFETY: the parent is a communicator of this process alone.
            let copy = || unsafe {
                next!("PMPI_Comm_dup", (parent: MPI_Comm, new: *mut MPI_Comm) -> c_int)
            };
            handled(calling_back(copy))?;
        }
        Ok(self.communicators.insert(Communicator { comm, handle, topology: old.topology.clone() }))
    }

    fn freeable(&self, comm: MPI_Comm) -> Outcome<Rc<Communicator>> {
        require(comm != COMM_WORLD && comm != COMM_SELF, ERR_COMM).and(self.communicators.get(comm))
    }

    fn free(&self, handle: &mut MPI_Comm) -> Outcome {
        let (old, on, comm) = (*handle, self.freeable(*handle)?, std::ptr::from_mut(handle));
        // SAFETY: it is a handle of the host's. The program's own functions delete the attributes, and may still use it.
        handled(calling_back(|| unsafe {
            next!("PMPI_Comm_free", (comm: *mut MPI_Comm) -> c_int)
        }))?;
        self.communicators.remove(old, &on);
        Ok(())
    }

    /// The member at `leader` calls `meet`, and the others learn what that gives.
    fn through_leader(
        &self,
        comm: &Comm,
        leader: usize,
        meet: impl FnOnce() -> Vec<u8>,
    ) -> Vec<u8> {
        let bytes = if comm.position == leader { meet() } else { Vec::new() };
        self.endpoint.block_on(comm.collective().broadcast_whole(leader, bytes))
    }

    fn tell(&self, to: Rank, place: (u64, Tag), bytes: &[u8]) {
        let _ = self.endpoint.send(to, place, [bytes, &[]], Mode::Buffered);
    }

    fn hear(&self, from: Rank, (context, tag): (u64, Tag)) -> Vec<u8> {
        self.endpoint.block_on(
            self.endpoint.post(context, Some(from), Some(tag)).finish_whole(&self.endpoint),
        )
    }
}

/// Any thread may ask about the world, and so may an operator of the program's.
macro_rules! queries {
    ($(fn $name:ident: $index:literal, $value:expr;)*) => {$(
        export!($name(comm: MPI_Comm, answer: *mut c_int) -> c_int, |host| {
            let is_world = comm == COMM_WORLD && is_carrying();
            let value = match (!is_world).then(|| route(stringify!($name))) {
                None => Ok(WORLD[$index].load(Relaxed)),
                Some(Dispatch::Carry(Caller { layer, thread })) => thread.enter(|| layer.communicators.get(comm).map($value)),
                // SAFETY: these are the program's arguments.
                Some(Dispatch::Queue) => return in_turn(stringify!($name), || unsafe { $name(comm, answer) }),
                Some(_) => return host(),
            };
            // SAFETY: `answer` has room for a number.
            let write = |value| unsafe { answer.write(value) };
            value.map(write).map_or_else(|code| crate::raise::Raise::raise(comm, stringify!($name), code), |()| 0)
        });
    )*};
}

queries! {
    fn MPI_Comm_rank: 0, |on| on.rank();
    fn MPI_Comm_size: 1, |on| on.comm.members.len() as c_int;
}

calls! {
    local fn MPI_Comm_test_inter(comm: MPI_Comm, flag: *mut c_int) on comm, |layer| {
        layer.communicators.get(comm).map(|on| *flag = on.comm.remote.is_some().into())
    }

    local fn MPI_Comm_remote_size(comm: MPI_Comm, size: *mut c_int) on comm, |layer| {
        *size = layer.communicators.get(comm)?.comm.remote.as_ref().ok_or(ERR_COMM)?.len() as c_int;
        Ok(())
    }

    local fn MPI_Comm_group(comm: MPI_Comm, group: *mut MPI_Group) on comm, |layer| {
        layer.groups.add(layer.communicators.get(comm)?.comm.members.clone()).map(|made| *group = made)
    }

    local fn MPI_Comm_remote_group(comm: MPI_Comm, group: *mut MPI_Group) on comm, |layer| {
        layer.groups.add(layer.communicators.get(comm)?.comm.remote.clone().ok_or(ERR_COMM)?).map(|made| *group = made)
    }

    local fn MPI_Comm_compare(first: MPI_Comm, second: MPI_Comm, result: *mut c_int) on first, |layer| {
        let (a, b) = (layer.communicators.get(first)?, layer.communicators.get(second)?);
        let (own, other) = (compare(&a.comm.members, &b.comm.members, CONGRUENT), compare(a.comm.peers(), b.comm.peers(), CONGRUENT));
        *result = match () {
            () if Rc::ptr_eq(&a, &b) => IDENT,
            () if own == UNEQUAL || own == other => own,
            () => if other == UNEQUAL { UNEQUAL } else { SIMILAR },
        };
        Ok(())
    }

    local fn MPI_Comm_dup(comm: MPI_Comm, new: *mut MPI_Comm) on comm, |layer| {
        *new = COMM_NULL;
        layer.duplicate(comm).map(|handle| *new = handle)
    }

    local fn MPI_Comm_dup_with_info(comm: MPI_Comm, info: MPI_Info, new: *mut MPI_Comm) on comm, |layer| {
        *new = layer.duplicate(comm)?;
        if info == INFO_NULL { Ok(()) } else { handled(ffi::PMPI_Comm_set_info(*new, info)) }
    }

    local fn MPI_Comm_idup(comm: MPI_Comm, new: *mut MPI_Comm, request: *mut MPI_Request) on comm, |layer| {
        *new = layer.duplicate(comm)?;
        *request = layer.requests.add(comm, Operation::Done(Done::empty()));
        Ok(())
    }

    local fn MPI_Comm_idup_with_info(comm: MPI_Comm, info: MPI_Info, new: *mut MPI_Comm, request: *mut MPI_Request) on comm, |layer| {
        *new = layer.duplicate(comm)?;
        *request = layer.requests.add(comm, Operation::Done(Done::empty()));
        if info == INFO_NULL { Ok(()) } else { handled(ffi::PMPI_Comm_set_info(*new, info)) }
    }

    local fn MPI_Comm_free(comm: *mut MPI_Comm) on *comm, |layer| {
        layer.free(&mut *comm)
    }

    // All ranks are of one job, so it only waits for them.
    local fn MPI_Comm_disconnect(comm: *mut MPI_Comm) on *comm, |layer| {
        let (on, call) = (layer.freeable(*comm)?, layer.call("MPI_Comm_disconnect"));
        layer.endpoint.block_on(barrier(&on.comm))?;
        drop(call);
        layer.free(&mut *comm)
    }

    carried fn MPI_Comm_split(comm: MPI_Comm, color: c_int, key: c_int, new: *mut MPI_Comm) on comm, |layer| {
        require(color >= 0 || color == UNDEFINED, ERR_ARG)?;
        let part = layer.split(&layer.communicators.get(comm)?.comm, (color >= 0).then_some(color as u64), key);
        layer.communicators.add(comm, part, None).map(|handle| *new = handle)
    }

    carried fn MPI_Comm_split_type(comm: MPI_Comm, kind: c_int, key: c_int, info: MPI_Info, new: *mut MPI_Comm) on comm, |layer| {
        let on = layer.communicators.get(comm)?;
        hardware::split(&on.comm, (kind, info), |color| layer.split(&on.comm, color, key))
            .and_then(|(part, resource)| {
                *new = layer.communicators.add(comm, part, None)?;
                resource.filter(|_| *new != COMM_NULL).map_or(Ok(()), |name| hardware::note_resource(*new, name))
            })
    }

    carried fn MPI_Comm_create(comm: MPI_Comm, group: MPI_Group, new: *mut MPI_Comm) on comm, |layer| {
        let (on, members) = (layer.communicators.get(comm)?, layer.groups.get(group)?);
        let position = members.position_of(layer.endpoint.rank());
        // Ranks may give different groups, which then have different first members.
        let color = position.map(|_| if on.comm.remote.is_some() { 0 } else { members[0].index() as u64 });
        let part = layer.split(&on.comm, color, position.unwrap_or(0) as c_int);
        layer.communicators.add(comm, part, None).map(|handle| *new = handle)
    }

    carried fn MPI_Comm_create_group(comm: MPI_Comm, group: MPI_Group, tag: c_int, new: *mut MPI_Comm) on comm, |layer| {
        let (on, members) = (layer.communicators.get(comm)?, layer.groups.get(group)?);
        let (me, place) = (layer.endpoint.rank(), meeting_place(on.intra()?, tag)?);
        let context = match members.split_first().filter(|_| members.contains(&me)) {
            None => None,
            Some((&leader, _)) if leader != me => Some(decode(&layer.hear(leader, place))?.0),
            Some((_, others)) => Some(on.comm.invent_context())
                .inspect(|&context| others.iter().for_each(|&other| layer.tell(other, place, &encode(context, &[])))),
        };
        let made = context.map(|context| Comm::new(layer.endpoint.clone(), context, members, None));
        layer.communicators.add(comm, made, None).map(|handle| *new = handle)
    }

    carried fn MPI_Intercomm_create(
        comm: MPI_Comm, leader: c_int, bridge: MPI_Comm, remote_leader: c_int, tag: c_int, new: *mut MPI_Comm,
    ) on comm, |layer| {
        let on = layer.communicators.get(comm)?;
        require((leader as usize) < on.intra()?.members.len(), ERR_RANK)?;
        let meet = || -> Outcome<Vec<u8>> {
            let bridge = layer.communicators.get(bridge)?;
            let (other, place) = (bridge.peer(remote_leader)?.ok_or(ERR_RANK)?, meeting_place(&bridge.comm, tag)?);
            let own = on.comm.invent_context();
            layer.tell(other, place, &encode(own, &on.comm.members));
            decode(&layer.hear(other, place)).map(|(theirs, members)| encode(own ^ theirs, &members))
        };
        // The others learn of the leader's error from an empty answer.
        let mut met = Ok(());
        let answer = layer.through_leader(&on.comm, leader as usize, || meet().inspect_err(|&code| met = Err(code)).unwrap_or_default());
        let (context, remote) = met.and(decode(&answer))?;
        let made = Comm::new(layer.endpoint.clone(), context, on.comm.members.clone(), Some(Members::new(remote)));
        layer.communicators.add(comm, Some(made), None).map(|handle| *new = handle)
    }

    carried fn MPI_Intercomm_merge(comm: MPI_Comm, high: c_int, new: *mut MPI_Comm) on comm, |layer| {
        let on = layer.communicators.get(comm)?;
        let (ours, theirs) = (&on.comm.members, on.comm.remote.as_ref().ok_or(ERR_COMM)?);
        let own = u8::from(high != 0);
        let other = layer.endpoint.block_on(on.comm.collective().swap_sides(vec![own]))[0];
        let (first, second) = if (own, ours[0]) < (other, theirs[0]) { (ours, theirs) } else { (theirs, ours) };
        let members = Members::new(first.iter().chain(second.iter()).copied());
        let made = Comm::new(layer.endpoint.clone(), on.comm.derive_context(0), members, None);
        layer.communicators.add(comm, Some(made), None).map(|handle| *new = handle)
    }
}
