//! A wrong call gets an error that names the cause, and never touches memory that it should not.

use std::fmt::Debug;

use ftcore::{At, Group, Job, Lock, Op, Rank, Result};

use crate::{ENGINES, conforms, harness, neighbour, steps};

#[track_caller]
fn assert_refused<T: Debug>(outcome: Result<T>, words: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains(words), "no {words:?} in {error:?}");
}

#[test]
fn a_wrong_call_is_refused_and_the_step_goes_on() {
    conforms(|job| {
        let cells = job.window::<u64>("cells", 8)?;
        let mut stale = None;
        steps(job, 2, |step| {
            let (right, nobody) = (neighbour(step, 1), Rank::new(9));
            if let Some(fetch) = stale.replace(step.get(&cells, right, 0, 1)?) {
                assert_refused(step.take(fetch), "after its step has ended");
            }
            assert_refused(step.put(&cells, nobody, 0, &[1]), "names rank 9");
            assert_refused(step.flush(nobody), "names rank 9");
            assert_refused(step.lock(&cells, nobody, Lock::Shared), "names rank 9");
            assert_refused(
                step.get(&cells, right, At::strided(0, 2, 2), 3),
                "whole number of blocks",
            );
            assert_refused(
                step.get(&cells, right, At::strided(0, 0, 2), 3),
                "whole number of blocks",
            );
            assert_refused(step.get(&cells, right, At::indexed(&[0], 2), 3), "names 1 blocks");
            assert_refused(
                step.compare_and_swap(&cells, right, 0, &[1], &[]),
                "as many new values",
            );
            assert_refused(step.take(step.get(&cells, right, 0, 1)?), "before a flush");
            let fetch = step.get(&cells, right, 0, 2)?;
            step.flush(right)?;
            assert_refused(step.take_into(fetch, &mut [0]), "another length");

            let borrowed = step.local(&cells)?;
            assert_refused(step.local_mut(&cells).map(drop), "already borrowed");
            drop(borrowed);
            assert_refused(step.unlock(&cells, right), "not held");
            step.lock(&cells, right, Lock::Shared)?;
            assert_refused(step.lock(&cells, right, Lock::Shared), "taken twice");
            assert_refused(step.close(), "with a lock");
            step.unlock(&cells, right)?;
            assert_refused(step.complete(), "without start");
            assert_refused(step.wait(), "without post");
            assert_refused(step.barrier(&Group::new([right])), "not in the group");

            step.close()?;
            assert_refused(
                step.accumulate(&cells, right, 0, &[1], Op::Sum),
                "after the step was closed",
            );
            assert_eq!(*step.local(&cells)?, [0; 8]);
            Ok(())
        })
    });
}

/// The calling test's program ends its job with status 1 and these words.
fn ends_the_job(words: &str, program: fn(&mut Job) -> Result<()>) {
    harness::be_program(program);
    for engine in ENGINES {
        harness::own(&format!("-n 2 --engine {engine}")).fails(1, words);
    }
}

/// Rank 0 has 16 elements, and accesses rank 1, which has 8.
fn overrun(job: &mut Job, at: At, len: usize, writes: bool) -> Result<()> {
    let cells = job.window::<u64>("cells", 16 >> job.rank().index())?;
    job.steps(1, |step| match (step.rank().index(), writes) {
        (0, true) => step.put(&cells, Rank::new(1), at, &vec![1; len]),
        (0, false) => step.get(&cells, Rank::new(1), at, len).map(drop),
        _ => Ok(()),
    })
}

#[test]
fn a_put_past_the_targets_end() {
    let words = "out of bounds: 2 elements at 7 in window \"cells\", which has 8";
    ends_the_job(words, |job| overrun(job, 7.into(), 2, true));
}

#[test]
fn a_get_of_one_block_past_the_end() {
    ends_the_job("1 elements at 8", |job| overrun(job, At::indexed(&[0, 8, 1], 1), 3, false));
}

#[test]
fn a_stride_that_overflows() {
    ends_the_job("out of bounds", |job| overrun(job, At::strided(1, 1, 1 << 63), 3, true));
}

#[test]
fn ranks_with_different_windows() {
    ends_the_job("has other windows", |job| {
        for index in 0..=job.rank().index() {
            job.window::<u64>(&index.to_string(), 1)?;
        }
        job.steps(1, |_| Ok(()))
    });
}

#[test]
fn locks_taken_in_opposite_orders() {
    ends_the_job("deadlocked: rank 0 waits in lock, rank 1 waits in lock", |job| {
        let cell = job.window::<u64>("cell", 1)?;
        job.steps(1, |step| {
            step.lock(&cell, step.rank(), Lock::Exclusive)?;
            step.barrier(&Group::all())?;
            step.lock(&cell, Rank::new(1 - step.rank().index()), Lock::Exclusive)
        })
    });
}
