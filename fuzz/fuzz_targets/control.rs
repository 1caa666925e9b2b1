//! The lines between a process and its supervisor.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ftcore::internals::read_control_lines(bytes);
});
