//! The distributed transform against the definition of the DFT.

use std::f64::consts::TAU;
use std::sync::Mutex;

use fft3d::{Complex64, Size, Transform};
use ftcore::sim::Sim;
use ftcore::{Options, Phase, Protocol, Status};

/// The definition, one axis at a time: `out(k) = sum over x of in(x) exp(sign 2 pi i k x / n)`.
fn naive_dft(size: Size, sign: f64, mut grid: Vec<Complex64>) -> Vec<Complex64> {
    for (len, stride) in
        [(size.nx(), 1), (size.ny(), size.nx()), (size.nz(), size.nx() * size.ny())]
    {
        let roots: Vec<_> =
            (0..len).map(|j| Complex64::cis(sign * TAU * j as f64 / len as f64)).collect();
        let output = |at: usize| {
            let k = at / stride % len;
            (0..len).map(|x| grid[at - k * stride + x * stride] * roots[k * x % len]).sum()
        };
        grid = (0..grid.len()).map(output).collect();
    }
    grid
}

/// Not even, so that a frequency with the wrong sign shows.
fn factor(frequency: f64) -> f64 {
    1.0 + 0.5 * (frequency + 0.3).sin()
}

fn evolved(size: Size, spectrum: &[Complex64]) -> Vec<Complex64> {
    let along =
        |k: usize, len: usize| factor(k as f64 - if 2 * k < len { 0.0 } else { len as f64 });
    let (nx, ny, nz) = (size.nx(), size.ny(), size.nz());
    let weight = |at: usize| along(at % nx, nx) * along(at / nx % ny, ny) * along(at / nx / ny, nz);
    spectrum.iter().enumerate().map(|(at, value)| value * weight(at)).collect()
}

/// The spectrum of `input`, and the field after two evolutions. What no rank holds is NaN.
fn distributed(size: Size, ranks: usize, input: &[Complex64]) -> [Vec<Complex64>; 2] {
    let [spectrum, field] =
        [(); 2].map(|()| Mutex::new(vec![Complex64::from(f64::NAN); input.len()]));
    let row = |y, z| size.nx() * (y + size.ny() * z);
    let mut options = Options::new(ranks);
    options.protocol = Protocol::None;
    let report = Sim::new(options).run(|job| {
        let mut transform = Transform::new(job, size)?;
        job.phases(2, |step| match step.phase() {
            Phase::Setup => {
                transform.forward(step, |y, z, to| {
                    to.copy_from_slice(&input[row(y, z)..][..size.nx()])
                })?;
                transform.visit_spectrum(step, |[k, l, m], value| {
                    spectrum.lock().unwrap()[row(l, m) + k] = value
                })
            }
            Phase::Step(_) => {
                transform.evolve(step, factor)?;
                transform.visit_field(step, |y, z, from| {
                    field.lock().unwrap()[row(y, z)..][..size.nx()].copy_from_slice(from)
                })
            }
            _ => Ok(()),
        })
    });
    assert_eq!(report.status, Status::Done, "{size} on {ranks} ranks: {:?}", report.error);
    [spectrum, field].map(|grid| grid.into_inner().unwrap())
}

fn check(size: &str, rank_counts: &[usize]) {
    let size: Size = size.parse().unwrap();
    let mut random = fastrand::Rng::with_seed(size.points());
    let input: Vec<_> = (0..size.points())
        .map(|_| Complex64::new(random.f64() - 0.5, random.f64() - 0.5))
        .collect();
    let spectrum = naive_dft(size, 1.0, input.clone());
    let field = naive_dft(size, -1.0, evolved(size, &evolved(size, &spectrum)));
    for &ranks in rank_counts {
        let found = distributed(size, ranks, &input);
        for (name, found, expected) in
            [("spectrum", &found[0], &spectrum), ("field", &found[1], &field)]
        {
            let bound = 1e-12 * expected.iter().map(|value| value.norm()).fold(0.0, f64::max);
            let close = found.iter().zip(expected).all(|(a, b)| (a - b).norm() <= bound);
            assert!(close, "the {name} of {size} on {ranks} ranks");
        }
    }
}

#[test]
fn odd_and_prime_sizes_on_uneven_slabs() {
    for size in ["7x11x13", "9x15x21", "67x5x7", "12x37x10"] {
        check(size, &[1, 2, 3, 4, 7]);
    }
}

#[test]
fn powers_of_two_beside_other_lengths() {
    for size in ["16x32x64", "128x3x16", "5x256x4", "3x2x512", "8x4x2"] {
        check(size, &[1, 3]);
    }
}

#[test]
fn dimensions_of_one_leave_ranks_with_nothing() {
    for size in ["1x1x1", "19x1x1", "1x19x1", "1x1x19", "1x6x5", "17x1x3"] {
        check(size, &[1, 2, 5]);
    }
}

#[test]
fn pencils_with_equal_and_unequal_teams() {
    for size in ["32x16x2", "43x21x3", "50x9x1"] {
        check(size, &[4, 5, 6, 7, 11]);
    }
}

#[test]
fn grids_that_take_several_rounds_and_split_their_puts() {
    check("97x96x101", &[1, 2, 3]);
    check("1x2503x1", &[2]);
}

#[test]
fn random_sizes_on_random_rank_counts() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..40 {
        let size =
            format!("{}x{}x{}", random.usize(1..40), random.usize(1..20), random.usize(1..10));
        check(&size, &[random.usize(1..10)]);
    }
}
