//! What marks need of a layer, to keep the rest of the process in step with the program's memory.

use std::ops::Range;
use std::rc::Rc;

use ftcore_proto::control::Refusal;
use ftcore_proto::error::Result;
use ftcore_proto::ids::{Rank, StepId};

use crate::api::Imager;

/// What a process has besides its memory, such as files and its place in standard output.
pub trait ProcessState {
    /// `None` if no image can ever be taken of it.
    fn imager(&self) -> Option<Rc<dyn Imager>>;
    /// The process begins with this rank, and with what [`save`](Self::save) gave at the checkpoint that it
    /// goes on from.
    fn begin(&mut self, rank: Rank, saved: Option<&[u8]>) -> Result<(), Refusal>;
    /// Writes out whatever the program has buffered.
    fn flush(&mut self);
    /// If the checkpoint is an image, that has to have these addresses.
    fn save(&mut self, in_image: Option<Vec<Range<usize>>>) -> Vec<u8>;
    /// The first mark puts the process where the checkpoint was taken. The error is why the job has to
    /// start again.
    fn restore(&mut self) -> Result<(), String>;
    /// A step of the loop begins.
    fn enter(&mut self, step: StepId) -> Result<()>;
}
