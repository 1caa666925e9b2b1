//! Collectives among a topology's neighbours.

use std::ffi::{c_int, c_void};

use super::collective::{collectives, moved};
use super::topology::neighbors;
use crate::blocks::Blocks;
use crate::communicator::{CommTopology, Communicator};
use crate::data::Data;
use crate::host::*;

/// `sends` and `receives` are given the number of neighbours, and give a block for each.
async fn among_neighbors(
    on: &Communicator,
    sends: impl FnOnce(usize) -> Outcome<Blocks>,
    receives: impl FnOnce(usize) -> Outcome<Blocks>,
) -> Outcome {
    let [sources, destinations] = neighbors(on)?;
    let (sends, mut receives) = (sends(destinations.len())?, receives(sources.len())?);
    for &peer in sources.iter().chain(&destinations) {
        on.peer(peer)?;
    }
    // Where both neighbours on an axis are one rank, what goes up is what it gets from below.
    let swap = usize::from(matches!(on.topology.as_deref(), Some(CommTopology::Cartesian { .. })));
    let call = on.comm.collective();
    call.exchange((&sends, existing(&destinations, swap)), (&mut receives, existing(&sources, 0)))
        .await;
    moved(&call)
}

/// The index and the position of each neighbour that is not `MPI_PROC_NULL`. If `swap` is 1, each two
/// change places.
fn existing(neighbors: &[c_int], swap: usize) -> impl Iterator<Item = (usize, usize)> {
    let indices = (0..neighbors.len()).map(move |index| index ^ swap);
    indices
        .filter(|&index| neighbors[index] != PROC_NULL)
        .map(|index| (index, neighbors[index] as usize))
}

collectives! {
    fn MPI_Neighbor_allgather / MPI_Ineighbor_allgather / MPI_Neighbor_allgather_init(
        sendbuf: *const c_void, sendcount: Count, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcount: Count, recvtype: MPI_Datatype,
    ) |on| {
        let own = Data::new(sendbuf, sendcount, sendtype)?;
        among_neighbors(on, move |count| Ok(Blocks::Listed(vec![own; count])), move |_| Blocks::equal(recvbuf, recvcount, recvtype)).await
    }

    fn MPI_Neighbor_allgatherv / MPI_Ineighbor_allgatherv / MPI_Neighbor_allgatherv_init(
        sendbuf: *const c_void, sendcount: Count, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcounts: *const Count, displs: *const Displacement, recvtype: MPI_Datatype,
    ) |on| {
        let own = Data::new(sendbuf, sendcount, sendtype)?;
        let receives = move |count| Blocks::varied(recvbuf, (recvcounts, displs), recvtype, count);
        among_neighbors(on, move |count| Ok(Blocks::Listed(vec![own; count])), receives).await
    }

    fn MPI_Neighbor_alltoall / MPI_Ineighbor_alltoall / MPI_Neighbor_alltoall_init(
        sendbuf: *const c_void, sendcount: Count, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcount: Count, recvtype: MPI_Datatype,
    ) |on| {
        let sends = move |_| Blocks::equal(sendbuf, sendcount, sendtype);
        among_neighbors(on, sends, move |_| Blocks::equal(recvbuf, recvcount, recvtype)).await
    }

    fn MPI_Neighbor_alltoallv / MPI_Ineighbor_alltoallv / MPI_Neighbor_alltoallv_init(
        sendbuf: *const c_void, sendcounts: *const Count, sdispls: *const Displacement, sendtype: MPI_Datatype,
        recvbuf: *mut c_void, recvcounts: *const Count, rdispls: *const Displacement, recvtype: MPI_Datatype,
    ) |on| {
        let sends = move |count| Blocks::varied(sendbuf, (sendcounts, sdispls), sendtype, count);
        among_neighbors(on, sends, move |count| Blocks::varied(recvbuf, (recvcounts, rdispls), recvtype, count)).await
    }

    fn MPI_Neighbor_alltoallw / MPI_Ineighbor_alltoallw / MPI_Neighbor_alltoallw_init(
        sendbuf: *const c_void, sendcounts: *const Count, sdispls: *const MPI_Aint, sendtypes: *const MPI_Datatype,
        recvbuf: *mut c_void, recvcounts: *const Count, rdispls: *const MPI_Aint, recvtypes: *const MPI_Datatype,
    ) |on| keeps [sendtypes: neighbors(on)?[1].len(), recvtypes: neighbors(on)?[0].len()] {
        let sends = move |count| Blocks::typed(sendbuf, array(sendcounts, count), array(sdispls, count).iter().copied(), sendtypes);
        let receives = move |count| Blocks::typed(recvbuf, array(recvcounts, count), array(rdispls, count).iter().copied(), recvtypes);
        among_neighbors(on, sends, receives).await
    }
}
