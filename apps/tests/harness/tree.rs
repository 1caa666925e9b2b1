//! What is in a directory, for comparing two runs.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use walkdir::WalkDir;

/// By its path: each file's mode and contents, each link's target, and each directory's mode.
pub type Tree = BTreeMap<String, (u32, Vec<u8>)>;

/// The checkpoint directory, `saved`, is left out.
pub fn tree(top: &Path) -> Tree {
    let entries =
        WalkDir::new(top).min_depth(1).into_iter().filter_entry(|it| it.file_name() != "saved");
    let describe = |entry: walkdir::DirEntry| {
        let (path, kind) = (entry.path(), entry.file_type());
        let contents = match kind.is_symlink() {
            true => fs::read_link(path).unwrap().into_os_string().into_encoded_bytes(),
            false if kind.is_file() => fs::read(path).unwrap(),
            false => Vec::new(),
        };
        let name = path
            .strip_prefix(top)
            .unwrap()
            .as_os_str()
            .as_encoded_bytes()
            .escape_ascii()
            .to_string();
        (name, (entry.metadata().unwrap().mode(), contents))
    };
    entries.map(Result::unwrap).map(describe).collect()
}

/// Names each path that differs, with the start of its contents.
#[track_caller]
pub fn assert_same(found: &Tree, expected: &Tree, context: &str) {
    let show = |tree: &Tree, path: &String| {
        let (mode, bytes) = tree.get(path)?;
        Some(format!(
            "{mode:o}, {} bytes: {}",
            bytes.len(),
            bytes[..bytes.len().min(200)].escape_ascii()
        ))
    };
    let mut paths = Vec::from_iter(
        found.keys().chain(expected.keys()).filter(|it| found.get(*it) != expected.get(*it)),
    );
    paths.sort();
    paths.dedup();
    let differences = Vec::from_iter(
        paths.iter().map(|it| format!("{it}: {:?}, not {:?}", show(found, it), show(expected, it))),
    );
    assert!(differences.is_empty(), "{differences:#?}\n{context}");
}
