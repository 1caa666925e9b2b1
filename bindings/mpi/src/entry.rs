//! Where a call goes: to the layer, or to the host's MPI.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ftcore::messaging::{ThisThread, inside, is_inside, outside};
use ftcore_layer::{gpu, unlogged, wake_caller};
use ftcore_os::turns::{self, Turn};

use crate::layer::Layer;
use crate::trap::{AMID_CALL, trap};

/// The process has not started MPI, or does so through another copy of ftcore.
pub const IDLE: u8 = 0;
pub const ASIDE: u8 = 1;
/// It is in a job, and its calls go to the host's MPI or to the layer.
pub const PASSING: u8 = 2;
pub const CARRYING: u8 = 3;
/// The same, once the next call has looked at the libraries that the program has loaded since the last.
const WARY: u8 = 4;

pub static MODE: AtomicU8 = AtomicU8::new(IDLE);

/// The layer of a program whose threads take turns.
struct Shared(&'static Layer);

// SAFETY: a thread uses it only in its turn.
unsafe impl Send for Shared {}
// SAFETY: the same.
unsafe impl Sync for Shared {}

static SHARED: OnceLock<Shared> = OnceLock::new();

thread_local! {
    /// The thread that started MPI has it, or else the one whose turn it is.
    static LAYER: Cell<Option<Caller>> = const { Cell::new(None) };
    /// Whether this thread has started MPI, or the supervisor has been told of its calls.
    static IS_ADMITTED: Cell<bool> = const { Cell::new(false) };
}

/// A thread that has the layer.
#[derive(Clone, Copy)]
pub struct Caller {
    pub layer: &'static Layer,
    pub thread: ThisThread,
}

/// Gives this thread the layer or takes it away, until this is dropped.
struct Holding(Option<&'static Layer>);

fn hold(layer: Option<&'static Layer>) -> Holding {
    AMID_CALL.set(layer.map(|layer| &layer.is_amid_call));
    let caller = layer.map(|layer| Caller { layer, thread: ThisThread::get() });
    Holding(LAYER.replace(caller).map(|old| old.layer))
}

impl Drop for Holding {
    fn drop(&mut self) {
        std::mem::forget(hold(self.0));
    }
}

/// For the thread that starts MPI. With `are_concurrent`, any thread may make calls, and perhaps at once.
pub fn open(layer: &'static Layer, mode: u8, are_concurrent: Option<bool>) {
    IS_ADMITTED.set(true);
    match are_concurrent {
        Some(are_concurrent) => {
            turns::begin(are_concurrent);
            SHARED.get_or_init(|| Shared(layer));
        }
        None => std::mem::forget(hold(Some(layer))),
    }
    MODE.store(mode, Relaxed);
}

pub fn is_carrying() -> bool {
    MODE.load(Relaxed) >= CARRYING
}

/// The program is about to load a library.
pub fn before_loading(path: &CStr) {
    if !is_inside() && is_carrying() {
        inside(|| gpu::loaded_as(path)).into_iter().for_each(refuse_gpu);
        MODE.store(WARY, SeqCst);
    }
}

/// The layer would copy from device memory, and no image could have that.
pub fn refuse_gpu(runtime: String) {
    trap(format!("uses the GPU runtime {runtime}"))
}

pub enum Dispatch {
    Host,
    /// To the host, from the thread that started MPI.
    Pass(&'static Layer),
    Carry(Caller),
    /// To the layer, [`in_turn`].
    Queue,
}

#[inline(always)]
pub fn route(name: &str) -> Dispatch {
    match (MODE.load(Relaxed), LAYER.get()) {
        (_, Some(caller)) if caller.thread.is_inside() => Dispatch::Host,
        (CARRYING, Some(caller)) => Dispatch::Carry(caller),
        (CARRYING.., _) => route_slowly(name),
        (PASSING, Some(caller)) => Dispatch::Pass(caller.layer),
        _ => Dispatch::Host,
    }
}

#[inline(never)]
fn route_slowly(name: &str) -> Dispatch {
    if is_inside() {
        return Dispatch::Host;
    } else if MODE.load(Relaxed) == WARY {
        MODE.store(CARRYING, SeqCst);
        inside(gpu::in_use).into_iter().for_each(refuse_gpu);
    }
    match LAYER.get() {
        Some(caller) => Dispatch::Carry(caller),
        None if SHARED.get().is_some() => Dispatch::Queue,
        None => trap(format!(
            "calls {name} from a second thread, without having asked for MPI_THREAD_SERIALIZED"
        )),
    }
}

/// Where threads take turns, `work` runs in this one's.
#[inline(never)]
pub fn in_turn<T>(name: &str, work: impl FnOnce() -> T) -> T {
    let _turn = take_turn(name);
    work()
}

/// The two are dropped in this order.
fn take_turn(name: &str) -> Option<(Holding, Turn)> {
    let Shared(layer) = SHARED.get().filter(|_| LAYER.get().is_none() && !is_inside())?;
    let turn = Turn::take(wake_caller);
    if !IS_ADMITTED.replace(true)
        && !layer.endpoint.has_forbidden_replays()
        && !layer.program.has_finished()
    {
        let why = format!(
            "the program calls {name} from a second thread, and no replay could keep the order of threads"
        );
        inside(|| layer.endpoint.forbid_replays(why));
    }
    Some((hold(Some(layer)), turn))
}

/// For the host's calls of the program's functions, between the rank's calls. Those may use MPI, and may
/// wait for another thread that does.
pub fn calling_back<T>(work: impl FnOnce() -> T) -> T {
    let work = || unlogged(|| outside(work));
    match LAYER.get().filter(|it| turns::are_taken() && !it.layer.is_amid_call.get()) {
        Some(_) => {
            let _without = hold(None);
            turns::aside(wake_caller, work)
        }
        None => work(),
    }
}

/// Shows `work` the layer, whichever way the program's calls go. It has none inside the layer, and on a
/// thread that may make no calls.
pub fn with_layer<T>(name: &str, work: impl FnOnce(Option<&'static Layer>) -> T) -> T {
    in_turn(name, || work(LAYER.get().filter(|_| !is_inside()).map(|it| it.layer)))
}

/// Whether this thread may make calls.
pub fn has_layer() -> bool {
    LAYER.get().is_some() || SHARED.get().is_some()
}

/// Defines the name by which a program calls `$function`. The call goes to a profiler's wrapper if there
/// is one, and comes back from that under the profiling name.
macro_rules! wrappable {
    ($symbol:expr, $function:ident($($argument:ident: $type:ty),*) -> $result:ty) => {
        const _: () = {
            #[unsafe(export_name = $symbol)]
            unsafe extern "C-unwind" fn wrappable($($argument: $type),*) -> $result {
                static WRAPPER: ftcore_layer::Wrapper = ftcore_layer::Wrapper::new($symbol);
                type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;

                #[cold]
                #[inline(never)]
                unsafe extern "C-unwind" fn by_any_wrapper($($argument: $type),*) -> $result {
                    // SAFETY: the program keeps to MPI's standard, and a wrapper has the function's type.
                    unsafe {
                        match WRAPPER.address().filter(|_| !ftcore::messaging::is_inside()) {
                            Some(wrapper) => std::mem::transmute::<*mut std::ffi::c_void, Function>(wrapper)($($argument),*),
                            None => $function($($argument),*),
                        }
                    }
                }

                // SAFETY: the program keeps to MPI's standard.
                unsafe { if WRAPPER.is_known_absent() { $function($($argument),*) } else { by_any_wrapper($($argument),*) } }
            }
        };
    };
}

/// Defines a function under both of its names. In its body, `$host` calls the host's.
macro_rules! export {
    ($name:ident $(+ $suffix:literal)? ($($argument:ident: $type:ty),*) -> $result:ty, |$host:ident| $body:expr) => {
        #[unsafe(export_name = concat!("P", stringify!($name) $(, $suffix)?))]
        pub unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
            // SAFETY: the program's arguments are valid by MPI's standard.
            let $host = || unsafe { ftcore_layer::next!(concat!("P", stringify!($name) $(, $suffix)?), ($($argument: $type),*) -> $result) };
            $crate::trap::without_panics(|| $body)
        }

        wrappable!(concat!(stringify!($name) $(, $suffix)?), $name($($argument: $type),*) -> $result);
    };
}

/// Defines a subroutine of `mpif.h`, `mpi` and `mpi_f08`, under all the names that compilers give it.
/// The body gives `ierror`, which only `mpi_f08` may leave out. In it, `$host` calls the host's.
macro_rules! fortran {
    ($lower:literal / $upper:literal ($($argument:ident: $type:ty),* $(,)?), |$host:ident| $body:expr) => {
        const _: () = {
            #[unsafe(export_name = concat!("pmpi_", $lower, "_"))]
            unsafe extern "C-unwind" fn subroutine($($argument: $type,)* error: *mut c_int) {
                // SAFETY: the program's arguments are valid by MPI's standard.
                unsafe {
                    let $host = || in_fortran!($lower, $($argument: $type),*);
                    let code = $crate::trap::without_panics(|| $body);
                    error.as_mut().into_iter().for_each(|error| *error = code);
                }
            }

            fortran!(@names ($($argument: $type,)* error: *mut c_int), $lower, $upper);
        };
    };
    (@names $arguments:tt, $lower:literal, $upper:literal) => {
        wrappable!(concat!("mpi_", $lower), subroutine $arguments -> ());
        wrappable!(concat!("mpi_", $lower, "_"), subroutine $arguments -> ());
        wrappable!(concat!("mpi_", $lower, "__"), subroutine $arguments -> ());
        wrappable!(concat!("mpi_", $lower, "_f08_"), subroutine $arguments -> ());
        wrappable!(concat!("MPI_", $upper), subroutine $arguments -> ());
        fortran!(@alias concat!("pmpi_", $lower), $arguments);
        fortran!(@alias concat!("pmpi_", $lower, "__"), $arguments);
        fortran!(@alias concat!("pmpi_", $lower, "_f08_"), $arguments);
        fortran!(@alias concat!("pmpir_", $lower, "_f08_"), $arguments);
        fortran!(@alias concat!("PMPI_", $upper), $arguments);
    };
    (@alias $symbol:expr, ($($argument:ident: $type:ty),*)) => {
        const _: () = {
            #[unsafe(export_name = $symbol)]
            unsafe extern "C-unwind" fn alias($($argument: $type),*) {
                // SAFETY: these are the same arguments, for the same subroutine.
                unsafe { subroutine($($argument),*) }
            }
        };
    };
}

/// Calls a subroutine of the host's, and gives its `ierror`. It is unsafe.
macro_rules! in_fortran {
    ($lower:literal, $($argument:ident: $type:ty),*) => {{
        let mut code = 0;
        let error = &raw mut code;
        ftcore_layer::next!(concat!("pmpi_", $lower, "_"), ($($argument: $type,)* error: *mut c_int) -> ());
        code
    }};
}

/// Defines functions whose bodies give an `Outcome`. An error goes to the handler of the handle after
/// `on`. A body may trust its pointers as far as MPI's standard lets it.
///
/// A `carried` body is one call of the rank's, and a `local` one makes its own if it needs any. The
/// part after `passing` wraps the call where that goes to the host, and the part after `first` runs
/// wherever it goes. With `+ "_c"` it has a second form, in which a `Count` and a `Displacement` are large.
macro_rules! calls {
    ($($kind:ident fn $name:ident $(+ $suffix:literal)? ($($arguments:tt)*) on $handle:expr, |$layer:ident| $body:block
        $(=> $clause:ident $(|$tally:ident, $pass:ident|)? $extra:block)*)*) => {$(
        calls!(@forms [$($suffix)?] [$kind $name($($arguments)*) $handle, $layer $body $($clause [$($tally $pass)?] $extra)*]);
    )*};
    (@forms [] $function:tt) => { calls!(@form "" $function); };
    (@forms [$suffix:literal] $function:tt) => {
        calls!(@form "" $function);
        #[cfg(large_counts)]
        #[allow(dead_code, reason = "not every function has both")]
        const _: () = {
            type Count = MPI_Count;
            type Displacement = MPI_Aint;
            calls!(@form $suffix $function);
        };
    };
    (@form $suffix:literal [$kind:ident $name:ident($($argument:ident: $type:ty),* $(,)?) $handle:expr, $layer:ident $body:block
        $(first [] $first:block)? $(passing [$tally:ident $pass:ident] $passing:block)?]) => {
        export!($name + $suffix ($($argument: $type),*) -> std::ffi::c_int, |host| {
            #[allow(unused_unsafe, reason = "not every body has a pointer")]
            // SAFETY: the program's arguments are valid by MPI's standard.
            unsafe {
                $($first;)?
                match $crate::entry::route(stringify!($name)) {
                    $crate::entry::Dispatch::Carry(caller) => {
                        let $layer = caller.layer;
                        let handle = $handle;
                        let outcome = caller.thread.enter(#[inline(always)] || -> $crate::host::Outcome {
                            let _call = calls!(@$kind $layer, stringify!($name));
                            $body
                        });
                        outcome.map_or_else(|code| $crate::raise::Raise::raise(handle, stringify!($name), code), |()| 0)
                    }
                    $crate::entry::Dispatch::Queue => $crate::entry::in_turn(stringify!($name), move || $name($($argument),*)),
                    $($crate::entry::Dispatch::Pass(layer) if layer.tally.is_kept => {
                        let ($tally, $pass) = (&layer.tally, host);
                        $passing
                    })?
                    _ => host(),
                }
            }
        });
    };
    (@carried $layer:ident, $name:expr) => { $layer.call($name) };
    (@local $layer:ident, $name:expr) => { $layer };
}

/// Every argument of MPI's is a pointer or an integer, so words pass them on whatever they are.
macro_rules! trap {
    ($name:ident($($argument:ident),*)) => {
        trap!($name($($argument),*) => $crate::trap::trap(concat!("calls ", stringify!($name)).into()));
    };
    ($name:ident($($argument:ident),*) => $instead:expr) => {
        export!($name($($argument: usize),*) -> std::ffi::c_int, |host| {
            if $crate::entry::is_carrying() && !ftcore::messaging::is_inside() { $instead } else { host() }
        });
    };
}

/// The same for another name of one of the layer's functions.
#[cfg(open_mpi)]
macro_rules! renamed {
    ($name:ident($($argument:ident),*) = $standard:literal) => {
        trap!($name($($argument),*) => {
            unsafe extern "C-unwind" {
                #[link_name = $standard]
                fn standard($($argument: usize),*) -> std::ffi::c_int;
            }
            // SAFETY: the two have the same arguments.
            unsafe { standard($($argument),*) }
        });
    };
}
