//! `ftrma run` in the place of `mpirun`: exit status, standard input and output, and problems.

mod harness;

use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use harness::{Outcome, Program, Running, ftrma, signal};
use serde_json::Value;
use tempfile::tempdir;

fn cooling() -> Program {
    Program::compile("apps/tests/c/cooling.c")
}

fn count(outcome: &Outcome, kind: &str) -> usize {
    outcome.events.iter().filter(|event| event["event"] == kind).count()
}

fn with_stdin(text: &str) -> impl FnOnce(&mut Command) {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(text.as_bytes()).and_then(|()| file.rewind()).unwrap();
    |command| {
        command.stdin(file);
    }
}

#[test]
fn a_program_that_fails_by_itself_runs_once_and_gives_its_status() {
    let program = cooling();
    for (word, status, message, times) in [
        ("status", 7, "drop 8", 1),
        ("exit", 5, "too hot", 1),
        ("_exit", 6, "too hot", 1),
        ("MPI_Abort", 42, "too hot", 1),
        ("crash", 134, "rank 0 crashed with SIGABRT after its loop", 1),
        ("usage", 64, "usage: cooling", 2),
    ] {
        let outcome = program.run("-n 2", &["8", word]).fails(1, message);
        assert_eq!(outcome.report["program_status"], status, "{word}");
        assert_eq!(outcome.stderr.matches(message).count(), times, "{}", outcome.stderr);
        assert_eq!((count(&outcome, "launched"), count(&outcome, "protection")), (1, 1), "{word}");
    }
    assert_eq!(program.run("-n 2", &["8"]).ok().report["program_status"], Value::Null);
}

#[test]
fn a_crash_gets_one_more_try() {
    let program = cooling();
    assert_eq!(program.run("-n 2", &["8", "glitch"]).ok().kinds(), ["relaunch"]);
    let outcome = program.run("-n 2", &["8", "assert"]).fails(1, "crashed with SIGABRT twice");
    assert_eq!((count(&outcome, "launched"), &outcome.report["program_status"]), (2, &134.into()));
}

#[test]
fn a_script_gives_its_own_status_but_cannot_hide_a_death() {
    let program = cooling();
    let script = |flags: &str, text: &str| {
        let running = Running::spawn(|command, events| {
            command.args(["run", "--json", "--events"]).arg(events).args(flags.split_whitespace());
            command.args(["--", "sh", "-c", text]).arg(program.path());
        });
        running.finish()
    };
    let failed = script("-n 2", r#""$0" 8; sleep 0.5; echo tidied; exit 9"#).fails(1, "tidied");
    assert_eq!(failed.report["program_status"], 9);
    // Its kind is found out by a false start, of which the first line knows nothing.
    let description = failed.events[0]["description"].as_str().unwrap();
    assert!(description.contains("its own MPI calls") && count(&failed, "protection") == 1);
    assert_eq!(script("-n 2 --kill 1@4", r#""$0" 8 || exit 1"#).ok().kinds(), ["relaunch"]);
}

#[test]
fn every_rank_0_reads_all_of_standard_input() {
    let relaunched =
        cooling().start("-n 2 --kill 0@4", &["8", "stdin"], with_stdin("3\n")).finish();
    assert!(relaunched.stderr.contains("drop 24"), "{}", relaunched.stderr);
    assert_eq!(relaunched.ok().kinds(), ["relaunch"]);

    let particles = Program::compile("apps/tests/c/particles.c");
    for (flags, kind) in [("--kill 0@4", "local"), ("--kill 1@4 --protocol checkpoint", "relaunch")]
    {
        let outcome = particles.start(flags, &["resizable"], with_stdin("3\n")).finish();
        assert_eq!(outcome.verified().kinds(), [kind]);
    }
}

#[test]
fn a_slow_reader_gets_the_output_of_the_last_rank_to_its_last_byte() {
    let program = cooling();
    let (mut reader, writer) = std::io::pipe().unwrap();
    let running = Running::spawn(|command, events| {
        command.args(["run", "--events"]).arg(events).arg("--").arg(program.path());
        command.args(["8", "late", "long"]).stdout(Stdio::from(writer));
    });
    running.await_event("running", 1);
    std::thread::sleep(std::time::Duration::from_secs(3));
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    running.finish().ok();
    let lines: String = (0..100_000).map(|line| format!("line {line}\n")).collect();
    assert!(text.starts_with(&(lines + "drop 8")), "it has {} bytes", text.len());
}

#[test]
fn what_follows_the_loop_is_done_again_after_a_kill() {
    let outcome = cooling().run("-n 2 --interval 3", &["8", "killed"]).ok();
    assert_eq!((outcome.kinds(), outcome.stderr.matches("drop 8").count()), (vec!["relaunch"], 1));
    assert_eq!(outcome.report["recoveries"][0]["from_step"], 6);
}

#[test]
fn the_program_may_start_mpi_itself() {
    let outcome = cooling().run("-n 3 --interval 2 --kill 1@5", &["8", "framework"]).ok();
    assert!(outcome.stderr.contains("drop 8"), "{}", outcome.stderr);
    assert_eq!(outcome.kinds(), ["relaunch"]);
}

/// Starts a job in `directory` that waits in step 6, and returns once it does.
fn held(program: &Program, directory: &Path, flags: &str, words: &[&str]) -> Running {
    let running = program.start(flags, words, |command| {
        command.current_dir(directory).env("HOLD", "1");
    });
    running.await_stderr("held");
    running
}

fn stop(running: Running) {
    signal(running.pid(), libc::SIGTERM);
    running.release_to_stop();
    running.finish().fails(75, "--resume");
}

#[test]
fn a_named_problem_is_extended_and_a_changed_input_refused() {
    let (program, directory) = (cooling(), tempdir().unwrap());
    let rate = directory.path().join("rate");
    let run = |flags: &str, steps: &str| {
        let running = program.start(flags, &[steps, "file"], |command| {
            command.current_dir(directory.path());
        });
        running.finish()
    };
    let flags = "--checkpoint-dir saved --resume --problem slab --input rate";
    fs::write(&rate, "2").unwrap();
    stop(held(&program, directory.path(), flags, &["20", "file"]));

    fs::write(&rate, "3").unwrap();
    run(flags, "20").fails(2, "whose rate had other contents");
    run("--checkpoint-dir saved --resume --problem slab", "20").fails(2, "which had rate");
    fs::write(&rate, "2").unwrap();
    run("--checkpoint-dir saved --resume --input rate", "20").fails(2, "the same --problem");
    // The second time, the job has finished already.
    for (steps, result) in [("30", "drop 60"), ("40", "drop 80")] {
        let extended = run(flags, steps).ok();
        assert!(extended.stderr.contains(result), "{}", extended.stderr);
        assert!(extended.report["resumed_from_step"].as_u64() > Some(6));
        assert_eq!(extended.report["app"], "program");
    }
}

#[test]
fn an_input_that_changes_under_the_job_ends_it() {
    let (program, directory) = (cooling(), tempdir().unwrap());
    let rate = directory.path().join("rate");
    for (new, status) in [("2", 0), ("3", 2)] {
        fs::write(&rate, "2").unwrap();
        let running = held(&program, directory.path(), "--input rate", &["8", "file"]);
        fs::write(directory.path().join("new"), new).unwrap();
        fs::rename(directory.path().join("new"), &rate).unwrap();
        running.touch("go");
        running.finish().fails(status, if status == 0 { "drop 16" } else { "rate has changed" });
    }
}

#[test]
fn an_application_never_mixes_two_inputs() {
    let directory = tempdir().unwrap();
    let rhs = directory.path().join("b.mtx");
    let write = |value: &str| {
        let header = "%%MatrixMarket matrix array real general\n8000 1\n";
        fs::write(&rhs, header.to_owned() + &value.repeat(8000)).unwrap();
    };
    write("1\n");
    let job = format!("pcg --poisson 20 --rhs {} --protocol log --kill 1@9", rhs.display());
    let running = Running::start(&job);
    running.await_event("protection", 1);
    write("2\n");
    running.finish().fails(2, "b.mtx has changed");
}

#[test]
fn no_output_overwrites_an_input() {
    let directory = tempdir().unwrap();
    let [matrix, link, out] = ["a.mtx", "link", "x.mtx"].map(|name| directory.path().join(name));
    let text = "%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 2\n";
    fs::write(&matrix, text).unwrap();
    std::os::unix::fs::symlink(&matrix, &link).unwrap();
    let [m, link, out] = [&matrix, &link, &out].map(|path| path.display());
    for command in [
        format!("pcg --matrix {m} --events {m}"),
        format!("pcg --matrix {m} --out {out} --events {out}"),
        format!("pdgemm --a {m} --b {m} --events {link}"),
        format!("run --input {link} --events {m} -- true"),
    ] {
        harness::plain(command.split(' ')).fails(2, "would overwrite");
    }
    ftrma(&format!("pcg --matrix {m} --out {link}")).fails(2, "input");
    ftrma(&format!("pdgemm --a {m} --b {m} --out {m}")).fails(2, "input");
    let running = Running::spawn(|command, _| {
        command.args(["run", "--events"]).arg(&matrix).args(["--", "true"]);
        command.stdin(File::open(&matrix).unwrap());
    });
    running.finish().fails(2, "would overwrite");
    assert_eq!(fs::read_to_string(&matrix).unwrap(), text);
    ftrma(&format!("pcg --matrix {m} --out {out} -n 1")).verified();
}
