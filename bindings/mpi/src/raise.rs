//! Gives an error to the handler that the program has set for it.

use std::cell::Cell;
use std::ffi::{CStr, c_int};

use ftcore::messaging::inside;
use ftcore_layer::{next, unlogged};

use crate::host::*;

/// A handle with an error handler.
pub trait Raise: Copy {
    /// The handler, and a call of it. That may throw, and what it returns adds nothing to `code`.
    fn handler(self) -> Outcome<MPI_Errhandler>;
    fn call_handler(self, code: c_int);

    #[cold]
    fn raise(self, call: &str, code: c_int) -> c_int {
        if code < 0 {
            return -code;
        }
        unlogged(|| {
            // The host has itself raised an error for a handle that it does not know.
            let Ok(mut handler) = self.handler() else { return };
            let is_fatal = handler == ERRORS_ARE_FATAL;
            let mut text = vec![0_u8; MAX_ERROR_STRING as usize + 1];
            // SAFETY: the handler has just been got, and the text has the length that MPI asks for.
            unsafe {
                expect_success(ffi::PMPI_Errhandler_free(&mut handler));
                if is_fatal {
                    let named = quietly(|| {
                        checked(ffi::PMPI_Error_string(code, text.as_mut_ptr().cast(), &mut 0))
                    });
                    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default();
                    let text = named.map_or(code.to_string().into(), |()| text.to_string_lossy());
                    ftcore::say(format!("error in {call}: {text}"));
                    expect_success(ffi::PMPI_Abort(COMM_WORLD, code));
                }
            }
            self.call_handler(code);
        });
        code
    }
}

impl Raise for MPI_Comm {
    fn handler(self) -> Outcome<MPI_Errhandler> {
        let comm = if self == COMM_NULL { COMM_WORLD } else { self };
        // SAFETY: it is a handle of the host's.
        unsafe { out(|handler| ffi::PMPI_Comm_get_errhandler(comm, handler)) }
    }

    fn call_handler(self, code: c_int) {
        let comm = if self == COMM_NULL { COMM_WORLD } else { self };
        // SAFETY: the host's function has this signature, and the handle is the host's.
        unsafe { next!("PMPI_Comm_call_errhandler", (comm: MPI_Comm, code: c_int) -> c_int) };
    }
}

impl Raise for MPI_Win {
    fn handler(self) -> Outcome<MPI_Errhandler> {
        // SAFETY: it is a handle of the host's.
        let own = || unsafe { out(|handler| ffi::PMPI_Win_get_errhandler(self, handler)) };
        if self == WIN_NULL { COMM_WORLD.handler() } else { own() }
    }

    fn call_handler(self, code: c_int) {
        let win = self;
        if win == WIN_NULL {
            return COMM_WORLD.call_handler(code);
        }
        // SAFETY: the host's function has this signature, and the handle is the host's.
        unsafe { next!("PMPI_Win_call_errhandler", (win: MPI_Win, code: c_int) -> c_int) };
    }
}

impl Raise for MPI_File {
    fn handler(self) -> Outcome<MPI_Errhandler> {
        // SAFETY: it is a handle of the host's. The null one has the default handler.
        unsafe { out(|handler| ffi::PMPI_File_get_errhandler(self, handler)) }
    }

    fn call_handler(self, code: c_int) {
        // Open MPI does not call that for the null handle, but a new file has the same.
        let new = (self == FILE_NULL).then(|| inside(stand_in_file).ok()).flatten();
        let file = new.unwrap_or(self);
        // SAFETY: the host's function has this signature, and the handles are the host's.
        unsafe {
            next!("PMPI_File_call_errhandler", (file: MPI_File, code: c_int) -> c_int);
            new.into_iter()
                .for_each(|mut new| expect_success(inside(|| ffi::PMPI_File_close(&mut new))));
        }
    }
}

/// For a call that finds out on its way whose error it has.
impl Raise for &Cell<MPI_Comm> {
    fn handler(self) -> Outcome<MPI_Errhandler> {
        self.get().handler()
    }

    fn call_handler(self, code: c_int) {
        self.get().call_handler(code);
    }
}
