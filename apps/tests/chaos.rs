//! `ftrma chaos`: a short campaign, and programs that it must catch.

mod harness;

use std::process::{Command, Stdio};
use std::time::Duration;

use harness::{Outcome, be_program, first_time, is_running, plain};

/// Runs the calling test's program under `chaos`.
fn chaos(flags: &str) -> Outcome {
    let program = std::env::current_exe().unwrap();
    let test = std::thread::current().name().unwrap().to_owned();
    let words = ["--json", "--", program.to_str().unwrap(), "--exact", &test];
    plain(["chaos"].into_iter().chain(flags.split_whitespace()).chain(words))
}

/// True in the first faulted run: the third job in which rank 0 asks.
fn is_third_job(job: &ftcore::Job) -> bool {
    job.rank().index() == 0 && !first_time("one") && !first_time("two")
}

/// A ring whose steps take long enough for faults to land, whatever the machine's speed.
fn ring(job: &mut ftcore::Job, start: u64) -> ftcore::Result<()> {
    let right = ftcore::Rank::new((job.rank().index() + 1) % job.ranks());
    let cells = job.window::<u64>("cells", 2)?;
    job.steps(20, |step| {
        let value = step.local(&cells)?[1];
        step.put(&cells, right, 0, &[value])?;
        step.close()?;
        std::thread::sleep(Duration::from_millis(10));
        let mut cells = step.local_mut(&cells)?;
        cells[1] = 3 * cells[0] + start;
        let value = cells[1];
        drop(cells);
        if step.index() == 19 {
            step.digest(right.index() as u64, &[value]);
        }
        Ok(())
    })
}

#[test]
fn every_kind_of_fault_ends_right() {
    be_program(|job| ring(job, 1));
    let tally = chaos("--runs 10 -n 3 --parity 2 --interval 5 --patience 3s").ok().report;
    assert_eq!(tally["faults"].as_object().unwrap().len(), 10);
    assert_eq!(tally["faults"]["kill"]["rungs"]["local"], 1, "{tally}");
    assert!(tally["total"]["verdicts"]["right"].as_u64() >= Some(8), "{tally}");
}

#[test]
fn a_wrong_answer_is_caught_with_the_command_that_repeats_it() {
    be_program(|job| ring(job, 1 + u64::from(is_third_job(job))));
    let outcome = chaos("--runs 1 --seed 7 --faults extra");
    let tally = outcome
        .fails(1, "repeat with: ftrma chaos --runs 1 --seed 7 --faults extra run -- ")
        .report;
    assert_eq!(tally["runs"][0]["verdict"], "wrong");
}

#[test]
fn a_hang_is_caught_and_ended() {
    be_program(|job| {
        if is_third_job(job) {
            std::thread::sleep(Duration::from_secs(60));
        }
        ring(job, 1)
    });
    let tally = chaos("--runs 1 --faults extra --timeout 1s").fails(1, "still running").report;
    assert_eq!(tally["runs"][0]["verdict"], "hang");
}

#[test]
fn clean_runs_must_agree() {
    be_program(|job| ring(job, std::process::id().into()));
    chaos("--runs 1").fails(1, "different digests");
}

#[test]
fn a_process_that_is_left_behind_is_caught_and_ended() {
    be_program(|job| {
        if is_third_job(job) && first_time("sleep") {
            let mut command = Command::new("setsid");
            command.args(["sleep", "60"]).stdin(Stdio::null());
            command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
            // The job ends whatever its agents have adopted, so this one must not live to do that.
            harness::signal(std::os::unix::process::parent_id(), libc::SIGKILL);
        }
        ring(job, 1)
    });
    let tally = chaos("--runs 1 --faults extra").fails(1, "(sleep)").report;
    let why = tally["runs"][0]["why"].as_str().unwrap();
    assert!(!is_running(why.split(' ').find_map(|word| word.parse().ok()).unwrap()));
}

#[test]
fn a_program_with_no_digest_is_judged_by_the_lines_that_clean_runs_share() {
    be_program(|job| {
        let word = if is_third_job(job) { "odd" } else { "even" };
        job.steps(3, |step| {
            step.print(format!("{word} {}", step.index()));
            Ok(())
        })
    });
    chaos("--runs 1 --faults extra").fails(1, "it printed \"even 0\" 1 times and not 2");
}
