//! All that the layer knows, and what becomes of its errors.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_int};
use std::rc::Rc;

use ftcore::messaging::Endpoint;
use ftcore_layer::{Program, unlogged};

use crate::communicator::Communicators;
use crate::group::Groups;
use crate::host::*;
use crate::request::Requests;
use crate::tally::Tally;
use crate::window::Windows;

pub struct Layer {
    pub program: &'static Program,
    pub endpoint: Rc<Endpoint>,
    pub communicators: Communicators,
    pub groups: Groups,
    pub requests: Requests,
    pub windows: Windows,
    pub tally: Tally,
    pub thread_level: c_int,
    /// The attributes that have been set on `MPI_COMM_SELF`, which `MPI_Finalize` deletes.
    pub self_keys: RefCell<Vec<c_int>>,
    pub is_finalized: Cell<bool>,
}

/// A handle with an error handler.
pub trait Raise: Copy {
    /// The handler, and a call of it.
    fn handler(self) -> MPI_Errhandler;
    fn call_handler(self, code: c_int);

    #[cold]
    fn raise(self, call: &str, code: c_int) -> c_int {
        unlogged(|| {
            let mut handler = self.handler();
            let is_fatal = handler == ERRORS_ARE_FATAL;
            let mut text = vec![0_u8; MAX_ERROR_STRING as usize + 1];
            // SAFETY: the handler has just been got, and the text has the length that MPI asks for.
            unsafe {
                ffi::MPI_Errhandler_free(&mut handler);
                if is_fatal {
                    ffi::MPI_Error_string(code, text.as_mut_ptr().cast(), &mut 0);
                    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default();
                    ftcore::say(format!("error in {call}: {}", text.to_string_lossy()));
                    ffi::MPI_Abort(COMM_WORLD, code);
                }
            }
            self.call_handler(code);
        });
        code
    }
}

impl Raise for MPI_Comm {
    fn handler(self) -> MPI_Errhandler {
        let comm = if self == COMM_NULL { COMM_WORLD } else { self };
        // SAFETY: it is a handle of the host's.
        unsafe { out(|handler| ffi::MPI_Comm_get_errhandler(comm, handler)) }
    }

    fn call_handler(self, code: c_int) {
        // SAFETY: as above.
        unsafe {
            ffi::MPI_Comm_call_errhandler(if self == COMM_NULL { COMM_WORLD } else { self }, code)
        };
    }
}

impl Raise for MPI_Win {
    fn handler(self) -> MPI_Errhandler {
        // SAFETY: it is a handle of the host's.
        let own = || unsafe { out(|handler| ffi::MPI_Win_get_errhandler(self, handler)) };
        if self == WIN_NULL { COMM_WORLD.handler() } else { own() }
    }

    fn call_handler(self, code: c_int) {
        if self == WIN_NULL {
            return COMM_WORLD.call_handler(code);
        }
        // SAFETY: as above.
        unsafe { ffi::MPI_Win_call_errhandler(self, code) };
    }
}

/// For a call that finds out on its way whose error it has.
impl Raise for &Cell<MPI_Comm> {
    fn handler(self) -> MPI_Errhandler {
        self.get().handler()
    }

    fn call_handler(self, code: c_int) {
        self.get().call_handler(code);
    }
}
