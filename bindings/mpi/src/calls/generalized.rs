//! Generalized requests. The host makes them and calls their functions, and the layer waits for them.

use std::ffi::{c_int, c_void};

use ftcore_layer::next;

use crate::entry::calling_back;
use crate::host::*;
use crate::request::Operation;

type Pointer = *mut c_void;

calls! {
    local fn MPI_Grequest_start(query: Pointer, free: Pointer, cancel: Pointer, state: Pointer, request: *mut MPI_Request) on COMM_WORLD, |layer| {
        handled(next!("PMPI_Grequest_start", (query: Pointer, free: Pointer, cancel: Pointer, state: Pointer, request: *mut MPI_Request) -> c_int))?;
        layer.requests.adopt(*request);
        Ok(())
    } => passing |tally, host| { tally.begins(request, host) }

    local fn MPI_Grequest_complete(request: MPI_Request) on COMM_WORLD, |layer| {
        // The program may have freed it already, and the host then calls its function for that.
        let is_known = layer.requests.with(request, |it| matches!(it.operation, Some(Operation::Generalized(..))));
        require(is_known != Ok(false) && request != REQUEST_NULL, ERR_REQUEST)?;
        let complete = || handled(next!("PMPI_Grequest_complete", (request: MPI_Request) -> c_int));
        if is_known.is_err() {
            return calling_back(complete);
        }
        complete()?;
        layer.requests.with(request, |it| it.operation = Some(Operation::Generalized(request, true)))
    }
}
