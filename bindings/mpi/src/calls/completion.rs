//! Waits, tests, and what else is done to requests, and to the types and operators that they use.

use std::ffi::c_int;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use ftcore::messaging::inside;
use ftcore_layer::next;

use crate::data::free_later;
use crate::entry::{is_carrying, with_layer};
use crate::host::*;
use crate::layer::Layer;
use crate::request::{Done, Operation};
use crate::trap::amid_call;

impl Layer {
    fn wait_or_test<T>(&self, waits: bool, ready: impl FnMut() -> Option<T>) -> Option<T> {
        if waits { Some(self.endpoint.wait(ready)) } else { self.endpoint.test(ready) }
    }

    /// False if it is not done. `status` must be valid, or ignored.
    unsafe fn one(
        &self,
        request: &mut MPI_Request,
        status: *mut MPI_Status,
        waits: bool,
    ) -> (bool, Outcome) {
        if !waits && self.endpoint.test(|| self.requests.poll(*request)).is_none() {
            return (false, Ok(()));
        }
        let done = self.requests.finish(request);
        // SAFETY: `status` can be written, or is ignored.
        (true, unsafe { done.write(status) })
    }

    /// Waits for the requests with these indices in turn, so that none needs a determinant, and ends them.
    /// `statuses` must have room for them.
    #[inline(always)]
    unsafe fn retire(
        &self,
        requests: &mut [MPI_Request],
        indices: impl Iterator<Item = usize>,
        statuses: *mut MPI_Status,
    ) -> Outcome {
        let mut has_failed = false;
        for (place, index) in indices.enumerate() {
            let done = self.requests.finish(&mut requests[index]);
            let is_first_failure = done.error != 0 && !std::mem::replace(&mut has_failed, true);
            if statuses.cast() != STATUSES_IGNORE {
                // SAFETY: there is room for a status of each.
                unsafe {
                    let error = done.write(statuses.add(place)).err().unwrap_or(0);
                    // The error fields are set only if some request fails, and then all are.
                    for earlier in 0..if is_first_failure { place } else { 0 } {
                        (*statuses.add(earlier)).MPI_ERROR = 0;
                    }
                    if has_failed {
                        (*statuses.add(place)).MPI_ERROR = error;
                    }
                }
            }
        }
        require(!has_failed, ERR_IN_STATUS)
    }

    fn all_are_done(&self, requests: &[MPI_Request]) -> bool {
        let mut left = requests;
        let ready = || {
            while let [first, rest @ ..] = left {
                self.requests.poll(*first)?;
                left = rest;
            }
            Some(())
        };
        self.endpoint.test(ready).is_some()
    }

    /// The indices of up to `most` that are done, or `None` if none is active.
    fn done_among(&self, requests: &[MPI_Request], most: usize, waits: bool) -> Option<Vec<usize>> {
        let active: Vec<_> =
            (0..requests.len()).filter(|&index| self.requests.is_active(requests[index])).collect();
        let ready = || {
            let done = active
                .iter()
                .copied()
                .filter(|&index| self.requests.poll(requests[index]).is_some());
            Some(done.take(most).collect::<Vec<_>>()).filter(|done| !done.is_empty())
        };
        (!active.is_empty()).then(|| self.wait_or_test(waits, ready).unwrap_or_default())
    }

    /// As `one`.
    unsafe fn any(
        &self,
        requests: &mut [MPI_Request],
        index: &mut c_int,
        status: *mut MPI_Status,
        waits: bool,
    ) -> (bool, Outcome) {
        *index = UNDEFINED;
        // SAFETY: `status` can be written, or is ignored.
        unsafe {
            match self.done_among(requests, 1, waits).as_deref() {
                None => (true, Done::empty().write(status)),
                Some([]) => (false, Ok(())),
                Some(&[first, ..]) => {
                    *index = first as c_int;
                    self.one(&mut requests[first], status, true)
                }
            }
        }
    }

    /// `indices` and `statuses` must have room for all.
    unsafe fn some(
        &self,
        requests: &mut [MPI_Request],
        count: &mut c_int,
        (indices, statuses): (*mut c_int, *mut MPI_Status),
        waits: bool,
    ) -> Outcome {
        let done = self.done_among(requests, usize::MAX, waits);
        *count = done.as_ref().map_or(UNDEFINED, |done| done.len() as c_int);
        let done = done.iter().flatten().copied();
        // SAFETY: there is room for an index and a status of each request.
        unsafe {
            fill(indices, requests.len() as c_int, done.clone().map(|index| index as c_int));
            self.retire(requests, done, statuses)
        }
    }
}

calls! {
    carried fn MPI_Wait(request: *mut MPI_Request, status: *mut MPI_Status) on &layer.requests.culprit, |layer| {
        layer.one(&mut *request, status, true).1
    } => passing |tally, host| { tally.ends((request, 1), host, |_| true) }

    carried fn MPI_Test(request: *mut MPI_Request, flag: *mut c_int, status: *mut MPI_Status) on &layer.requests.culprit, |layer| {
        let (is_done, outcome) = layer.one(&mut *request, status, false);
        *flag = is_done.into();
        outcome
    } => passing |tally, host| { tally.ends((request, 1), host, |_| *flag != 0) }

    carried fn MPI_Waitall(count: c_int, requests: *mut MPI_Request, statuses: *mut MPI_Status) on &layer.requests.culprit, |layer| {
        let requests = array_mut(requests, count_of(count)?);
        layer.retire(requests, 0..count as usize, statuses)
    } => passing |tally, host| { tally.ends((requests, count), host, |_| true) }

    carried fn MPI_Testall(
        count: c_int, requests: *mut MPI_Request, flag: *mut c_int, statuses: *mut MPI_Status,
    ) on &layer.requests.culprit, |layer| {
        let requests = array_mut(requests, count_of(count)?);
        *flag = layer.all_are_done(requests).into();
        layer.retire(requests, 0..(count * *flag) as usize, statuses)
    } => passing |tally, host| { tally.ends((requests, count), host, |_| *flag != 0) }

    carried fn MPI_Waitany(
        count: c_int, requests: *mut MPI_Request, index: *mut c_int, status: *mut MPI_Status,
    ) on &layer.requests.culprit, |layer| {
        layer.any(array_mut(requests, count_of(count)?), &mut *index, status, true).1
    } => passing |tally, host| { tally.ends((requests, count), host, |place| place == *index) }

    carried fn MPI_Testany(
        count: c_int, requests: *mut MPI_Request, index: *mut c_int, flag: *mut c_int, status: *mut MPI_Status,
    ) on &layer.requests.culprit, |layer| {
        let (is_done, outcome) = layer.any(array_mut(requests, count_of(count)?), &mut *index, status, false);
        *flag = is_done.into();
        outcome
    } => passing |tally, host| { tally.ends((requests, count), host, |place| place == *index) }

    carried fn MPI_Waitsome(
        count: c_int, requests: *mut MPI_Request, outcount: *mut c_int, indices: *mut c_int, statuses: *mut MPI_Status,
    ) on &layer.requests.culprit, |layer| {
        layer.some(array_mut(requests, count_of(count)?), &mut *outcount, (indices, statuses), true)
    } => passing |tally, host| {
        tally.ends((requests, count), host, |place| array(indices, (*outcount).max(0) as usize).contains(&place))
    }

    carried fn MPI_Testsome(
        count: c_int, requests: *mut MPI_Request, outcount: *mut c_int, indices: *mut c_int, statuses: *mut MPI_Status,
    ) on &layer.requests.culprit, |layer| {
        layer.some(array_mut(requests, count_of(count)?), &mut *outcount, (indices, statuses), false)
    } => passing |tally, host| {
        tally.ends((requests, count), host, |place| array(indices, (*outcount).max(0) as usize).contains(&place))
    }

    carried fn MPI_Request_get_status(request: MPI_Request, flag: *mut c_int, status: *mut MPI_Status) on COMM_WORLD, |layer| {
        let done = layer.endpoint.test(|| layer.requests.poll(request));
        *flag = done.is_some().into();
        let ask = |status| next!("PMPI_Request_get_status", (request: MPI_Request, flag: *mut c_int, status: *mut MPI_Status) -> c_int);
        let done = done.map(|done| layer.requests.generalized(request).map_or(done, |_| Done::of_generalized(ask)));
        done.map_or(Ok(()), |done| done.write(status))
    }

    carried fn MPI_Request_free(request: *mut MPI_Request) on COMM_WORLD, |layer| {
        require(*request != REQUEST_NULL, ERR_REQUEST)?;
        match layer.requests.remove(&mut *request) {
            Some(Operation::Generalized(mut own, _)) => {
                let request = &raw mut own;
                return handled(amid_call(|| next!("PMPI_Request_free", (request: *mut MPI_Request) -> c_int)));
            }
            Some(mut operation) => {
                layer.endpoint.spawn(poll_fn(move |_| operation.poll(&layer.endpoint).map_or(Poll::Pending, Poll::Ready)));
            }
            None => {}
        }
        Ok(())
    } => passing |tally, host| { tally.ends((request, 1), host, |_| true) }

    carried fn MPI_Cancel(request: *mut MPI_Request) on COMM_WORLD, |layer| {
        // What has arrived is matched first, as it would have been in the host's MPI.
        layer.endpoint.test(|| layer.requests.poll(*request));
        if layer.requests.generalized(*request).is_some() {
            return handled(amid_call(|| next!("PMPI_Cancel", (request: *mut MPI_Request) -> c_int)));
        }
        layer.requests.with(*request, |it| it.operation.iter_mut().for_each(|it| it.cancel(&layer.endpoint)))
    } => passing |tally, host| {
        let code = host();
        (code == 0).then(|| tally.cancels(*request));
        code
    }

    carried fn MPI_Start(request: *mut MPI_Request) on COMM_WORLD, |layer| {
        layer.requests.start(*request)
    } => passing |tally, host| {
        tally.starts(&[*request]);
        host()
    }

    carried fn MPI_Startall(count: c_int, requests: *mut MPI_Request) on COMM_WORLD, |layer| {
        array(requests, count_of(count)?).iter().try_for_each(|&request| layer.requests.start(request))
    } => passing |tally, host| {
        tally.starts(array(requests, count.max(0) as usize));
        host()
    }
}

export!(MPI_Type_free(datatype: *mut MPI_Datatype) -> c_int, |host| {
    // SAFETY: MPI's standard has it point to a handle.
    match unsafe { datatype.as_mut() }.filter(|datatype| with_layer("MPI_Type_free", |layer| layer.is_some() && inside(|| free_later(**datatype)))) {
        Some(datatype) => *datatype = DATATYPE_NULL,
        None => return host(),
    }
    0
});

// A collective that is under way may use it, and an operator takes little memory.
export!(MPI_Op_free(op: *mut MPI_Op) -> c_int, |host| {
    let is_in_use = is_carrying() && with_layer("MPI_Op_free", |layer| {
        layer.is_some_and(|it| it.endpoint.has_background_work() || Rc::strong_count(&it.requests.operator_users) > 1)
    });
    // SAFETY: MPI's standard has it point to a handle.
    match unsafe { op.as_mut() }.filter(|_| is_in_use) {
        Some(op) => *op = OP_NULL,
        None => return host(),
    }
    0
});
