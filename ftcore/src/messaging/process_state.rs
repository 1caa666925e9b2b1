//! What marks need of a layer, to keep the rest of the process in step with the program's memory.

use ftcore_proto::control::Refusal;
use ftcore_proto::error::Result;
use ftcore_proto::ids::{Rank, StepId};

/// What a process has besides its memory, such as files and its place in standard output.
pub trait ProcessState {
    /// The process begins with this rank, and with what [`save`](Self::save) gave at the checkpoint that it
    /// goes on from. It `is_alone` if the other ranks do not go back.
    fn begin(&mut self, rank: Rank, saved: Option<&[u8]>, is_alone: bool) -> Result<(), Refusal>;
    /// Writes out whatever the program has buffered.
    fn flush(&mut self);
    fn save(&mut self) -> Vec<u8>;
    /// The first mark puts the process where the checkpoint was taken. The error is why the job has to
    /// start again.
    fn restore(&mut self) -> Result<(), String>;
    /// A step of the loop begins.
    fn enter(&mut self, step: StepId) -> Result<()>;
}
