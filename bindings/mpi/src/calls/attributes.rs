//! Attributes stay with the host. The layer only does what the host would in the calls that it does
//! not get: copying those of `MPI_COMM_WORLD`, and deleting those of `MPI_COMM_SELF` at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::environment::joined;
use crate::entry::{CARRYING, MODE};
use crate::host::*;

type Value = *mut c_void;
type Copy = Option<unsafe extern "C" fn(MPI_Comm, c_int, Value, Value, Value, *mut c_int) -> c_int>;

struct Keys {
    /// Each key's function and the address of its extra state.
    copies: BTreeMap<c_int, (Copy, usize)>,
    /// Those that have been set on `MPI_COMM_WORLD`.
    of_world: BTreeSet<c_int>,
}

static KEYS: Mutex<Keys> = Mutex::new(Keys { copies: BTreeMap::new(), of_world: BTreeSet::new() });

fn keys() -> MutexGuard<'static, Keys> {
    KEYS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The keys and values of the predefined attributes that the host has for its own process alone.
static OF_JOB: OnceLock<[(c_int, c_int); 2]> = OnceLock::new();

/// Replaces what the host would say of the job. `command` counts the programs of an MPMD job.
pub fn describe_job(ranks: c_int, universe: c_int, command: c_int) {
    OF_JOB.get_or_init(|| [(UNIVERSE_SIZE, universe), (APPNUM, command)]);
    let ranks = CString::new(ranks.to_string()).expect("a number has no NUL");
    for key in [c"maxprocs", c"soft"] {
        let mut is_set = 0;
        // SAFETY: the texts end in a NUL, and the pointers are to live locals.
        unsafe {
            expect_success(ffi::PMPI_Info_get_valuelen(
                INFO_ENV,
                key.as_ptr(),
                &mut 0,
                &mut is_set,
            ));
            if is_set != 0 {
                expect_success(ffi::PMPI_Info_set(INFO_ENV, key.as_ptr(), ranks.as_ptr()));
            }
        }
    }
}

fn of_job(key: c_int) -> Option<&'static c_int> {
    OF_JOB.get()?.iter().find(|(own, _)| *own == key).map(|(_, value)| value)
}

pub fn copy_from_world(new: MPI_Comm) -> Outcome {
    let known = keys();
    let copies: Vec<_> =
        known.of_world.iter().filter_map(|&key| Some((key, *known.copies.get(&key)?))).collect();
    drop(known);
    for (key, (copy, state)) in copies {
        let (mut old, mut copied, mut is_copied) =
            (ptr::null_mut::<c_void>(), ptr::null_mut::<c_void>(), 0);
        // SAFETY: the function and its state are those that the program gave for this key.
        unsafe {
            let is_set = out(|is_set| {
                ffi::MPI_Comm_get_attr(COMM_WORLD, key, (&raw mut old).cast(), is_set)
            }) != 0;
            if let Some(copy) = copy.filter(|_| is_set) {
                checked(copy(
                    COMM_WORLD,
                    key,
                    state as Value,
                    old,
                    (&raw mut copied).cast(),
                    &mut is_copied,
                ))?;
            }
            (is_copied != 0).then(|| ffi::MPI_Comm_set_attr(new, key, copied));
        }
    }
    Ok(())
}

/// Each has a second name from MPI-1.
macro_rules! attributes {
    ($(fn $create:ident / $set:ident / $get:ident;)*) => {$(
        export!($create(copy: Copy, delete: Value, key: *mut c_int, state: Value) -> c_int, |host| {
            let code = host();
            if code == 0 {
                // SAFETY: the host has written it.
                let (key, mut keys) = (unsafe { *key }, keys());
                keys.copies.insert(key, (copy, state as usize));
                keys.of_world.remove(&key);
            }
            code
        });

        export!($set(comm: MPI_Comm, key: c_int, value: Value) -> c_int, |host| {
            keys().of_world.extend((comm == COMM_WORLD).then_some(key));
            joined().filter(|_| comm == COMM_SELF).inspect(|layer| layer.self_keys.borrow_mut().push(key));
            host()
        });

        export!($get(comm: MPI_Comm, key: c_int, value: Value, flag: *mut c_int) -> c_int, |host| {
            let is_predefined = [TAG_UB, HOST, IO, WTIME_IS_GLOBAL, UNIVERSE_SIZE, LASTUSEDCODE, APPNUM].contains(&key);
            if !is_predefined || comm == COMM_NULL || MODE.load(Relaxed) != CARRYING {
                return host();
            }
            // SAFETY: the program's promise.
            unsafe {
                match of_job(key) {
                    Some(answer) => (*value.cast(), *flag) = (ptr::from_ref(answer), 1),
                    None if comm == COMM_WORLD => return host(),
                    None => return $get(COMM_WORLD, key, value, flag),
                }
            }
            0
        });
    )*};
}

attributes! {
    fn MPI_Comm_create_keyval / MPI_Comm_set_attr / MPI_Comm_get_attr;
    fn MPI_Keyval_create / MPI_Attr_put / MPI_Attr_get;
}

calls! {
    local fn MPI_Win_get_attr(handle: MPI_Win, key: c_int, value: Value, flag: *mut c_int) on handle, |layer| {
        let win = layer.windows.get(handle)?;
        let answer: *const c_void = match key {
            key if key == WIN_BASE => win.base,
            key if key == WIN_SIZE => (&raw const win.size).cast(),
            key if key == WIN_CREATE_FLAVOR => (&raw const win.flavor).cast(),
            _ => return checked(ffi::MPI_Win_get_attr(handle, key, value, flag)),
        };
        (*value.cast(), *flag) = (answer, 1);
        Ok(())
    }
}
