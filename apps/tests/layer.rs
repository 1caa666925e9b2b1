//! MPI programs as they are, under the preloaded layer.

mod harness;

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use harness::{Outcome, Program, Running};
use tempfile::TempDir;

static PLAIN: LazyLock<Program> = LazyLock::new(|| Program::compile("apps/tests/c/plain.c"));
static MARKED: LazyLock<Program> = LazyLock::new(|| Program::compile("apps/tests/c/marked.c"));
static CORNERS: LazyLock<Program> =
    LazyLock::new(|| Program::compile_with("apps/tests/c/corners.c", &["-lm"]));

/// A directory for a program's files.
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// `deaths` are RANK@ROUND, at which the program kills itself once.
    fn run(&self, program: &Program, flags: &str, arguments: &[&str], deaths: &str) -> Outcome {
        let configure = |command: &mut Command| {
            command.env("FILES", self.0.path()).env("DEATHS", format!(" {deaths} "));
        };
        program.start(flags, arguments, configure).finish()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}

fn plain(flags: &str, name: &str, deaths: &str) -> Outcome {
    Files::new().run(&PLAIN, flags, &[name], deaths)
}

/// The program's own lines. Each rank prints the first by itself, so its place is not fixed.
fn lines(outcome: &Outcome) -> Vec<&str> {
    outcome.stderr.lines().filter(|line| line.starts_with("= ") && *line != "= starting").collect()
}

#[track_caller]
fn assert_recovered(outcome: Outcome, clean: &Outcome, kinds: &[&str]) {
    let outcome = outcome.ok();
    assert_eq!(
        (outcome.kinds(), lines(&outcome)),
        (kinds.to_vec(), lines(clean)),
        "{}",
        outcome.stderr
    );
}

#[test]
fn an_unmarked_program_prints_what_it_does_on_the_hosts_mpi_after_any_kills() {
    let native = plain("-n 3 --protocol none", "tour", "").ok();
    assert_eq!((lines(&native).len(), &native.report["protocol"]), (31, &"none".into()));
    assert_recovered(plain("-n 3", "tour", ""), &native, &[]);
    let killed = plain("-n 3 --spares 3", "tour", "0@7 2@15 0@23");
    assert_eq!(killed.stderr.matches("= starting").count(), 3, "{}", killed.stderr);
    assert_recovered(killed, &native, &["local"; 3]);
    assert_recovered(plain("-n 3 --protocol ml", "tour", "1@9"), &native, &["local"]);
    assert_recovered(plain("-n 3 --protocol checkpoint", "tour", "1@9"), &native, &["rollback"]);

    let lapsed = plain("-n 3 --images off --log-budget 16KiB", "tour", "1@28");
    assert!(lapsed.stderr.contains("the logs have reached their limit"), "{}", lapsed.stderr);
    assert_recovered(lapsed, &native, &["relaunch"]);
}

#[test]
fn clocks_wildcards_and_polls_are_replayed() {
    for deaths in ["0@30", "2@0"] {
        let outcome = plain("-n 3", "farm", deaths).ok();
        let mut tasks: Vec<u32> = lines(&outcome)
            .iter()
            .filter_map(|line| line.split(' ').nth(2)?.parse().ok())
            .collect();
        tasks.sort_unstable();
        assert_eq!(
            (outcome.kinds(), tasks),
            (vec!["local"], (0..60).collect()),
            "{}",
            outcome.stderr
        );
    }
}

#[test]
fn what_a_program_sends_and_never_set_is_the_same_in_a_replay() {
    let outcome = plain("-n 2", "sloppy", "0@7").ok();
    assert_eq!((outcome.kinds(), lines(&outcome).len()), (vec!["local"], 9), "{}", outcome.stderr);
}

#[test]
fn a_program_that_depends_on_its_process_id_or_races_is_caught_and_rolled_back() {
    for (name, line) in [("pid", "= the same processes"), ("race", "= the same counts")] {
        let outcome = plain("-n 3", name, "0@5").ok();
        assert_eq!((outcome.kinds(), lines(&outcome)), (vec!["rollback"], vec![line, "= ended"]));
        assert!(outcome.stderr.contains("not deterministic"), "{}", outcome.stderr);
    }
}

#[test]
fn files_are_as_a_run_with_no_failure_leaves_them() {
    for (name, kind, log) in [
        ("files", "local", "old 00 10 20 30 40 50 "),
        ("shared", "rollback", "old 00 01 10 11 20 21 30 31 40 41 50 51 "),
    ] {
        let files = Files::new();
        fs::write(files.0.path().join("log-0"), "old ").unwrap();
        fs::write(files.0.path().join("runs"), "4").unwrap();
        let outcome = files.run(&PLAIN, "-n 2", &[name], "0@4").ok();
        assert_eq!(
            (outcome.kinds(), &*files.read("log-0"), &*files.read("runs")),
            (vec![kind], log, "5")
        );
    }
}

#[test]
fn a_long_input_that_the_program_has_overwritten_is_put_back() {
    let files = Files::new();
    fs::write(files.0.path().join("runs"), format!("4{}", " ".repeat(2 << 20))).unwrap();
    let outcome = files.run(&PLAIN, "-n 2", &["files"], "0@4").ok();
    assert_eq!((outcome.kinds(), &*files.read("runs")), (vec!["local"], "5"));
}

#[test]
fn a_call_that_is_not_carried_is_named_and_runs_on_the_hosts_mpi() {
    let files = Files::new();
    let outcome = files.run(&PLAIN, "-n 3", &["trap"], "1@0").ok();
    assert!(
        outcome.stderr.contains("calls MPI_Comm_test_inter from a second thread"),
        "{}",
        outcome.stderr
    );
    assert_eq!(lines(&outcome), ["= before", "= after, on 3 ranks", "= ended"]);
    assert_eq!((&*files.read("parallel"), outcome.kinds()), ("abc", vec!["relaunch"]));
    assert_eq!(outcome.report["protocol"], "checkpoint");
}

#[test]
fn a_crash_and_a_deadlock_are_the_programs_own() {
    let crashed = plain("-n 2 --spares 2", "crash", "").fails(1, "rank 1 crashed with SIGSEGV");
    assert_eq!(crashed.stderr.matches("= last words of 1").count(), 1, "{}", crashed.stderr);
    plain("-n 2", "deadlock", "").fails(1, "deadlocked: rank 0 waits in MPI_Recv");
}

#[track_caller]
fn assert_carried(corner: &str) {
    let outcome = CORNERS.run("-n 2", &[corner]).ok();
    assert!(outcome.kinds().is_empty() && outcome.report["own_mpi"] == false, "{}", outcome.stderr);
}

#[test]
#[ignore = "it takes 8 GiB of memory, and .ci/run runs it"]
fn an_element_of_over_2_gib_arrives() {
    assert_carried("long_element");
}

#[test]
fn an_unsuitable_operator_and_an_uncommitted_type_are_errors() {
    assert_carried("errors");
}

#[test]
fn an_accumulate_may_be_of_a_fortran_kind() {
    assert_carried("fortran_kind");
}

#[test]
fn the_layer_raises_no_floating_point_exception() {
    assert_carried("floating_point_flags");
}

#[test]
fn a_script_may_start_the_program() {
    let files = Files::new();
    let outcome = Running::spawn(|command, _| {
        command.args(["run", "-n", "2", "--json", "--", "sh", "-c", r#"cd / && "$0" tour"#]);
        command.arg(PLAIN.path()).env("FILES", files.0.path()).env("DEATHS", " 0@9 ");
    });
    assert_recovered(outcome.finish(), &plain("-n 2", "tour", ""), &["local"]);
}

#[test]
fn the_command_alone_has_the_layer_as_after_cargo_install() {
    let (files, home) = (Files::new(), tempfile::tempdir().unwrap());
    let alone = home.path().join("command");
    assert!(
        Command::new("cp").arg(env!("CARGO_BIN_EXE_ftrma")).arg(&alone).status().unwrap().success()
    );
    let outcome = Running::command(Command::new(alone), |command, _| {
        command.args(["run", "-n", "2", "--json", "--"]).arg(PLAIN.path()).arg("tour");
        command
            .env("XDG_CACHE_HOME", home.path())
            .env("FILES", files.0.path())
            .env("DEATHS", " 1@9 ");
    });
    assert_recovered(outcome.finish(), &plain("-n 2", "tour", ""), &["local"]);
    assert_eq!(fs::read_dir(home.path().join("ftrma")).unwrap().count(), 1);
}

#[test]
fn fortran_is_carried_and_a_kill_may_be_timed() {
    let ring = Program::compile("apps/tests/c/ring.f90");
    let native = ring.run("-n 2 --protocol none", &[]).ok();
    assert_eq!(lines(&native).len(), 100);
    assert_recovered(ring.run("-n 2 --kill 0@100ms", &[]), &native, &["local"]);
}

#[test]
fn compare_and_chaos_judge_a_program_by_its_lines() {
    let ring = Program::compile("apps/tests/c/ring.f90");
    let run = |command: &str| {
        harness::plain(command.split(' ').chain([
            "-n",
            "2",
            "--json",
            "--",
            ring.path().to_str().unwrap(),
        ]))
    };
    let compared = run("compare --protocols none,log,ml --repeats 1").ok().report;
    let rows = compared["studies"][0]["rows"].as_array().unwrap().iter();
    let rows: Vec<_> = rows.map(|row| format!("{} {}", row["protocol"], row["failure"])).collect();
    let expected = [
        r#""none" null"#,
        r#""log" null"#,
        r#""log" "halfway""#,
        r#""ml" null"#,
        r#""ml" "halfway""#,
    ];
    assert_eq!(rows, expected, "{compared}");

    assert_eq!(run("chaos --runs 2 --faults kill").ok().report["total"]["verdicts"]["right"], 2);
    run("chaos --ignore =").fails(2, "a wrong answer would pass");
}

/// Returns the outcome and the program's file.
fn marked(flags: &str, arguments: &[&str]) -> (Outcome, String) {
    let files = Files::new();
    (files.run(&MARKED, flags, arguments, "").ok(), files.read("trace"))
}

#[test]
fn a_marked_program_survives_kills_in_turn_with_a_short_log() {
    let (clean, trace) = marked("-n 3 --protocol none", &["1700"]);
    let flags = "-n 3 --spares 3 --log-budget 1MiB --kill 0@405 --kill 1@905 --kill 0@1405";
    let (killed, written) = marked(flags, &["1700"]);
    assert_eq!((killed.digest(), written), (clean.digest(), trace));
    assert!(killed.report["recoveries"][0]["from_step"].as_u64() > Some(300), "{}", killed.stderr);
    assert_recovered(killed.verified(), &clean, &["local"; 3]);
}

#[test]
fn a_marked_program_is_relaunched_and_resumed_from_its_checkpoint() {
    let (clean, trace) = marked("-n 3", &["60"]);
    let (killed, written) = marked("-n 3 --interval 10 --kill 0@25 --kill 1@45", &["60"]);
    let steps = killed.report["recoveries"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["from_step"].as_u64().unwrap());
    assert_eq!(
        (killed.digest(), &written, steps.collect()),
        (clean.digest(), &trace, vec![20, 40])
    );
    assert_recovered(killed.verified(), &clean, &["local", "relaunch"]);

    let files = Files::new();
    let flags = format!(
        "-n 3 --interval 10 --problem p --checkpoint-dir {}/saved",
        files.0.path().display()
    );
    files.run(&MARKED, &format!("{flags} --time-limit 1ms"), &["60"], "").fails(75, "time limit");
    let resumed = files.run(&MARKED, &format!("{flags} --resume"), &["60"], "").verified();
    assert!(resumed.report["resumed_from_step"].is_u64(), "{}", resumed.stderr);
    assert_eq!((resumed.digest(), files.read("trace")), (clean.digest(), trace));
}

#[test]
fn a_marked_program_keeps_its_checkpoints_on_the_hosts_mpi() {
    let (clean, trace) = marked("-n 2 --protocol none", &["60", "trap"]);
    let (trapped, written) = marked("-n 2 --interval 10", &["60", "trap"]);
    assert_eq!((trapped.digest(), &written), (clean.digest(), &trace));
    assert_recovered(trapped, &clean, &[]);
    let (killed, written) = marked("-n 2 --own-mpi --interval 10 --kill 0@25", &["60", "trap"]);
    assert_eq!((killed.digest(), written), (clean.digest(), trace));
    assert_eq!(killed.report["recoveries"][0]["from_step"], 20);
}
