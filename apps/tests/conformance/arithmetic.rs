//! Atomics: every operation on every number type, their order, and their atomicity.

use std::fmt::Debug;

use ftcore::{At, Group, Job, Number, Op, Rank, Result, Step, Window};

use crate::{RANKS, conforms, neighbour, steps};

const OPS: [Op; 12] = {
    use Op::*;
    [Sum, Product, Min, Max, And, Or, Xor, Replace, Keep, LogicalAnd, LogicalOr, LogicalXor]
};
const SAMPLES: usize = 6;

pub trait Model: Number + Debug {
    const SAMPLES: [Self; SAMPLES];
    /// `None` if the type lacks the operation.
    fn apply(self, op: Op, new: Self) -> Option<Self>;
}

macro_rules! integers {
    ($($t:ty),*) => {$(impl Model for $t {
        const SAMPLES: [Self; SAMPLES] = [0, 1, 0x35a, !6, Self::MAX / 2 + 2, Self::MAX];

        fn apply(self, op: Op, new: Self) -> Option<Self> {
            let (sum, product) = (self.wrapping_add(new), self.wrapping_mul(new));
            let nonzero = Self::from(self != 0) + Self::from(new != 0);
            let all = [sum, product, self.min(new), self.max(new), self & new, self | new, self ^ new, new, self,
                nonzero / 2, nonzero.min(1), nonzero % 2];
            Some(all[OPS.iter().position(|&known| known == op)?])
        }
    })*};
}

macro_rules! floats {
    ($($t:ty),*) => {$(impl Model for $t {
        const SAMPLES: [Self; SAMPLES] = [0.0, 1.5, -0.1, Self::MAX, Self::NEG_INFINITY, Self::NAN];

        fn apply(self, op: Op, new: Self) -> Option<Self> {
            Some(match op {
                Op::Min | Op::Max if self.is_nan() || new.is_nan() => Self::NAN,
                Op::Min => self.min(new),
                Op::Max => self.max(new),
                Op::Sum => self + new,
                Op::Product => self * new,
                Op::Replace => new,
                Op::Keep => self,
                _ => return None,
            })
        }
    })*};
}

integers!(i32, u32, i64, u64);
floats!(f32, f64);

/// As text, in which a NaN equals a NaN.
#[track_caller]
fn assert_same<T: Debug>(found: &[T], expected: &[T], what: impl Debug) {
    let kind = std::any::type_name::<T>();
    assert_eq!(format!("{found:?}"), format!("{expected:?}"), "{what:?} on {kind}");
}

/// Every pair of samples, as the old values and the new.
fn pairs<T: Model>() -> (Vec<T>, Vec<T>) {
    T::SAMPLES.iter().flat_map(|&old| T::SAMPLES.map(|new| (old, new))).unzip()
}

fn every_op<T: Model>(step: &mut Step, window: &Window<T>, target: Rank) -> Result<()> {
    let (old, new) = pairs::<T>();
    let len = old.len();
    let starts: Vec<usize> = (3 * len..4 * len).step_by(2).collect();
    for op in OPS {
        let expected = old.iter().zip(&new).map(|(old, &new)| old.apply(op, new));
        let Some(expected) = expected.collect::<Option<Vec<T>>>() else {
            let refusal = step.accumulate(window, target, 0, &new, op).unwrap_err();
            assert!(refusal.to_string().contains("integers only"));
            continue;
        };
        step.local_mut(window)?.copy_from_slice(&old.repeat(4));
        step.gsync()?;
        step.accumulate(window, target, 0, &new, op)?;
        let run = step.get_accumulate(window, target, len, &new, op)?;
        let singles = (0..len).map(|i| step.fetch_and_op(window, target, 2 * len + i, new[i], op));
        let singles = singles.collect::<Result<Vec<_>>>()?;
        let indexed = step.get_accumulate(window, target, At::indexed(&starts, 2), &new, op)?;
        step.gsync()?;
        let singles = singles.into_iter().map(|single| Ok(step.take(single)?[0]));
        assert_same(&singles.collect::<Result<Vec<T>>>()?, &old, op);
        assert_same(&step.take(run)?, &old, op);
        assert_same(&step.take(indexed)?, &old, op);
        assert_same(&step.local(window)?, &expected.repeat(4), op);
    }

    // Only the pairs of equal samples swap, a NaN's among them.
    step.local_mut(window)?.copy_from_slice(&old.repeat(4));
    step.gsync()?;
    let mark = T::SAMPLES[2];
    let at = At::strided(0, SAMPLES, SAMPLES);
    let fetch = step.compare_and_swap(window, target, at, &new, &vec![mark; len])?;
    step.gsync()?;
    let expected: Vec<T> =
        (0..len).map(|i| if i % (SAMPLES + 1) == 0 { mark } else { old[i] }).collect();
    assert_same(&step.take(fetch)?, &old, "compare-and-swap");
    assert_same(&step.local(window)?[..len], &expected, "compare-and-swap");
    Ok(())
}

type Check = Box<dyn Fn(&mut Step) -> Result<()>>;

fn check_of<T: Model>(job: &mut Job) -> Result<Check> {
    let window = job.window::<T>(std::any::type_name::<T>(), 4 * SAMPLES * SAMPLES)?;
    Ok(Box::new(move |step| every_op(step, &window, neighbour(step, step.index() as usize))))
}

#[test]
fn every_op_on_every_number_at_home_and_away() {
    conforms(|job| {
        let checks = [
            check_of::<i32>(job)?,
            check_of::<u32>(job)?,
            check_of::<i64>(job)?,
            check_of::<u64>(job)?,
            check_of::<f32>(job)?,
            check_of::<f64>(job)?,
        ];
        steps(job, 2, |step| checks.iter().try_for_each(|check| check(step)))
    });
}

#[test]
fn atomics_keep_their_order_and_lose_no_race() {
    const DRAWS: usize = 40;
    conforms(|job| {
        let (cells, peak) = (job.window::<u64>("cells", 3 + DRAWS)?, job.window::<f64>("peak", 1)?);
        let (home, own) = (Rank::new(1), job.rank().index());
        steps(job, 1, |step| {
            let right = neighbour(step, 1);
            step.accumulate(&cells, right, 1, &[5], Op::Replace)?;
            step.accumulate(&cells, right, At::indexed(&[1, 1, 1], 1), &[2, 3, 4], Op::Product)?;
            let last = step.fetch_and_op(&cells, right, 1, 0, Op::Keep)?;
            step.flush_all()?;
            assert_eq!(step.take(last)?, [120]);

            let (mut tickets, mut wins) = (Vec::new(), [0_u64]);
            for draw in 0..DRAWS {
                let ticket = step.fetch_and_op(&cells, home, 0, 1, Op::Sum)?;
                let claim =
                    step.compare_and_swap(&cells, home, 3 + draw, &[0], &[own as u64 + 1])?;
                step.accumulate(&peak, home, 0, &[(draw * RANKS + own) as f64], Op::Max)?;
                step.flush(home)?;
                tickets.extend(step.take(ticket)?);
                wins[0] += u64::from(step.take(claim)? == [0]);
            }
            let mut tickets = step.all_gather(&Group::all(), &tickets)?.concat();
            tickets.sort_unstable();
            assert!(tickets.into_iter().eq(0..(RANKS * DRAWS) as u64));
            step.close_with(&mut wins, Op::Sum)?;
            assert_eq!(wins, [DRAWS as u64]);
            assert!(step.rank() != home || step.local(&peak)?[0] == (RANKS * DRAWS - 1) as f64);
            Ok(())
        })
    });
}
