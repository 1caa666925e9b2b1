//! Locks, post/start/complete/wait, and what keeps steps apart.

use std::thread;
use std::time::Duration;

use ftcore::{Group, Lock, Op, Rank};

use crate::{RANKS, conforms, harness, neighbour, steps};

/// Long enough for a rank that is not held back to get in first.
fn dawdle() {
    thread::sleep(Duration::from_millis(20));
}

#[test]
fn an_exclusive_lock_keeps_out_all_others() {
    const ROUNDS: u64 = 15;
    conforms(|job| {
        let pair = job.window::<u64>("pair", 2)?;
        let home = Rank::new(0);
        steps(job, 1, |step| {
            for round in 0..ROUNDS {
                step.lock(&pair, home, Lock::Exclusive)?;
                let old = step.get(&pair, home, 0, 1)?;
                step.flush(home)?;
                let new = [step.take(old)?[0] + 1];
                step.put(&pair, home, 0, &new)?;
                step.flush(home)?;
                step.put(&pair, home, 1, &new)?;
                step.unlock(&pair, home)?;

                let locks_all = round % 2 == 0;
                if locks_all {
                    step.lock_all(&pair)
                } else {
                    step.lock(&pair, home, Lock::Shared)
                }?;
                let both = step.get(&pair, home, 0, 2)?;
                if locks_all { step.unlock_all(&pair) } else { step.unlock(&pair, home) }?;
                let both = step.take(both)?;
                assert_eq!(both[0], both[1]);
            }
            step.close()?;
            assert!(step.rank() != home || *step.local(&pair)? == [ROUNDS * RANKS as u64; 2]);
            Ok(())
        })
    });
}

#[test]
fn shared_locks_and_locks_of_other_windows_are_held_together() {
    conforms(|job| {
        let (shared, other) = (job.window::<u64>("shared", 1)?, job.window::<u64>("other", 1)?);
        steps(job, 2, |step| {
            let right = neighbour(step, 1);
            step.lock_all(&shared)?;
            step.lock(&other, right, Lock::Exclusive)?;
            // Every rank holds its locks here.
            step.barrier(&Group::all())?;
            (0..RANKS)
                .try_for_each(|to| step.accumulate(&shared, Rank::new(to), 0, &[1], Op::Sum))?;
            step.unlock(&other, right)?;
            step.unlock_all(&shared)?;
            step.barrier(&Group::all())?;
            assert_eq!(step.local(&shared)?[0], (step.index() + 1) * RANKS as u64);
            Ok(())
        })
    });
}

#[test]
fn an_access_epoch_lies_between_its_targets_post_and_wait() {
    conforms(|job| {
        let inbox = job.window::<u64>("inbox", 2)?;
        steps(job, RANKS as u64, |step| {
            let (right, left) = (neighbour(step, 1), neighbour(step, RANKS - 1));
            for round in 1..3 {
                if step.index() as usize == step.rank().index() {
                    dawdle();
                }
                step.local_mut(&inbox)?.copy_from_slice(&[0, round]);
                step.post(&Group::new([left]))?;
                step.start(&Group::new([right]))?;
                step.put(&inbox, right, 0, &[10 * round + step.rank().index() as u64])?;
                let theirs = step.get(&inbox, right, 1, 1)?;
                step.complete()?;
                assert_eq!(step.take(theirs)?, [round]);
                step.wait()?;
                assert_eq!(step.local(&inbox)?[0], 10 * round + left.index() as u64);
            }
            Ok(())
        })
    });
}

#[test]
fn epochs_on_two_windows_are_matched_by_window_and_not_by_order() {
    conforms(|job| {
        let (early, late) = (job.window::<u64>("early", 1)?, job.window::<u64>("late", 1)?);
        steps(job, 2, |step| {
            let (right, left) = (neighbour(step, 1), neighbour(step, RANKS - 1));
            let (origins, targets) = (Group::new([left]), Group::new([right]));
            step.post_on(&early, &origins)?;
            if step.index() as usize == step.rank().index() {
                dawdle();
            }
            step.local_mut(&late)?[0] = 10;
            step.post_on(&late, &origins)?;
            step.start_on(&late, &targets)?;
            step.accumulate(&late, right, 0, &[1], Op::Sum)?;
            step.complete_on(&late)?;
            step.start_on(&early, &targets)?;
            dawdle();
            step.put(&early, right, 0, &[step.index() + 5])?;
            step.complete_on(&early)?;
            step.wait_on(&early)?;
            assert_eq!(step.local(&early)?[0], step.index() + 5);
            step.wait_on(&late)?;
            assert_eq!(step.local(&late)?[0], 11);
            Ok(())
        })
    });
}

#[test]
fn no_access_overtakes_the_local_work_that_ends_the_step_before() {
    conforms(|job| {
        let inbox = job.window::<u64>("inbox", 1)?;
        steps(job, 2 * RANKS as u64, |step| {
            let right = neighbour(step, 1);
            step.put(&inbox, right, 0, &[step.index() + 1])?;
            step.flush(right)?;
            step.close()?;
            if step.index() as usize % RANKS == step.rank().index() {
                dawdle();
            }
            assert_eq!(std::mem::take(&mut step.local_mut(&inbox)?[0]), step.index() + 1);
            Ok(())
        })
    });
}

#[test]
fn a_ranks_own_accesses_leave_its_borrow_alone() {
    conforms(|job| {
        let cells = job.window::<u64>("cells", 4)?;
        job.local_mut(&cells)?.copy_from_slice(&[1, 2, 3, 4]);
        steps(job, 1, |step| {
            let (own, borrowed) = (step.rank(), step.local(&cells)?);
            step.put(&cells, own, 2, &borrowed[..2])?;
            step.accumulate(&cells, own, 0, &[10], Op::Sum)?;
            assert_eq!(*std::hint::black_box(&*borrowed), [1, 2, 3, 4]);
            drop(borrowed);
            let first = step.fetch_and_op(&cells, own, 0, 2, Op::Product)?;
            step.flush(own)?;
            assert_eq!(step.take(first)?, [11]);
            assert_eq!(*step.local(&cells)?, [22, 2, 1, 2]);
            Ok(())
        })
    });
}

#[test]
fn a_target_that_makes_no_call_is_still_accessed() {
    conforms(|job| {
        let cell = job.window::<u64>("cell", 1)?;
        let busy = Rank::new(1);
        steps(job, 1, |step| {
            if step.rank() == busy {
                harness::await_file("served");
                assert_eq!(step.local(&cell)?[0], 7);
            } else if step.rank().index() == 0 {
                step.lock(&cell, busy, Lock::Exclusive)?;
                step.accumulate(&cell, busy, 0, &[7], Op::Sum)?;
                step.unlock(&cell, busy)?;
                harness::first_time("served");
            }
            Ok(())
        })
    });
}
