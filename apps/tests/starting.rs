//! Jobs in the places where people start them: containers, limited shells and careless parents.

mod harness;

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use ftcore::{Job, Result};
use harness::{Outcome, Program, Running, await_some, be_program, is_running, signal};
use tempfile::tempdir;

const FTRMA: &str = env!("CARGO_BIN_EXE_ftrma");

/// Runs a shell script, in which `$0` is the command and `$@` the program of the calling test.
fn shell(mut command: Command, script: &str) -> Running {
    let test = std::thread::current().name().unwrap().to_owned();
    command.args(["-c", script, FTRMA]).arg(std::env::current_exe().unwrap());
    command.args(["--exact", &test, "--nocapture", "--quiet"]);
    Running::command(command, |command, events| {
        command.env("FTCORE_JSON", "1").env("FTCORE_EVENTS", events);
    })
}

fn bash(script: &str) -> Running {
    shell(Command::new("bash"), script)
}

/// Written by another process: a file that one of these threads has open cannot be run.
fn write_script(path: &Path, text: &str) {
    let write = r#"printf '#!/bin/sh\n%s\n' "$1" >"$2" && chmod +x "$2""#;
    assert!(
        Command::new("sh").args(["-c", write, "sh", text]).arg(path).status().unwrap().success()
    );
}

/// Changes 12 MiB in each step. If there is a file `hold`, it waits in step 2 for the file `go`.
fn churn(job: &mut Job) -> Result<()> {
    let cells = job.array::<u8>("cells", 12 << 20)?;
    job.steps(4, |step| {
        if step.index() == 2 && harness::job_file("hold").exists() {
            harness::first_time("held");
            harness::await_file("go");
        }
        let next = step.local(&cells)?[0] + 1;
        step.local_mut(&cells)?.fill(next);
        step.verify(u64::from(next) == step.index() + 1, format_args!("the count is {next}"));
        Ok(())
    })
}

fn held(job: Running) -> Running {
    job.touch("hold");
    job.await_file("held");
    job
}

#[test]
fn jobs_of_known_and_unknown_size_run_with_the_shared_memory_of_a_container() {
    be_program(churn);
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--user", "--map-root-user", "--mount", "sh"]);
        command
    };
    if !unshare().args(["-c", "true"]).status().is_ok_and(|status| status.success()) {
        return eprintln!("skipped: mount namespaces cannot be made here");
    }
    let temporary = tempdir().unwrap();
    let run = |arguments: &str| {
        let mut command = unshare();
        command.env("TMPDIR", temporary.path());
        let prepare = "mount -t tmpfs -o size=64m tmpfs /dev/shm; unset FTCORE_STORE_DIR";
        let run = shell(command, &format!("{prepare}; exec \"$0\" {arguments}")).finish();
        assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
        run
    };
    let small = run("fft3d --size 16x16x16 --interval 2 --kill 1@3").ok();
    assert_eq!(small.report["warnings"], serde_json::json!([]));
    for job in [
        "fft3d --size 128x128x128 --iterations 3 -n 4 --interval 1 --kill 2@2",
        "run -n 3 --interval 1 --kill 2@2 -- \"$@\"",
    ] {
        let run = run(job).ok();
        assert_eq!(run.kinds(), ["local"]);
        let said = format!("go to {}", temporary.path().display());
        assert!(run.stderr.contains(&said), "{}", run.stderr);
    }
    run("fft3d --class A --store-dir /dev/shm").fails(2, "/dev/shm has 64.0 MiB free");
    run("pdgemm --size 1024 -n 4 --store-dir /dev/shm").verified();
}

fn limited(limit: &str, arguments: &str) -> Outcome {
    bash(&format!("ulimit {limit} && exec \"$0\" {arguments}")).finish()
}

#[test]
fn a_job_runs_within_the_usual_limits() {
    limited("-Sn 64", "fft3d -n 16").verified();
    limited("-n 64", "fft3d -n 4 --kill 1@2").verified();
    limited("-v 2000000", "pdgemm --size 256 --block 32 --kill 1@2").verified();
    limited("-v 2000000", "fft3d -n 16").verified();
    limited("-f 102400", "fft3d --interval 2 --kill 1@3").verified();
}

#[test]
fn a_limit_that_is_too_low_is_named() {
    be_program(churn);
    limited("-n 64", "fft3d -n 16").fails(2, "ulimit -n allows 64");
    limited("-n 100", "run -n 15 -- true").fails(2, "104 open files, but ulimit -n allows 100");
    limited("-v 1000000", "pdgemm --size 8192 -n 1").fails(2, "ulimit -v allows");
    limited("-f 20000", "fft3d --class A").fails(2, "ulimit -f allows");
    limited("-f 20000", "run --interval 1 -- \"$@\"").fails(3, "ulimit -f");
}

#[test]
fn a_parent_may_ignore_children_block_signals_and_close_descriptors() {
    be_program(churn);
    let careless = |command: &mut Command| {
        // SAFETY: between fork and exec this makes only system calls.
        unsafe {
            command.pre_exec(|| {
                let mut all = std::mem::zeroed();
                libc::sigfillset(&mut all);
                libc::sigprocmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
                libc::signal(libc::SIGCHLD, libc::SIG_IGN);
                libc::close(0);
                Ok(())
            });
        }
    };
    let run = Running::start_with("fft3d --spares 0 --kill 1@2", careless).finish().verified();
    assert_eq!(run.kinds(), ["relaunch"]);
    let job = held(Running::own_with("-n 2", careless));
    signal(job.pid(), libc::SIGTERM);
    job.finish().fails(3, "SIGTERM");
    bash("exec \"$0\" fft3d --kill 1@2 <&- >&- 2>&-").finish().ok();
}

#[test]
fn a_relaunch_runs_the_program_that_the_job_began_with() {
    be_program(churn);
    let directory = tempdir().unwrap();
    let path = directory.path().join("program");
    let relaunch_after = |harm: &dyn Fn()| {
        write_script(&path, "exec \"$@\"");
        let script =
            format!("exec \"$0\" run --spares 0 --interval 1 -- {} \"$@\"", path.display());
        let job = held(bash(&script));
        harm();
        signal(job.pid_of(Some(1)), libc::SIGKILL);
        job.await_event("failure", 1);
        job.touch("go");
        job.finish()
    };
    let (delete, write) = (|| fs::remove_file(&path).unwrap(), || write_script(&path, "exit 9"));
    assert_eq!(relaunch_after(&delete).verified().kinds(), ["relaunch"]);
    let replace = || {
        delete();
        write();
    };
    assert_eq!(relaunch_after(&replace).verified().kinds(), ["relaunch"]);
    relaunch_after(&write).fails(3, "program has been replaced since the job began");
}

/// A launcher that runs `script`, and then never ends.
fn stuck_launcher(directory: &Path, script: &str) -> PathBuf {
    let path = directory.join("launcher");
    let version = r#"[ "$1" = --version ] && exec mpirun --version"#;
    write_script(&path, &format!("{version}\n{script}\nexec sleep 1000"));
    path
}

#[test]
fn a_launcher_that_complains_and_hangs_is_quoted_without_waiting_for_it() {
    let directory = tempdir().unwrap();
    let rule = "-".repeat(74);
    for (hosts, complaint) in [
        ("", "mpirun was unable to launch the specified application"),
        ("--hosts far", "The name of this node does not suit us."),
    ] {
        let script =
            format!("mkdir \"$TMPDIR/session$$\"; printf '%s\\n' {rule} '{complaint}' {rule} >&2");
        let launcher = stuck_launcher(directory.path(), &script);
        let temporary = tempdir().unwrap();
        let flags = format!("fft3d --patience 1h {hosts} --launcher {}", launcher.display());
        let job = Running::start_with(&flags, |command| {
            command.env("TMPDIR", temporary.path());
        });
        job.finish().fails(2, &format!(": {complaint}"));
        assert!(hosts.is_empty() || fs::read_dir(temporary.path()).unwrap().count() == 0);
    }
}

/// Kills the supervisor, and waits until its stores and these processes have gone.
fn leaves_nothing(job: &Running, pids: &[u32]) {
    signal(job.pid(), libc::SIGKILL);
    await_some("the job to be cleared", || {
        let has_stores = fs::read_dir(job.stores()).unwrap().count() > 0;
        (!has_stores && !pids.iter().any(|&pid| is_running(pid))).then_some(())
    });
}

fn await_two_pids(list: &Path) -> Vec<u32> {
    await_some("two processes", || {
        let pids = fs::read_to_string(list).ok().filter(|pids| pids.lines().count() == 2)?;
        Some(pids.lines().map(|pid| pid.parse().unwrap()).collect())
    })
}

#[test]
fn a_supervisor_that_is_killed_during_a_launch_leaves_nothing() {
    let directory = tempdir().unwrap();
    let list = directory.path().join("pids");
    let script = format!("echo $$ >>{}; exec sleep 1000", list.display());
    let job = bash(&format!("exec \"$0\" run -n 2 --spares 0 -- sh -c '{script}'"));
    let ranks = await_two_pids(&list);
    leaves_nothing(&job, &[ranks, job.children()].concat());
}

#[test]
fn a_job_that_ends_during_its_launch_leaves_no_orphan_of_the_launchers() {
    let directory = tempdir().unwrap();
    let (program, list) = (directory.path().join("program"), directory.path().join("pids"));
    let orphan = format!("setsid sleep 1000 >/dev/null 2>&1 & echo $! >>{}", list.display());
    write_script(&program, &format!("({orphan}); exec sleep 1000"));
    let job = bash(&format!("exec \"$0\" run -n 2 --spares 0 -- {}", program.display()));
    let orphans = await_two_pids(&list);
    signal(job.pid(), libc::SIGTERM);
    job.finish().fails(3, "SIGTERM");
    await_some("the orphans to end", || (!orphans.iter().copied().any(is_running)).then_some(()));
}

#[test]
fn a_supervisor_that_is_killed_with_its_ranks_stopped_leaves_nothing() {
    be_program(churn);
    let job = held(Running::own("-n 2 --interval 1"));
    job.pids().into_iter().for_each(|pid| signal(pid, libc::SIGSTOP));
    // What a scheduler sends to every process must not end the one that clears up.
    signal(job.pid(), libc::SIGSTOP);
    for child in job.children() {
        [libc::SIGTERM, libc::SIGINT, libc::SIGHUP].into_iter().for_each(|s| signal(child, s));
    }
    leaves_nothing(&job, &[job.pids(), job.children()].concat());
}

#[test]
fn mpichs_files_are_removed_unless_a_process_holds_them() {
    be_program(churn);
    let job = held(Running::own("-n 2"));
    let make =
        || tempfile::Builder::new().prefix("mpich_shar_tmp").tempfile_in("/dev/shm").unwrap();
    let (in_use, left) = (make(), make().into_temp_path());
    job.touch("go");
    job.finish().ok();
    assert_eq!((in_use.path().exists(), left.exists()), (true, false));
}

#[test]
fn a_program_is_known_by_its_symbols_and_not_by_its_constants() {
    for (flags, is_marked) in [(&[][..], false), (&["-DMARKED", "-no-pie"], true)] {
        let program = Program::compile_with("apps/tests/c/lookalike.c", flags);
        let outcome = program.run("-n 2 --interval 1 --images off", &[]).ok();
        assert_eq!(outcome.stderr.matches("first line").count(), 2, "{}", outcome.stderr);
        assert_eq!(outcome.report["own_mpi"], false);
        assert_eq!(
            outcome.report["checkpoints"]["coordinated"] != 0,
            is_marked,
            "{}",
            outcome.stdout
        );
    }
}
