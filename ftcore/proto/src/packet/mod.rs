//! What travels between ranks.

mod frame;
mod layout;
mod outbox;
mod piece;

pub use frame::{Damaged, FrameReader, FrameWriter, LONGEST_HEAD};
pub use layout::{Header, OVERHEAD, Packet, PacketBuilder, PacketKind, PacketView};
pub use outbox::Outbox;
pub use piece::{Cutter, Envelope, NewPiece, PIECE_OVERHEAD, Record, Tag};
pub(crate) use piece::{alignment_after, determinants_len, piece_fingerprint, write_determinants};
