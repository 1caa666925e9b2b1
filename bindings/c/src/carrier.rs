//! The way to the layer that carries a program's own MPI calls. That library has this one in it, and
//! takes its place when it is preloaded.

use std::sync::OnceLock;

use ftcore::messaging::OwnFiles;
use ftcore::{Buffer, Error, Step};

/// The layer. Its methods come from the thread that initialised.
pub trait MpiLayer: Sync {
    /// Whether it has taken the program's `MPI_Init`.
    fn is_active(&self) -> bool;
    /// Whether the user has asked for logs, so that it takes `ftcore_init_mpi` too.
    fn is_wanted(&self) -> bool;
    /// For a program whose calls it does not take.
    fn files(&self) -> Box<dyn OwnFiles>;
    /// `MPI_Init_thread` and `MPI_Finalize`.
    fn start(&self);
    fn finish(&self);
    /// This rank, and how many there are.
    fn attach(&self) -> (usize, usize);
    fn mark(&self, buffers: &mut [Buffer]);
    fn is_restarted(&self) -> bool;
    /// Shows `tell` the present step, unless the program has finished.
    fn output(&self, tell: &mut dyn FnMut(&Step));
    fn print(&self, line: &str);
    fn fail(&self, error: &Error);
}

pub static CARRIER: OnceLock<&'static dyn MpiLayer> = OnceLock::new();
