//! Programs that keep their own MPI calls.

mod harness;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use ftcore::{Buffer, OwnMpi};
use harness::{Running, die_once, first_time, own, plain};
use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;

const RANKS: i32 = 3;
const PASSES: u64 = 12;

/// Makes the calling test an MPI program that calls `hook` with its rank in each pass, and after
/// the last.
fn be_mpi_program(hook: impl Fn(i32, u64)) {
    if !ftcore::is_launched() {
        return;
    }
    let mut ft = OwnMpi::init();
    let world = SimpleCommunicator::world();
    assert_eq!(world.size(), RANKS);
    let (mut cells, mut pass, mut sum) = (vec![0_u64; 100_000], 0, 0_u64);
    while pass < PASSES {
        ft.mark(&mut [Buffer::new("cells", &mut cells), Buffer::value("pass", &mut pass)]).unwrap();
        hook(world.rank(), pass);
        world.all_reduce_into(&pass, &mut sum, SystemOperation::sum());
        cells.iter_mut().for_each(|cell| *cell += sum + world.rank() as u64);
        pass += 1;
    }
    hook(world.rank(), pass);
    let expected = RANKS as u64 * PASSES * (PASSES - 1) / 2 + PASSES * world.rank() as u64;
    let output = ft.output().unwrap();
    output.verify(cells.iter().all(|&cell| cell == expected), "a pass was lost or repeated");
    ft.finish().unwrap();
    std::process::exit(0);
}

#[test]
fn it_sees_only_its_ranks_and_is_rebuilt_from_parity() {
    be_mpi_program(|rank, pass| {
        if (rank, pass) == (0, PASSES) {
            die_once("after the loop");
        }
    });
    let outcome = own("-n 3 --spares 2 --interval 4 --kill 1@6").verified();
    assert_eq!(outcome.report["protocol"], "checkpoint");
    assert_eq!(outcome.kinds(), ["relaunch", "relaunch"]);
    assert_eq!(outcome.report["recoveries"][0]["from_step"], 4);
}

#[test]
fn a_store_that_is_damaged_before_a_relaunch_is_rebuilt_from_parity() {
    be_mpi_program(|rank, pass| {
        if (rank, pass) == (1, 6) && first_time("damage") {
            let job = std::path::PathBuf::from(std::env::var_os("FTCORE_JOB").unwrap());
            let heap = File::options().write(true).open(job.join("store-0-2/heap")).unwrap();
            let blocks = (0..heap.metadata().unwrap().len()).step_by(4096);
            blocks.for_each(|offset| heap.write_all_at(&[0xff], offset).unwrap());
            die_once("after the damage");
        }
    });
    let outcome = own("-n 3 --own-mpi --interval 4").verified();
    assert!(outcome.stderr.contains("rank 2's checkpoint is damaged"), "{}", outcome.stderr);
    assert_eq!(outcome.report["recoveries"][0]["from_step"], 4);
}

#[test]
fn a_long_wait_in_its_own_call_is_no_failure() {
    be_mpi_program(|rank, pass| {
        if (rank, pass) == (2, 1) {
            std::thread::sleep(Duration::from_secs(4));
        }
    });
    assert!(own("-n 3 --own-mpi --patience 2s").verified().kinds().is_empty());
}

#[test]
fn it_resumes_from_disk_after_a_stop() {
    be_mpi_program(|rank, pass| {
        if std::env::var_os("SLOW").is_some() && rank == 0 && pass >= 2 {
            first_time("under way");
            std::thread::sleep(Duration::from_millis(500));
        }
    });
    let directory = tempfile::tempdir().unwrap();
    let flags = format!("-n 3 --resume --checkpoint-dir {}", directory.path().display());
    let running = Running::own_with(&flags, |command| {
        command.env("SLOW", "1");
    });
    running.await_file("under way");
    harness::signal(running.pid(), libc::SIGTERM);
    running.finish().fails(75, "SIGTERM");
    assert!(own(&flags).verified().report["resumed_from_step"].as_u64() > Some(2));
}

#[test]
fn a_comparison_has_one_row_for_each_thing_that_ran() {
    be_mpi_program(|_, _| {});
    let program = std::env::current_exe().unwrap();
    let test = "a_comparison_has_one_row_for_each_thing_that_ran";
    let rows = |flags: &str| {
        let compare = format!("compare -n 3 --repeats 1 --no-failures --json {flags} --");
        let words = compare.split_whitespace().chain([program.to_str().unwrap(), "--exact", test]);
        let report = plain(words).ok().report;
        let rows = report["studies"][0]["rows"].as_array().unwrap().iter();
        let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
        rows.map(|row| [text(&row["protocol"]), text(&row["engine"])]).collect::<Vec<_>>()
    };
    assert_eq!(rows("--own-mpi"), [["none", "own-mpi"], ["checkpoint", "own-mpi"]]);
    // Without the flag, only a run shows which protocols the program cannot have.
    assert_eq!(rows("--engines messages"), [["none", "own-mpi"], ["checkpoint", "own-mpi"]]);
    assert_eq!(rows("--protocols log"), [["checkpoint", "own-mpi"]]);
}

#[test]
fn what_needs_more_processes_is_refused() {
    be_mpi_program(|_, _| {});
    own("-n 3 --on-failure blank").fails(2, "cannot leave a rank blank");
    own("-n 3 --protocol ml").fails(2, "takes only --protocol checkpoint or none");
    own("-n 3 --own-mpi --redundancy dedicated").fails(2, "has no dedicated parity holders");
}
