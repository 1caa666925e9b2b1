//! What a process says by itself, past the supervisor.

use std::fmt::Display;
use std::io::{self, Write};

/// Writes a line to standard error at once. The process may be killed meanwhile, and part of a line
/// would run into the next that anybody prints.
pub fn say(what: impl Display) {
    let _ = io::stderr().write_all(format!("ftcore: {what}\n").as_bytes());
}
