//! Jobs that must end well on whichever MPI the tests were built with. `.ci/other-mpis` runs them
//! on MPICH and on Open MPI 5.

mod harness;

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;
use std::{fs, thread};

use ftcore::{Job, Rank, Result};
use harness::{Outcome, Running, be_program, own};

/// Values go round a ring. Rank 1 waits in step 5 for the file `go` if the file `hold` is there.
fn ring(job: &mut Job) -> Result<()> {
    let right = Rank::new((job.rank().index() + 1) % job.ranks());
    let (cells, inbox) = (job.array::<u64>("cells", 50_000)?, job.window::<u64>("inbox", 50_000)?);
    job.steps(8, |step| {
        let rank = step.rank().index() as u64;
        if (step.index(), rank) == (5, 1) && harness::job_file("hold").exists() {
            harness::await_file("go");
        }
        let own = step.local(&cells)?.to_vec();
        step.put(&inbox, right, 0, &own)?;
        step.close()?;
        let arrived = step.local(&inbox)?.to_vec();
        let next: Vec<u64> = arrived.iter().zip(0..).map(|(x, i)| 3 * x + i + rank).collect();
        step.local_mut(&cells)?.copy_from_slice(&next);
        step.digest(rank, &next);
        Ok(())
    })
}

fn is_open_mpi(run: &Outcome) -> bool {
    run.report["mpi"].as_str().unwrap().starts_with("Open MPI")
}

fn foreign_lines(run: &Outcome) -> Vec<&str> {
    // The program is a test, whose runner announces itself.
    let is_ours =
        |line: &&str| ["", "running 1 test"].contains(line) || line.starts_with("ftrma: ");
    run.stderr.lines().filter(|line| !is_ours(line)).collect()
}

#[track_caller]
fn assert_no_noise(run: &Outcome) {
    let noise = foreign_lines(run);
    assert!(noise.is_empty(), "{}", noise.join("\n"));
}

#[test]
fn an_injected_kill_is_survived_in_silence() {
    be_program(ring);
    let clean = own("-n 3").ok();
    assert_no_noise(&clean);
    assert_eq!(clean.report["protocol"], "log");
    for (flags, kind) in [
        ("--kill 1@5", "local"),
        ("--kill 1@5 --network tcp", "local"),
        ("--kill 1@5 --network site", "local"),
        ("--kill 1@5 --spares 0", "relaunch"),
        ("--kill 0,2@5 --parity 2 --protocol checkpoint", "rollback"),
    ] {
        let run = own(&format!("-n 3 --interval 2 {flags}")).recovered(&clean, &[kind]);
        assert_no_noise(&run);
    }
}

#[test]
fn a_network_that_variables_choose_is_kept_even_on_one_host() {
    be_program(|job| {
        let chosen = ["OMPI_MCA_pml", "UCX_TLS"].map(|name| std::env::var(name).unwrap());
        assert_eq!(chosen, ["ob1,cm", "self,posix"]);
        ring(job)
    });
    let job = Running::own_with("-n 2", |command| {
        command.env("OMPI_MCA_pml", "ob1,cm").env("UCX_TLS", "self,posix");
    });
    let run = job.finish().ok();
    assert_eq!(run.report["transport"], "MPI's own choice");
    assert!(run.stderr.contains("; 1 spare"), "{}", run.stderr);
}

#[test]
fn a_kill_from_outside_is_blamed_on_its_victim() {
    be_program(ring);
    let clean = own("-n 3").ok();
    let job = Running::own("-n 3 --interval 2");
    job.touch("hold");
    job.await_event("checkpoint", 1);
    harness::signal(job.pid_of(Some(2)), libc::SIGKILL);
    assert_eq!(job.await_event("failure", 1)["rank"], 2);
    job.touch("go");
    let run = job.finish().recovered(&clean, &["local"]);
    assert_no_noise(&run);
    assert_eq!(run.report["recoveries"][0]["ranks"], serde_json::json!([2]), "{}", run.stderr);
}

#[test]
fn the_survivors_stay_until_a_slow_supervisor_has_seen_who_died() {
    be_program(ring);
    let clean = own("-n 3").ok();
    let job = Running::own("-n 3 --interval 2");
    job.touch("hold");
    job.await_event("checkpoint", 1);
    let [first, second, victim] = [0, 1, 2].map(|rank| job.pid_of(Some(rank)));
    harness::signal(job.pid(), libc::SIGSTOP);
    harness::signal(victim, libc::SIGKILL);
    // Time for a launcher that ends the others by itself to do so.
    thread::sleep(Duration::from_millis(300));
    let have_stayed = [first, second].map(harness::is_running);
    harness::signal(job.pid(), libc::SIGCONT);
    job.touch("go");
    let run = job.finish().recovered(&clean, &["local"]);
    assert_eq!(have_stayed, [true; 2], "{}", run.stderr);
    assert_eq!(run.report["recoveries"][0]["ranks"], serde_json::json!([2]), "{}", run.stderr);
}

/// Hydra sends it to the survivors of a death, and MPICH's own handler for it can end them all.
#[test]
fn ranks_ignore_sigusr1_once_mpi_has_started() {
    be_program(|job| {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:")).unwrap();
        let ignored = u64::from_str_radix(ignored.trim(), 16).unwrap();
        assert_ne!(ignored & 1 << (libc::SIGUSR1 - 1), 0, "SIGUSR1 is not ignored");
        ring(job)
    });
    own("-n 2").ok();
}

/// A process that is killed while it tries another kind leaves an object that nothing removes.
#[test]
fn open_mpi_tries_no_shared_memory_but_files_in_the_jobs_directory() {
    be_program(ring);
    let job = Running::own_with("-n 2", |command| {
        command.env("OMPI_MCA_shmem_base_verbose", "100");
    });
    let run = job.finish().ok();
    let tried = ["mmap", "posix", "sysv"]
        .map(|kind| run.stderr.contains(&format!("Querying component (run-time) [{kind}]")));
    assert_eq!(tried, [is_open_mpi(&run), false, false], "{}", run.stderr);
}

/// Open MPI 5 prints these now and then, when it has a message for a process that is gone.
#[test]
fn complaints_about_a_closed_socket_are_dropped_and_the_programs_own_are_not() {
    const OWN: &str = "[warn] cannot write the mesh: Bad file descriptor";
    const MPIS: &str = "\
        [warn] Epoll ADD(4) on fd 19 failed. Old events were 0; read change was 0 (none); write \
        change was 1 (add); close change was 0 (none): Bad file descriptor\n\
        [node:30739] pmix_ptl_base: send_msg: write failed: Broken pipe (32) [sd = 23]";
    be_program(|job| {
        if job.rank().index() == 0 {
            io::stderr().write_all(format!("{MPIS}\n{OWN}\n").as_bytes()).unwrap();
        }
        ring(job)
    });
    assert_eq!(foreign_lines(&own("-n 2").ok()), [OWN]);
}

#[test]
fn a_launcher_of_another_mpi_is_refused() {
    be_program(ring);
    let (version, name) = match is_open_mpi(&own("-n 1").ok()) {
        true => ("HYDRA build details: Version: 4.0.2", "MPICH 4.0.2"),
        false => ("mpirun (Open MPI) 4.1.4", "Open MPI 4.1.4"),
    };
    let directory = tempfile::tempdir().unwrap();
    let launcher = directory.path().join("mpirun");
    let script = format!(
        "#!/bin/sh\n[ \"$1\" = --version ] && echo '{version}' && exit\n\
         while [ \"$1\" != -n ]; do shift; done\nshift 2\nPMI_RANK=0 exec \"$@\"\n"
    );
    // Written by another process: a file that one of these threads has open cannot be run.
    let write = ["-c", "printf %s \"$1\" > \"$2\"", "sh", &script, launcher.to_str().unwrap()];
    assert!(std::process::Command::new("sh").args(write).status().unwrap().success());
    fs::set_permissions(&launcher, fs::Permissions::from_mode(0o755)).unwrap();
    let run = own(&format!("--launcher {}", launcher.display()));
    let run = run.fails(2, &format!("belongs to {name}"));
    assert_no_noise(&run);
    assert_eq!(run.stderr.matches("error").count(), 1, "{}", run.stderr);
    own("--launcher /no/such/mpirun").fails(2, "--launcher /no/such/mpirun: no such program");
}
