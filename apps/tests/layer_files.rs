//! The files and the output of programs on the layer, after every kind of recovery.

mod harness;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;
use std::sync::LazyLock;

use harness::{Outcome, Program, Running, await_some, signal};
use tempfile::TempDir;
use walkdir::WalkDir;

static FILES: LazyLock<Program> = LazyLock::new(|| Program::compile("apps/tests/c/files.c"));
static PENDING: LazyLock<Program> = LazyLock::new(|| Program::compile("apps/tests/c/pending.c"));

/// With one spare, the first kill is met by a replay and the second by a relaunch.
const KILLS: &str = "--kill 0@15 --kill 0@25";
/// The set-up runs again, and the named buffers are all that comes back.
const BUFFERS: &str = "--images off --kill 0@25";
const TO_DISK: &str = "--checkpoint-dir saved --disk-interval 10";

/// The directory that a program runs in, with its inputs.
struct Directory {
    files: TempDir,
    has_pipe: bool,
}

/// A program's lines, and its files without their padding.
type Results = (Vec<String>, BTreeMap<String, String>);

impl Directory {
    fn new() -> Self {
        let files = tempfile::tempdir().unwrap();
        let numbers: String = (1..2000).map(|number| format!("{number}\n")).collect();
        let long = format!("7{}", " ".repeat(2 << 20));
        let inputs = [
            ("numbers", &*numbers),
            ("long", &long),
            ("short", "5"),
            ("cut", "1234"),
            ("doomed", ""),
            ("earlier/long", &long),
        ];
        fs::create_dir(files.path().join("earlier")).unwrap();
        inputs.iter().for_each(|(name, text)| fs::write(files.path().join(name), text).unwrap());
        Self { files, has_pipe: false }
    }

    fn start(&self, program: &Program, flags: &str, ways: &str) -> Running {
        self.start_with(program, flags, ways, None)
    }

    fn start_with(
        &self,
        program: &Program,
        flags: &str,
        ways: &str,
        variable: Option<&str>,
    ) -> Running {
        let numbers = self.files.path().join("numbers");
        let stdin: Stdio = if self.has_pipe {
            let (reader, mut writer) = std::io::pipe().unwrap();
            writer.write_all(&fs::read(numbers).unwrap()[..2000]).unwrap();
            reader.into()
        } else {
            File::open(numbers).unwrap().into()
        };
        let ways: Vec<_> = ways.split(' ').collect();
        program.start(&format!("-n 2 --interval 10 {flags}"), &ways, |command| {
            command
                .current_dir(self.files.path())
                .stdin(stdin)
                .envs(variable.map(|name| (name, "1")));
        })
    }

    fn results(&self, outcome: &Outcome) -> Results {
        let top = self.files.path();
        let entries = WalkDir::new(top).into_iter().filter_entry(|it| it.file_name() != "saved");
        let files = entries.map(Result::unwrap).filter_map(|entry| {
            let (path, kind) = (entry.path(), entry.file_type());
            let text = if kind.is_file() {
                let bytes = fs::read(path).unwrap();
                format!("{} of {}", bytes.trim_ascii_end().escape_ascii(), bytes.len())
            } else if kind.is_symlink() {
                format!("a link to {}", fs::read_link(path).unwrap().display())
            } else {
                kind.is_dir().then(|| "a directory".into())?
            };
            Some((path.strip_prefix(top).unwrap().display().to_string(), text))
        });
        (lines(outcome), files.filter(|(name, _)| name != "numbers").collect())
    }

    /// Leaves a checkpoint of step 10, and the files as they are when the program halts in step 17.
    fn halt(&self, program: &Program, flags: &str, ways: &str) {
        let job = self.start_with(program, flags, ways, Some("HALT"));
        let is_saved = |event: &serde_json::Value| event["level"] == "disk" && event["step"] == 10;
        job.await_stderr("halted");
        await_some("the checkpoint", || job.events().into_iter().find(is_saved));
        let pids = job.pids();
        signal(job.pid(), libc::SIGKILL);
        job.finish();
        await_some("the ranks to end", || {
            (!pids.iter().copied().any(harness::is_running)).then_some(())
        });
    }

    /// Asserts that the job ends as `clean` did, after recoveries that go on from these steps.
    #[track_caller]
    fn recovers(&self, job: Running, clean: &Results, recoveries: &[(&str, u64)]) -> Outcome {
        let outcome = job.finish().ok();
        let steps = outcome.report["recoveries"].as_array().unwrap().iter();
        let steps = steps.map(|recovery| recovery["from_step"].as_u64().unwrap());
        assert_eq!(&self.results(&outcome), clean, "{}", outcome.stderr);
        assert_eq!(
            Vec::from_iter(outcome.kinds().into_iter().zip(steps)),
            recoveries,
            "{}",
            outcome.stderr
        );
        outcome
    }
}

fn lines(outcome: &Outcome) -> Vec<String> {
    outcome.stderr.lines().filter(|line| line.starts_with("= ")).map(String::from).collect()
}

/// Of a run with no failure, and no spare.
fn clean(program: &Program, ways: &str) -> Results {
    let directory = Directory::new();
    directory.results(&directory.start(program, "--protocol none", ways).finish().ok())
}

#[track_caller]
fn recovers(
    program: &Program,
    flags: &str,
    ways: &str,
    clean: &Results,
    recoveries: &[(&str, u64)],
) -> Outcome {
    let directory = Directory::new();
    directory.recovers(directory.start(program, flags, ways), clean, recoveries)
}

const ALL_WAYS: &str = "read stdin update names thread restart";
static ALL_CLEAN: LazyLock<Results> = LazyLock::new(|| clean(&FILES, ALL_WAYS));

#[test]
fn positions_updates_renames_threads_and_restart_files_are_put_right() {
    assert_eq!((&*ALL_CLEAN.0[0], &*ALL_CLEAN.1["long"]), ("= 12 1962", "11 of 3145729"));
    let ways = format!("{ALL_WAYS} child");
    recovers(&FILES, KILLS, &ways, &ALL_CLEAN, &[("local", 10), ("relaunch", 20)]);
    recovers(
        &FILES,
        "--protocol checkpoint --images off --kill 1@15",
        ALL_WAYS,
        &ALL_CLEAN,
        &[("relaunch", 10)],
    );
}

#[test]
fn a_resume_undoes_what_followed_the_checkpoint() {
    let (directory, ways) = (Directory::new(), format!("{ALL_WAYS} early"));
    directory.halt(&FILES, TO_DISK, &ways);
    let kept = fs::metadata(directory.files.path().join("saved/ftcore-files")).unwrap();
    assert_eq!(kept.mode() & 0o077, 0, "other users can read the old contents of files");
    let mut expected = ALL_CLEAN.clone();
    expected.1.insert("early".into(), EARLY_CLEAN.1["early"].clone());
    let job = directory.start(&FILES, &format!("{TO_DISK} --resume"), &ways);
    assert_eq!(directory.recovers(job, &expected, &[]).report["resumed_from_step"], 10);
}

#[test]
fn directories_links_and_copies_within_the_kernel_are_put_right() {
    let program = Program::compile("apps/tests/c/snapshots.c");
    let clean = clean(&program, "");
    assert_eq!((&*clean.0[0], &*clean.1["latest"]), ("= 0 135", "a link to step-27"));
    recovers(&program, "--kill 0@19 --kill 0@28", "", &clean, &[("local", 10), ("relaunch", 20)]);
    recovers(&program, BUFFERS, "", &clean, &[("relaunch", 20)]);
    // Without an image, a scratch file that stays open sends the job back to its start.
    recovers(&program, BUFFERS, "scratch", &clean, &[("relaunch", 0)]);
    recovers(&program, "--kill 0@25", "scratch", &clean, &[("local", 20)]);

    let directory = Directory::new();
    directory.halt(&program, TO_DISK, "");
    let job = directory.start(&program, &format!("{TO_DISK} --resume"), "");
    assert_eq!(directory.recovers(job, &clean, &[]).report["resumed_from_step"], 10);
}

#[test]
fn a_file_that_another_rank_has_taken_away_is_not_left_behind_by_a_replay() {
    let program = Program::compile("apps/tests/c/snapshots.c");
    recovers(&program, "--kill 1@19", "parts", &clean(&program, "parts"), &[("rollback", 10)]);
}

#[test]
fn duplicated_redirected_and_rotated_files_are_put_right() {
    let program = Program::compile("apps/tests/c/descriptors.c");
    let clean = clean(&program, "");
    assert!(clean.1["records"].starts_with("      30       1"), "{clean:?}");
    assert!(clean.1["merged"].starts_with("0;1;") && clean.1["output"].contains("28 29"));
    recovers(&program, KILLS, "", &clean, &[("local", 10), ("relaunch", 20)]);
    recovers(&program, BUFFERS, "", &clean, &[("relaunch", 20)]);
    recovers(&program, "--kill 0@25", "truncated", &clean, &[("local", 20)]);
    let outcome = recovers(&program, BUFFERS, "truncated", &clean, &[("relaunch", 0)]);
    assert!(outcome.stderr.contains("/log, and keeps it open"), "{}", outcome.stderr);
}

static EARLY_CLEAN: LazyLock<Results> = LazyLock::new(|| clean(&FILES, "early counted"));

#[test]
fn files_that_are_used_before_mpi_init_count_once() {
    assert!(EARLY_CLEAN.1["early"].starts_with("start start 0 1 2"), "{:?}", *EARLY_CLEAN);
    // The relaunch reads what the loop has overwritten, and finds it as it first was.
    recovers(&FILES, BUFFERS, "early counted", &EARLY_CLEAN, &[("relaunch", 20)]);
    recovers(&FILES, KILLS, "early counted", &EARLY_CLEAN, &[("local", 10), ("relaunch", 20)]);
    let mut expected = EARLY_CLEAN.clone();
    expected.0[0] = "= 0 0".into();
    expected.1.insert("short".into(), "5 of 1".into());
    recovers(&FILES, KILLS, "early", &expected, &[("local", 10), ("relaunch", 20)]);
}

#[test]
fn a_pipes_place_or_a_scratch_file_needs_an_image() {
    for (ways, why) in [("stdin", "reads standard input"), ("scratch names", "a temporary file")] {
        let directory = Directory { has_pipe: true, ..Directory::new() };
        let (job, clean) = (directory.start(&FILES, BUFFERS, ways), clean(&FILES, ways));
        let outcome = directory.recovers(job, &clean, &[("relaunch", 0)]);
        assert!(outcome.stderr.contains(why), "{}", outcome.stderr);
        let directory = Directory { has_pipe: true, ..Directory::new() };
        directory.recovers(directory.start(&FILES, "--kill 0@25", ways), &clean, &[("local", 20)]);
    }
}

#[test]
fn cpp_streams_are_flushed_and_keep_their_places() {
    let shared = Program::compile("apps/tests/c/streams.cc");
    let clean = clean(&shared, "");
    assert_eq!((clean.0.len(), &*clean.0[29]), (30, "= 60"));
    recovers(&shared, KILLS, "", &clean, &[("local", 10), ("relaunch", 20)]);
    recovers(&shared, BUFFERS, "", &clean, &[("relaunch", 20)]);
    let linked = Program::compile_with("apps/tests/c/streams.cc", &["-static-libstdc++"]);
    recovers(&linked, "--kill 0@15", "", &clean, &[("local", 10)]);
    let outcome = recovers(&linked, BUFFERS, "", &clean, &[("relaunch", 0)]);
    assert!(outcome.stderr.contains("a buffer that ftrma cannot flush"), "{}", outcome.stderr);
}

#[test]
fn fortran_units_keep_their_places() {
    let program = Program::compile("apps/tests/c/units.f90");
    let clean = clean(&program, "");
    assert_eq!((clean.0.len(), &*clean.0[29]), (30, "= 464"));
    recovers(&program, BUFFERS, "", &clean, &[("relaunch", 20)]);
    recovers(&program, KILLS, "", &clean, &[("local", 10), ("relaunch", 20)]);
}

#[test]
fn the_place_in_an_mpi_file_is_not_taken_for_saved() {
    let program = Program::compile("apps/tests/c/mpi_file.c");
    for (way, from) in [("pointer", 0), ("offsets", 20)] {
        let outcome = recovers(
            &program,
            "--own-mpi --kill 1@25",
            way,
            &clean(&program, way),
            &[("relaunch", from)],
        );
        assert_eq!(
            outcome.stderr.contains("an MPI file that stays open"),
            from == 0,
            "{}",
            outcome.stderr
        );
    }
}

#[test]
fn a_job_that_can_take_no_checkpoint_still_stops() {
    let flags = "--checkpoint-dir saved --time-limit 1ms";
    let directory = Directory::new();
    directory.start(&PENDING, flags, "all").finish().fails(3, "stops without a new checkpoint");

    let directory = Directory::new();
    let job = directory.start(&PENDING, "--checkpoint-dir saved --patience 3s", "later");
    job.await_event("running", 1);
    signal(job.pid(), libc::SIGTERM);
    job.finish().fails(3, "something under way at every ftcore_mark");
}

#[test]
fn no_checkpoint_is_taken_while_persistent_requests_are_active() {
    let outcome = PENDING
        .run("-n 2 --interval 10 --protocol checkpoint --images off --kill 0@11", &["some"])
        .ok();
    assert_eq!((lines(&outcome), outcome.kinds()), (vec!["= 42".into()], vec!["relaunch"]));
}
