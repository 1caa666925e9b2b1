//! For the build script of a library that takes images.

use std::env;
use std::path::Path;
use std::process::Command;

/// Has the loader put the library at this address in every process, as a restore needs. Linkers name the
/// flag differently.
pub fn link_at(address: u64) {
    let variable = |name| env::var(name).expect("cargo sets it");
    if variable("CARGO_CFG_TARGET_ARCH") != "x86_64" {
        return;
    }
    let source = Path::new(&variable("OUT_DIR")).join("empty.rs");
    std::fs::write(&source, "").unwrap();
    let is_known = |flag: &String| {
        let mut rustc = Command::new(variable("RUSTC"));
        rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split('\x1f').filter(|it| !it.is_empty()));
        rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
        rustc.args(["--crate-type=cdylib", &format!("-Clink-arg={flag}"), "--out-dir"]);
        rustc.arg(variable("OUT_DIR")).arg(&source).output().unwrap().status.success()
    };
    let flags = ["--image-base", "-Ttext-segment"].map(|name| format!("-Wl,{name}={address:#x}"));
    let flag = flags.into_iter().find(is_known).expect("the linker can set a library's address");
    println!("cargo::rustc-link-arg-cdylib={flag}");
}
