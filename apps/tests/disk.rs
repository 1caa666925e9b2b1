//! Checkpoints that outlive the job.

mod harness;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use ftcore::{Job, Rank, Result};
use harness::{Outcome, Running, await_some, be_program, ftrma, is_running, plain, signal};
use serde_json::{Value, json};
use tempfile::tempdir;
use walkdir::WalkDir;

const PAGE: usize = 4096;
const PAGES: usize = 400;
const STEPS: u64 = 12;

/// Has a constant array, and a window of which each step changes one page in 40. In the step that
/// the variable `HOLD` names, it waits for the file `go`.
fn pages(job: &mut Job) -> Result<()> {
    let constant = job.array::<u8>("constant", PAGES * PAGE)?;
    let cells = job.window::<u8>("cells", PAGES * PAGE)?;
    let right = Rank::new((job.rank().index() + 1) % job.ranks());
    job.local_mut(&constant)?
        .iter_mut()
        .zip((1..=251).cycle())
        .for_each(|(byte, value)| *byte = value);
    job.local_mut(&cells)?.fill(job.rank().index() as u8 + 1);
    job.steps(STEPS, |step| {
        harness::hold(step.index());
        for page in (step.index() as usize..PAGES).step_by(40) {
            let value = step.local(&cells)?[page * PAGE] ^ step.local(&constant)?[page];
            step.put(&cells, right, page * PAGE + 1, &[value, 0xEE])?;
        }
        step.close()?;
        step.digest(step.index(), &step.local(&cells)?);
        Ok(())
    })
}

fn start(directory: &Path, flags: &str, hold: Option<u64>) -> Running {
    Running::own_with(
        &format!("-n 2 --checkpoint-dir {} {flags}", directory.display()),
        |command| {
            command.envs(hold.map(|step| ("HOLD", step.to_string())));
        },
    )
}

fn run(directory: &Path, flags: &str) -> Outcome {
    start(directory, flags, None).finish()
}

fn clean() -> Outcome {
    harness::own("-n 2 --protocol none").ok()
}

fn await_disk(job: &Running, step: u64) {
    let is_it = |event: &Value| event["level"] == "disk" && event["step"].as_u64() >= Some(step);
    await_some("a checkpoint on disk", || job.events().iter().any(is_it).then_some(()));
}

/// `kill -9` of the supervisor, `mpirun` and every rank.
fn kill_everything(job: Running) {
    // A signal takes effect some time after it is sent. So the supervisor is seen to stop before
    // the others die, and they are seen to die before it does, or they would clear up after it.
    signal(job.pid(), libc::SIGSTOP);
    await_some("the supervisor to stop", || {
        let status = fs::read_to_string(format!("/proc/{}/status", job.pid())).unwrap();
        status.contains("State:\tT").then_some(())
    });
    let pids = [job.pids(), job.children()].concat();
    pids.iter().for_each(|&pid| signal(pid, libc::SIGKILL));
    await_some("the job to die", || pids.iter().all(|&pid| !is_running(pid)).then_some(()));
    signal(job.pid(), libc::SIGKILL);
    job.finish();
}

/// Leaves the checkpoints of steps 2 and 4, numbers 1 and 2, of a job that was killed whole.
fn interrupted(directory: &Path) {
    for step in [2, 4] {
        let job = start(directory, "--interval 2 --resume", Some(step + 1));
        await_disk(&job, step);
        kill_everything(job);
    }
}

fn inspect(directory: &Path) -> Outcome {
    plain(["inspect".as_ref(), "--json".as_ref(), directory.as_os_str()])
}

/// Every file's path and contents.
fn contents(directory: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut paths: Vec<_> =
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let read = |path: PathBuf| {
        if path.is_dir() { contents(&path) } else { vec![(path.clone(), fs::read(path).unwrap())] }
    };
    paths.into_iter().flat_map(read).collect()
}

fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-rT").args([from, to]).status().unwrap().success());
}

#[test]
fn a_job_killed_whole_twice_resumes_under_any_protocol() {
    be_program(pages);
    let (directory, clean) = (tempdir().unwrap(), clean());
    interrupted(directory.path());
    for protocol in ["checkpoint", "log", "ml", "none"] {
        let again = tempdir().unwrap();
        copy(directory.path(), again.path());
        let resumed =
            run(again.path(), &format!("--resume --protocol {protocol}")).recovered(&clean, &[]);
        assert_eq!(resumed.report["resumed_from_step"], 4);
    }
}

#[test]
fn every_application_is_killed_whole_twice_and_resumed() {
    for (job, protocols) in [
        ("fft3d --size 32x32x32 --iterations 400 --interval 10", &["checkpoint"][..]),
        ("dht --inserts 400000 --batch 64 --interval 1", &["checkpoint"]),
        ("pdgemm --size 1200 --block 16 --interval 4", &["checkpoint", "abft"]),
        (
            "pcg --poisson 50 --preconditioner none --tol 1e-13 --interval 5",
            &["checkpoint", "abft"],
        ),
    ] {
        for protocol in protocols {
            let (directory, job) = (tempdir().unwrap(), format!("{job} --protocol {protocol}"));
            let command = format!("{job} --resume --checkpoint-dir {}", directory.path().display());
            for _ in 0..2 {
                let running = Running::start(&command);
                await_some("a checkpoint", || {
                    let is_it =
                        |event: &Value| event["level"] == "disk" || event["event"] == "finished";
                    running.events().iter().any(is_it).then_some(())
                });
                kill_everything(running);
            }
            ftrma(&command).recovered(&ftrma(&job), &[]);
        }
    }
}

#[test]
fn a_signal_or_the_time_limit_stops_the_job_after_a_checkpoint() {
    be_program(pages);
    let (directory, clean) = (tempdir().unwrap(), clean());
    let mut last = 0;
    for (number, hold) in [(libc::SIGTERM, 1), (libc::SIGUSR1, 5)] {
        let job = start(directory.path(), "--resume", Some(hold));
        job.await_file("held");
        signal(job.pid(), number);
        job.release_to_stop();
        let stopped = job.finish().fails(75, "run again with --resume");
        last = stopped.events.iter().rfind(|event| event["level"] == "disk").unwrap()["step"]
            .as_u64()
            .unwrap();
        assert!(last > hold);
    }
    let stopped = run(directory.path(), "--resume --time-limit 1ms").fails(75, "time limit");
    assert_eq!(stopped.report["resumed_from_step"], last);
    run(directory.path(), "--resume").recovered(&clean, &[]);
    let again = run(directory.path(), "--resume").recovered(&clean, &[]);
    assert!(
        again.stderr.contains("already finished")
            && again.events.iter().all(|event| event["event"] != "started")
    );
}

#[test]
fn damage_falls_back_to_the_older_checkpoint_and_never_to_the_start() {
    be_program(pages);
    let (directory, clean) = (tempdir().unwrap(), clean());
    interrupted(directory.path());
    let flip = |path: &Path, at: fn(usize) -> usize| {
        let mut bytes = fs::read(path).unwrap();
        let at = at(bytes.len());
        bytes[at] ^= 4;
        fs::write(path, bytes).unwrap();
    };
    let harms: [&dyn Fn(&Path); 5] = [
        &|path| flip(path, |len| len / 2),
        &|path| flip(path, |len| len - 2),
        &|path| fs::write(path, &fs::read(path).unwrap()[..100]).unwrap(),
        &|path| fs::write(path, "").unwrap(),
        &|path| fs::remove_file(path).unwrap(),
    ];
    for (harm, file) in harms.into_iter().flat_map(|harm| [(harm, "rank-1"), (harm, "manifest")]) {
        let damaged = tempdir().unwrap();
        copy(directory.path(), damaged.path());
        harm(&damaged.path().join("ftcore-000002").join(file));
        let listed = inspect(damaged.path());
        assert_eq!(
            (listed.status, listed.report["checkpoints"][1]["damage"].is_string()),
            (1, true)
        );

        let ruined = tempdir().unwrap();
        copy(damaged.path(), ruined.path());
        harm(&ruined.path().join("ftcore-000001").join(file));
        run(ruined.path(), "--resume").fails(3, "damaged");

        let resumed = run(damaged.path(), "--resume").recovered(&clean, &[]);
        assert!(
            resumed.report["resumed_from_step"] == 2 && resumed.stderr.contains("damaged"),
            "{}",
            resumed.stderr
        );
    }
}

#[test]
fn a_write_that_was_cut_short_leaves_the_checkpoint_before() {
    be_program(pages);
    let (directory, clean) = (tempdir().unwrap(), clean());
    interrupted(directory.path());
    // Even with every file complete, it does not count until it is renamed.
    let (done, partial) =
        (directory.path().join("ftcore-000002"), directory.path().join("ftcore-000002.partial"));
    fs::rename(done, &partial).unwrap();
    let resumed = run(directory.path(), "--resume --interval 2").recovered(&clean, &[]);
    assert_eq!((&resumed.report["resumed_from_step"], partial.exists()), (&json!(2), false));
}

#[test]
fn only_changed_pages_are_written_and_only_ftcores_files_removed() {
    be_program(pages);
    let directory = tempdir().unwrap();
    interrupted(directory.path());
    let listed = inspect(directory.path()).ok().report["checkpoints"].clone();
    let written = |index: usize| listed[index]["written_bytes"].as_u64().unwrap() as usize / PAGE;
    // Two ranks, each with two arrays, then with two steps' pages of one.
    assert_eq!((written(0), written(1)), (4 * PAGES, 4 * PAGES / 40));

    let strangers = ["notes.txt", "ftcore-000002/notes.txt", "ftcore-7"]
        .map(|name| directory.path().join(name));
    strangers.iter().for_each(|path| fs::write(path, "mine").unwrap());
    run(directory.path(), "--resume --interval 1").ok();
    assert_eq!(inspect(directory.path()).ok().report["checkpoints"].as_array().unwrap().len(), 2);
    assert!(strangers.iter().all(|path| path.exists()));
}

#[test]
fn a_directory_that_is_not_this_jobs_is_refused_and_left_untouched() {
    be_program(pages);
    let directory = tempdir().unwrap();
    interrupted(directory.path());
    let (before, name) = (contents(directory.path()), directory.path().display());
    ftrma(&format!("fft3d --resume --checkpoint-dir {name}")).fails(2, "another problem");
    run(directory.path(), "").fails(2, "add --resume");
    run(directory.path(), "--resume -n 3").fails(2, "of 2 ranks");
    let user = start(directory.path(), "--resume", Some(4));
    user.await_file("held");
    run(directory.path(), "--resume").fails(2, "in use by another job");
    kill_everything(user);
    assert!(contents(directory.path()) == before);

    let manifest = directory.path().join("ftcore-000002/manifest");
    fs::write(
        &manifest,
        fs::read_to_string(&manifest).unwrap().replace("checkpoint 1\n", "checkpoint 7\n"),
    )
    .unwrap();
    let before = contents(directory.path());
    run(directory.path(), "--resume").fails(2, "format 7");
    inspect(directory.path()).fails(2, "format 7");
    assert!(contents(directory.path()) == before);
}

#[test]
fn a_disk_that_takes_nothing_more_is_a_warning() {
    be_program(pages);
    let directory = tempdir().unwrap();
    let job = start(directory.path(), "--interval 2", Some(0));
    job.await_file("held");
    // Writes to this device fail as those to a full disk do.
    let partial = directory.path().join("ftcore-000001.partial");
    fs::create_dir(&partial).unwrap();
    std::os::unix::fs::symlink("/dev/full", partial.join("rank-1")).unwrap();
    job.touch("go");
    let finished = job.finish().recovered(&clean(), &[]);
    assert!(
        finished.stderr.contains("warning: a checkpoint could not be written to disk: No space"),
        "{}",
        finished.stderr
    );
    assert!(!partial.exists());
    inspect(directory.path()).ok();
}

#[test]
fn a_loss_beyond_the_parity_falls_back_on_the_disk() {
    be_program(pages);
    let directory = tempdir().unwrap();
    interrupted(directory.path());
    let resumed = run(directory.path(), "--resume --kill 0,1@7").recovered(&clean(), &["relaunch"]);
    assert_eq!(resumed.report["recoveries"][0]["from_step"], 4);
}

#[test]
fn the_stores_of_a_dead_job_are_cleared_by_the_next() {
    be_program(pages);
    let (directory, stores) = (tempdir().unwrap(), tempdir().unwrap());
    let flags = format!("--interval 2 --resume --store-dir {}", stores.path().display());
    let job = start(directory.path(), &flags, Some(3));
    await_disk(&job, 2);
    kill_everything(job);
    assert_eq!(fs::read_dir(stores.path()).unwrap().count(), 1);
    run(directory.path(), &flags).ok();
    assert_eq!(fs::read_dir(stores.path()).unwrap().count(), 0);
}

#[test]
fn a_bare_mpirun_still_checkpoints_and_resumes() {
    let directory = tempdir().unwrap();
    let bare = |flags: &str| {
        let mut command = Command::new("mpirun");
        command
            .args(["-n", "2", env!("CARGO_BIN_EXE_ftrma"), "fft3d", "--json"])
            .args(flags.split_whitespace());
        let allowed = [
            "OMPI_ALLOW_RUN_AS_ROOT",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM",
            "OMPI_MCA_rmaps_base_oversubscribe",
        ];
        command
            .envs(allowed.map(|name| (name, "1")))
            .env("FTCORE_CHECKPOINT_DIR", directory.path());
        Running::command(command, |_, _| {}).finish()
    };
    bare("--time-limit 1ms").fails(75, "there is no supervisor");
    let resumed = bare("--resume").verified().recovered(&ftrma("fft3d"), &[]);
    assert!(resumed.report["resumed_from_step"].is_u64());
    bare("--resume").verified();
}

#[test]
fn only_the_owner_can_read_a_checkpoint() {
    be_program(pages);
    let parent = tempdir().unwrap();
    let directory = parent.path().join("saved");
    run(&directory, "--interval 4").ok();
    let entries = Vec::from_iter(WalkDir::new(&directory).into_iter().map(|it| it.unwrap()));
    assert!(entries.iter().any(|entry| entry.file_name() == "rank-1"));
    for entry in entries.iter().filter(|entry| entry.path().extension().is_none()) {
        assert_eq!(entry.metadata().unwrap().mode() & 0o077, 0, "{entry:?}");
    }
}
