//! The collectives with a datatype for each peer, for Open MPI's Fortran. Its own wrappers count the
//! types by the host's communicator, or take the ranks for the neighbours. The others call those of C.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;

use super::collective::{MPI_Alltoallw, MPI_Alltoallw_init, MPI_Ialltoallw};
use super::neighborhood::{
    MPI_Ineighbor_alltoallw, MPI_Neighbor_alltoallw, MPI_Neighbor_alltoallw_init,
};
use super::topology::neighbors;
use crate::communicator::Communicator;
use crate::entry::{is_carrying, with_layer};
use crate::host::*;
use crate::raise::Raise;

/// The addresses of the common blocks that stand for `MPI_BOTTOM` and `MPI_IN_PLACE`. Their names
/// depend on the compiler that built the host's MPI.
static SENTINELS: LazyLock<[Option<usize>; 2]> = LazyLock::new(|| {
    ["mpi_fortran_bottom", "mpi_fortran_in_place"].map(|name| {
        let names = [format!("{name}_"), format!("{name}__"), name.into(), name.to_uppercase()];
        // SAFETY: the name ends in a NUL.
        let find = |name: String| unsafe {
            libc::dlsym(libc::RTLD_DEFAULT, (name + "\0").as_ptr().cast())
        };
        names
            .into_iter()
            .map(find)
            .find(|address| !address.is_null())
            .map(|address| address as usize)
    })
});

fn in_c(buffer: *mut c_void) -> *mut c_void {
    let sentinel = SENTINELS.iter().position(|&address| address == Some(buffer as usize));
    // In C, `MPI_BOTTOM` is null.
    sentinel.map_or(buffer, |index| [std::ptr::null_mut(), IN_PLACE][index])
}

/// # Safety
/// `types` is valid for reading `len` Fortran handles.
unsafe fn types_in_c(types: *const c_int, len: usize) -> Vec<MPI_Datatype> {
    // SAFETY: the array has `len` handles, which the host converts without looking behind them.
    unsafe { array(types, len).iter().map(|&number| ffi::RSMPI_Type_f2c(number)).collect() }
}

/// Each of these two gives how many peers a rank receives from, and sends to.
fn all_peers(on: &Communicator) -> Outcome<[usize; 2]> {
    Ok([on.comm.peers().len(); 2])
}

fn degrees(on: &Communicator) -> Outcome<[usize; 2]> {
    neighbors(on).map(|both| both.map(|ranks| ranks.len()))
}

macro_rules! typed_collectives {
    ($($lower:literal $upper:literal: $in_c:ident($start:ty $(, $request:ident $(with $info:ident)?)?), $peers:ident;)*) => {$(
        fortran!($lower / $upper (
            sendbuf: *mut c_void, sendcounts: *const c_int, sdispls: *const $start, sendtypes: *const c_int,
            recvbuf: *mut c_void, recvcounts: *const c_int, rdispls: *const $start, recvtypes: *const c_int,
            comm: *const c_int $($(, $info: *const c_int)?, $request: *mut c_int)?
        ), |host| {
            if !is_carrying() {
                return host();
            }
            let (comm, sendbuf) = (ffi::RSMPI_Comm_f2c(*comm), in_c(sendbuf));
            let [sources, destinations] = match with_layer(stringify!($in_c), |layer| $peers(&*layer.ok_or(ERR_OTHER)?.communicators.get(comm)?)) {
                Ok(both) => both,
                Err(code) => return comm.raise(stringify!($in_c), code),
            };
            let sendtypes = types_in_c(sendtypes, if is_in_place(sendbuf) { 0 } else { destinations });
            let recvtypes = types_in_c(recvtypes, sources);
            $(let mut $request = ($request, REQUEST_NULL);)?
            let code = $in_c(
                sendbuf, sendcounts, sdispls, sendtypes.as_ptr(),
                in_c(recvbuf), recvcounts, rdispls, recvtypes.as_ptr(), comm $($(, ffi::RSMPI_Info_f2c(*$info))?, &mut $request.1)?
            );
            $(*$request.0 = ffi::RSMPI_Request_c2f($request.1);)?
            code
        });
    )*};
}

typed_collectives! {
    "alltoallw" "ALLTOALLW": MPI_Alltoallw(c_int), all_peers;
    "ialltoallw" "IALLTOALLW": MPI_Ialltoallw(c_int, request), all_peers;
    "alltoallw_init" "ALLTOALLW_INIT": MPI_Alltoallw_init(c_int, request with info), all_peers;
    "neighbor_alltoallw_init" "NEIGHBOR_ALLTOALLW_INIT": MPI_Neighbor_alltoallw_init(MPI_Aint, request with info), degrees;
    "neighbor_alltoallw" "NEIGHBOR_ALLTOALLW": MPI_Neighbor_alltoallw(MPI_Aint), degrees;
    "ineighbor_alltoallw" "INEIGHBOR_ALLTOALLW": MPI_Ineighbor_alltoallw(MPI_Aint, request), degrees;
}
