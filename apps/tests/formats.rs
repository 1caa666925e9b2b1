//! What releases have written to disk must open for good. Never change a fixture: add one.

mod harness;

use std::fs;
use std::path::Path;
use std::process::Command;

use harness::{Program, ftrma, plain};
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

    fs::remove_file(copy.path().join("ftcore-finished")).unwrap();
    let resumed = ftrma(&resume).verified().recovered(&finished, &[]);
    assert_eq!(resumed.report["resumed_from_step"], 15);
    assert_eq!(resumed.report["warnings"], serde_json::json!([]));
}

/// Each fixture is the directory of a run of `habits.c` in `/tmp/run`, killed in step 17.
#[test]
fn a_journal_of_version_1_puts_its_files_back() {
    let program = Program::compile_with("apps/tests/c/habits.c", &["-DMARKED"]);
    for (habit, result) in [("one_block", "= 435"), ("all_read_a_mesh", "= 300")] {
        let copy = copy_of(&format!("journal-1/{habit}"));
        let (run, saved) = (copy.path().canonicalize().unwrap(), copy.path().join("saved"));
        let journal = saved.join("ftcore-files/journal");
        let lines = fs::read_to_string(&journal).unwrap();
        fs::write(&journal, lines.replace("/tmp/run", run.to_str().unwrap())).unwrap();
        plain([Path::new("inspect"), &saved]).ok();

        let flags = "-n 2 --interval 10 --checkpoint-dir saved --resume --kill 0@15";
        let resumed = program.start(flags, &[habit], |command| _ = command.current_dir(&run));
        let resumed = resumed.finish().ok();
        assert_eq!(resumed.report["resumed_from_step"], 10);
        assert_eq!(resumed.kinds(), ["local"]);
        assert!(resumed.stderr.lines().any(|line| line == result), "{}", resumed.stderr);
    }
}

/// The fixture is an image of `squares.c` in step 20, without the memory and the description of its host.
#[test]
fn any_build_resumes_a_marked_program_from_the_buffers_in_its_image() {
    let (program, copy) = (Program::compile("apps/tests/c/squares.c"), copy_of("image-1"));
    plain([Path::new("inspect"), copy.path()]).ok();
    let flags = format!("-n 1 --files leave --resume --checkpoint-dir {}", copy.path().display());
    let resumed = program.run(&flags, &[]).fails(0, "goes on from the named buffers");
    assert_eq!(resumed.report["resumed_from_step"], 20);
    assert!(resumed.stderr.lines().any(|line| line == "= 8555"), "{}", resumed.stderr);
}
