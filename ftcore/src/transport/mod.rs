//! What travels between processes, and the interface to whatever carries it.

mod outbox;
mod packet;

use std::time::Duration;

pub(crate) use outbox::Outbox;
pub(crate) use packet::{Draft, Header, Kind, OVERHEAD, Packet};

use crate::control::{Notice, Order};
use crate::durable::Errand;
use crate::ids::{Generation, Process};
use crate::native::Fabric;

/// A process's connections: MPI and the supervisor's socket, or the simulator. No call blocks.
pub(crate) trait Wire: Send {
    /// Packets to one process arrive whole and in order, unless either end dies.
    fn send(&mut self, to: Process, packet: Packet);
    fn receive(&mut self) -> Option<Packet>;
    /// Gives up on all traffic with a dead process.
    fn forget(&mut self, dead: Process);
    /// How many packets have yet to leave.
    fn backlog(&self) -> usize;
    /// Whether a transfer is under way, and may need more calls to finish.
    fn is_busy(&self) -> bool {
        self.backlog() > 0
    }
    /// Writes a checkpoint to disk in the background, and tells the supervisor how that went.
    fn archive(&mut self, errand: Errand);
    fn notify(&mut self, generation: Generation, notice: Notice);
    fn order(&mut self) -> Option<Order>;
    /// Hands over the native windows, if the job uses them.
    fn fabric(&mut self) -> Option<Box<dyn Fabric>> {
        None
    }
    /// The time since the Unix epoch.
    fn now(&self) -> Duration;
}
