//! What travels between ranks.

mod layout;
mod outbox;

pub use layout::{Arrival, Header, OVERHEAD, Packet, PacketBuilder, PacketKind};
pub use outbox::Outbox;
