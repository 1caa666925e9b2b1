//! Checkpoints that are images of a program's processes.

mod harness;
mod runs;
mod test_hosts;

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::Command;
use std::sync::LazyLock;
use std::time::SystemTime;

use harness::{Outcome, Program, assert_same, await_some, signal, tree};
use runs::Run;
use test_hosts::TestHosts;

const SOURCE: &str = "apps/tests/c/imaged.c";
static PLAIN: LazyLock<Program> = LazyLock::new(|| Program::compile_with(SOURCE, &["-lm"]));
static MARKED: LazyLock<Program> =
    LazyLock::new(|| Program::compile_with(SOURCE, &["-DMARKED", "-lm"]));

const OFTEN: &str = "--interval 30ms";
const SAVED: &str = "--interval 30ms --checkpoint-dir saved";

trait Judge {
    fn assert_right(&self, outcome: Outcome, printed: &str) -> Outcome;
}

impl Judge for Run {
    /// Asserts that the job has ended well, with its files whole. `printed` is the output of all its runs.
    #[track_caller]
    fn assert_right(&self, outcome: Outcome, printed: &str) -> Outcome {
        let outcome = outcome.ok();
        let printed = printed.to_owned() + &outcome.stderr;
        let numbers =
            |head| printed.lines().filter_map(move |it| it.strip_prefix(head)?.parse().ok());
        let (rates, totals): (Vec<u64>, Vec<u64>) =
            (numbers("= rate ").collect(), numbers("= total ").collect());
        let is_repeated = printed.contains("prints other lines");
        assert!(is_repeated || rates.len() == 40, "{printed}");
        assert_eq!(totals, [rates[rates.len() - 40..].iter().sum::<u64>()], "{printed}");
        let steps: String = (0..40).map(|step| format!("{step}\n")).collect();
        for rank in 0..2 {
            assert_eq!(fs::read_to_string(self.path(&format!("log-{rank}"))).unwrap(), steps);
            assert!(self.path(&format!("later-{rank}/end")).exists());
        }
        let names = tree(self.0.path()).into_keys();
        assert_eq!(names.filter(|it| it.starts_with("records-")).count(), 2);
        outcome
    }
}

/// Returns the outcome, and the step that its one recovery went on from.
#[track_caller]
fn recovers(program: &Program, flags: &str, words: &str, kind: &str) -> (Outcome, u64) {
    let run = Run::new();
    let outcome = run.assert_right(run.start(program.path(), flags, words).finish(), "");
    assert_eq!(outcome.kinds(), [kind], "{}", outcome.stderr);
    let recovery = &outcome.report["recoveries"][0];
    assert!(recovery["lost_seconds"].as_f64() >= recovery["restart_seconds"].as_f64());
    let from = recovery["from_step"].as_u64().unwrap();
    (outcome, from)
}

#[test]
fn a_replay_has_the_memory_threads_and_descriptors_of_its_image() {
    for victim in 0..2 {
        let (outcome, from) = recovers(&PLAIN, OFTEN, &format!("DIE={victim}@30 AWAIT=1"), "local");
        assert!(from > 1 && outcome.report["checkpoint_kind"] == "image", "{}", outcome.stdout);
        assert!(!outcome.stderr.contains("warning"), "{}", outcome.stderr);
    }
}

#[test]
fn the_first_image_has_what_the_program_learnt_before_mpi_init() {
    assert_eq!(recovers(&PLAIN, "", "DIE=0@10", "local").1, 1);
}

#[test]
fn losses_in_turn_are_replayed_from_one_image_and_a_later_one_is_whole() {
    let (run, flags) = (Run::new(), "--checkpoint-dir saved");
    let job = run.start(PLAIN.path(), flags, "DIE=0@10 HOLD=30");
    for (kill, rank) in [1, 0, 1].into_iter().enumerate() {
        assert_eq!(job.await_event("recovered", kill + 1)["from_step"], 1);
        signal(job.pid_of(Some(rank)), libc::SIGKILL);
    }
    job.await_event("recovered", 4);
    signal(job.pid(), libc::SIGTERM);
    let stopped = job.finish().fails(75, "SIGTERM");
    assert!(stopped.kinds().iter().all(|kind| *kind == "local"), "{}", stopped.stderr);
    run.assert_right(
        run.start(PLAIN.path(), &format!("{flags} --resume"), "").finish(),
        &stopped.stderr,
    );
}

#[test]
fn a_marked_program_keeps_what_it_has_not_named() {
    assert_eq!(recovers(&MARKED, "--interval 10 --kill 0@25", "named", "local").1, 20);
    assert_eq!(
        recovers(&MARKED, "--interval 10 --protocol checkpoint --kill 1@15", "", "rollback").1,
        10
    );
}

#[test]
fn a_replay_gets_the_same_addresses() {
    recovers(&PLAIN, "", "DIE=1@10 addresses", "local");
}

#[test]
fn a_restored_process_keeps_its_id() {
    let (outcome, _) = recovers(&PLAIN, "", "DIE=1@10 id", "local");
    assert!(!outcome.stderr.contains("warning"), "{}", outcome.stderr);
}

#[test]
fn a_departure_is_named_and_all_roll_back_inside_the_job() {
    let (outcome, _) = recovers(&PLAIN, "", "DIE=1@10 pid", "rollback");
    let words = "the message of 24 bytes with tag 105 that MPI_Send sent rank 0 was not the same";
    assert!(outcome.stderr.contains(words), "{}", outcome.stderr);
    let times = |words| outcome.stderr.matches(words).count();
    assert_eq!((times("= took"), times("= rate")), (2, 40), "{}", outcome.stderr);
    assert_eq!(outcome.events.iter().filter(|event| event["event"] == "launched").count(), 1);
}

#[test]
fn lines_with_other_numbers_are_printed_again_after_a_rollback() {
    let (outcome, _) = recovers(&PLAIN, "", "DIE=1@10 rate", "rollback");
    assert!(outcome.stderr.contains("prints other lines than before"), "{}", outcome.stderr);
}

#[test]
fn images_keep_a_log_within_its_budget() {
    let (outcome, from) = recovers(&PLAIN, "--log-budget 16MiB", "DIE=1@35 volume 1", "local");
    assert!(from > 1 && outcome.report["protocol"] == "log", "{}", outcome.stderr);
}

#[test]
fn memory_that_is_never_touched_takes_no_room() {
    recovers(&PLAIN, OFTEN, "DIE=0@20 sparse", "local");
}

#[test]
fn a_socket_or_a_child_postpones_images_and_the_job_says_so() {
    for (way, why) in [("socket", "has a socket open"), ("child", "has a child process")] {
        let (outcome, _) = recovers(&PLAIN, OFTEN, &format!("DIE=1@25 {way}"), "local");
        let words = format!("because the program {why}; meanwhile a lost rank is replayed");
        assert_eq!(outcome.stderr.matches(&words).count(), 1, "{}", outcome.stderr);
    }
}

#[test]
fn kills_during_an_image_and_during_a_replay_are_survived() {
    for kills in [
        "--kill 0@5:checkpoint",
        "--kill 1@25 --kill 1@22:replay",
        "--kill 1@25 --kill 0@22:replay",
    ] {
        let (run, flags) =
            (Run::new(), format!("--interval 10 --checkpoint-dir saved --spares 2 {kills}"));
        let outcome = run.assert_right(run.start(MARKED.path(), &flags, "").finish(), "");
        assert!(!outcome.kinds().is_empty(), "{}", outcome.stderr);
    }
}

#[test]
fn fortran_goes_on_with_its_threads_and_units() {
    let program = Program::compile_with("apps/tests/c/threads.f90", &["-fopenmp"]);
    let [clean, killed] = ["--protocol none", "--interval 20ms --kill 0@4"].map(|flags| {
        let run = Run::new();
        let outcome =
            run.start(program.path(), flags, "OMP_WAIT_POLICY=passive 1000").finish().ok();
        let result =
            outcome.stderr.lines().find(|it| it.starts_with("= 1000 1000 ")).unwrap().to_owned();
        (result, tree(run.0.path()), outcome)
    });
    assert_eq!((killed.0, killed.2.kinds()), (clean.0, vec!["local"]));
    assert_same(&killed.1, &clean.1, &killed.2.stderr);
}

#[test]
fn a_job_resumes_twice_in_another_directory_with_its_new_environment() {
    let (first, moved, resume) = (Run::new(), Run::new(), format!("{SAVED} --resume"));
    let mut printed = first.stop(PLAIN.path(), SAVED, "NOTE=old HOLD=15 named", 2).stderr;
    fs::rename(&first.0, &moved.0).unwrap();
    let image =
        fs::read_dir(moved.path("saved")).unwrap().flatten().map(|it| it.path().join("rank-0"));
    assert!(image.filter_map(|it| it.metadata().ok()).all(|it| it.mode() & 0o077 == 0));
    printed += &moved.stop(PLAIN.path(), &resume, "HOLD=30 named", 1).stderr;
    moved.assert_right(moved.start(PLAIN.path(), &resume, "NOTE=new named").finish(), &printed);
    assert_eq!(fs::read_to_string(moved.path("later-1/end")).unwrap(), "new");
    assert!(!moved.path("saved/ftcore-build").exists());
}

#[test]
fn images_outlive_a_host_and_resume_on_others_on_test_hosts() {
    let Some(hosts) = TestHosts::new(4, 1, "") else { return };
    let run = Run(tempfile::tempdir().unwrap(), Some(hosts));
    let flags = format!("{SAVED} --hosts n1,n2,n3 --spare-nodes 1 -x HOLD --patience 3s");
    let job = run.start(PLAIN.path(), &flags, "HOLD=30 id");
    await_some("the last step", || {
        job.events().iter().filter(|it| it["event"] == "output").nth(29).map(drop)
    });
    await_some("a second image", || {
        job.events().iter().filter(|it| it["level"] == "memory").nth(1).map(drop)
    });
    run.1.iter().for_each(|hosts| hosts.switch_off("n2"));
    assert!(job.await_event("recovered", 1)["from_step"].as_u64() > Some(1));
    signal(job.pid(), libc::SIGTERM);
    let stopped = job.finish().fails(75, "SIGTERM");
    let flags = format!("{SAVED} --resume --hosts n4,n1");
    run.assert_right(run.start(PLAIN.path(), &flags, "id").finish(), &stopped.stderr);
}

#[test]
fn a_changed_library_is_refused_by_name() {
    let (run, resume) = (Run::new(), format!("{SAVED} --resume"));
    let build = |value: u32| {
        fs::write(run.path("own.c"), format!("int value = {value};")).unwrap();
        let mut cc = Command::new("cc");
        assert!(
            cc.args(["-shared", "own.c", "-o", "own.so"])
                .current_dir(&run.0)
                .status()
                .unwrap()
                .success()
        );
    };
    build(1);
    let printed = run.stop(PLAIN.path(), SAVED, "LIBRARY=./own.so HOLD=30", 1).stderr;
    build(2);
    run.start(PLAIN.path(), &resume, "").finish().fails(3, "own.so has changed since");
    build(1);
    run.assert_right(run.start(PLAIN.path(), &resume, "").finish(), &printed);
}

#[test]
fn a_users_file_among_the_stores_is_left_alone() {
    let run = Run::new();
    let printed = run.stop(PLAIN.path(), SAVED, "HOLD=30", 1).stderr;
    fs::create_dir(run.path("saved/ftcore-stores")).unwrap();
    let [ours, theirs] =
        ["old.store-0-1", "notes.txt"].map(|it| run.path("saved/ftcore-stores").join(it));
    [&ours, &theirs].iter().for_each(|it| fs::write(it, "").unwrap());
    run.assert_right(run.start(PLAIN.path(), &format!("{SAVED} --resume"), "").finish(), &printed);
    assert!(theirs.exists() && !ours.exists());
}

fn numbers_on_disk(run: &Run) -> Vec<u64> {
    let listed =
        harness::plain(["inspect".as_ref(), "--json".as_ref(), run.path("saved").as_os_str()]);
    let all = listed.report["checkpoints"].as_array().unwrap().iter();
    all.map(|it| it["number"].as_u64().unwrap()).collect()
}

#[test]
fn a_job_resumes_from_the_checkpoint_that_it_is_told_to() {
    let (run, flags) = (Run::new(), format!("{SAVED} --keep 999"));
    let stopped = run.stop(MARKED.path(), &flags, "HOLD=30", 3);
    run.start(MARKED.path(), &format!("{flags} --resume-from 99"), "")
        .finish()
        .fails(2, "no checkpoint 99");
    let second = numbers_on_disk(&run)[1];
    let event = stopped.events.iter().filter(|event| event["level"] == "disk").nth(1).unwrap();
    let step = event["step"].as_u64().unwrap();
    let outcome = run.start(MARKED.path(), &format!("{flags} --resume-from {second}"), "").finish();
    let rates =
        stopped.stderr.lines().filter(|it| it.starts_with("= rate")).take(step.min(30) as usize);
    let outcome = run.assert_right(outcome, &rates.map(|it| format!("{it}\n")).collect::<String>());
    assert_eq!(outcome.report["resumed_from_step"], step);
    assert!(!numbers_on_disk(&run).contains(&(second + 1)));
}

#[test]
fn another_binary_other_ranks_or_a_damaged_image_are_refused_and_nothing_changes() {
    let (run, resume) = (Run::new(), format!("{SAVED} --resume"));
    let printed = run.stop(PLAIN.path(), &format!("{SAVED} --keep 1"), "HOLD=30", 2).stderr;
    let own_files = || {
        let mut all = tree(run.0.path());
        all.retain(|name, _| !name.starts_with("saved"));
        all
    };
    let (before, other) = (own_files(), Program::compile_with(SOURCE, &["-DSTEPS=41", "-lm"]));
    let words = format!("{} has changed since", other.path().display());
    let refused = run.start(other.path(), &resume, "").finish().fails(3, &words);
    assert!(refused.events.iter().all(|event| event["event"] != "resumed"), "{}", refused.stderr);
    assert_same(&own_files(), &before, "another binary");
    for ranks in [1, 3] {
        let job = run.start(PLAIN.path(), &format!("{resume} -n {ranks}"), "");
        job.finish().fails(2, "resume with -n 2");
        assert_same(&own_files(), &before, "other ranks");
    }

    let number = numbers_on_disk(&run)[0];
    let path = run.path(&format!("saved/ftcore-{number:06}/rank-1"));
    let (whole, file) =
        (fs::read(&path).unwrap(), File::options().write(true).open(&path).unwrap());
    file.write_all_at(&[!whole[100]], 100).unwrap();
    run.start(PLAIN.path(), &resume, "").finish().fails(3, "damaged");
    assert_same(&own_files(), &before, "a damaged image");
    file.write_all_at(&whole, 0).unwrap();
    run.assert_right(run.start(PLAIN.path(), &resume, "").finish(), &printed);
}

#[test]
fn another_build_of_ftrma_hands_over_to_the_one_that_took_the_images() {
    let run = Run::new();
    let printed = run.stop(PLAIN.path(), SAVED, "HOLD=30", 1).stderr;
    let kept = File::open(run.path("saved/ftcore-build/bin/ftrma")).unwrap();
    kept.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let outcome = run.start(PLAIN.path(), &format!("{SAVED} --resume"), "").finish();
    run.assert_right(outcome.fails(0, "another build of ftrma took the images"), &printed);
}
