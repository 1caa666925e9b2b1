//! Where a call goes: to the layer, or to the host's MPI.

use std::cell::Cell;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use ftcore::messaging::is_inside;

use crate::layer::Layer;
use crate::trap::trap;

/// The process has not started MPI, or does so through another copy of ftcore.
pub const IDLE: u8 = 0;
pub const ASIDE: u8 = 1;
/// It is in a job, and its calls go to the host's MPI or to the layer.
pub const PASSING: u8 = 2;
pub const CARRYING: u8 = 3;

pub static MODE: AtomicU8 = AtomicU8::new(IDLE);

thread_local! {
    /// Only the thread that started MPI has it.
    pub static LAYER: Cell<Option<&'static Layer>> = const { Cell::new(None) };
}

pub enum Dispatch {
    Host,
    /// To the host, from the thread that started MPI.
    Pass(&'static Layer),
    Carry(&'static Layer),
}

#[inline(always)]
pub fn route(name: &str) -> Dispatch {
    match (MODE.load(Relaxed), LAYER.get()) {
        (_, Some(layer)) if layer.inside.cell().get() => Dispatch::Host,
        (CARRYING, Some(layer)) => Dispatch::Carry(layer),
        (CARRYING, None) => route_from_other_thread(name),
        (PASSING, Some(layer)) => Dispatch::Pass(layer),
        _ => Dispatch::Host,
    }
}

#[cold]
fn route_from_other_thread(name: &str) -> Dispatch {
    if is_inside() { Dispatch::Host } else { trap(format!("calls {name} from a second thread")) }
}

/// The layer, on the program's thread, whichever way its calls go.
pub fn joined() -> Option<&'static Layer> {
    LAYER.get().filter(|_| !is_inside())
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
    ($name:ident($($argument:ident: $type:ty),*) -> $result:ty, |$host:ident| $body:expr) => {
        #[unsafe(export_name = concat!("P", stringify!($name)))]
        pub unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
            // SAFETY: the program's arguments are valid by MPI's standard.
            let $host = || unsafe { ftcore_layer::next!(concat!("P", stringify!($name)), ($($argument: $type),*) -> $result) };
            $crate::trap::without_panics(|| $body)
        }

        wrappable!(stringify!($name), $name($($argument: $type),*) -> $result);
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
/// part after `passing` wraps the call where that goes to the host.
macro_rules! calls {
    ($($kind:ident fn $name:ident($($argument:ident: $type:ty),* $(,)?) on $handle:expr, |$layer:ident| $body:block
        $(=> passing |$tally:ident, $pass:ident| $passing:block)?)*) => {$(
        export!($name($($argument: $type),*) -> std::ffi::c_int, |host| {
            #[allow(unused_unsafe, reason = "not every body has a pointer")]
            // SAFETY: the program's arguments are valid by MPI's standard.
            unsafe {
                match $crate::entry::route(stringify!($name)) {
                    $crate::entry::Dispatch::Carry($layer) => {
                        let handle = $handle;
                        let outcome = $layer.run_inside(#[inline(always)] || -> $crate::host::Outcome {
                            let _call = calls!(@$kind $layer, stringify!($name));
                            $body
                        });
                        outcome.map_or_else(|code| $crate::raise::Raise::raise(handle, stringify!($name), code), |()| 0)
                    }
                    $($crate::entry::Dispatch::Pass(layer) if layer.tally.is_kept => {
                        let ($tally, $pass) = (&layer.tally, host);
                        $passing
                    })?
                    _ => host(),
                }
            }
        });
    )*};
    (@carried $layer:ident, $name:expr) => { $layer.call($name) };
    (@local $layer:ident, $name:expr) => { $layer };
}

/// Every argument of MPI's is a pointer or an integer, so words pass them on whatever they are.
macro_rules! trap {
    ($name:ident($($argument:ident),*)) => {
        export!($name($($argument: usize),*) -> std::ffi::c_int, |host| {
            match $crate::entry::route(stringify!($name)) {
                $crate::entry::Dispatch::Carry(_) => $crate::trap::trap(concat!("calls ", stringify!($name)).into()),
                _ => host(),
            }
        });
    };
}

/// The same for a call that moves the place or the view of a file.
macro_rules! moves_file {
    ($name:ident($file:ident $(, $argument:ident)*)) => {
        export!($name($file: usize $(, $argument: usize)*) -> std::ffi::c_int, |host| {
            match $crate::entry::route(stringify!($name)) {
                $crate::entry::Dispatch::Carry(_) => $crate::trap::trap(concat!("calls ", stringify!($name)).into()),
                _ => ftcore_layer::mpi_files::note_moved($file),
            }
            host()
        });
    };
}
