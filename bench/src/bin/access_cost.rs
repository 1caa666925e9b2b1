//! Times accesses from rank 0 to rank 1, each followed by a flush, and prints the best nanoseconds
//! of each. `bench-scripts/windows-vs-c.sh` sets them beside the same calls from C.

use std::process::ExitCode;
use std::time::Instant;

use ftcore::{Op, Rank, Result, Step, Window};

const LONGEST: usize = 1 << 21;
const ROUNDS: usize = 7;

#[derive(Clone, Copy)]
enum Kind {
    Put,
    Get,
    Accumulate,
    Swap,
}

/// A name, the access, its words, and the calls in a round.
const CASES: [(&str, Kind, usize, u32); 7] = [
    ("put-8B", Kind::Put, 1, 20_000),
    ("put-64KiB", Kind::Put, 8192, 1000),
    ("put-16MiB", Kind::Put, LONGEST, 3),
    ("get-64KiB", Kind::Get, 8192, 1000),
    ("accumulate-64KiB", Kind::Accumulate, 8192, 1000),
    ("swap-1", Kind::Swap, 1, 20_000),
    ("swap-1024", Kind::Swap, 1024, 50),
];

fn access(
    step: &mut Step,
    cells: &Window<u64>,
    kind: Kind,
    data: &[u64],
    out: &mut [u64],
) -> Result<()> {
    let target = Rank::new(1);
    let fetch = match kind {
        Kind::Put => step.put(cells, target, 0, data).map(|()| None),
        Kind::Get => step.get(cells, target, 0, data.len()).map(Some),
        Kind::Accumulate => step.accumulate(cells, target, 0, data, Op::Sum).map(|()| None),
        Kind::Swap => step.compare_and_swap(cells, target, 0, data, data).map(Some),
    }?;
    step.flush(target)?;
    fetch.map_or(Ok(()), |fetch| step.take_into(fetch, out))
}

fn main() -> ExitCode {
    ftcore::main(|job| {
        let cells = job.window::<u64>("cells", LONGEST)?;
        let (data, mut out) = (vec![1; LONGEST], vec![1; LONGEST]);
        job.steps(1, |step| {
            let cases = if step.rank().index() == 0 { &CASES[..] } else { &[] };
            for &(name, kind, words, calls) in cases {
                let mut best = u128::MAX;
                for _ in 0..ROUNDS {
                    let start = Instant::now();
                    for _ in 0..calls {
                        access(step, &cells, kind, &data[..words], &mut out[..words])?;
                    }
                    best = best.min((start.elapsed() / calls).as_nanos());
                }
                step.print(format_args!("{name} {best}"));
            }
            Ok(())
        })
    })
}
