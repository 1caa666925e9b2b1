//! Puts a dependency's shared library inside a program, since `cargo install` installs only programs.

use std::path::Path;

use proc_macro::TokenStream;

/// The bytes of the `cdylib` of the dependency that is named, which must also be an `rlib`. They are
/// empty in a build that links nothing, such as `cargo check`.
///
/// Stable Cargo tells no build script where a dependency's files are. It tells the compiler, and a
/// macro runs inside that.
#[proc_macro]
pub fn shared_library_of(name: TokenStream) -> TokenStream {
    let prefix = format!("{name}=");
    let rlib = std::env::args().find_map(|word| Some(word.strip_prefix(&prefix)?.to_owned()));
    let library = rlib
        .filter(|path| path.ends_with(".rlib"))
        .map(|path| Path::new(&path).with_extension("so"));
    let bytes = match library.and_then(|path| path.canonicalize().ok()) {
        Some(path) => format!("include_bytes!({path:?})"),
        None => "&[]".into(),
    };
    bytes.parse().expect("it is an expression")
}
