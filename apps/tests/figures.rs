//! The figures in a job's report and messages, where they are no timings or have a sure bound.

mod harness;

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use ftcore::{Job, Result, Step};
use harness::{
    Outcome, Program, Running, await_file, be_program, die_once, first_time, job_file, own,
};
use rustix::time::{ClockId, clock_gettime};

fn processor_seconds() -> f64 {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap().as_secs_f64()
}

/// Rank 1's first process uses far more processor time than all others, in step 0, and dies in step 1.
/// Each process leaves a note of what it has used, and the finish adds those up.
fn burn_and_die(job: &mut Job) -> Result<()> {
    let is_victim = job.rank().index() == 1 && first_time("victim");
    job.steps(4, |step| {
        while is_victim && processor_seconds() < 1.0 {}
        let note = job_file(&format!("used-{}", std::process::id()));
        if is_victim && step.index() == 0 || step.index() == 2 {
            fs::write(note, processor_seconds().to_string())?;
        } else if is_victim && std::env::var_os("DIES").is_some() {
            // Heartbeats pass meanwhile.
            sleep(Duration::from_secs(2));
            die_once("death");
        } else if step.index() == 3 && step.rank().index() == 0 {
            let notes = fs::read_dir(job_file(""))?.flatten();
            let notes = notes.filter(|it| it.file_name().to_string_lossy().starts_with("used-"));
            let used =
                notes.map(|it| fs::read_to_string(it.path()).unwrap().parse::<f64>().unwrap());
            step.result("used", used.sum::<f64>());
        }
        Ok(())
    })
}

#[test]
fn processor_time_counts_the_dead() {
    be_program(burn_and_die);
    let injected = own("-n 2 --protocol checkpoint --kill 1@1");
    let from_outside = Running::own_with("-n 2 --protocol checkpoint", |command| {
        command.env("DIES", "1");
    });
    // A process reports its time again only once that has grown by 20 ms.
    for (outcome, unreported) in [(injected.ok(), 0.0), (from_outside.finish().ok(), 0.02)] {
        let used = outcome.report["result"]["used"].as_f64().unwrap();
        assert!(used > 1.0 && outcome.kinds().len() == 1, "{}", outcome.stdout);
        assert!(
            outcome.report["cpu_seconds"].as_f64() >= Some(used - unreported),
            "{}",
            outcome.stdout
        );
    }
}

/// Asserts that the one recovery has lost at least so long, and that its message and event agree.
#[track_caller]
fn assert_has_lost(outcome: &Outcome, least: f64) {
    let lost = &outcome.report["recoveries"][0]["lost_seconds"];
    let seconds = lost.as_f64().unwrap();
    assert!(seconds >= least, "{}", outcome.stdout);
    let lines: Vec<_> = outcome.stderr.lines().filter(|line| line.contains("recovered ")).collect();
    assert!(
        lines.len() == 1 && lines[0].contains(&format!(", in {seconds:.2} s")),
        "{}",
        outcome.stderr
    );
    let events = outcome.events.iter().filter(|event| event["event"] == "caught-up");
    assert_eq!(Vec::from_iter(events.map(|event| &event["lost_seconds"])), [lost]);
}

/// Takes 30 ms, and from step 14 on waits for the test.
fn slow_step(step: &mut Step) -> Result<()> {
    sleep(Duration::from_millis(30));
    if step.index() >= 14 {
        await_file("go");
    }
    Ok(())
}

/// The job cannot end, or take a checkpoint, before it has said that it has caught up.
fn catches_up_with_ten_steps() {
    for protocol in ["checkpoint", "log"] {
        let job = Running::own(&format!("-n 2 --protocol {protocol} --interval 100 --kill 1@10"));
        job.await_event("caught-up", 1);
        job.touch("go");
        assert_has_lost(&job.finish().ok(), 0.3);
    }
}

#[test]
fn a_recovery_lasts_until_the_steps_are_repeated() {
    be_program(|job| job.steps(16, slow_step));
    catches_up_with_ten_steps();
}

#[test]
fn a_recovery_of_a_free_loop_lasts_until_its_iterations_are_repeated() {
    be_program(|job| {
        job.free_loop(16, |step| {
            step.gsync()?;
            slow_step(step)
        })
    });
    catches_up_with_ten_steps();
}

#[test]
fn a_rollback_of_an_unmarked_program_counts_the_work_that_it_undoes() {
    let program = Program::compile("apps/tests/c/polls.c");
    let flags = "-n 2 --protocol checkpoint --images off --kill 1@500ms";
    assert_has_lost(&program.run(flags, &["5000"]).ok(), 0.5);
}

#[test]
fn polls_in_vain_count_among_the_events_that_they_are_a_share_of() {
    let outcome = Program::compile("apps/tests/c/polls.c").run("-n 2 --protocol log", &["0"]).ok();
    let share = outcome.report["nondeterministic_share"].as_f64().unwrap();
    assert!(share > 0.5 && share <= 1.0, "{share}");
}
