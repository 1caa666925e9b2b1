//! What the API needs of an engine.

use ftcore_proto::error::Result;
use ftcore_proto::ids::Rank;
use ftcore_proto::rma::{Access, At, Claim, LockChange, RegionId, WordAccess};

use crate::runtime::{Awaited, Runtime};

/// The values that an access sends.
pub(crate) struct Operands<'a> {
    /// Writes those from an element on into a piece of the engine's own memory.
    pub fill: &'a mut dyn FnMut(usize, &mut [u8]),
    /// All that `fill` would write, if that is in the program's memory already.
    pub ready: Option<&'a [u8]>,
}

/// An origin's side of remote accesses. A flush and a gsync each come in two halves, so that the
/// API can do its own part between: the first sends, and the second waits.
pub(crate) trait DataPath {
    /// Forgets the step before, which may have been interrupted.
    fn begin_step(&mut self, runtime: &Runtime) -> Result<()>;

    /// Forgets what the iteration before fetched, in a free loop. Its accesses are complete.
    fn begin_iteration(&mut self) {}

    /// Starts an access of `len` elements, and says where its result will be.
    fn issue(
        &mut self,
        runtime: &Runtime,
        place: (Rank, At, usize),
        access: Access,
        operands: Operands,
    ) -> Result<Claim>;

    /// Starts an access to one word of a rank that has been a target before, unless it has to be
    /// issued as any other.
    fn issue_word(&mut self, _: Rank, _: &WordAccess) -> Option<Claim> {
        None
    }

    /// Completes such an access at once. False if `target` has to be flushed as any other.
    fn flush_word(&mut self, _: &Runtime, _: Rank) -> bool {
        false
    }

    /// Carries out a put and completes it, with no copy of `data` between. False, with nothing done,
    /// if it has to be issued and flushed instead.
    fn put_directly(&mut self, _: &Runtime, _: (Rank, At), _: Access, _: &[u8]) -> Result<bool> {
        Ok(false)
    }

    /// Copies out a result, whose length `out` has. False if its epoch is still open.
    fn take(&mut self, claim: Claim, out: &mut [u8]) -> bool;

    /// Whether accesses to `target` wait for a flush or a gsync.
    fn is_incomplete(&self, target: Rank) -> bool;

    fn incomplete_targets(&self) -> Vec<Rank>;

    /// Starts to complete the accesses to `targets`, and to change their lock of a window.
    fn start_flush(
        &mut self,
        runtime: &Runtime,
        targets: &[Rank],
        lock: (RegionId, LockChange),
    ) -> Result<()>;

    fn finish_flush(&mut self, runtime: &Runtime, awaited: Awaited, targets: &[Rank])
    -> Result<()>;

    /// Starts to complete all accesses. Returns how many batches each target has to wait for.
    fn start_gsync(&mut self, runtime: &Runtime) -> Result<Vec<(Rank, u32)>>;

    /// Follows the end of the epoch, in which those `targets` have applied them and a window may have
    /// been `resized`.
    fn finish_gsync(
        &mut self,
        runtime: &Runtime,
        awaited: Awaited,
        targets: &[Rank],
        resized: Option<RegionId>,
    ) -> Result<()>;

    /// Whether the target applies each access in one move. A get is then atomic, and the target
    /// can work out a displacement by its own unit.
    fn is_applied_by_target(&self) -> bool;
}
