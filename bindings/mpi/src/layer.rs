//! All that the layer knows.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::rc::Rc;

use ftcore::messaging::{Call, Endpoint, InsideFlag};
use ftcore_layer::Program;

use crate::communicator::Communicators;
use crate::group::Groups;
use crate::request::Requests;
use crate::tally::Tally;
use crate::trap::trap;
use crate::window::Windows;

pub struct Layer {
    pub program: &'static Program,
    pub endpoint: Rc<Endpoint>,
    /// That of the thread that started MPI, which alone has the layer.
    pub inside: InsideFlag,
    pub communicators: Communicators,
    pub groups: Groups,
    pub requests: Requests,
    pub windows: Windows,
    pub tally: Tally,
    pub thread_level: c_int,
    /// The attributes that have been set on `MPI_COMM_SELF`, which `MPI_Finalize` deletes.
    pub self_keys: RefCell<Vec<c_int>>,
    pub is_finalized: Cell<bool>,
    /// Whether a function of the program's is running in the middle of a call.
    pub is_amid_call: Cell<bool>,
}

impl Layer {
    /// As `inside`, from the program's own code.
    #[inline(always)]
    pub fn run_inside<T>(&self, work: impl FnOnce() -> T) -> T {
        self.inside.cell().set(true);
        let value = work();
        self.inside.cell().set(false);
        value
    }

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
