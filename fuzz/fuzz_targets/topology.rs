//! Topologies, in TOML and as Slurm has them, and host files.

#![no_main]

use ftcore::Status;
use ftcore::internals::{read_host_file, read_topology};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // An `Include` must not leave the directory.
    if bytes.contains(&b'/') {
        return;
    }
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("input");
    std::fs::write(&path, bytes).unwrap();
    for outcome in [read_topology(&path), read_host_file(&path)] {
        assert!(outcome.err().is_none_or(|error| error.status() == Status::BadInput));
    }
});
