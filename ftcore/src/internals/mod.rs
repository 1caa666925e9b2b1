//! Ways in for this repository's benchmarks and fuzz targets. They are no part of the API.

mod logging;
mod parsing;
mod shards;

pub use logging::Conversation;
pub use parsing::{read_control_lines, read_host_file, read_topology};
pub use shards::Shards;
