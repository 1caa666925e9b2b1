//! All that the layer knows.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::rc::Rc;

use ftcore::messaging::{Call, Endpoint};
use ftcore_layer::Program;

use crate::communicator::Communicators;
use crate::file::Files;
use crate::group::Groups;
use crate::request::Requests;
use crate::tally::Tally;
use crate::trap::trap;
use crate::window::Windows;

pub struct Layer {
    pub program: &'static Program,
    pub endpoint: Rc<Endpoint>,
    pub communicators: Communicators,
    pub groups: Groups,
    pub requests: Requests,
    pub windows: Windows,
    pub tally: Tally,
    pub files: Files,
    /// The attributes that have been set on `MPI_COMM_SELF`, which `MPI_Finalize` deletes.
    pub self_keys: RefCell<Vec<c_int>>,
    /// Whether a function of the program's is running in the middle of a call.
    pub is_amid_call: Cell<bool>,
}

impl Layer {
    #[inline(always)]
    pub fn call(&self, name: &'static str) -> Call<'_> {
        if self.is_amid_call.get() {
            trap_in_operator(name);
        }
        self.endpoint.call(name)
    }
}

#[cold]
fn trap_in_operator(name: &str) -> ! {
    trap(format!("calls {name} from an operator"))
}
