//! `Sim::check` finds what a program forgot to protect, and says where.

use std::cell::Cell;

use ftcore::{Job, Phase, Result, Step};

use crate::sim;

#[track_caller]
fn finds(words: &str, program: impl Fn(&mut Job) -> Result<()>) {
    let message = sim(3, &[]).check(program).unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

/// A program that counts its steps in a plain variable, and uses the count in its finish.
fn forgetful(finish: impl Fn(&Step, u64)) -> impl Fn(&mut Job) -> Result<()> {
    move |job| {
        let mut count = 0;
        job.phases(3, |step| {
            match step.phase() {
                Phase::Step(_) => count += 1,
                Phase::Finish if step.rank().index() == 1 => finish(step, count),
                _ => {}
            }
            Ok(())
        })
    }
}

#[test]
fn state_that_one_rank_forgot_for_one_step_is_found_without_a_digest() {
    finds("with rank 2 killed in step 3, \"second\" differs on rank 2 after step 3", |job| {
        job.value("first", 1_u8)?;
        let second = job.object("second", 0_u64)?;
        let mut carried = 0;
        job.steps(6, |step| {
            *step.local_mut(&second)? = carried;
            carried = u64::from(step.index() == 2 && step.rank().index() == 2);
            Ok(())
        })
    });
}

#[test]
fn what_only_the_finish_needs_is_found() {
    finds("with rank 0 killed in the last step, \"kept\" differs", |job| {
        let (kept, mut last) = (job.value("kept", 0)?, 0);
        job.phases(3, |step| {
            if step.phase() == Phase::Finish {
                *step.local_mut(&kept)? = last;
            }
            last = step.index();
            Ok(())
        })
    });
}

#[test]
fn every_kind_of_output_is_compared() {
    finds("the result \"n\" is 2 instead of 3", forgetful(|step, n| step.result("n", n)));
    finds("the digest differs", forgetful(|step, n| step.digest(0, &[n])));
    finds("the printed line \"2\" is new", forgetful(|step, n| step.print(n)));
    finds("\"x\" is missing", forgetful(|step, n| (0..n).for_each(|_| step.print("x"))));
    finds("miscounted", forgetful(|step, n| step.verify(n == 3, "miscounted")));
}

#[test]
fn what_is_ignored_may_differ() {
    let program = forgetful(|step, count| {
        step.result("count", count);
        step.print(count);
    });
    let report = sim(3, &[]).ignore("count").ignore("print").check(program).unwrap();
    assert_eq!(report.result["count"], 3);
}

#[test]
fn a_program_that_varies_or_fails_by_itself_is_not_blamed_on_a_kill() {
    let shared = Cell::new(0);
    finds("between runs with no kill, \"ticket\" differs on rank 0 after the set-up", |job| {
        job.value("ticket", shared.replace(shared.get() + 1))?;
        job.steps(2, |_| Ok(()))
    });
    finds("with no kill, the job fails", |job| job.steps(2, |_| Err(ftcore::Error::program("no"))));
}

#[test]
fn a_loop_whose_length_varies_passes() {
    let outcome = sim(2, &[]).check(|job| {
        job.steps(12, |step| {
            let mut draw = [step.random()? % 4];
            step.close_with(&mut draw, ftcore::Op::Min)?;
            if draw == [0] {
                step.stop();
            }
            Ok(())
        })
    });
    outcome.unwrap();
}
