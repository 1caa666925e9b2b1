//! The `ftrma` command.

fn main() {}
