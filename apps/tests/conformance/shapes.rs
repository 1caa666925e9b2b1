//! Puts and gets of every shape, and of sizes around those at which an engine cuts an access.

use ftcore::{At, Op, Rank, Result, Step, Window};

use crate::{RANKS, conforms, neighbour, steps};

const LEN: usize = 70_000;

/// Where an access goes, and the same as a list of elements.
struct Pattern {
    starts: Vec<usize>,
    block: usize,
    stride: Option<usize>,
}

impl Pattern {
    fn strided(offset: usize, block: usize, stride: usize, blocks: usize) -> Self {
        Self {
            starts: (0..blocks).map(|i| offset + i * stride).collect(),
            block,
            stride: Some(stride),
        }
    }

    fn at(&self) -> At<'_> {
        match (self.stride, &self.starts[..]) {
            (Some(0), &[start]) => start.into(),
            (Some(stride), starts) => At::strided(starts[0], self.block, stride),
            (None, starts) => At::indexed(starts, self.block),
        }
    }

    fn elements(&self) -> Vec<usize> {
        self.starts.iter().flat_map(|&start| start..start + self.block).collect()
    }
}

fn patterns() -> Vec<Pattern> {
    // In elements of 8 bytes: 1 KiB, and a little under and at 32 KiB and 256 KiB.
    let edges = [127..130, 4070..4098, 32_740..32_770].into_iter().flat_map(|r| r.step_by(2));
    let runs = [0, 1, 2, 128].into_iter().chain(edges).map(|len| Pattern::strided(3, len, 0, 1));
    let scattered = |count: usize, block, gap: usize| Pattern {
        starts: (0..count).map(|i| i * 37 % count * gap).collect(),
        block,
        stride: None,
    };
    let others = [
        Pattern::strided(0, LEN, 0, 1),
        Pattern::strided(LEN - 1, 1, 0, 1),
        Pattern::strided(5, 1, 2, 15),
        Pattern::strided(5, 3, 7, 16),
        Pattern::strided(0, 100, 100, 700),
        Pattern::strided(1, 70, 99, 700),
        Pattern::strided(9, 33_000, 35_000, 2),
        scattered(0, 4, 4),
        scattered(50, 1, 3),
        scattered(100, 500, 700),
        scattered(2, 34_000, 35_000),
    ];
    runs.chain(others).collect()
}

fn value(step: &Step, origin: Rank, position: usize) -> u64 {
    step.index() << 40 | (origin.index() as u64 + 1) << 32 | position as u64
}

/// Writes by `write`, and checks the target's whole window and what comes back.
fn round_trip(
    step: &mut Step,
    (window, pattern, distance): (&Window<u64>, &Pattern, usize),
    write: impl Fn(&Step, Rank, &[u64]) -> Result<()>,
) -> Result<()> {
    let (target, origin) = (neighbour(step, distance), neighbour(step, RANKS - distance));
    let elements = pattern.elements();
    let data: Vec<u64> = (0..elements.len()).map(|i| value(step, step.rank(), i)).collect();
    step.local_mut(window)?.fill(0);
    step.gsync()?;
    write(step, target, &data)?;
    step.gsync()?;
    let mut expected = vec![0; LEN];
    elements.iter().enumerate().for_each(|(i, &at)| expected[at] = value(step, origin, i));
    assert!(*step.local(window)? == expected, "the window is wrong");
    let fetch = step.get(window, target, pattern.at(), data.len())?;
    step.gsync()?;
    assert!(step.take(fetch)? == data, "the get is wrong");
    Ok(())
}

#[test]
fn every_shape_and_size_is_put_accumulated_and_got() {
    conforms(|job| {
        let (window, patterns) = (job.window::<u64>("cells", LEN)?, patterns());
        steps(job, patterns.len() as u64, |step| {
            let pattern = &patterns[step.index() as usize];
            let (at, to_other) = (pattern.at(), (&window, pattern, 1));
            round_trip(step, to_other, |step, to, data| step.put(&window, to, at, data))?;
            round_trip(step, (&window, pattern, 0), |step, to, data| {
                step.put(&window, to, at, data)
            })?;
            round_trip(step, to_other, |step, to, data| {
                step.put_with(&window, to, at, data.len(), |first, piece| {
                    let (block, end) = (pattern.block, first + piece.len());
                    let is_whole = first % block == 0 && end % block == 0;
                    assert!(is_whole || block > 4000 && first / block == (end - 1) / block);
                    piece.copy_from_slice(&data[first..end]);
                })
            })?;
            round_trip(step, to_other, |step, to, data| {
                step.accumulate(&window, to, at, data, Op::Sum)
            })
        })
    });
}

#[test]
fn elements_of_odd_sizes_and_windows_of_uneven_lengths() {
    conforms(|job| {
        let own = job.rank().index();
        let triples = job.window::<[u8; 3]>("triples", 1000 * own)?;
        let pages = job.scratch::<[u64; 2048]>("pages", 20)?;
        job.local_mut(&triples)?.fill([own as u8; 3]);
        steps(job, 1, |step| {
            let (right, left) = (neighbour(step, 1), neighbour(step, RANKS - 1).index() as u64);
            let mut all = vec![[9; 3]; 1000 * right.index()];
            let fetch = step.get(&triples, right, 0, all.len())?;
            step.flush(right)?;
            step.take_into(fetch, &mut all)?;
            assert!(all.iter().all(|&triple| triple == [right.index() as u8; 3]));

            step.put_with(&pages, right, 0, 20, |first, piece| {
                (first..).zip(piece).for_each(|(i, page)| page.fill((100 * own + i) as u64))
            })?;
            step.close()?;
            let pages = step.local(&pages)?;
            assert!((0..).zip(pages.iter()).all(|(i, page)| *page == [100 * left + i; 2048]));
            Ok(())
        })
    });
}

#[test]
fn resizing_keeps_what_fits_and_zeroes_the_rest() {
    const LENGTHS: [usize; 6] = [10, 300_000, 300_000, 7, 0, 5];
    conforms(|job| {
        let (window, array) = (job.window::<u64>("cells", 0)?, job.array::<u32>("own", 2)?);
        steps(job, LENGTHS.len() as u64, |step| {
            // Rank 0's part stays as it is, so that only some ranks need new memory.
            let index = step.index() as usize;
            let len_of =
                |rank: Rank| if rank.index() == 0 { 4 } else { LENGTHS[index] + rank.index() };
            let (right, len) = (neighbour(step, 1), len_of(step.rank()));
            let mut expected = step.local(&window)?.to_vec();
            expected.resize(len, 0);
            step.resize(&window, len)?;
            assert!(*step.local(&window)? == expected);
            step.gsync()?;
            step.put(&window, right, 0, &vec![step.index() + 1; len_of(right)])?;
            // A resize completes accesses, as a gsync does.
            step.resize(&window, len)?;
            assert!(*step.local(&window)? == vec![step.index() + 1; len]);
            step.resize_array(&array, index + 3)?;
            step.local_mut(&array)?[index + 2] += 1;
            assert_eq!(step.local(&array)?.iter().sum::<u32>(), index as u32 + 1);
            Ok(())
        })
    });
}
