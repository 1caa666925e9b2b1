//! Programs that do something else when a step is run again.

use std::cell::Cell;

use ftcore::{Buffer, Rank, Rung, Status};

use crate::sim;

const ROLLBACK: [(&str, &str); 2] = [("protocol", "checkpoint"), ("kill", "1@4")];

/// Whether the job warns if rank 0 prints in step `first` before a rollback, and in `second` after.
fn warns(first: u64, second: u64) -> bool {
    let passes = Cell::new(0);
    let report = sim(2, &ROLLBACK).run(|job| {
        job.steps(6, |step| {
            if step.rank().index() == 0 {
                passes.set(passes.get() + u32::from(step.index() == 0));
                if step.index() == if passes.get() == 1 { first } else { second } {
                    step.print("found");
                }
            }
            Ok(())
        })
    });
    assert_eq!((report.status, passes.get()), (Status::Done, 2));
    report.warnings.iter().any(|warning| warning.contains("other lines"))
}

#[test]
fn a_line_that_a_rollback_adds_or_takes_back_is_warned_of() {
    const NEVER: u64 = 9;
    assert!(!warns(2, 2) && !warns(NEVER, NEVER) && !warns(5, 5));
    assert!(warns(2, NEVER) && warns(2, 1) && warns(2, 5));
}

#[test]
fn a_panic_in_a_replay_that_has_departed_leads_to_a_rollback() {
    let lives = Cell::new(0);
    let report = sim(2, &[("kill", "1@1")]).run(|job| {
        let cells = job.window_from("cells", &[0_usize, 1])?;
        let asks = job.rank().index() == 1;
        lives.set(lives.get() + usize::from(asks));
        let order = if lives.get() > 1 { [1, 0] } else { [0, 1] };
        job.steps(3, |step| {
            for index in order.into_iter().filter(|_| asks) {
                let fetch = step.get(&cells, Rank::new(0), index, 1)?;
                step.flush(Rank::new(0))?;
                assert_eq!(step.take(fetch)?, [index]);
            }
            Ok(())
        })
    });
    assert_eq!(report.error, None);
    assert_eq!(report.recoveries[0].kind, Rung::Rollback);
}

#[test]
fn buffers_are_refused_where_a_restore_would_go_unseen() {
    let report = sim(2, &ROLLBACK).run(|job| {
        job.protect(&[Buffer::value("sum", &mut 0_u64)])?;
        job.steps(6, |_| Ok(()))
    });
    assert!(report.error.unwrap().contains("Job::phases"));
}
