//! A user's files are never harmed, and never wrong: they are put right, or the job says why not.

mod harness;
mod test_hosts;

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use harness::{Outcome, Program, Running, assert_same, await_some, plain, signal, tree};
use tempfile::TempDir;
use test_hosts::TestHosts;
use walkdir::WalkDir;

const SOURCE: &str = "apps/tests/c/habits.c";
static PLAIN: LazyLock<Program> = LazyLock::new(|| Program::compile(SOURCE));
static MARKED: LazyLock<Program> = LazyLock::new(|| Program::compile_with(SOURCE, &["-DMARKED"]));

const SAVED: &str = "--checkpoint-dir saved";
const RESUME: &str = "--checkpoint-dir saved --resume";
/// With one spare, the first kill is met by a replay and the second by a relaunch.
const KILLS: &str = "--kill 0@15 --kill 0@25";

/// The numbers below 30, on a line each.
fn steps() -> String {
    (0..30).map(|step| format!("{step}\n")).collect()
}

/// A directory to run in.
struct Run {
    path: PathBuf,
    _parent: TempDir,
}

impl Run {
    fn new() -> Self {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("run");
        fs::create_dir(&path).unwrap();
        Self { path, _parent: parent }
    }

    /// `words` has the program's arguments, after any variables.
    fn start_with(
        &self,
        program: &Program,
        flags: &str,
        words: &str,
        configure: impl FnOnce(&mut Command),
    ) -> Running {
        let (variables, arguments): (Vec<_>, Vec<_>) =
            words.split(' ').partition(|word| word.contains('='));
        program.start(&format!("-n 2 --interval 10 {flags}"), &arguments, |command| {
            configure(
                command
                    .current_dir(&self.path)
                    .envs(variables.iter().filter_map(|it| it.split_once('='))),
            );
        })
    }

    fn start(&self, program: &Program, flags: &str, words: &str) -> Running {
        self.start_with(program, flags, words, |_| {})
    }

    fn run(&self, program: &Program, flags: &str, words: &str) -> Outcome {
        self.start(program, flags, words).finish()
    }

    /// Runs a script, in which `$0` is the marked program.
    fn script(&self, flags: &str, script: &str) -> Outcome {
        let flags = format!("run -n 2 --interval 10 {flags} --json -- sh -c");
        let start = |command: &mut Command, _: &Path| {
            command
                .args(flags.split_whitespace())
                .arg(script)
                .arg(MARKED.path())
                .current_dir(&self.path);
        };
        Running::spawn(start).finish()
    }

    /// Returns once the marked program waits in step 17, with the checkpoint of step 10 on disk.
    fn hold(&self, flags: &str, words: &str) -> Running {
        let job = self.start(&MARKED, &format!("{SAVED} {flags}"), &format!("HOLD=17 {words}"));
        job.await_stderr("held");
        await_some("the checkpoint", || {
            job.events().into_iter().find(|it| it["level"] == "disk" && it["step"] == 10)
        });
        job
    }

    /// Leaves a checkpoint of step 18 or so, and the files as they are there.
    fn stop(&self, words: &str) {
        let job = self.hold("", words);
        signal(job.pid(), libc::SIGTERM);
        job.release_to_stop();
        job.finish().fails(75, "--resume");
    }

    /// Leaves the checkpoint of step 10, and the files of step 17.
    fn abort(&self, words: &str) {
        let job = self.hold("--on-failure abort", words);
        signal(job.pid_of(Some(1)), libc::SIGKILL);
        job.finish().fails(3, "abort");
    }

    fn shell(&self, script: &str) {
        assert!(
            Command::new("sh")
                .args(["-ec", script])
                .current_dir(&self.path)
                .status()
                .unwrap()
                .success()
        );
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path.join(name)).unwrap()
    }

    /// Asserts status 3 with these words, and that no file has changed.
    #[track_caller]
    fn refuses(&self, flags: &str, words: &str, why: &str) {
        let before = tree(&self.path);
        let outcome = self.run(&MARKED, flags, words).fails(3, why);
        assert_same(&tree(&self.path), &before, &outcome.stderr);
    }

    /// Asserts that the files are those of a run with no fault and no watch, and returns that run's result.
    #[track_caller]
    fn assert_clean(&self, outcome: &Outcome, words: &str) -> String {
        let (clean, words) = (
            Self::new(),
            Vec::from_iter(words.split(' ').filter(|it| !it.contains('='))).join(" "),
        );
        let expected = result(&clean.run(&PLAIN, "--protocol none --files leave", &words).ok());
        assert_same(&tree(&self.path), &tree(&clean.path), &outcome.stderr);
        assert_eq!(result(outcome), expected, "{}", outcome.stderr);
        expected
    }
}

fn result(outcome: &Outcome) -> String {
    outcome.stderr.lines().filter_map(|line| line.strip_prefix("= ")).collect()
}

/// Asserts these recoveries, and the files and the result of a clean run. Returns that result.
#[track_caller]
fn recovers(program: &Program, flags: &str, words: &str, kinds: &[&str]) -> String {
    let run = Run::new();
    let outcome = run.run(program, flags, words).ok();
    assert_eq!(outcome.kinds(), kinds, "{}", outcome.stderr);
    assert!(
        outcome.report["set_aside"].is_null() && !outcome.stderr.contains("job starts again"),
        "{}",
        outcome.stderr
    );
    run.assert_clean(&outcome, words)
}

/// The bytes that the files below a directory take.
fn size_of(directory: &Path) -> u64 {
    let entries =
        WalkDir::new(directory).into_iter().flatten().filter_map(|entry| entry.metadata().ok());
    entries.filter(|file| file.is_file()).map(|file| file.blocks() * 512).sum()
}

#[test]
fn the_journal_of_another_problem_is_not_undone() {
    let run = Run::new();
    run.run(&MARKED, "--checkpoint-dir saved --kill 0@5 --on-failure abort", "frames")
        .fails(3, "abort");
    let before = tree(&run.path);
    let outcome = run.run(&MARKED, RESUME, "lines other 1").fails(2, "another problem");
    assert_same(&tree(&run.path), &before, &outcome.stderr);
    // Nor is the job's own, over a file that the user has rewritten.
    run.shell("echo mine >frame-2");
    run.refuses(RESUME, "frames", "frame-2");
}

#[test]
fn a_run_goes_on_in_a_copy_of_its_directory_and_after_a_move() {
    let first = Run::new();
    first.abort("frames");
    let [copy, moved] = [Run::new(), Run::new()];
    first.shell(&format!(
        "cp -a . {}; cp -a . ../again; mv -T ../again {}",
        copy.path.display(),
        moved.path.display()
    ));
    for run in [&first, &copy] {
        let outcome = run.run(&MARKED, RESUME, "frames").ok();
        assert_eq!(outcome.report["resumed_from_step"], 10);
        run.assert_clean(&outcome, "frames");
        assert_eq!(first.read("log"), steps());
    }
    drop(first);
    moved.assert_clean(&moved.run(&MARKED, RESUME, "frames").ok(), "frames");
}

#[test]
fn another_jobs_lines_are_never_taken_out() {
    let count =
        |run: &Run, tag: &str| run.read("shared").lines().filter(|line| *line == tag).count();
    let run = Run::new();
    let job = run.start(&PLAIN, "", "HOLD=12 DIE=0@20 lines shared 1");
    job.await_stderr("held");
    run.run(&PLAIN, "", "lines shared 2").ok();
    job.touch("go");
    job.finish().fails(3, "shared back: something else has changed it");
    assert_eq!((count(&run, "1"), count(&run, "2")), (20, 30));

    // With nothing of its own to take out, it goes on.
    let run = Run::new();
    run.stop("lines shared 1");
    run.run(&PLAIN, "", "lines shared 2").ok();
    run.run(&MARKED, RESUME, "lines shared 1").ok();
    assert_eq!((count(&run, "1"), count(&run, "2")), (30, 30));

    let run = Run::new();
    run.abort("lines shared 1");
    run.shell("echo 2 >>shared");
    run.refuses(RESUME, "lines shared 1", "shared back");
}

#[test]
fn a_script_that_runs_again_changes_nothing() {
    let first = r#"[ "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" != 0 ] ||"#;
    let run = Run::new();
    let outcome = run.script(KILLS, &format!(r#"{first} rm -f frame-*; exec "$0" frames"#)).ok();
    assert_eq!(outcome.kinds(), ["local", "relaunch"], "{}", outcome.stderr);
    run.assert_clean(&outcome, "frames");

    // Nor does a spare's, and what follows the program counts once.
    let (run, script) =
        (Run::new(), r#"echo 1 >>marks; mkdir -p out; cd out; "$0" frames && echo 2 >>../marks"#);
    run.script(KILLS, script).ok();
    assert_eq!((run.read("marks"), run.read("out/log")), ("1\n1\n2\n2\n".into(), steps()));
}

#[test]
fn output_that_a_script_sends_to_a_file_goes_on_at_its_place() {
    for to_file in [">>out-$n", "| tee out-$n >/dev/null"] {
        let (run, rank) = (Run::new(), "n=${OMPI_COMM_WORLD_RANK:-$PMI_RANK}");
        let script =
            format!(r#"{rank}; {{ echo before; "$0" lines /dev/fd/1 7; echo after; }} {to_file}"#);
        let outcome = run.script("--spares 0 --kill 0@25", &script).ok();
        assert_eq!(outcome.report["recoveries"][0]["from_step"], 20, "{}", outcome.stderr);
        assert_eq!(run.read("out-0"), format!("before\n{}= 0\nafter\n", "7\n".repeat(30)));
        assert_eq!(run.read("out-1"), "before\nafter\n");
    }
}

#[test]
fn a_job_that_ends_badly_says_where_it_has_set_aside_what_it_took_out() {
    let run = Run::new();
    let job = run.start(&PLAIN, "", "DIE=0@20 HOLD=5 HOLD_AFTER_DEATH=1 restart_file");
    job.await_stderr("held");
    signal(job.pid(), libc::SIGTERM);
    let outcome = job.finish().fails(3, "is set aside in");
    let aside = tree(outcome.report["set_aside"].as_str().unwrap().as_ref());
    let kept = aside.iter().find(|(path, _)| path.ends_with("/state"));
    assert_eq!((&*run.read("state"), &*kept.unwrap().1.1), ("4\n", &b"19\n"[..]));
}

#[test]
fn locks_hold_while_a_file_is_changed() {
    assert_eq!(result(&Run::new().run(&PLAIN, "-n 4", "all_lock").ok()), "12");
}

#[test]
fn odd_names_raw_calls_and_children_are_put_right() {
    for (program, flags, words) in
        [(&*PLAIN, "", "DIE=0@20 odd_ways"), (&*MARKED, KILLS, "odd_ways")]
    {
        let run = Run::new();
        let outcome = run.run(program, flags, words).ok();
        assert_eq!(outcome.kinds()[0], "local", "{}", outcome.stderr);
        let mut files = tree(&run.path);
        assert_eq!(files.remove("caf\\xe9").unwrap().1, steps().as_bytes());
        for name in ["raw", "vectored", "by-shell", "by-pipe"] {
            assert_eq!(files.remove(name).unwrap().1, "1\n".repeat(30).as_bytes(), "{name}");
        }
        assert!(files.keys().all(|name| name.starts_with("work-")), "{files:?}");
        assert_eq!(files.len(), 1);
    }
}

#[test]
fn a_run_that_goes_back_takes_the_same_free_names() {
    recovers(&PLAIN, "", "DIE=0@20 numbered", &["local"]);
    recovers(&MARKED, KILLS, "numbered", &["local", "relaunch"]);
}

#[test]
fn the_files_of_a_program_that_starts_with_ftcore_init_mpi_are_put_right() {
    let program = Program::compile_with(SOURCE, &["-DINIT_MPI"]);
    for words in ["lines log 1", "frames"] {
        recovers(&program, "--kill 0@5 --kill 0@25", words, &["relaunch", "relaunch"]);
    }
}

#[test]
fn all_go_back_if_a_replay_would_find_another_ranks_later_files() {
    assert_eq!(recovers(&PLAIN, "", "DIE=1@20 all_ask", &["rollback"]), "2");
    assert_eq!(recovers(&PLAIN, "", "DIE=1@20 all_measure", &["rollback"]), "930");
    recovers(&MARKED, "--kill 0@15", "all_measure", &["rollback"]);
}

#[test]
fn a_set_up_that_runs_again_finds_what_other_ranks_had_prepared() {
    assert_eq!(
        recovers(&MARKED, "--kill 1@15 --kill 1@25", "all_read_a_mesh", &["local", "relaunch"]),
        "300"
    );
}

#[test]
fn a_sum_in_shared_memory_is_right_after_a_recovery() {
    let name = format!("in_shared_memory /ftrma-test-{}", std::process::id());
    assert_eq!(recovers(&PLAIN, "", &format!("DIE=0@20 {name}"), &["local"]), "435");
    assert_eq!(recovers(&MARKED, KILLS, &name, &["local", "relaunch"]), "435");
    let key = format!("in_shared_memory {}", 0x4600_0000 + std::process::id());
    assert_eq!(recovers(&PLAIN, "", &format!("DIE=0@20 {key}"), &["rollback"]), "435");
    let outcome = Run::new().run(&MARKED, "--kill 0@25", &key).ok();
    assert!(result(&outcome) == "435" && outcome.stderr.contains("System V"), "{}", outcome.stderr);
}

#[test]
fn all_go_back_if_they_share_a_segment_that_has_no_key() {
    assert_eq!(recovers(&PLAIN, "", "DIE=1@20 all_attach", &["rollback"]), "870");
}

#[test]
fn a_file_on_the_lost_ranks_own_host_is_not_passed_over() {
    let Some(hosts) = TestHosts::new(3, 1, "") else { return };
    let flags = "--hosts n1,n2,n3 --spare-nodes 1 --kill 0@25";
    let job = Run::new();
    let outcome = job
        .start_with(&MARKED, flags, "scratch /dev/shm/numbers", |it| hosts.enter(it))
        .finish()
        .ok();
    assert_eq!(result(&outcome), "435", "{}", outcome.stderr);
    assert!(outcome.stderr.contains("/dev/shm/numbers is on another host"), "{}", outcome.stderr);
    assert_eq!(hosts.on("n1", "ls -A /dev/shm | grep -e numbers -e ftrma-; true"), "");
}

#[test]
fn a_resume_refuses_a_log_or_a_journal_that_is_not_as_it_was_left() {
    let first = Run::new();
    first.stop("frames");
    for (damage, why) in [
        ("truncate -s 20 log", "log back: it has 20 bytes"),
        ("seq 100 >log", "log back: something else has changed it"),
        ("rm log", "log back: it has been removed"),
        ("rm saved/ftcore-files/journal", "journal, is missing"),
        ("rm saved/ftcore-files/journal.log", "journal.log, is damaged"),
        ("truncate -s -1 saved/ftcore-files/journal", "journal, does not match its hash"),
    ] {
        let run = Run::new();
        first.shell(&format!("cp -a . {0}; cd {0}; {damage}", run.path.display()));
        let inspection = plain([Path::new("inspect"), &run.path.join("saved")]);
        assert_eq!(inspection.stdout.contains(why), damage.contains("journal"), "{inspection:?}");
        run.refuses(RESUME, "frames", why);
    }
    // Output that the job has done with is the user's.
    first.shell("rm frame-3");
    first.run(&MARKED, RESUME, "frames").ok();
    assert_eq!(first.read("log"), steps());
}

#[test]
fn a_resume_refuses_a_changed_input_unless_the_problem_is_named() {
    let run = Run::new();
    run.shell("echo 5 >input");
    run.stop("frames");
    run.shell("echo 6 >input");
    run.refuses(RESUME, "frames", "input has changed since the program read it");
    run.shell("echo 5 >input");
    assert_eq!(result(&run.run(&MARKED, RESUME, "frames").ok()), "5");

    let run = Run::new();
    run.shell("echo 5 >input");
    run.stop("FTCORE_PROBLEM=frames frames");
    run.shell("echo 6 >input");
    run.run(&MARKED, RESUME, "FTCORE_PROBLEM=frames frames").ok();
    assert_eq!(run.read("log"), steps());
}

#[test]
fn a_directory_that_has_somebody_elses_file_is_not_taken_away() {
    let run = Run::new();
    let job = run.start(&PLAIN, "", "HOLD=12 DIE=0@20 clears");
    job.await_stderr("held");
    run.shell("echo mine >out/deep/notes");
    job.touch("go");
    job.finish().fails(3, "out/deep/notes");
    assert_eq!(
        (run.read("out/deep/notes"), run.read("out/deep/19")),
        ("mine\n".into(), "19\n".into())
    );
}

#[test]
fn programs_that_clear_and_prune_their_output_recover() {
    let run = Run::new();
    for _ in 0..2 {
        run.assert_clean(&run.run(&MARKED, KILLS, "clears").ok(), "clears");
    }
    assert_eq!(recovers(&MARKED, KILLS, "prunes", &["local", "relaunch"]), "0");
}

#[test]
fn a_name_may_be_a_files_and_then_a_directorys() {
    recovers(&MARKED, "--kill 0@15", "reuses_a_name", &["local"]);
}

#[test]
fn a_file_that_all_write_through_mpi_io_goes_on_from_its_checkpoint() {
    let run = Run::new();
    let outcome = run.run(&MARKED, "--kill 1@25", "all_write_one_file").ok();
    assert_eq!(outcome.report["recoveries"][0]["from_step"], 20, "{}", outcome.stderr);
    run.assert_clean(&outcome, "all_write_one_file");

    let run = Run::new();
    run.abort("all_write_one_file");
    let outcome = run.run(&MARKED, RESUME, "all_write_one_file").ok();
    assert_eq!(outcome.report["resumed_from_step"], 10, "{}", outcome.stderr);
    run.assert_clean(&outcome, "all_write_one_file");
}

#[test]
fn old_output_is_kept_out_of_memory_and_goes_with_the_job() {
    let run = Run::new();
    run.run(&MARKED, "", "dumps").ok();
    let job = run.start(&MARKED, "", "HOLD=29 dumps");
    job.await_stderr("held");
    let in_memory = WalkDir::new(job.stores())
        .into_iter()
        .flatten()
        .filter(|it| !it.path().to_string_lossy().contains("/mpi-"));
    let in_memory: u64 =
        in_memory.filter_map(|it| it.metadata().ok()).map(|it| it.blocks() * 512).sum();
    assert!(in_memory < 30 << 20, "{in_memory}");
    job.touch("go");
    job.finish().ok();
    run.assert_clean(&run.run(&MARKED, &format!("{SAVED} --images off"), "dumps").ok(), "dumps");
    assert!(size_of(&run.path.join("saved")) < 1 << 20);
}

#[test]
fn a_change_to_one_block_saves_one_block() {
    let run = Run::new();
    let file = File::create(run.path.join("long")).unwrap();
    file.set_len(10 << 30).unwrap();
    file.write_all_at(&vec![0; 16 << 20], (5 << 30) - (8 << 20)).unwrap();
    let (before, job) = (size_of(&run.path), run.start(&PLAIN, "", "HOLD=12 DIE=0@20 one_block"));
    job.await_stderr("held");
    assert_eq!(size_of(&run.path) - before, 4096);
    job.touch("go");
    assert_eq!(result(&job.finish().ok()), "435");
}

#[test]
fn a_fast_timer_interrupts_only_calls_that_wait() {
    assert_eq!(result(&Run::new().run(&PLAIN, "", "under_a_timer").ok()), "0");
}

#[test]
fn a_rank_is_lost_with_its_agent() {
    let run = Run::new();
    let job = run.hold("", "frames");
    signal(harness::parent_of(job.pid_of(Some(0))).unwrap(), libc::SIGKILL);
    job.await_event("failure", 1);
    job.touch("go");
    let outcome = job.finish().ok();
    assert_eq!(outcome.kinds().len(), 1, "{}", outcome.stderr);
    run.assert_clean(&outcome, "frames");
}

/// Has `seccomp` fail for the command, as some containers do.
fn forbid_filters(command: &mut Command) {
    let instruction = |code: u32, k: u32, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut code = [
        instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        instruction(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_seccomp as u32, 1),
        instruction(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        instruction(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    // SAFETY: between fork and exec this makes only system calls, on its own copy of the code.
    unsafe {
        command.pre_exec(move || {
            let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            let result =
                libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program);
            if result == 0 { Ok(()) } else { Err(std::io::Error::last_os_error()) }
        });
    }
}

#[test]
fn with_no_watch_work_is_repeated_only_under_files_leave() {
    let unwatched =
        |run: &Run, flags| run.start_with(&MARKED, flags, "lines log 1", forbid_filters).finish();
    let run = Run::new();
    let outcome = unwatched(&run, "--kill 0@25").fails(3, "give --files leave");
    assert!(
        outcome.stderr.lines().next().unwrap().contains("files cannot be tracked"),
        "{}",
        outcome.stderr
    );
    assert!((25..=26).contains(&run.read("log").lines().count()));

    let run = Run::new();
    assert_eq!(unwatched(&run, "--kill 0@25 --files leave").ok().kinds(), ["local"]);
    assert!((35..=36).contains(&run.read("log").lines().count()));

    let run = Run::new();
    run.stop("FTCORE_FILES=leave lines log 1");
    run.refuses(RESUME, "lines log 1", "give --files leave");
    run.run(&MARKED, RESUME, "FTCORE_FILES=leave lines log 1").ok();
}
