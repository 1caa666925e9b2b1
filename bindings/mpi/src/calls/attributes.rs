//! Attributes stay with the host. The layer only does what the host would in the calls that it does
//! not get: copying those of `MPI_COMM_WORLD`, and deleting those of `MPI_COMM_SELF` at the end. It
//! also answers for the predefined ones. Fortran's calls reach the host's tables past those of C.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, c_int, c_void};
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use ftcore::messaging::inside;

use crate::entry::{is_carrying, with_layer};
use crate::host::*;

type AttributeValue = *mut c_void;
/// Copies a key's attribute from the world to a duplicate, in the language that has made the key.
type Copier = Arc<dyn Fn(c_int, MPI_Comm) -> Outcome + Send + Sync>;

/// In MPICH a predefined key is greater by one in Fortran.
const FORTRAN_OFFSET: c_int = if cfg!(open_mpi) { 0 } else { 1 };

struct Keys {
    copiers: BTreeMap<c_int, Copier>,
    /// Those that have been set on `MPI_COMM_WORLD`.
    of_world: BTreeSet<c_int>,
}

static KEYS: Mutex<Keys> = Mutex::new(Keys { copiers: BTreeMap::new(), of_world: BTreeSet::new() });

fn keys() -> MutexGuard<'static, Keys> {
    KEYS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn note_key(key: c_int, copier: Copier) {
    let mut keys = keys();
    keys.copiers.insert(key, copier);
    keys.of_world.remove(&key);
}

fn note_attribute(comm: MPI_Comm, key: c_int) {
    keys().of_world.extend((comm == COMM_WORLD).then_some(key));
    if comm == COMM_SELF {
        with_layer("MPI_Comm_set_attr", |layer| {
            layer.inspect(|it| it.self_keys.borrow_mut().push(key))
        });
    }
}

/// The key may have been freed since the attribute was set.
pub fn is_set(comm: MPI_Comm, key: c_int) -> Outcome<bool> {
    let mut value: AttributeValue = ptr::null_mut();
    // SAFETY: the pointers are to live locals.
    inside(|| unsafe {
        match quietly(|| {
            out(|flag| ffi::PMPI_Comm_get_attr(comm, key, (&raw mut value).cast(), flag))
        }) {
            Ok(flag) => Ok(flag != 0),
            Err(code) => {
                let class = out(|class| ffi::PMPI_Error_class(code, class))?;
                require(class == ERR_KEYVAL || cfg!(open_mpi) && class == ERR_OTHER, code)
                    .map(|()| false)
            }
        }
    })
}

pub fn copy_from_world(new: MPI_Comm) -> Outcome {
    let known = keys();
    let copiers: Vec<_> = known
        .of_world
        .iter()
        .filter_map(|&key| Some((key, known.copiers.get(&key)?.clone())))
        .collect();
    drop(known);
    for (key, copy) in copiers {
        if is_set(COMM_WORLD, key)? {
            copy(key, new)?;
        }
    }
    Ok(())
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

fn is_predefined(comm: MPI_Comm, key: c_int) -> bool {
    [TAG_UB, HOST, IO, WTIME_IS_GLOBAL, UNIVERSE_SIZE, LASTUSEDCODE, APPNUM].contains(&key)
        && comm != COMM_NULL
        && is_carrying()
}

/// Every communicator has the world's.
///
/// # Safety
/// `value` has room for a pointer, and `flag` for a number.
unsafe fn get_predefined(key: c_int, value: AttributeValue, flag: *mut c_int) -> c_int {
    let (comm, own) = (COMM_WORLD, OF_JOB.get().into_iter().flatten().find(|(own, _)| *own == key));
    // SAFETY: `value` has room for a pointer, and `flag` for a number.
    unsafe {
        let Some((_, answer)) = own else {
            return ftcore_layer::next!("PMPI_Comm_get_attr", (comm: MPI_Comm, key: c_int, value: AttributeValue, flag: *mut c_int) -> c_int);
        };
        (*value.cast(), *flag) = (ptr::from_ref(answer), 1);
    }
    0
}

type CopyCallback = unsafe extern "C-unwind" fn(
    MPI_Comm,
    c_int,
    AttributeValue,
    AttributeValue,
    AttributeValue,
    *mut c_int,
) -> c_int;

/// # Safety
/// The function and its state must be those that the program gave for this key.
unsafe fn copy_in_c(
    copy: CopyCallback,
    state: AttributeValue,
    key: c_int,
    new: MPI_Comm,
) -> Outcome {
    let (mut old, mut copied): (AttributeValue, AttributeValue) =
        (ptr::null_mut(), ptr::null_mut());
    // SAFETY: `copy` is given the key and the state that it expects, and the pointers are to live locals.
    unsafe {
        handled(ffi::PMPI_Comm_get_attr(COMM_WORLD, key, (&raw mut old).cast(), &mut 0))?;
        let is_copied =
            out(|flag| copy(COMM_WORLD, key, state, old, (&raw mut copied).cast(), flag))?;
        if is_copied != 0 { handled(ffi::PMPI_Comm_set_attr(new, key, copied)) } else { Ok(()) }
    }
}

/// Each has a second name from MPI-1.
macro_rules! attributes {
    ($(fn $create:ident / $set:ident / $get:ident;)*) => {$(
        export!($create(copy: Option<CopyCallback>, delete: AttributeValue, key: *mut c_int, state: AttributeValue) -> c_int, |host| {
            let (code, state) = (host(), state as usize);
            // SAFETY: the program has given this function and this state for the key.
            let copier = move |key, new| copy.map_or(Ok(()), |copy| unsafe { copy_in_c(copy, state as AttributeValue, key, new) });
            // SAFETY: the host has written it.
            (code == 0).then(|| note_key(unsafe { *key }, Arc::new(copier)));
            code
        });

        export!($set(comm: MPI_Comm, key: c_int, value: AttributeValue) -> c_int, |host| {
            note_attribute(comm, key);
            host()
        });

        export!($get(comm: MPI_Comm, key: c_int, value: AttributeValue, flag: *mut c_int) -> c_int, |host| {
            // SAFETY: `value` has room for a pointer, and `flag` for a number.
            if is_predefined(comm, key) { unsafe { get_predefined(key, value, flag) } } else { host() }
        });
    )*};
}

attributes! {
    fn MPI_Comm_create_keyval / MPI_Comm_set_attr / MPI_Comm_get_attr;
    fn MPI_Keyval_create / MPI_Attr_put / MPI_Attr_get;
}

/// A communicator, a key, the extra state, the old and the new value, a flag and `ierror`.
type FortranCopy<Word> = unsafe extern "C-unwind" fn(
    &mut c_int,
    &mut c_int,
    &mut Word,
    &mut Word,
    &mut Word,
    &mut c_int,
    &mut c_int,
);

/// The same in Fortran, where the value is a number of this type.
macro_rules! fortran_attributes {
    ($($word:ty: $create:literal $CREATE:literal, $set:literal $SET:literal, $get:literal $GET:literal;)*) => {$(
        fortran!($create / $CREATE (copy: FortranCopy<$word>, delete: AttributeValue, key: *mut c_int, state: *const $word), |host| {
            let (code, state) = (host(), *state);
            let copier = move |mut key: c_int, new| {
                let (mut comm, mut old, mut value, mut is_copied, mut code) = (ffi::RSMPI_Comm_c2f(COMM_WORLD), 0, 0, 0, 0);
                {
                    let (comm, key, old, flag) = (&comm, &key, &mut old, &mut 0);
                    handled(in_fortran!($get, comm: *const c_int, key: *const c_int, old: *mut $word, flag: *mut c_int))?;
                }
                copy(&mut comm, &mut key, &mut { state }, &mut old, &mut value, &mut is_copied, &mut code);
                if code != 0 || is_copied == 0 {
                    return checked(code);
                }
                let (new, key, value) = (&ffi::RSMPI_Comm_c2f(new), &key, &value);
                handled(in_fortran!($set, new: *const c_int, key: *const c_int, value: *const $word))
            };
            (code == 0).then(|| note_key(*key, Arc::new(copier)));
            code
        });

        fortran!($set / $SET (comm: *const c_int, key: *const c_int, value: *const $word), |host| {
            note_attribute(ffi::RSMPI_Comm_f2c(*comm), *key);
            host()
        });

        fortran!($get / $GET (comm: *const c_int, key: *const c_int, value: *mut $word, flag: *mut c_int), |host| {
            let (in_c, mut answer) = ((*key).wrapping_sub(FORTRAN_OFFSET), ptr::null::<c_int>());
            if !is_predefined(ffi::RSMPI_Comm_f2c(*comm), in_c) {
                return host();
            }
            let code = get_predefined(in_c, (&raw mut answer).cast(), flag);
            (code == 0 && *flag != 0).then(|| *value = *answer as $word);
            code
        });
    )*};
}

fortran_attributes! {
    MPI_Aint: "comm_create_keyval" "COMM_CREATE_KEYVAL", "comm_set_attr" "COMM_SET_ATTR", "comm_get_attr" "COMM_GET_ATTR";
    c_int: "keyval_create" "KEYVAL_CREATE", "attr_put" "ATTR_PUT", "attr_get" "ATTR_GET";
}

calls! {
    local fn MPI_Win_get_attr(handle: MPI_Win, key: c_int, value: AttributeValue, flag: *mut c_int) on handle, |layer| {
        let win = layer.windows.get(handle)?;
        let answer: *const c_void = match key {
            key if key == WIN_BASE => win.base,
            key if key == WIN_SIZE => (&raw const win.size).cast(),
            key if key == WIN_CREATE_FLAVOR => (&raw const win.flavor).cast(),
            _ => return handled(ffi::PMPI_Win_get_attr(handle, key, value, flag)),
        };
        (*value.cast(), *flag) = (answer, 1);
        Ok(())
    }
}

fortran!("win_get_attr" / "WIN_GET_ATTR" (win: *const c_int, key: *const c_int, value: *mut MPI_Aint, flag: *mut c_int), |host| {
    let (in_c, mut answer) = ((*key).wrapping_sub(FORTRAN_OFFSET), ptr::null::<c_void>());
    if ![WIN_BASE, WIN_SIZE, WIN_CREATE_FLAVOR].contains(&in_c) || !is_carrying() {
        return host();
    }
    let code = MPI_Win_get_attr(ffi::RSMPI_Win_f2c(*win), in_c, (&raw mut answer).cast(), flag);
    match in_c {
        _ if code != 0 => {}
        key if key == WIN_BASE => *value = answer as MPI_Aint,
        key if key == WIN_SIZE => *value = *answer.cast(),
        _ => *value = *answer.cast::<c_int>() as MPI_Aint,
    }
    code
});
