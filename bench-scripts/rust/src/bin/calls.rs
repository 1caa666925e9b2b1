//! Those calls of `bench-scripts/peers/calls.c` that a `Step` has, with the same arguments and output.

use std::process::ExitCode;
use std::time::Instant;

use ftcore::{Group, Op, Rank, Result, Step};

const BATCHES: usize = 5;
const BYTES_A_BATCH: usize = 48 << 20;
const MOST_CALLS: usize = 20_000;

fn measure(
    step: &mut Step,
    (name, bytes): (&str, usize),
    mut call: impl FnMut(&mut Step) -> Result<()>,
) -> Result<()> {
    let calls = MOST_CALLS.min(BYTES_A_BATCH / bytes.max(1) + 1);
    let mut best = f64::MAX;
    for _ in 0..BATCHES {
        step.barrier(&Group::all())?;
        let start = Instant::now();
        for _ in 0..calls {
            call(step)?;
        }
        step.barrier(&Group::all())?;
        best = best.min(start.elapsed().as_secs_f64() / calls as f64);
    }
    if step.rank() == Rank::ROOT {
        step.print(format_args!("[\"{name}\", {bytes}, {}]", 1e6 * best));
    }
    Ok(())
}

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [group, bytes] = &arguments[..] else { panic!("usage: calls messages|windows BYTES") };
    let bytes: usize = bytes.parse().expect("BYTES is a number");
    ftcore::main(|job| {
        let (all, peer, words) = (Group::all(), Rank::new(1 - job.rank().index()), bytes / 8);
        let cells = job.window::<u64>("cells", words)?;
        let (parts, mut got) = (vec![vec![1_u64; words]; 2], vec![1_u64; words]);
        job.steps(1, |step| {
            if group == "messages" {
                if bytes == 8 {
                    measure(step, ("Barrier", 0), |step| step.barrier(&all))?;
                }
                let mut sums = vec![0.0_f64; words];
                measure(step, ("Allreduce", bytes), |it| it.all_reduce(&all, &mut sums, Op::Sum))?;
                return measure(step, ("Alltoall", bytes), |it| {
                    it.all_to_all(&all, &parts).map(drop)
                });
            }
            measure(step, ("Put and flush", bytes), |it| {
                it.put_and_flush(&cells, peer, 0, &parts[0])
            })?;
            measure(step, ("Get and flush", bytes), |step| {
                let fetch = step.get(&cells, peer, 0, words)?;
                step.flush(peer)?;
                step.take_into(fetch, &mut got)
            })?;
            if bytes == 8 {
                measure(step, ("Fetch-and-add and flush", bytes), |step| {
                    let fetch = step.fetch_and_op(&cells, peer, 0, 1, Op::Sum)?;
                    step.flush(peer)?;
                    step.take_into(fetch, &mut got)
                })?;
            }
            Ok(())
        })
    })
}
