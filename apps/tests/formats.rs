//! What releases have written to disk must open for good. Never change a fixture: add one.

mod harness;

use std::path::Path;
use std::process::Command;

use harness::{ftrma, plain};
use tempfile::TempDir;

const JOB: &str = "dht --inserts 200 --batch 8 -n 2";

fn copy_of(fixture: &str) -> TempDir {
    let from = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(fixture).join(".");
    let copy = tempfile::tempdir().unwrap();
    assert!(Command::new("cp").arg("-R").arg(from).arg(copy.path()).status().unwrap().success());
    copy
}

#[test]
fn a_checkpoint_of_format_1_is_whole_and_resumes() {
    let copy = copy_of("format-1");
    plain([Path::new("inspect"), copy.path()]).ok();
    let resume = format!("{JOB} --resume --checkpoint-dir {}", copy.path().display());
    // Its job has finished, and so first has only its report to give.
    let finished = ftrma(&resume).verified();
    assert!(finished.stderr.contains("already finished"), "{}", finished.stderr);

    std::fs::remove_file(copy.path().join("ftcore-finished")).unwrap();
    let resumed = ftrma(&resume).verified().recovered(&finished, &[]);
    assert_eq!(resumed.report["resumed_from_step"], 15);
    assert_eq!(resumed.report["warnings"], serde_json::json!([]));
}
