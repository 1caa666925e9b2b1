//! Every algorithm of the collectives against a plain reference, in the simulator. The sizes and the
//! rank counts lie on both sides of each threshold in `docs/internals/collectives.md`.

use std::ops::Range;
use std::rc::Rc;

use bytemuck::{cast_slice, cast_slice_mut, pod_collect_to_vec};
use ftcore::messaging::{
    Collective, Comm, Fit, Imager, Marks, Members, Operator, ProcessState, ProgramKind, Refusal,
    StepId,
};
use ftcore::sim::Sim;
use ftcore::{Group, Job, Op, Options, Rank, Report, Result, Rung, Status, Step};

struct Nothing;

impl ProcessState for Nothing {
    fn imager(&self) -> Option<Rc<dyn Imager>> {
        None
    }

    fn begin(&mut self, _: Rank, _: Option<&[u8]>) -> Result<(), Refusal> {
        Ok(())
    }

    fn flush(&mut self) {}

    fn save(&mut self, _: Option<Vec<Range<usize>>>) -> Vec<u8> {
        Vec::new()
    }

    fn restore(&mut self) -> Result<(), String> {
        Ok(())
    }

    fn enter(&mut self, _: StepId) -> Result<()> {
        Ok(())
    }
}

/// Neither associative nor commutative, so its result tells the whole order of arithmetic.
fn mix(left: u32, right: u32) -> u32 {
    (left.rotate_left(5) ^ right).wrapping_mul(0x9e37_79b1).wrapping_add(left)
}

/// On elements of three words, which divide no piece.
struct Mix;

impl Operator for Mix {
    fn element_size(&self) -> usize {
        12
    }

    fn onto_right(&self, left: &[u8], right: &mut [u8]) {
        assert!(left.len() == right.len() && left.len().is_multiple_of(12));
        for (left, right) in left.as_chunks().0.iter().zip(right.as_chunks_mut().0) {
            *right = mix(u32::from_ne_bytes(*left), u32::from_ne_bytes(*right)).to_ne_bytes();
        }
    }
}

/// Tree order.
fn in_order<T: Copy>(values: &[T], op: fn(T, T) -> T) -> T {
    if let [only] = values {
        return *only;
    }
    let (left, right) = values.split_at(values.len().next_power_of_two() / 2);
    op(in_order(left, op), in_order(right, op))
}

fn in_tree_order(words: &[u32]) -> u32 {
    in_order(words, mix)
}

/// The order of an all-reduce in Open MPI and MPICH.
fn in_pairs_first(words: &[u32]) -> u32 {
    let (paired, single) = words.split_at(2 * (words.len() - (1 << words.len().ilog2())));
    let pairs = paired.chunks(2).map(in_tree_order);
    in_tree_order(&Vec::from_iter(pairs.chain(single.iter().copied())))
}

/// The order of an exscan: runs of 1, 2, 4 and so on from the right, each in tree order from the right.
fn exclusively(words: &[u32]) -> u32 {
    let words = Vec::from_iter(words.iter().copied().rev());
    let run = |width: usize| &words[width - 1..words.len().min(2 * width - 1)];
    let sums = (0..=words.len().ilog2()).map(|level| in_order(run(1 << level), |a, b| mix(b, a)));
    sums.reduce(|right, left| mix(left, right)).unwrap()
}

fn inclusively(words: &[u32]) -> u32 {
    match words.split_last().unwrap() {
        (&own, []) => own,
        (&own, before) => mix(exclusively(before), own),
    }
}

/// Long vectors repeat themselves, which keeps the reference cheap.
const PERIOD: usize = 101;

fn word(rank: usize, index: usize) -> u32 {
    mix(rank as u32 + 1, (index % PERIOD) as u32)
}

fn vector(rank: usize, elements: usize) -> Vec<u8> {
    pod_collect_to_vec(&Vec::from_iter((0..3 * elements).map(|index| word(rank, index))))
}

/// What the vectors of the first `ranks` come to.
fn reduced(ranks: usize, elements: usize, order: fn(&[u32]) -> u32) -> Vec<u8> {
    let one = |index| order(&Vec::from_iter((0..ranks).map(|rank| word(rank, index))));
    let period = Vec::from_iter((0..PERIOD).map(one));
    pod_collect_to_vec(&Vec::from_iter(period.into_iter().cycle().take(3 * elements)))
}

async fn reductions(call: &Collective<'_>, (own, size): (usize, usize), elements: usize) {
    let (values, sum) = (vector(own, elements), reduced(size, elements, in_tree_order));
    for is_in_place in [false, true] {
        let given = (!is_in_place).then_some(&values[..]);
        let fresh = || if is_in_place { values.clone() } else { vec![0xee; values.len()] };
        let mut out = fresh();
        call.all_reduce(given, &mut out, &Mix).await;
        assert!(
            out == reduced(size, elements, in_pairs_first),
            "all_reduce of {elements} on {size}"
        );
        let mut out = fresh();
        call.all_reduce_in_tree_order(given, &mut out, &Mix).await;
        assert!(out == sum, "all_reduce in tree order of {elements} on {size}");

        let (root, mut out) = (if is_in_place { size / 2 } else { size - 1 }, fresh());
        if own == root {
            call.reduce(root, given, &mut out, &Mix).await;
            assert!(out == sum, "reduce of {elements} on {size}");
        } else {
            call.reduce(root, Some(&values), &mut [], &Mix).await;
        }

        for is_inclusive in [false, true] {
            let (mut out, ranks) = (fresh(), own + usize::from(is_inclusive));
            call.scan(given, &mut out, is_inclusive, &Mix).await;
            let order = if is_inclusive { inclusively } else { exclusively };
            let expected = if ranks == 0 { fresh() } else { reduced(ranks, elements, order) };
            assert!(out == expected, "scan of {elements} on {size}");
        }
    }
    // The slices grow with the rank, and the first may be empty.
    let start = |rank: usize| elements * rank * rank / (size * size) * 12;
    let lens = Vec::from_iter((0..size).map(|rank| start(rank + 1) - start(rank)));
    let mut out = vec![0; lens[own]];
    call.reduce_scatter(&values, &lens, &mut out, &Mix).await;
    assert!(out == sum[start(own)..start(own + 1)], "reduce_scatter of {elements} on {size}");
}

async fn movements(call: &Collective<'_>, (own, size): (usize, usize), len: usize) {
    let part = |from: usize, to: usize| -> Vec<u8> {
        (0..len).map(|index| word(from * size + to, index) as u8).collect()
    };
    let blank = || vec![Vec::<u8>::new(); size];
    let (root, each) = (size * 2 / 3, Some(len));
    let sent = Vec::from_iter((0..size).map(|to| part(own, to)));
    let received = Vec::from_iter((0..size).map(|from| part(from, own)));
    call.barrier().await;

    let mut parts = blank();
    if own == root {
        call.broadcast(&part(root, 0)).await;
        call.gather(Some(&sent[root]), &mut parts, each).await;
        assert!(parts == received, "gather of {len} on {size}");
        call.scatter(&sent, each).await;
    } else {
        let mut room = vec![0; len];
        assert_eq!(call.receive_broadcast(root, &mut room).await, len);
        assert!(room == part(root, 0), "broadcast of {len} on {size}");
        call.send_to_gather(root, &sent[root], each).await;
        call.receive_scatter(root, &mut parts, each).await;
        assert!(parts[0] == received[root], "scatter of {len} on {size}");
    }

    // Parts of three lengths, so that short and long ones meet in one call.
    let uneven = |from: usize| part(from, 0)[..len * (from % 3) / 2].to_vec();
    let all = Vec::from_iter((0..size).map(uneven));
    assert!(call.all_gather(&all[own]).await == all, "all_gather of {len} on {size}");
    let mut parts = blank();
    parts[own] = uneven(own);
    call.all_gather_into(None, &mut parts).await;
    assert!(parts == all, "all_gather in place of {len} on {size}");

    let (mut parts, sends) = (blank(), |to: usize| sent[to][..].into());
    call.all_to_all(Some(sends), &mut parts, each).await;
    assert!(parts == received, "all_to_all of {len} on {size}");
    call.all_to_all(Some(sends).filter(|_| false), &mut parts, each).await;
    assert!(parts == sent, "all_to_all in place of {len} on {size}");
}

/// Runs `work` as an MPI program's only call.
fn on_a_layer(sim: Sim, work: impl AsyncFn(&Collective, (usize, usize))) -> Report {
    let report = sim.carrying(ProgramKind::Unmarked).run(|job: &mut Job| {
        let mut marks = Marks::begin(job, &mut Nothing)?;
        let endpoint = marks.endpoint().clone();
        let (place, call) =
            ((endpoint.rank().index(), endpoint.ranks()), endpoint.call("the test"));
        let comm = Comm::new(endpoint.clone(), 1, Members::new((0..place.1).map(Rank::new)), None);
        endpoint.block_on(work(&comm.collective(), place));
        drop(call);
        marks.finish("the finish");
        Ok(())
    });
    assert_eq!(report.status, Status::Done, "{report:?}");
    report
}

fn check(sim: Sim, elements: &[usize], lens: &[usize]) -> Report {
    on_a_layer(sim, async |call, place| {
        for &elements in elements {
            reductions(call, place, elements).await;
        }
        for &len in lens {
            movements(call, place, len).await;
        }
        assert_eq!(call.fit(), Fit::Exact);
    })
}

fn sim(ranks: usize) -> Sim {
    Sim::new(Options::new(ranks)).chunk(32 << 10)
}

#[test]
fn every_algorithm_has_its_order_of_arithmetic_and_moves_the_right_bytes() {
    for ranks in (1..=9).chain([11, 16, 17, 22]) {
        check(sim(ranks), &[0, 1, 7, 2000], &[0, 5, 300, 1500]);
    }
}

#[test]
fn long_vectors_go_in_pieces() {
    for ranks in [2, 3] {
        check(sim(ranks), &[50_000], &[256 << 10, 600_000]);
    }
}

#[test]
fn a_long_all_reduce_among_many_has_several_levels() {
    for (ranks, elements) in [(10, 100_000), (19, 12_000), (67, 12_000)] {
        on_a_layer(sim(ranks), async |call, (own, size)| {
            let mut values = vector(own, elements);
            let mut sum = vec![0; values.len()];
            call.all_reduce(Some(&values), &mut sum, &Mix).await;
            assert!(sum == reduced(size, elements, in_pairs_first), "{elements} on {size}");
            call.all_reduce_in_tree_order(None, &mut values, &Mix).await;
            assert!(values == reduced(size, elements, in_tree_order), "{elements} on {size}");
        });
    }
}

#[test]
fn a_broadcast_of_another_length_ends_and_says_so() {
    const LEN: usize = 600_000;
    on_a_layer(sim(10), async |call, (own, _)| {
        if own == 0 {
            return call.broadcast(&vec![7; LEN]).await;
        }
        // Rank 1 has the children 5 to 8.
        let (room, filled, fit) = match own {
            1 => (300_000, 300_000, Fit::Truncated),
            2 => (LEN + 1, LEN, Fit::Short),
            5..=8 => (LEN, 300_000, Fit::Short),
            _ => (LEN, LEN, Fit::Exact),
        };
        let mut room = vec![0; room];
        assert_eq!((call.receive_broadcast(0, &mut room).await, call.fit()), (filled, fit));
        assert!(room[..filled].iter().all(|&byte| byte == 7));
    });
}

#[test]
fn a_rank_that_is_killed_in_any_algorithm_is_replayed_alone() {
    let mut local = 0;
    for seed in 0..12 {
        let sim = sim([2, 3, 5, 7, 9, 17][seed % 6]).seed(seed as u64).random_kills(1);
        let report = check(sim, &[3, 2000], &[5, 1500]);
        local += report.recoveries.iter().filter(|recovery| recovery.kind == Rung::Local).count();
    }
    assert!(local > 6, "{local} of 12 were local");
}

#[test]
fn a_steps_sums_have_tree_order_at_any_length() {
    let value = |rank: usize, index: usize| 1.0 / f64::from(word(rank, index) >> (rank % 20) | 1);
    for ranks in [2, 3, 6, 7, 11] {
        let sum = |root: usize, index: usize| {
            let values = (root..ranks).chain(0..root).map(|rank| value(rank, index));
            in_order(&Vec::from_iter(values), |a, b| a + b)
        };
        let report = sim(ranks).run(|job| {
            job.steps(1, |step| {
                let own = step.rank().index();
                for len in [9, 5000] {
                    let values = Vec::from_iter((0..len).map(|index| value(own, index)));
                    let [mut all, mut one] = [values.clone(), values.clone()];
                    step.all_reduce(&Group::all(), &mut all, Op::Sum)?;
                    assert!(all == Vec::from_iter((0..len).map(|index| sum(0, index))));
                    // The order begins at the root.
                    step.reduce(&Group::all(), Rank::new(1), &mut one, Op::Sum)?;
                    let sums = Vec::from_iter((0..len).map(|index| sum(1, index)));
                    assert!(one == if own == 1 { sums } else { values });
                }
                // Every rank keeps the same one of several NaNs.
                let mut nans = [f64::NAN.to_bits() | own as u64; 9];
                step.all_reduce(&Group::all(), cast_slice_mut::<_, f64>(&mut nans), Op::Sum)?;
                assert_eq!(nans, cast_slice::<_, u64>(&[f64::NAN; 9]));
                Ok(())
            })
        });
        assert_eq!(report.status, Status::Done, "{report:?}");
    }
}

#[test]
fn calls_that_differ_give_one_error_whatever_the_timing() {
    type Call = fn(&mut Step) -> Result<()>;
    let short: Call = |step| step.all_reduce(&Group::all(), &mut [0_u64], Op::Sum);
    let long: Call = |step| step.all_reduce(&Group::all(), &mut [0_u64; 5000], Op::Sum);
    let barrier: Call = |step| step.barrier(&Group::all());
    let gsync: Call = |step| step.gsync();
    // The ranks from 2 on make the second call.
    for (first, second, words) in [
        (short, gsync, "rank 2 is in gsync, and this rank in all_reduce"),
        (gsync, long, "rank 2 is in all_reduce, and this rank in gsync"),
        (barrier, short, "rank 2 is in all_reduce, and this rank in barrier"),
        (long, short, "rank 2 has other windows, or other arguments to all_reduce"),
    ] {
        for seed in 0..6 {
            let report = sim(3 + seed % 2).seed(seed as u64).run(|job| {
                job.steps(
                    1,
                    |step| if step.rank().index() < 2 { first(step) } else { second(step) },
                )
            });
            let error = report.error.unwrap();
            assert!(error.contains(words), "no {words:?} in {error:?}");
        }
    }
}
