//! Where a call goes: to the layer, or to the host's MPI.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ftcore::messaging::{Outlet, Replan, ToSupervisor, inside, is_inside};

use crate::layer::Layer;

/// The process has not started MPI, or does so through another copy of ftcore.
pub const IDLE: u8 = 0;
pub const ASIDE: u8 = 1;
/// It is in a job, and its calls go to the host's MPI or to the layer.
pub const PASSING: u8 = 2;
pub const CARRYING: u8 = 3;

pub static MODE: AtomicU8 = AtomicU8::new(IDLE);
pub static OUTLET: OnceLock<Outlet> = OnceLock::new();

thread_local! {
    /// Only the thread that started MPI has it.
    pub static LAYER: Cell<Option<&'static Layer>> = const { Cell::new(None) };
}

pub enum Route {
    Host,
    /// To the host, from the thread that started MPI.
    Pass(&'static Layer),
    Carry(&'static Layer),
}

#[inline]
pub fn route(name: &str) -> Route {
    match (MODE.load(Relaxed), LAYER.get()) {
        _ if is_inside() => Route::Host,
        (CARRYING, Some(layer)) => Route::Carry(layer),
        (CARRYING, None) => trap(format!("calls {name} from a second thread")),
        (PASSING, Some(layer)) => Route::Pass(layer),
        _ => Route::Host,
    }
}

/// The program does something that the layer cannot carry, and must not reach the host's MPI here.
#[cold]
pub fn trap(deed: String) -> ! {
    replan(Replan::Trapped(deed))
}

/// The supervisor answers by ending this launch.
pub fn replan(replan: Replan) -> ! {
    inside(|| OUTLET.get().inspect(|outlet| outlet.send(ToSupervisor::Replan(replan))));
    loop {
        std::thread::sleep(Duration::from_secs(60));
    }
}

/// Defines a function under both of its names. In its body, `$host` calls the host's.
macro_rules! export {
    ($name:ident($($argument:ident: $type:ty),*) -> $result:ty, |$host:ident| $body:expr) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            // SAFETY: the program's promise, which is that of MPI's standard.
            let $host = || unsafe { ftcore_layer::next!(concat!("P", stringify!($name)), ($($argument: $type),*) -> $result) };
            $body
        }

        const _: () = {
            #[unsafe(export_name = concat!("P", stringify!($name)))]
            unsafe extern "C" fn profiled($($argument: $type),*) -> $result {
                // SAFETY: as above.
                unsafe { $name($($argument),*) }
            }
        };
    };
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
            // SAFETY: the program's promise.
            unsafe {
                match $crate::entry::route(stringify!($name)) {
                    $crate::entry::Route::Carry($layer) => {
                        let handle = $handle;
                        let outcome = ftcore::messaging::inside(|| -> $crate::host::Outcome {
                            let _call = calls!(@$kind $layer, stringify!($name));
                            $body
                        });
                        outcome.map_or_else(|code| $crate::layer::Raise::raise(handle, stringify!($name), code), |()| 0)
                    }
                    $($crate::entry::Route::Pass(layer) if layer.tally.is_kept => {
                        let ($tally, $pass) = (&layer.tally, host);
                        $passing
                    })?
                    _ => host(),
                }
            }
        });
    )*};
    (@carried $layer:ident, $name:expr) => { $layer.endpoint.call($name) };
    (@local $layer:ident, $name:expr) => { $layer };
}

/// Every argument of MPI's is a pointer or an integer, so words pass them on whatever they are.
macro_rules! trap {
    ($name:ident($($argument:ident),*)) => {
        export!($name($($argument: usize),*) -> std::ffi::c_int, |host| {
            match $crate::entry::route(stringify!($name)) {
                $crate::entry::Route::Carry(_) => $crate::entry::trap(concat!("calls ", stringify!($name)).into()),
                _ => host(),
            }
        });
    };
}
