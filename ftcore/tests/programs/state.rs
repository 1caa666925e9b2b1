//! Slices, vectors, serde values and arrays with a shape, through failures.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use ftcore::{Job, Result, Status};
use serde::{Deserialize, Serialize};

use crate::sim;

const STEPS: u64 = 9;

/// Runs `program` through each kind of recovery. It returns what it holds after its loop, which on
/// every rank must be `expected`.
fn ends_with<T: PartialEq + std::fmt::Debug>(expected: T, program: impl Fn(&mut Job) -> Result<T>) {
    let settings: [&[_]; 5] = [
        &[("interval", "2")],
        &[("interval", "100")],
        &[("interval", "3"), ("protocol", "checkpoint")],
        &[("interval", "4"), ("speculate", "true")],
        &[("interval", "2"), ("redundancy", "partner-only")],
    ];
    for (flags, step) in settings.iter().flat_map(|flags| (0..STEPS).map(move |s| (flags, s))) {
        let (kill, ends) = (format!("1@{step}"), RefCell::new(Vec::new()));
        let report = sim(3, &[flags, &[("kill", &*kill)][..]].concat()).seed(step).run(|job| {
            let end = program(job)?;
            ends.borrow_mut().push(end);
            Ok(())
        });
        assert_eq!((report.error, report.recoveries.len()), (None, 1), "{flags:?} {kill}");
        assert_eq!(ends.borrow().len(), 3);
        assert!(ends.borrow().iter().all(|end| *end == expected), "{flags:?} {kill}: {ends:?}");
    }
}

#[test]
fn slices_keep_their_first_values() {
    ends_with((vec![1 + STEPS, 2], vec![0.5, 1.5]), |job| {
        let (array, window) = (job.array_from("a", &[1, 2])?, job.window_from("w", &[0.5, 1.5])?);
        job.steps(STEPS, |step| step.local_mut(&array).map(|mut array| array[0] += 1))?;
        Ok((job.local(&array)?.to_vec(), job.local(&window)?.to_vec()))
    });
}

fn churn(vector: &mut Vec<u64>, step: u64) {
    let sum = vector.iter().fold(step, |sum, &x| sum.wrapping_mul(3).wrapping_add(x));
    match step {
        2 => vector.truncate(5),
        3 => *vector = Vec::new(),
        6 => vector.retain(|x| x % 3 == 0),
        _ => vector.extend((0..5000).map(|i| i ^ sum)),
    }
}

#[test]
fn a_vector_grows_shrinks_and_is_replaced() {
    let mut expected = vec![7];
    (0..STEPS).for_each(|step| churn(&mut expected, step));
    ends_with(expected, |job| {
        let vector = job.vector("vector", vec![7])?;
        job.steps(STEPS, |step| step.local_mut(&vector).map(|mut v| churn(&mut v, step.index())))?;
        Ok(job.local(&vector)?.clone())
    });
}

#[test]
fn removed_elements_are_not_saved() {
    let report = sim(2, &[("interval", "1")]).run(|job| {
        let vector = job.vector("vector", vec![1_u64; 100_000])?;
        job.steps(3, |step| step.local_mut(&vector).map(|mut vector| vector.truncate(3)))
    });
    assert_eq!(report.checkpoint_cost.unwrap().state_bytes, 2 * 3 * 8);
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Awkward {
    by_pair: BTreeMap<(i8, u128), f64>,
    nested: Vec<Option<Option<f32>>>,
    text: String,
    shared: Cell<u64>,
}

impl Awkward {
    fn change(&mut self, step: u64) {
        let floats = [-0.0, f64::INFINITY, f64::from_bits(0x7ff8_0000_dead_beef), 5e-324, 0.1];
        self.by_pair.insert((-(step as i8), u128::MAX), floats[step as usize % 5]);
        self.nested.extend([None, Some(None), Some(Some(f32::NAN))]);
        self.text = if step == 4 { String::new() } else { format!("{}é\0", self.text) };
    }

    fn bits(&self) -> String {
        let bits: Vec<_> = self.by_pair.iter().map(|(key, x)| (key, x.to_bits())).collect();
        format!("{bits:?} {:?} {:?} {:?}", self.nested, self.text, self.shared)
    }
}

#[test]
fn a_serde_value_comes_back_bit_for_bit() {
    let mut expected =
        Awkward { text: "set up".into(), shared: STEPS.into(), ..Awkward::default() };
    (0..6).for_each(|step| expected.change(step));
    ends_with(expected.bits(), |job| {
        let object = job.object("object", Awkward::default())?;
        job.local_mut(&object)?.text = "set up".into();
        job.steps(STEPS, |step| {
            if step.index() < 6 {
                step.local_mut(&object)?.change(step.index());
            }
            step.local(&object)?.shared.update(|count| count + 1);
            Ok(())
        })?;
        Ok(job.local(&object)?.bits())
    });
}

thread_local!(static SERIALISED: Cell<u32> = const { Cell::new(0) });

#[derive(Deserialize)]
struct Counted(u8);

impl Serialize for Counted {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        SERIALISED.set(SERIALISED.get() + 1);
        self.0.serialize(serializer)
    }
}

#[test]
fn a_serde_value_is_serialised_only_for_a_checkpoint_after_a_borrow() {
    let report = sim(1, &[("interval", "10")]).run(|job| {
        let object = job.object("object", Counted(0))?;
        job.steps(100, |step| match step.index() {
            ..20 => step.local_mut(&object).map(|mut object| object.0 += 1),
            _ => Ok(()),
        })
    });
    assert_eq!(report.checkpoints.coordinated, 9);
    // At its declaration, and before steps 10 and 20.
    assert_eq!(SERIALISED.get(), 3);
}

#[test]
fn a_serde_value_that_could_not_be_restored_is_refused_when_it_is_saved() {
    let report = sim(2, &[("interval", "1")]).run(|job| {
        let object = job.object("notes", Vec::<serde_json::Value>::new())?;
        job.steps(3, |step| step.local_mut(&object).map(|mut notes| notes.push(1.into())))
    });
    assert_eq!(report.status, Status::Wrong);
    assert!(report.error.unwrap().contains("\"notes\": it cannot be read back"));
}

#[test]
fn a_handle_of_another_job_is_refused() {
    let kept = Cell::new(None);
    sim(1, &[]).run(|job| job.vector("v", vec![1_u8]).map(|vector| kept.set(Some(vector))));
    let report = sim(1, &[]).run(|job| {
        job.array::<u64>("a", 3)?;
        job.local(&kept.get().unwrap()).map(drop)
    });
    assert!(report.error.unwrap().contains("another job's handle"));
}

#[cfg(feature = "ndarray")]
#[test]
fn an_ndarray_keeps_its_shape_and_takes_accesses_in_row_major_order() {
    use ndarray::{array, s};

    let steps = STEPS as f64;
    ends_with(
        array![[1.0, 4.0 + steps], [2.0, 5.0], [3.0 + 2.0 * steps, 6.0 + 2.0 * steps]],
        |job| {
            let grid = job.ndarray("grid", &array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]].t())?;
            let right = ftcore::Rank::new((job.rank().index() + 1) % job.ranks());
            job.steps(STEPS, |step| {
                step.accumulate(grid.window(), right, 1, &[1.0], ftcore::Op::Sum)?;
                let two = step.view(&grid)?[[1, 0]];
                step.view_mut(&grid)?.slice_mut(s![2, ..]).mapv_inplace(|x| x + two);
                Ok(())
            })?;
            Ok(job.view(&grid)?.to_owned())
        },
    );
}
