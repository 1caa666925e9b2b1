//! Collectives among a topology's neighbours.

use std::ffi::{c_int, c_void};

use super::collective::{Parts, blocks, collectives, exchange, typed, varied};
use super::topology::neighbors;
use crate::communicator::{Communicator, Topology};
use crate::data::Data;
use crate::host::*;

/// `sends` and `receives` are given the number of neighbours, and give a block for each.
fn among_neighbors(
    on: &Communicator,
    sends: impl FnOnce(usize) -> Outcome<Vec<Data>>,
    receives: impl FnOnce(usize) -> Outcome<Vec<Data>>,
) -> Outcome<impl Future<Output = Outcome> + 'static> {
    let [sources, destinations] = neighbors(on)?;
    let mut sends: Vec<_> = destinations.iter().copied().zip(sends(destinations.len())?).collect();
    let receives = sources.iter().copied().zip(receives(sources.len())?).collect();
    // Where both neighbours on an axis are one rank, what goes up is what it gets from below.
    if let Some(Topology::Cartesian { .. }) = on.topology.as_deref() {
        sends.chunks_mut(2).for_each(<[_]>::reverse);
    }
    let to_ranks = |parts: Vec<(c_int, Data)>| -> Outcome<Parts> {
        parts
            .into_iter()
            .filter_map(|(peer, data)| on.peer(peer).transpose().map(|peer| Ok((peer?, data))))
            .collect()
    };
    Ok(exchange(on.comm.collective(), to_ranks(sends)?, to_ranks(receives)?))
}

collectives! {
    fn MPI_Neighbor_allgather / MPI_Ineighbor_allgather(
        sendbuf: *const c_void, sendcount: c_int, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcount: c_int, recvtype: MPI_Datatype,
    ) |on| {
        let own = Data::new(sendbuf, sendcount, sendtype)?;
        among_neighbors(&on, move |count| Ok(vec![own; count]), move |count| blocks(recvbuf, recvcount, recvtype, count))?
    }

    fn MPI_Neighbor_allgatherv / MPI_Ineighbor_allgatherv(
        sendbuf: *const c_void, sendcount: c_int, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcounts: *const c_int, displs: *const c_int, recvtype: MPI_Datatype,
    ) |on| {
        let own = Data::new(sendbuf, sendcount, sendtype)?;
        let receives = move |count| varied(recvbuf, [recvcounts, displs], recvtype, count);
        among_neighbors(&on, move |count| Ok(vec![own; count]), receives)?
    }

    fn MPI_Neighbor_alltoall / MPI_Ineighbor_alltoall(
        sendbuf: *const c_void, sendcount: c_int, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcount: c_int, recvtype: MPI_Datatype,
    ) |on| {
        let sends = move |count| blocks(sendbuf, sendcount, sendtype, count);
        among_neighbors(&on, sends, move |count| blocks(recvbuf, recvcount, recvtype, count))?
    }

    fn MPI_Neighbor_alltoallv / MPI_Ineighbor_alltoallv(
        sendbuf: *const c_void, sendcounts: *const c_int, sdispls: *const c_int, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcounts: *const c_int, rdispls: *const c_int, recvtype: MPI_Datatype,
    ) |on| {
        let sends = move |count| varied(sendbuf, [sendcounts, sdispls], sendtype, count);
        among_neighbors(&on, sends, move |count| varied(recvbuf, [recvcounts, rdispls], recvtype, count))?
    }

    fn MPI_Neighbor_alltoallw / MPI_Ineighbor_alltoallw(
        sendbuf: *const c_void, sendcounts: *const c_int, sdispls: *const MPI_Aint, sendtypes: *const MPI_Datatype,
        recvbuf: *mut c_void, recvcounts: *const c_int, rdispls: *const MPI_Aint, recvtypes: *const MPI_Datatype,
    ) |on| {
        let sends = move |count| typed(sendbuf, array(sendcounts, count), array(sdispls, count).iter().copied(), sendtypes);
        let receives = move |count| typed(recvbuf, array(recvcounts, count), array(rdispls, count).iter().copied(), recvtypes);
        among_neighbors(&on, sends, receives)?
    }
}
