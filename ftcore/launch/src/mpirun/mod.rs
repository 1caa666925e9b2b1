//! Starts processes through `mpirun` or `srun`, with the settings under which they survive a death.

pub(crate) mod checks;
pub(crate) mod command_line;
pub(crate) mod complaint;
pub(crate) mod default_hosts;
pub(crate) mod executable;
pub(crate) mod exits;
pub(crate) mod implementation;
pub(crate) mod labels;
pub(crate) mod launcher;
pub(crate) mod layer;
pub(crate) mod linkage;
pub(crate) mod multipath;
pub(crate) mod noise;
pub(crate) mod output;
pub(crate) mod process;
pub(crate) mod requests;
pub(crate) mod route;
pub(crate) mod stdin;
