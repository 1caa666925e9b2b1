//! Real kills at the awkward moments of one-sided programs.

mod harness;

use ftcore::{Group, Job, Lock, Op, Rank, Result};
use harness::{Running, be_program, die_once, own};
use serde_json::json;

const STEPS: u64 = 8;
const DRAWS: u64 = 25;

/// Every rank draws tickets from one counter. None may be lost, or drawn twice.
fn tickets(job: &mut Job) -> Result<()> {
    let counter = job.window::<u64>("counter", 1)?;
    let drawn = job.array::<u64>("drawn", (STEPS * DRAWS) as usize)?;
    let home = Rank::new(1);
    job.steps(STEPS + 1, |step| {
        if step.index() == STEPS {
            let own = step.local(&drawn)?.to_vec();
            let mut all = step.all_gather(&Group::all(), &own)?.concat();
            all.sort_unstable();
            step.verify(
                all.iter().copied().eq(0..all.len() as u64),
                "a ticket is missing or doubled",
            );
            step.digest(0, &all);
            return Ok(());
        }
        for draw in 0..DRAWS {
            let ticket = step.fetch_and_op(&counter, home, 0, 1, Op::Sum)?;
            step.flush(home)?;
            step.local_mut(&drawn)?[(step.index() * DRAWS + draw) as usize] = step.take(ticket)?[0];
        }
        Ok(())
    })
}

#[test]
fn a_shared_counter_loses_and_doubles_nothing() {
    be_program(tickets);
    let clean = own("-n 4").verified();
    for flags in
        ["--kill 1@3", "--kill 2@3", "--kill 1@3 --network tcp", "--kill 1@3 --protocol ml"]
    {
        let run =
            own(&format!("-n 4 --interval 2 {flags}")).verified().recovered(&clean, &["local"]);
        assert_eq!(
            (&run.report["steps_repeated"][0], &run.report["steps_repeated"][3]),
            (&json!(0), &json!(0))
        );
    }
}

#[test]
fn three_kills_in_turn_are_each_recovered_locally() {
    be_program(tickets);
    let run = own("-n 4 --spares 3 --kill 1@2 --kill 0@3 --kill 1@6").verified();
    assert_eq!(run.kinds(), ["local"; 3]);
    assert_eq!(run.report["steps_repeated"], json!([1, 6, 0, 0]));
}

#[test]
fn a_replacement_killed_in_its_replay_is_replaced_again() {
    be_program(tickets);
    let run = own("-n 3 --spares 2 --interval 4 --kill 1@7 --kill 1@5:replay").verified();
    assert_eq!(run.kinds(), ["local"]);
    assert_eq!(run.events.iter().filter(|event| event["event"] == "failure").count(), 2);
}

#[test]
fn two_racing_ranks_lost_together_roll_back_and_say_why() {
    be_program(tickets);
    let run = own("-n 4 --parity 2 --interval 2 --kill 1,2@3").verified();
    assert_eq!(run.kinds(), ["rollback"]);
    assert!(run.stderr.contains("ranks 1, 2 were lost together"), "{}", run.stderr);
}

#[test]
fn a_log_of_one_kind_rolls_back_when_it_needed_the_other() {
    be_program(tickets);
    let run = own("-n 3 --protocol log-puts --interval 2 --kill 2@3").verified();
    assert_eq!(run.kinds(), ["rollback"]);
    assert!(run.stderr.contains("log-puts does not log gets"), "{}", run.stderr);
}

#[test]
fn a_lost_logger_or_parity_holder_stops_no_rank() {
    be_program(tickets);
    for flags in ["--protocol ml", "--protocol checkpoint --redundancy dedicated"] {
        let run = own(&format!("-n 3 --interval 2 --kill 3@3 {flags}")).verified();
        assert_eq!(
            (run.kinds(), &run.report["steps_repeated"]),
            (vec!["local"], &json!([0, 0, 0]))
        );
    }
}

/// Every rank increments rank 0's cell by a get and a put, which only the lock makes safe.
/// `victim` dies while rank 2 holds it.
fn increments_under_lock(job: &mut Job, victim: usize) -> Result<()> {
    let cell = job.window::<u64>("cell", 1)?;
    let home = Rank::new(0);
    job.steps(STEPS + 1, |step| {
        if step.index() == STEPS {
            let total = step.local(&cell)?[0];
            step.verify(step.rank() != home || total == STEPS * 5 * step.ranks() as u64, total);
            return Ok(());
        }
        for round in 0..5 {
            step.lock(&cell, home, Lock::Exclusive)?;
            let old = step.get(&cell, home, 0, 1)?;
            step.flush(home)?;
            if (step.index(), round, step.rank().index()) == (3, 2, 2) {
                strike(victim);
            }
            step.put(&cell, home, 0, &[step.take(old)?[0] + 1])?;
            step.unlock(&cell, home)?;
        }
        Ok(())
    })
}

/// Kills a rank's process from inside the job, once.
fn strike(rank: usize) {
    let events = harness::job_file("events");
    if harness::first_time("struck") {
        let events = std::fs::read_to_string(events).unwrap();
        let mut events =
            events.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        let started =
            events.find(|event| event["event"] == "started" && event["rank"] == rank).unwrap();
        harness::signal(started["pid"].as_u64().unwrap() as u32, libc::SIGKILL);
    }
}

#[test]
fn a_lock_holder_is_killed() {
    be_program(|job| increments_under_lock(job, 2));
    for network in ["auto", "tcp"] {
        assert_eq!(own(&format!("-n 3 --network {network}")).verified().kinds(), ["local"]);
    }
    assert_eq!(own("-n 3 --protocol checkpoint --interval 2").verified().kinds(), ["rollback"]);
}

#[test]
fn a_locks_target_is_killed() {
    be_program(|job| increments_under_lock(job, 0));
    for network in ["auto", "tcp"] {
        assert_eq!(own(&format!("-n 3 --network {network}")).verified().kinds(), ["local"]);
    }
}

#[test]
fn a_replay_that_departs_is_caught_and_rolled_back() {
    be_program(|job| {
        let inbox = job.window::<u64>("inbox", 1)?;
        let sums = job.value("sums", [0_u64; 2])?;
        let other = Rank::new(1 - job.rank().index());
        job.steps(STEPS, |step| {
            // The process id is not logged, so a replacement sends something else.
            let sent = u64::from(std::process::id());
            step.put(&inbox, other, 0, &[sent])?;
            step.gsync()?;
            let mut totals = *step.local(&sums)?;
            totals = [totals[0] + sent, totals[1] + step.local(&inbox)?[0]];
            *step.local_mut(&sums)? = totals;
            step.close_with(&mut totals, Op::Sum)?;
            step.verify(totals[0] == totals[1], "what was received is not what was sent");
            Ok(())
        })
    });
    let run = own("-n 2 --interval 2 --kill 1@5").verified();
    assert_eq!(run.kinds(), ["rollback"]);
    assert!(run.stderr.contains("not deterministic"), "{}", run.stderr);
}

#[test]
fn a_target_that_is_busy_computing_is_served() {
    be_program(|job| {
        let cell = job.window::<u64>("cell", 1)?;
        job.local_mut(&cell)?[0] = 7;
        job.steps(1, |step| {
            if step.rank().index() == 1 {
                // Makes no call until the other rank's get has completed.
                harness::await_file("served");
                return Ok(());
            }
            let value = step.get(&cell, Rank::new(1), 0, 1)?;
            step.flush(Rank::new(1))?;
            step.verify(
                step.take(value)? == [7] && harness::first_time("served"),
                "the get is wrong",
            );
            Ok(())
        })
    });
    own("-n 2").verified();
    own("-n 2 --network tcp").verified();
}

#[test]
fn an_idle_spare_is_killed() {
    be_program(|job| {
        job.steps(4, |step| {
            if step.index() == 2 && step.rank().index() == 1 {
                harness::await_file("go");
                die_once("rank");
            }
            Ok(())
        })
    });
    let job = Running::own("-n 2 --spares 2");
    job.await_event("running", 1);
    harness::signal(job.pid_of(None), libc::SIGKILL);
    assert_eq!(job.await_event("failure", 1)["rank"], json!(null));
    job.touch("go");
    assert_eq!(job.finish().ok().kinds(), ["local"]);
}
