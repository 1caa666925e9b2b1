//! Partitioned messages. One leaves whole, once its last partition is ready.

use std::ffi::{c_int, c_void};
use std::rc::Rc;

use ftcore::Rank;
use ftcore::messaging::{Comm, Mode, hash};

use super::point_to_point::{receive, send};
use crate::communicator::{Communicator, tag_of};
use crate::data::Data;
use crate::host::*;
use crate::layer::Layer;
use crate::request::{Operation, Request, StartOperation};

impl Layer {
    /// Such requests match only each other, in the order in which they were made. So each pair has a context.
    fn channel(
        &self,
        on: &Communicator,
        ends: [Option<Rank>; 2],
        (tag, is_send): (c_int, bool),
    ) -> Rc<Communicator> {
        let [from, to] = ends.map(|rank| rank.map_or(u64::MAX, |rank| rank.index() as u64));
        let route = hash::of_words(&[on.comm.context, from, to, tag as u64]);
        let mut made = self.requests.channels.borrow_mut();
        let count = made.entry((route, is_send)).or_default();
        *count += 1;
        let Comm { endpoint, members, remote, .. } = &on.comm;
        let comm = Comm::new(
            endpoint.clone(),
            hash::of_words(&[route, *count]),
            members.clone(),
            remote.clone(),
        );
        Rc::new(Communicator { comm, ..on.clone() })
    }

    fn make_ready(&self, request: MPI_Request, partitions: impl Iterator<Item = c_int>) -> Outcome {
        self.requests.with(request, |Request { operation, .. }| {
            let Some(Operation::Partitions(unready, start)) = operation else {
                return Err(ERR_REQUEST);
            };
            for partition in partitions {
                require(unready.remove(&partition), ERR_ARG)?;
            }
            if unready.is_empty() {
                *operation = Some(start());
            }
            Ok(())
        })?
    }
}

/// # Safety
/// The buffer has so many partitions of `count` elements, for as long as the result is used.
unsafe fn all(
    buffer: *const c_void,
    partitions: c_int,
    count: MPI_Count,
    datatype: MPI_Datatype,
) -> Outcome<Data> {
    let count =
        count.checked_mul(partitions.into()).filter(|_| partitions >= 0).ok_or(ERR_COUNT)?;
    // SAFETY: the same condition.
    unsafe { Data::new(buffer, count, datatype) }
}

calls! {
    local fn MPI_Psend_init(
        buf: *const c_void, partitions: c_int, count: MPI_Count, datatype: MPI_Datatype, dest: c_int, tag: c_int,
        comm: MPI_Comm, _info: MPI_Info, request: *mut MPI_Request,
    ) on comm, |layer| {
        let (on, data) = (layer.communicators.get(comm)?, all(buf, partitions, count, datatype)?);
        let to = (on.peer(dest)?, tag_of(tag)?);
        let on = layer.channel(&on, [Some(layer.endpoint.rank()), to.0], (tag, true));
        let leave: StartOperation = Rc::new(move || Operation::Send(send(&on, &data, to, Mode::Standard)));
        let start = move || match partitions {
            0 => leave(),
            _ => Operation::Partitions((0..partitions).collect(), leave.clone()),
        };
        *request = layer.requests.add_persistent(comm, Rc::new(start));
        Ok(())
    } => passing |tally, host| { tally.prepares(request, (1, dest), host) }

    local fn MPI_Precv_init(
        buf: *mut c_void, partitions: c_int, count: MPI_Count, datatype: MPI_Datatype, source: c_int, tag: c_int,
        comm: MPI_Comm, _info: MPI_Info, request: *mut MPI_Request,
    ) on comm, |layer| {
        let (on, data) = (layer.communicators.get(comm)?, all(buf, partitions, count, datatype)?);
        let (from, pattern) = (on.peer(source)?, tag_of(tag).and(on.pattern(source, tag))?);
        let on = layer.channel(&on, [from, Some(layer.endpoint.rank())], (tag, false));
        *request = layer.requests.add_persistent(comm, Rc::new(move || receive(on.clone(), data.clone(), pattern)));
        Ok(())
    } => passing |tally, host| { tally.prepares(request, (-1, source), host) }

    carried fn MPI_Pready(partition: c_int, request: MPI_Request) on COMM_WORLD, |layer| {
        layer.make_ready(request, [partition].into_iter())
    }

    carried fn MPI_Pready_range(low: c_int, high: c_int, request: MPI_Request) on COMM_WORLD, |layer| {
        layer.make_ready(request, low..=high)
    }

    carried fn MPI_Pready_list(len: c_int, partitions: *const c_int, request: MPI_Request) on COMM_WORLD, |layer| {
        layer.make_ready(request, array(partitions, count_of(len)?).iter().copied())
    }

    carried fn MPI_Parrived(request: MPI_Request, _partition: c_int, flag: *mut c_int) on COMM_WORLD, |layer| {
        *flag = layer.endpoint.test(|| layer.requests.poll(request)).is_some().into();
        Ok(())
    }
}
