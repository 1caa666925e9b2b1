//! Making, synchronising and freeing windows.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{Ordering, fence};

use bytemuck::{cast_slice, pod_collect_to_vec};
use ftcore::messaging::{Comm, LockChange, Segment, Window, WindowPart, hash};
use ftcore_layer::{SharedSegment, next};
use ftcore_os::connection::host_name;

use crate::entry::calling_back;
use crate::host::*;
use crate::layer::Layer;
use crate::tally::Tally;
use crate::window::{Shared, Win};

impl Layer {
    /// The host keeps a window's attributes and error handler, in one of its own that has no memory.
    fn new_window_handle(&self, size: MPI_Aint, unit: c_int, info: MPI_Info) -> Outcome<MPI_Win> {
        require(size >= 0 && unit > 0, ERR_SIZE)?;
        let (mut handle, mut base) = (WIN_NULL, ptr::null_mut::<c_void>());
        // SAFETY: the pointers are to live locals.
        checked(unsafe {
            ffi::PMPI_Win_allocate(0, unit, info, blank(), (&raw mut base).cast(), &mut handle)
        })?;
        Ok(handle)
    }

    /// Returns once every member can be accessed.
    fn open(
        &self,
        (comm, handle): (&Comm, MPI_Win),
        (part, size, unit): (WindowPart, MPI_Aint, c_int),
        flavor: c_int,
        shared: Option<Shared>,
    ) -> MPI_Win {
        let base = part.address() as *mut c_void;
        let window = Window::new(comm, part, unit as u32);
        self.windows.insert(handle, Win { window, base, size, flavor, shared });
        handle
    }

    /// Memory that all members map, in which each has a part of this size.
    fn share(&self, comm: &Comm, size: usize, unit: usize) -> Outcome<Shared> {
        let (call, host) = (comm.collective(), hash::of_bytes(host_name().as_bytes()) as usize);
        let all = self.endpoint.block_on(call.all_gather(cast_slice(&[host, size, unit])));
        let (mut parts, mut end) = (pod_collect_to_vec::<u8, [usize; 3]>(&all.concat()), 0);
        require(parts.iter().all(|part| part[0] == host), ERR_COMM)?;
        for [offset, size, _] in &mut parts {
            (*offset, end) = (end, end + *size);
        }
        let segment = SharedSegment::new(comm, end, self.program.outlet).map_err(|_| ERR_NO_MEM)?;
        Ok(Shared { segment, parts })
    }

    fn positions_in(&self, win: &Win, group: MPI_Group) -> Outcome<Vec<usize>> {
        let members = self.groups.get(group)?;
        members
            .iter()
            .map(|&rank| win.window.comm.members.position_of(rank).ok_or(ERR_GROUP))
            .collect()
    }
}

fn lock_change(kind: c_int, assert: c_int) -> LockChange {
    match kind {
        _ if assert & MODE_NOCHECK != 0 => LockChange::NONE,
        kind if kind == LOCK_EXCLUSIVE => LockChange::EXCLUDE,
        _ => LockChange::SHARE,
    }
}

fn counted(tally: &Tally, change: isize, host: impl FnOnce() -> c_int) -> c_int {
    let code = host();
    tally.windows(change * isize::from(code == 0));
    code
}

calls! {
    carried fn MPI_Win_create + "_c"(
        base: *mut c_void, size: MPI_Aint, unit: Displacement, info: MPI_Info, comm: MPI_Comm, win: *mut MPI_Win,
    ) on comm, |layer| {
        let unit = c_int::try_from(unit.get()).map_err(|_| ERR_SIZE)?;
        let (on, handle) = (layer.communicators.get(comm)?, layer.new_window_handle(size, unit, info)?);
        let part = WindowPart::over(on.intra()?, Segment { address: base as usize, len: size as usize });
        *win = layer.open((&on.comm, handle), (part, size, unit), WIN_FLAVOR_CREATE, None);
        Ok(())
    } => passing |tally, host| { counted(tally, 1, host) }

    carried fn MPI_Win_allocate + "_c"(
        size: MPI_Aint, unit: Displacement, info: MPI_Info, comm: MPI_Comm, baseptr: *mut *mut c_void, win: *mut MPI_Win,
    ) on comm, |layer| {
        let unit = c_int::try_from(unit.get()).map_err(|_| ERR_SIZE)?;
        let (on, handle) = (layer.communicators.get(comm)?, layer.new_window_handle(size, unit, info)?);
        let part = WindowPart::allocate(on.intra()?, size as usize).map_err(|_| ERR_NO_MEM)?;
        *baseptr = part.address() as *mut c_void;
        *win = layer.open((&on.comm, handle), (part, size, unit), WIN_FLAVOR_ALLOCATE, None);
        Ok(())
    } => passing |tally, host| { counted(tally, 1, host) }

    carried fn MPI_Win_allocate_shared + "_c"(
        size: MPI_Aint, unit: Displacement, info: MPI_Info, comm: MPI_Comm, baseptr: *mut *mut c_void, win: *mut MPI_Win,
    ) on comm, |layer| {
        let unit = c_int::try_from(unit.get()).map_err(|_| ERR_SIZE)?;
        let (on, handle) = (layer.communicators.get(comm)?, layer.new_window_handle(size, unit, info)?);
        let shared = layer.share(on.intra()?, size as usize, unit as usize)?;
        *baseptr = shared.segment.start().add(shared.parts[on.comm.position][0]).cast();
        let part = WindowPart::over(&on.comm, Segment { address: *baseptr as usize, len: size as usize });
        *win = layer.open((&on.comm, handle), (part, size, unit), WIN_FLAVOR_SHARED, Some(shared));
        Ok(())
    } => passing |tally, host| { counted(tally, 1, host) }

    carried fn MPI_Win_create_dynamic(info: MPI_Info, comm: MPI_Comm, win: *mut MPI_Win) on comm, |layer| {
        let (on, handle) = (layer.communicators.get(comm)?, layer.new_window_handle(0, 1, info)?);
        *win = layer.open((&on.comm, handle), (WindowPart::dynamic(on.intra()?), 0, 1), WIN_FLAVOR_DYNAMIC, None);
        Ok(())
    } => passing |tally, host| { counted(tally, 1, host) }

    local fn MPI_Win_free(handle: *mut MPI_Win) on *handle, |layer| {
        let (old, win) = (*handle, layer.windows.get(*handle)?);
        let call = layer.call("MPI_Win_free");
        if win.shared.is_some() {
            // An image is of all members with the memory, or of all without it. None is long in the second wait.
            win.window.fence();
            layer.endpoint.await_windows();
            layer.endpoint.without_stops(|| win.window.free());
        } else {
            win.window.free();
        }
        drop(call);
        // The program's own functions delete the attributes.
        handled(calling_back(|| next!("PMPI_Win_free", (handle: *mut MPI_Win) -> c_int)))?;
        layer.windows.remove(old, &win);
        Ok(())
    } => passing |tally, host| { counted(tally, -1, host) }

    carried fn MPI_Win_attach(handle: MPI_Win, base: *mut c_void, size: MPI_Aint) on handle, |layer| {
        let win = layer.windows.get(handle)?;
        require(win.flavor == WIN_FLAVOR_DYNAMIC, ERR_RMA_FLAVOR)?;
        win.window.attach(Segment { address: base as usize, len: size.try_into().map_err(|_| ERR_SIZE)? });
        Ok(())
    }

    carried fn MPI_Win_detach(handle: MPI_Win, base: *const c_void) on handle, |layer| {
        layer.windows.get(handle).map(|win| win.window.detach(base as usize))
    }

    local fn MPI_Win_shared_query + "_c"(
        handle: MPI_Win, rank: c_int, size: *mut MPI_Aint, unit: *mut Displacement, baseptr: *mut *mut c_void,
    ) on handle, |layer| {
        let win = layer.windows.get(handle)?;
        let Shared { segment, parts } = win.shared.as_ref().ok_or(ERR_RMA_FLAVOR)?;
        let first = || parts.iter().position(|&[_, size, _]| size > 0).unwrap_or(0);
        let [offset, len, own_unit] = parts[win.target(rank)?.unwrap_or_else(first)];
        let base = if len == 0 { ptr::null_mut() } else { segment.start().add(offset).cast() };
        (*size, *unit, *baseptr) = (len as MPI_Aint, own_unit as Displacement, base);
        Ok(())
    }

    local fn MPI_Win_get_group(handle: MPI_Win, group: *mut MPI_Group) on handle, |layer| {
        layer.groups.add(layer.windows.get(handle)?.window.comm.members.clone()).map(|made| *group = made)
    }

    carried fn MPI_Win_fence(_assert: c_int, handle: MPI_Win) on handle, |layer| {
        layer.windows.get(handle).map(|win| win.window.fence())
    }

    carried fn MPI_Win_lock(kind: c_int, rank: c_int, assert: c_int, handle: MPI_Win) on handle, |layer| {
        let win = layer.windows.get(handle)?;
        let Some(target) = win.target(rank)? else { return Ok(()) };
        require(kind == LOCK_EXCLUSIVE || kind == LOCK_SHARED, ERR_ARG)?;
        require(!win.window.is_locked(target), ERR_RMA_SYNC)?;
        win.window.lock(target, lock_change(kind, assert));
        Ok(())
    }

    carried fn MPI_Win_unlock(rank: c_int, handle: MPI_Win) on handle, |layer| {
        let win = layer.windows.get(handle)?;
        let Some(target) = win.target(rank)? else { return Ok(()) };
        require(win.window.is_locked(target), ERR_RMA_SYNC).map(|()| win.window.unlock(target))
    }

    carried fn MPI_Win_lock_all(assert: c_int, handle: MPI_Win) on handle, |layer| {
        let win = layer.windows.get(handle)?;
        require(!win.window.has_locks(), ERR_RMA_SYNC)?;
        win.window.lock_all(lock_change(LOCK_SHARED, assert));
        Ok(())
    }

    carried fn MPI_Win_unlock_all(handle: MPI_Win) on handle, |layer| {
        let win = layer.windows.get(handle)?;
        require(win.window.is_locked(0), ERR_RMA_SYNC).map(|()| win.window.unlock_all())
    }

    carried fn MPI_Win_flush(rank: c_int, handle: MPI_Win) on handle, |layer| {
        let win = layer.windows.get(handle)?;
        let Some(target) = win.target(rank)? else { return Ok(()) };
        win.window.flush(target);
        Ok(())
    }

    carried fn MPI_Win_flush_local(rank: c_int, handle: MPI_Win) on handle, |layer| {
        let win = layer.windows.get(handle)?;
        let Some(target) = win.target(rank)? else { return Ok(()) };
        win.window.flush_local(target);
        Ok(())
    }

    carried fn MPI_Win_flush_all(handle: MPI_Win) on handle, |layer| {
        layer.windows.get(handle).map(|win| win.window.flush_all())
    }

    carried fn MPI_Win_flush_local_all(handle: MPI_Win) on handle, |layer| {
        layer.windows.get(handle).map(|win| win.window.flush_local_all())
    }

    carried fn MPI_Win_sync(handle: MPI_Win) on handle, |layer| {
        layer.windows.get(handle)?.window.note_polling();
        layer.endpoint.test(|| None::<()>);
        fence(Ordering::SeqCst);
        Ok(())
    }

    carried fn MPI_Win_post(group: MPI_Group, _assert: c_int, handle: MPI_Win) on handle, |layer| {
        let win = layer.windows.get(handle)?;
        require(win.window.post(&layer.positions_in(&win, group)?), ERR_RMA_SYNC)
    }

    carried fn MPI_Win_start(group: MPI_Group, _assert: c_int, handle: MPI_Win) on handle, |layer| {
        let win = layer.windows.get(handle)?;
        require(win.window.start(layer.positions_in(&win, group)?), ERR_RMA_SYNC)
    }

    carried fn MPI_Win_complete(handle: MPI_Win) on handle, |layer| {
        require(layer.windows.get(handle)?.window.complete(), ERR_RMA_SYNC)
    }

    carried fn MPI_Win_wait(handle: MPI_Win) on handle, |layer| {
        let win = layer.windows.get(handle)?;
        require(layer.endpoint.wait(|| win.window.poll_exposure()), ERR_RMA_SYNC)
    }

    carried fn MPI_Win_test(handle: MPI_Win, flag: *mut c_int) on handle, |layer| {
        let win = layer.windows.get(handle)?;
        let outcome = layer.endpoint.test(|| win.window.poll_exposure());
        *flag = outcome.is_some().into();
        require(outcome != Some(false), ERR_RMA_SYNC)
    }
}
