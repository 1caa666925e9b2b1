//! Real jobs on test hosts: lost nodes, cut links and frozen processes.

mod harness;
mod test_hosts;

use std::fs;

use ftcore::{Job, Rank, Result};
use harness::{Outcome, Program, Running, await_some, be_program, ftrma};
use serde_json::json;
use test_hosts::{TestHosts, skip};

const FFT: &str = "fft3d --size 32x32x32 --iterations 6 -n 8 --interval 2";
const STEPS: u64 = 8;

/// Each rank mixes in `words` that its left neighbour puts. Rank 0 computes in steps 3 and 6 for as
/// long as the test likes.
fn ring(job: &mut Job, words: usize) -> Result<()> {
    let (inbox, state) = (job.window::<u64>("inbox", words)?, job.value("state", 1_u64)?);
    let (own, ranks) = (job.rank().index(), job.ranks());
    job.steps(STEPS, |step| {
        if own == 0 && [3, 6].contains(&step.index()) {
            harness::first_time(&format!("at {}", step.index()));
            harness::await_file(&format!("pass {}", step.index()));
        }
        let value = *step.local(&state)? + own as u64;
        step.put(&inbox, Rank::new((own + 1) % ranks), 0, &vec![value; words])?;
        step.close()?;
        let mix = |all: u64, word: &u64| all.wrapping_mul(31).wrapping_add(*word) >> 1;
        let mixed = step.local(&inbox)?.iter().fold(value, mix);
        *step.local_mut(&state)? = mixed;
        if step.index() == STEPS - 1 {
            step.digest(own as u64, &[mixed]);
        }
        Ok(())
    })
}

fn let_pass(job: Running) -> Outcome {
    job.touch("pass 3");
    job.touch("pass 6");
    job.finish()
}

/// Waits until the job is held in step 3, with the checkpoint of step 2.
fn held(job: Running) -> Running {
    job.await_event("checkpoint", 1);
    job.await_file("at 3");
    job
}

/// The hosts on which processes started since the last launch.
fn last_hosts(run: &Outcome) -> Vec<&str> {
    let since = run.events.iter().rev().take_while(|event| event["event"] != "launched");
    let started = since.filter(|event| event["event"] == "started");
    let mut hosts: Vec<&str> = started.filter_map(|event| event["host"].as_str()).collect();
    hosts.sort_unstable();
    hosts.dedup();
    hosts
}

#[test]
fn the_ffts_ranks_on_a_killed_host_replay_together_unless_placed_naively() {
    let Some(hosts) = TestHosts::new(5, 1, "") else { return };
    let flags =
        format!("{FFT} --hosts n[1-5] --spare-nodes 1 --network survivable --kill host:n2@3");
    let run = hosts.start(&flags).finish().recovered(&ftrma(FFT).ok(), &["local"]);
    assert_eq!(run.report["steps_repeated"], json!([0, 0, 2, 2, 0, 0, 0, 0]));
    assert_eq!((&run.report["transport"], &run.report["warnings"]), (&json!("tcp"), &json!([])));
    assert!(run.stderr.contains("on 4 hosts, it survives the loss of any one node"));
    let naive = hosts.start(&format!("{flags} --placement naive")).finish();
    naive
        .fails(3, "the checkpoints of ranks 2, 3 are lost")
        .fails(3, "would not survive the loss of a node");
    hosts.await_clean(&["n1", "n2", "n3", "n4", "n5"]);
}

#[test]
fn a_marked_mpi_program_recovers_locally_from_the_loss_of_a_host() {
    let Some(hosts) = TestHosts::new(4, 1, "") else { return };
    let program = Program::compile("apps/tests/c/marked.c");
    let run = |flags: &str| {
        let files = tempfile::tempdir().unwrap();
        let job = program.start(&format!("-n 3 --interval 10 {flags}"), &["40"], |command| {
            hosts.enter(command.env("FILES", files.path()).env("FTCORE_LAUNCHER_ARGS", "-x FILES"));
        });
        (job.finish().verified(), fs::read_to_string(files.path().join("trace")).unwrap())
    };
    let (clean, trace) = run("--protocol none");
    let (killed, written) =
        run("--hosts n[1-4] --spare-nodes 1 --network survivable --kill host:n1@25");
    assert_eq!(killed.stderr.matches("= round").count(), 4, "{}", killed.stderr);
    killed.recovered(&clean, &["local"]);
    assert_eq!(written, trace);
    hosts.await_clean(&["n1", "n2", "n3", "n4"]);
}

#[test]
fn checksums_rebuild_all_the_ranks_of_a_host() {
    let Some(hosts) = TestHosts::new(4, 1, "") else { return };
    for app in ["pdgemm --size 96 --block 16", "pcg --poisson 12 --interval 2"] {
        let flags = format!(
            "{app} -n 4 --hosts n[1-4] --spare-nodes 1 --network survivable --kill host:n1@3"
        );
        let run = hosts.start(&flags).finish().verified();
        assert_eq!((run.kinds(), &run.report["warnings"]), (vec!["abft"], &json!([])));
    }
}

#[test]
fn a_host_dies_with_its_daemon_and_stores_and_the_job_is_relaunched_without_it() {
    be_program(|job| ring(job, 100));
    let Some(hosts) = TestHosts::new(4, 1, "") else { return };
    let job = held(hosts.own("-n 8 --interval 2 --hosts n[1-4]"));
    hosts.switch_off("n2");
    job.await_event("failure", 1);
    let run = let_pass(job).recovered(&let_pass(Running::own("-n 8")), &["relaunch"]);
    assert_eq!(last_hosts(&run), ["n1", "n3", "n4"]);
    assert_eq!(run.report["recoveries"][0]["from_step"], 2);
    hosts.await_clean(&["n1", "n3", "n4"]);
}

#[test]
fn a_host_that_is_cut_off_for_good_is_replaced_and_clears_itself() {
    be_program(|job| ring(job, 100));
    let Some(hosts) = TestHosts::new(3, 1, "") else { return };
    let flags =
        "-n 4 --interval 2 --hosts n[1-3] --spare-nodes 1 --network survivable --patience 2s";
    let job = held(hosts.own(flags));
    hosts.set_link("n2", 1, "down");
    let run = let_pass(job).recovered(&let_pass(Running::own("-n 4")), &["local"]);
    assert!(
        run.stderr.contains("rank 3 was on host n2, which has fallen silent"),
        "{}",
        run.stderr
    );
    hosts.await_clean(&["n1", "n3"]);
    let stores = hosts.path("n2", "/dev/shm");
    await_some("the cut-off host to clear its stores", || {
        let mut parents = fs::read_dir(&stores).unwrap().flatten();
        parents.all(|parent| fs::read_dir(parent.path()).unwrap().count() == 0).then_some(())
    });
}

#[test]
fn a_frozen_rank_that_wakes_on_another_host_leaves_and_clears_nothing() {
    be_program(|job| ring(job, 100));
    let Some(hosts) = TestHosts::new(3, 1, "") else { return };
    // Rank 1 is alone on its host, so nothing can kill it while it is frozen.
    let flags =
        "-n 2 --interval 2 --hosts n[1-3] --spare-nodes 1 --network survivable --patience 2s";
    let job = held(hosts.own(flags));
    let pid = job.pid_of(Some(1));
    hosts.on("n2", &format!("kill -STOP {pid}"));
    job.await_event("failure", 1);
    hosts.on("n2", &format!("kill -CONT {pid}"));
    await_some("it to leave", || {
        (!hosts.path("n2", &format!("/proc/{pid}")).exists()).then_some(())
    });
    assert_eq!(hosts.on("n2", "ls /dev/shm/.[!.]*/ftcore-*/store-0-1 | grep heap"), "heap\n");
    let_pass(job).recovered(&let_pass(Running::own("-n 2")), &["local"]);
    hosts.await_clean(&["n1", "n2", "n3"]);
}

#[test]
fn a_frozen_rank_is_killed_by_its_neighbour_but_a_computing_one_is_left_alone() {
    be_program(|job| ring(job, 100));
    let Some(hosts) = TestHosts::new(2, 1, "") else { return };
    let job = held(hosts.own("-n 4 --interval 2 --hosts n1,n2 --network survivable --patience 2s"));
    let pid = job.pid_of(Some(2));
    hosts.on("n2", &format!("kill -STOP {pid}"));
    await_some("its end", || (!hosts.path("n2", &format!("/proc/{pid}")).exists()).then_some(()));
    // Rank 0 has now computed for longer than the patience.
    let run = let_pass(job).recovered(&let_pass(Running::own("-n 4")), &["local"]);
    assert_eq!(run.report["recoveries"][0]["ranks"], json!([2]));
}

#[test]
fn a_sites_network_is_kept_and_ranks_go_back_to_their_stores() {
    let Some(hosts) = TestHosts::new(2, 1, "") else { return };
    let fft = FFT.replace("-n 8", "-n 4");
    let flags = "--hosts head,n1,n2 --network site --spares 0 --kill 2@3";
    let run = hosts.start(&format!("{fft} {flags}")).finish();
    let run = run.recovered(&ftrma(&fft).ok(), &["relaunch"]);
    assert_eq!(run.report["transport"], "MPI's own choice");
    assert_eq!(
        (last_hosts(&run), &run.report["recoveries"][0]["from_step"]),
        (vec!["head", "n1", "n2"], &json!(2))
    );
}

#[test]
fn a_job_shrinks_by_a_host_and_then_by_a_rank_and_reads_the_stores_of_other_hosts() {
    let Some(hosts) = TestHosts::new(3, 1, "") else { return };
    let fft = FFT.replace("-n 8", "-n 6");
    let flags = "--hosts n[1-3] --on-failure shrink --kill host:n2@3 --kill 0@5";
    let run = hosts.start(&format!("{fft} {flags}")).finish().ok();
    let run = run.recovered(&ftrma(&fft), &["relaunch"; 2]);
    assert_eq!((&run.report["ranks"], last_hosts(&run)), (&json!(3), vec!["n1", "n3"]));
    assert_eq!(run.report["recoveries"][0]["from_step"], 2);
    hosts.await_clean(&["n1", "n2", "n3"]);
}

#[test]
fn the_ranks_of_a_host_that_goes_with_the_launcher_are_left_blank() {
    be_program(|job| {
        let count = job.value("count", 0_u64)?;
        job.steps(STEPS, |step| {
            if step.rank().index() == 0 && step.index() == 3 {
                harness::first_time("at 3");
                harness::await_file("pass 3");
            }
            *step.local_mut(&count)? += 1;
            let mut sum = [*step.local(&count)?];
            step.all_reduce(&ftcore::Group::all(), &mut sum, ftcore::Op::Sum)?;
            step.result("end", (sum[0], step.holes()));
            Ok(())
        })
    });
    let Some(hosts) = TestHosts::new(3, 1, "") else { return };
    let job = held(hosts.own("-n 6 --interval 2 --hosts n[1-3] --on-failure blank"));
    // With its link down, the host's end closes no connection.
    harness::signal(job.pid(), libc::SIGSTOP);
    harness::signal(job.await_event("launched", 1)["pid"].as_u64().unwrap() as u32, libc::SIGKILL);
    hosts.set_link("n2", 1, "down");
    hosts.switch_off("n2");
    harness::signal(job.pid(), libc::SIGCONT);
    job.await_event("failure", 1);
    let run = let_pass(job).ok();
    assert_eq!(run.report["result"]["end"], json!([4 * STEPS, [2, 3]]), "{}", run.stderr);
}

/// Two hosts with two links of 200 Mbit/s, and further hosts.
fn twice_linked(hosts: usize) -> Option<TestHosts> {
    if ftcore::command::Multipath::survey()
        .needs
        .iter()
        .any(|need| need.contains("mptcpize") || need.contains("kernel"))
    {
        skip("Multipath TCP needs mptcpize, and a kernel that has it");
        return None;
    }
    TestHosts::new(hosts, 2, "200mbit")
}

#[test]
fn two_links_share_the_traffic_and_either_may_be_cut() {
    be_program(|job| ring(job, 1 << 19));
    let Some(hosts) = twice_linked(2) else { return };
    let clean = let_pass(Running::own("-n 2"));
    let job = held(hosts.own("-n 2 --interval 2 --hosts n1,n2"));
    for link in [1, 2] {
        let sent = hosts.on("n1", &format!("grep eth{link} /proc/net/dev"));
        let sent: u64 = sent.split_whitespace().nth(9).unwrap().parse().unwrap();
        assert!(sent > 3 << 20, "link {link} carried {sent} bytes of more than 12 MiB");
    }
    hosts.set_link("n2", 1, "down");
    job.touch("pass 3");
    job.await_file("at 6");
    job.await_event("fault", 1);
    hosts.set_link("n2", 1, "up");
    assert_eq!(job.await_event("mended", 1)["text"], "host n2 has its link eth1 back");
    hosts.set_link("n1", 2, "down");
    assert_eq!(job.await_event("fault", 2)["text"], "host n1 has lost its link eth2");
    assert_eq!(let_pass(job).recovered(&clean, &[]).report["transport"], "multipath tcp");
}

#[test]
fn a_host_whose_link_keeps_failing_is_replaced() {
    be_program(|job| ring(job, 100));
    let Some(hosts) = twice_linked(3) else { return };
    let job = held(hosts.own("-n 2 --interval 2 --hosts n[1-3] --spare-nodes 1 --link-faults 2"));
    hosts.set_link("n2", 2, "down");
    job.await_event("fault", 1);
    hosts.set_link("n2", 2, "up");
    job.await_event("mended", 1);
    assert!(job.events().iter().all(|event| event["event"] != "failure"));
    hosts.set_link("n2", 2, "down");
    let cause = &job.await_event("failure", 1)["cause"];
    assert_eq!(cause, "rank 1 was on host n2, which has had 2 link faults");
    let_pass(job).recovered(&let_pass(Running::own("-n 2")), &["local"]);
}

#[test]
fn the_token_is_on_no_command_line() {
    be_program(|job| ring(job, 100));
    let Some(hosts) = TestHosts::new(2, 1, "") else { return };
    let job = held(hosts.own("-n 2 --interval 2 --hosts n1,n2"));
    let environment = hosts.on("n1", &format!("cat /proc/{}/environ", job.pid_of(Some(0))));
    let token =
        environment.split('\0').find_map(|line| line.strip_prefix("FTCORE_TOKEN=")).unwrap();
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let lines =
        processes.filter_map(|process| fs::read_to_string(process.path().join("cmdline")).ok());
    let lines: String = lines.collect();
    assert!(lines.contains("-x\0FTCORE_TOKEN\0") && !lines.contains(&token[token.len() - 16..]));
    let_pass(job).ok();
}

#[test]
fn hosts_may_have_domains_and_underscores_in_their_names() {
    let Some(hosts) = TestHosts::new(2, 1, "") else { return };
    for names in [["node.east.test", "node.west.test"], ["gpu_1", "gpu_2"]] {
        hosts.rename("n1", names[0]);
        hosts.rename("n2", names[1]);
        let run = hosts.start(&format!("fft3d --hosts {}", names.join(","))).finish().verified();
        assert_eq!(last_hosts(&run), names);
    }
}

#[test]
fn ssh_is_given_the_ports_of_a_host_file() {
    let Some(hosts) = TestHosts::new(2, 1, "") else { return };
    let directory = tempfile::tempdir().unwrap();
    let (file, seen) = (directory.path().join("hosts"), directory.path().join("seen"));
    fs::write(&file, "n1 slots=1 port=2201\nn2 slots=1 port=22\n").unwrap();
    let agent = directory.path().join("remote-shell");
    let script = format!(
        "#!/bin/sh\ncat \"${{1#-F}}\" >>{}\nexec \"$HYDRA_LAUNCHER_EXEC\" \"$@\"",
        seen.display()
    );
    hosts.on_head(&format!("echo '{script}' >{0}; chmod +x {0}", agent.display()));
    let job = hosts.start_with(&format!("fft3d --hostfile {}", file.display()), |command| {
        command
            .envs(["OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"].map(|name| (name, &agent)));
    });
    job.finish().verified();
    assert!(fs::read_to_string(seen).unwrap().starts_with("Host n1\n Port 2201\nHost *\n"));
}

#[test]
fn stores_go_elsewhere_if_one_host_has_little_shared_memory() {
    be_program(|job| ring(job, 1 << 20));
    let Some(hosts) = TestHosts::new(2, 1, "") else { return };
    hosts.on("n2", "mount -t tmpfs -o size=8m tmpfs /dev/shm");
    let job = hosts.own_with("-n 2 --interval 2 --hosts n1,n2 --kill 1@5", |command| {
        command.env_remove("FTCORE_STORE_DIR");
    });
    let run = let_pass(job).ok();
    assert!(run.stderr.contains("/dev/shm has only 8.0 MiB free on host n2"), "{}", run.stderr);
}

#[test]
fn a_killed_supervisor_leaves_no_store_on_a_host_whose_ranks_are_stopped() {
    be_program(|job| ring(job, 100));
    let Some(hosts) = TestHosts::new(2, 1, "") else { return };
    let job = held(hosts.own("-n 2 --spares 0 --interval 2 --hosts n1,n2"));
    hosts.on("n2", &format!("kill -STOP {}", job.pid_of(Some(1))));
    harness::signal(job.pid(), libc::SIGKILL);
    hosts.await_clean(&["n1", "n2"]);
}

#[test]
fn hosts_that_cannot_serve_are_named() {
    let Some(hosts) = TestHosts::new(2, 1, "") else { return };
    hosts.start("fft3d --hosts n1,n7").finish().fails(2, "cannot start a process on host n7");
    let only_here = tempfile::tempdir_in("/dev/shm").unwrap();
    let program = only_here.path().join("solver");
    std::os::unix::fs::symlink("/bin/true", &program).unwrap();
    let run = hosts.start(&format!("run --hosts head,n2 {}", program.display())).finish();
    run.fails(2, &format!("host n2 has no program {}", program.display()));
    hosts.on("n2", "mount -t tmpfs -o size=1m tmpfs /dev/shm");
    hosts.start("fft3d --class W --hosts n1,n2").finish().fails(2, "on host n2");
}
