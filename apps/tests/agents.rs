//! Agents start the commands of MPI programs, replace them, and pass on signals.

mod harness;
mod test_hosts;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use harness::{Outcome, Program, Running, await_some, is_running, parent_of, signal};
use tempfile::TempDir;
use test_hosts::TestHosts;

static CITIZEN: LazyLock<Program> =
    LazyLock::new(|| Program::compile_with("apps/tests/c/citizen.c", &["-ldl"]));

/// Runs a script in `directory`, with the program as `$0`.
fn start_with(
    flags: &str,
    script: &str,
    directory: &Path,
    configure: impl FnOnce(&mut Command),
) -> Running {
    Running::spawn(|command, events| {
        command.arg("run").args(flags.split_whitespace()).args(["--json", "--events"]).arg(events);
        command.args(["--", "bash", "-c", script]).arg(CITIZEN.path()).current_dir(directory);
        configure(command);
    })
}

fn start(flags: &str, script: &str) -> (Running, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    (start_with(flags, script, directory.path(), |_| {}), directory)
}

fn run(flags: &str, script: &str) -> (Outcome, TempDir) {
    let (job, directory) = start(flags, script);
    (job.finish(), directory)
}

/// What the program has printed, sorted.
fn lines(outcome: &Outcome) -> Vec<&str> {
    let lines = outcome.stderr.lines().filter(|line| !line.starts_with("ftrma: "));
    let mut lines = Vec::from_iter(lines);
    lines.sort_unstable();
    lines
}

fn read(directory: &TempDir, name: &str) -> String {
    fs::read_to_string(directory.path().join(name)).unwrap_or_default()
}

const RANK: &str = "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}";
const SIZE: &str = "${OMPI_COMM_WORLD_SIZE:-$PMI_SIZE}";

#[test]
fn a_replacement_has_its_ranks_environment_and_a_spare_runs_nothing() {
    let script =
        format!("echo {SIZE} >>starts; $0 work $((10 * {RANK})) >out.{RANK} && echo >>ends");
    let (outcome, directory) = run("-n 3 --kill 1@200ms", &script);
    assert_eq!(outcome.ok().kinds(), ["local"]);
    assert_eq!(read(&directory, "out.1"), "rank 1: 600\n");
    assert_eq!([read(&directory, "starts"), read(&directory, "ends")], ["3\n3\n3\n", "\n\n\n"]);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 5);
}

#[test]
fn a_parity_holder_and_a_logger_run_nothing_of_the_users() {
    let (outcome, directory) = run("-n 1 --protocol ml --kill 0@100ms", "echo >>starts; $0 work 1");
    assert_eq!((outcome.kinds(), lines(&outcome)), (vec!["local"], vec!["rank 0: 20", "the end"]));
    assert_eq!(read(&directory, "starts"), "\n");
}

/// Has `victim` strike one rank after another, while the ring holds.
fn kill_in_turn(
    job: Running,
    kills: usize,
    ranks: usize,
    victim: impl Fn(&Running, usize),
) -> Outcome {
    job.await_event("running", 1);
    for kill in 0..kills {
        victim(&job, kill % ranks);
        job.await_event("recovered", kill + 1);
        job.touch(&format!("past-{}", kill * 10 + 9));
    }
    job.finish().ok()
}

fn holding(command: &mut Command) {
    command.env("HOLDS", "1");
}

#[test]
fn ten_kills_in_turn_use_up_no_spare() {
    let (clean, directory) = run("-n 3", "exec $0 ring 100");
    for flags in ["-n 3", "-n 3 --spares 0 --network tcp"] {
        let job = start_with(flags, "exec $0 ring 100", directory.path(), holding);
        let outcome =
            kill_in_turn(job, 10, 3, |job, rank| signal(job.pid_of(Some(rank)), libc::SIGKILL));
        assert_eq!(
            (outcome.kinds(), lines(&outcome)),
            (vec!["local"; 10], lines(&clean)),
            "{flags}"
        );
    }
}

#[test]
fn a_killed_or_frozen_agent_costs_a_spare_and_leaves_nothing_behind() {
    let (clean, directory) = run("-n 2", "exec $0 ring 30");
    let job =
        start_with("-n 2 --spares 2 --patience 2s", "exec $0 ring 30", directory.path(), holding);
    let signals = std::cell::RefCell::new(vec![libc::SIGKILL, libc::SIGSTOP, libc::SIGKILL]);
    let outcome = kill_in_turn(job, 3, 2, |job, rank| {
        signal(parent_of(job.pid_of(Some(rank))).unwrap(), signals.borrow_mut().pop().unwrap());
    });
    assert_eq!(
        (outcome.kinds(), lines(&outcome)),
        (vec!["local", "local", "relaunch"], lines(&clean))
    );

    let (job, _directory) = start("-n 2", "exec $0 parent");
    job.await_event("running", 1);
    let rank = job.pid_of(Some(0));
    let below = |pid: u32| {
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).ok()?;
        children.split_whitespace().next()?.parse::<u32>().ok()
    };
    let sleeper = await_some("its grandchild", || below(below(rank)?));
    job.touch("go");
    signal(parent_of(rank).unwrap(), libc::SIGKILL);
    job.finish().ok();
    assert!(!is_running(sleeper));
}

#[test]
fn kills_of_programs_and_of_a_host_are_survived_on_test_hosts() {
    let Some(hosts) = TestHosts::new(3, 1, "") else { return };
    let (clean, directory) = run("-n 4", "exec $0 ring 30");
    let flags = "-n 4 --hosts n1,n2,n3 --spare-nodes 1 -x HOLDS=1 -x TEST_DIRECTORY --patience 3s";
    let job =
        start_with(flags, "exec $0 ring 30", directory.path(), |command| hosts.enter(command));
    let kills = std::cell::Cell::new(0);
    let outcome = kill_in_turn(job, 3, 4, |job, rank| {
        let started =
            |event: &serde_json::Value| event["event"] == "started" && event["rank"] == rank;
        let event = job.events().into_iter().rfind(started).unwrap();
        let host = event["host"].as_str().unwrap();
        match kills.replace(kills.get() + 1) {
            2 => hosts.switch_off(host),
            _ => drop(hosts.on(host, &format!("kill -9 {}", event["pid"]))),
        }
    });
    assert_eq!(outcome.kinds()[..2], ["local", "local"]);
    assert!(lines(&clean).iter().all(|line| lines(&outcome).contains(line)), "{}", outcome.stderr);
}

#[test]
fn output_that_was_opened_before_mpi_reaches_the_user_from_a_replacement() {
    let (outcome, _) = run("-n 1 --kill 0@100ms", "exec $0 report 1");
    assert_eq!((outcome.kinds(), lines(&outcome)), (vec!["local"], vec!["rank 0: 20", "the end"]));
}

#[test]
fn a_program_that_gets_past_the_layer_runs_on_the_hosts_mpi() {
    for script in ["exec $0 dlsym", "LD_PRELOAD= exec $0 work 1"] {
        let (outcome, _) = run("-n 2", script);
        let outcome = outcome.fails(0, "bypasses MPI interception");
        let right = [vec!["2 ranks"; 2], vec!["rank 0: 40", "rank 1: 40", "the end"]];
        assert!(right.contains(&lines(&outcome)), "{}", outcome.stderr);
    }
}

#[test]
fn a_program_may_take_longer_to_start_than_the_patience_allows_mpi() {
    let (outcome, _) = run("-n 2 --patience 600ms", "exec $0 slow 3");
    assert_eq!(outcome.ok().kinds(), [""; 0]);
}

#[test]
fn signals_reach_the_program_which_has_time_to_act() {
    for (number, status) in [(libc::SIGUSR1, 0), (libc::SIGUSR2, 0), (libc::SIGTERM, 3)] {
        let (job, directory) = start("-n 2", &format!("exec $0 signal {number}"));
        job.await_event("running", 1);
        signal(job.pid(), number);
        let outcome = job.finish();
        assert_eq!((outcome.status, lines(&outcome)), (status, vec!["the end"]));
        assert!(directory.path().join("saved").exists());
    }
    // One that it has no handler for ends it, and that is no loss.
    let (job, _directory) = start("-n 2", &format!("exec $0 signal {}", libc::SIGUSR1));
    job.await_event("running", 1);
    signal(job.pid(), libc::SIGUSR2);
    assert_eq!(job.finish().fails(3, "stopped by SIGUSR2").kinds(), [""; 0]);
}

#[test]
fn a_deadlock_after_a_recovery_is_the_programs() {
    let (outcome, _) = run("-n 3 --kill 2@100ms", "exec $0 deadlock");
    outcome.fails(1, "deadlocked: rank 0 waits in MPI_Barrier, rank 1 waits in MPI_Finalize");
}

#[test]
fn a_programs_own_failure_comes_before_a_kill_that_never_fired() {
    run("-n 2 --kill 1@50s", "exec $0 status 4").0.fails(1, "exited with status 4");
}

#[test]
fn a_rerun_goes_on_from_the_programs_own_file_and_saves_it_at_a_signal() {
    // The second script hides the program's death.
    for script in ["exec $0 restart 15", "trap : TERM; $0 restart 15; true"] {
        let (job, directory) = start("-n 2 --protocol rerun", script);
        let step = || read(&directory, "state").trim().parse::<u32>().ok();
        await_some("a step", || step().filter(|&step| step > 2));
        let command = job.pid_of(Some(1));
        let children =
            fs::read_to_string(format!("/proc/{command}/task/{command}/children")).unwrap();
        signal(children.trim().parse().unwrap_or(command), libc::SIGKILL);
        job.await_event("recovered", 1);
        await_some("its second start", || {
            (job.stderr().matches("began at").count() == 2).then_some(())
        });
        signal(job.pid(), libc::SIGTERM);
        let outcome = job.finish().fails(3, "stopped by SIGTERM").fails(3, "the end");
        assert_eq!(
            (outcome.kinds(), &outcome.report["protocol"]),
            (vec!["relaunch"], &"rerun".into())
        );
        assert_eq!(outcome.stderr.matches("began at 0").count(), 1, "{}", outcome.stderr);
    }
}

#[test]
fn a_rerun_is_not_repeated_for_the_programs_own_failure() {
    for (script, words) in
        [("exec $0 abort 7", "status 7"), ("exec $0 leave", "without MPI_Finalize")]
    {
        assert_eq!(run("-n 2 --protocol rerun", script).0.fails(1, words).kinds(), [""; 0]);
    }
    assert_eq!(lines(&run("-n 2 --protocol rerun", "exec $0 nothing").0.ok()), ["the end"]);
}

#[test]
fn a_replacement_runs_its_own_ranks_program_of_several() {
    let job = Running::spawn(|command, events| {
        command.args(["run", "--kill", "0@150ms", "--json", "--events"]).arg(events);
        command.args(["-np", "1"]).arg(CITIZEN.path()).args(["work", "1", ":"]);
        command.args(["-np", "1"]).arg(CITIZEN.path()).args(["work", "100"]);
    });
    let outcome = job.finish().ok();
    assert_eq!(outcome.kinds(), ["local"]);
    assert_eq!(lines(&outcome), ["rank 0: 2020", "rank 1: 2020", "the end"]);
}

#[test]
fn a_script_around_a_program_of_ftcores_own_does_no_harm_when_it_runs_again() {
    let native = Program::compile("bindings/c/examples/heat_rma.c");
    let script = format!("echo >>starts; exec {}", native.path().display());
    let (outcome, directory) = run("-n 2 --interval 5 --kill 1@12", &script);
    assert_eq!((outcome.ok().kinds(), &*read(&directory, "starts")), (vec!["local"], "\n\n"));
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

#[test]
fn a_pipe_that_is_open_at_the_first_mark_closes_under_a_bare_launcher() {
    let program = Program::compile("apps/tests/c/piping.c");
    let mut mpirun = Command::new(std::env::var_os("MPIRUN").unwrap_or("mpirun".into()));
    mpirun.envs(["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"].map(|it| (it, "1")));
    let job =
        Running::command(mpirun, |command, _| _ = command.args(["-n", "1"]).arg(program.path()));
    assert_eq!(job.finish().ok().stdout.trim(), "3");
}
