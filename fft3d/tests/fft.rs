//! The routine on the caller's arrays, against the definition of the DFT.

use std::cell::RefCell;
use std::f64::consts::TAU;

use fft3d::{Complex64, Fft, Size};
use ftcore::ndarray::{Array3, ShapeBuilder};
use ftcore::sim::Sim;
use ftcore::{Options, Status};

fn value([z, y, x]: [usize; 3]) -> Complex64 {
    let at = (x + 131 * y + 17_161 * z) as f64;
    Complex64::new((0.7 * at).sin(), (1.3 * at * at).cos())
}

/// NumPy's `fftn`, by the definition along each axis.
fn dft(mut grid: Array3<Complex64>) -> Array3<Complex64> {
    for axis in 0..3 {
        let len = grid.shape()[axis];
        let roots: Vec<_> =
            (0..len).map(|j| Complex64::cis(-TAU * j as f64 / len as f64)).collect();
        grid = Array3::from_shape_fn(grid.dim(), |(z, y, x)| {
            let (k, mut at) = ([z, y, x][axis], [z, y, x]);
            let term = |j| {
                at[axis] = j;
                grid[at] * roots[j * k % len]
            };
            (0..len).map(term).sum()
        });
    }
    grid
}

/// Returns how many elements of the field and of the spectrum each rank holds.
fn check(size: &str, ranks: usize) -> Vec<[usize; 2]> {
    let size: Size = size.parse().unwrap();
    let shape = [size.nz(), size.ny(), size.nx()];
    let expected = dft(Array3::from_shape_fn(shape, |(z, y, x)| value([z, y, x])));
    let (holders, held) = (RefCell::new(Array3::<u8>::zeros(shape)), RefCell::new(Vec::new()));
    let report = Sim::new(Options::new(ranks)).run(|job| {
        let mut fft = Fft::new(job, "fft", size)?;
        let (part, modes) = (fft.field(), fft.spectrum());
        let given = Array3::from_shape_fn(part.shape(), |at| value(part.position(at)));
        let field = job.ndarray("field", &given)?;
        held.borrow_mut().push([given.len(), modes.shape().iter().product()]);
        job.steps(2, |step| {
            let mut spectrum = Array3::zeros(modes.shape().set_f(step.index() == 1));
            fft.forward(step, &field, &mut spectrum)?;
            for (at, found) in spectrum.indexed_iter() {
                assert!((found - expected[modes.position(at)]).norm() < 1e-9, "spectrum at {at:?}");
                holders.borrow_mut()[modes.position(at)] += 1;
            }
            step.view_mut(&field)?.fill(Complex64::ZERO);
            fft.inverse(step, &spectrum, &field)?;
            assert!(step.view(&field)?.iter().zip(&given).all(|(a, b)| (a - b).norm() < 1e-12));
            Ok(())
        })
    });
    assert_eq!(report.status, Status::Done, "{size} on {ranks}: {:?}", report.error);
    assert!(holders.borrow().iter().all(|&count| count == 2), "{size} on {ranks}");
    held.into_inner()
}

#[test]
fn any_grid_on_any_ranks_has_the_signs_and_scales_of_numpy() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..40 {
        let [x, y, z] = [40, 12, 9].map(|most| random.usize(1..most));
        check(&format!("{x}x{y}x{z}"), random.usize(1..12));
    }
}

#[test]
fn unequal_teams_take_the_rounds_of_their_fullest_rank() {
    check("16x257x128", 3);
    check("136x64x61", 2);
}

#[test]
fn neither_ranks_nor_threads_nor_strides_change_a_bit() {
    let digest = |size: &str, (ranks, threads, is_transposed)| {
        let mut options = Options::new(ranks);
        options.threads = Some(threads);
        let report = Sim::new(options).run(|job| {
            let mut fft = Fft::new(job, "fft", size.parse().unwrap())?;
            let (part, modes) = (fft.field(), fft.spectrum());
            let shape = part.shape().set_f(is_transposed);
            let mut field = Array3::from_shape_fn(shape, |at| value(part.position(at)));
            let mut spectrum = Array3::zeros(modes.shape().set_f(is_transposed));
            job.steps(1, |step| {
                fft.forward(step, &field, &mut spectrum)?;
                fft.inverse(step, &spectrum, &mut field)?;
                for (at, found) in field.indexed_iter() {
                    let [z, y, x] = part.position(at);
                    assert!((found - value([z, y, x])).norm() < 1e-12);
                    step.digest((z << 40 | y << 20 | x) as u64, &[*found]);
                }
                Ok(())
            })
        });
        report.digest.unwrap()
    };
    // The planes are large enough for threads, and have several tiles.
    for size in ["256x64x3", "283x61x2"] {
        let alone = digest(size, (1, 1, false));
        for other in [(1, 3, true), (2, 2, false), (5, 2, true)] {
            assert_eq!(digest(size, other), alone, "{size}, {other:?}");
        }
    }
}

#[test]
fn sixteen_ranks_share_four_planes_equally() {
    assert_eq!(check("16x16x4", 16), [[64, 64]; 16]);
}

#[test]
fn an_array_of_another_shape_is_refused() {
    let report = Sim::new(Options::new(1)).run(|job| {
        let mut fft = Fft::new(job, "fft", Size::new(4, 3, 2).unwrap())?;
        let mut spectrum = vec![Complex64::ZERO; 24];
        job.steps(1, |step| fft.forward(step, &Array3::zeros([4, 3, 2]), &mut spectrum))
    });
    assert!(report.error.unwrap().contains("[4, 3, 2], but this rank needs [2, 3, 4]"));
}
