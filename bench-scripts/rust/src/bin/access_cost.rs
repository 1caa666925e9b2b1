//! Times accesses from rank 0 to rank 1, and synchronisation between them, and prints the best
//! nanoseconds of each. `bench-scripts/rma-vs-c.sh` sets them beside the same calls from C.

use std::process::ExitCode;
use std::time::Instant;

use ftcore::{Group, Lock, Op, Rank, Result, Step, Window};

const LONGEST: usize = 1 << 21;
const ROUNDS: usize = 7;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Put,
    /// The put and its flush in one call.
    PutAndFlush,
    /// A put of each word by itself.
    Puts,
    Get,
    Accumulate,
    Add,
    Swap,
    /// A put under an exclusive lock.
    Locked,
    /// A put and a gsync.
    Fenced,
    /// A put between start and complete.
    Posted,
}

/// A name, the epoch, its words, and the epochs in a round.
const CASES: [(&str, Kind, usize, u32); 14] = [
    ("put-8B", Kind::Put, 1, 10_000),
    ("put-64KiB", Kind::Put, 8192, 1000),
    ("put-16MiB", Kind::Put, LONGEST, 3),
    ("put-and-flush-16MiB", Kind::PutAndFlush, LONGEST, 3),
    ("1024-puts-8B", Kind::Puts, 1024, 100),
    ("get-8B", Kind::Get, 1, 10_000),
    ("get-64KiB", Kind::Get, 8192, 1000),
    ("accumulate-64KiB", Kind::Accumulate, 8192, 1000),
    ("fetch-and-add", Kind::Add, 1, 10_000),
    ("swap", Kind::Swap, 1, 10_000),
    ("1024-swaps", Kind::Swap, 1024, 50),
    ("lock-put-unlock", Kind::Locked, 1, 10_000),
    ("put-fence", Kind::Fenced, 1, 5000),
    ("put-pscw", Kind::Posted, 1, 5000),
];

struct Bench {
    cells: Window<u64>,
    other: Rank,
    others: Group,
}

impl Bench {
    fn origin(&self, step: &mut Step, kind: Kind, data: &[u64], out: &mut [u64]) -> Result<()> {
        let (cells, target) = (&self.cells, self.other);
        let put = |step: &Step| step.put(cells, target, 0, data);
        let fetch = match kind {
            Kind::Put => put(step).map(|()| None),
            Kind::PutAndFlush => return step.put_and_flush(cells, target, 0, data),
            Kind::Puts => (0..data.len())
                .try_for_each(|at| step.put(cells, target, at, &data[at..=at]))
                .map(|()| None),
            Kind::Get => step.get(cells, target, 0, data.len()).map(Some),
            Kind::Accumulate => step.accumulate(cells, target, 0, data, Op::Sum).map(|()| None),
            Kind::Add => step.fetch_and_op(cells, target, 0, data[0], Op::Sum).map(Some),
            Kind::Swap => step.compare_and_swap(cells, target, 0, data, data).map(Some),
            Kind::Locked => {
                step.lock(cells, target, Lock::Exclusive)?;
                put(step)?;
                return step.unlock(cells, target);
            }
            Kind::Fenced => return put(step).and_then(|()| step.gsync()),
            Kind::Posted => {
                step.start(&self.others)?;
                put(step)?;
                return step.complete();
            }
        }?;
        step.flush(target)?;
        fetch.map_or(Ok(()), |fetch| step.take_into(fetch, out))
    }

    fn target(&self, step: &mut Step, kind: Kind) -> Result<()> {
        match kind {
            Kind::Fenced => step.gsync(),
            Kind::Posted => step.post(&self.others).and_then(|()| step.wait()),
            _ => Ok(()),
        }
    }
}

fn main() -> ExitCode {
    ftcore::main(|job| {
        let is_origin = job.rank().index() == 0;
        let other = Rank::new(is_origin.into());
        let cells = job.window("cells", LONGEST)?;
        let bench = Bench { cells, other, others: Group::new([other]) };
        let (data, mut out) = (vec![1; LONGEST], vec![1; LONGEST]);
        job.steps(CASES.len() as u64, |step| {
            let (name, kind, words, calls) = CASES[step.index() as usize];
            let mut best = f64::MAX;
            for _ in 0..ROUNDS {
                let start = Instant::now();
                for _ in 0..calls {
                    match is_origin {
                        true => bench.origin(step, kind, &data[..words], &mut out[..words])?,
                        false => bench.target(step, kind)?,
                    }
                }
                best = best.min(start.elapsed().as_secs_f64() / f64::from(calls));
            }
            if is_origin {
                step.print(format_args!("{name} {:.1}", 1e9 * best));
            }
            Ok(())
        })
    })
}
