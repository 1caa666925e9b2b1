//! Products of the caller's matrices.

use ftcore::sim::Sim;
use ftcore::{Options, Status};
use ndarray::{Array2, ShapeBuilder};
use pdgemm::{Gemm, Grid, Part, Shape};

fn element(seed: usize, row: usize, column: usize) -> f64 {
    ((seed + row * 7 + column * column * seed) % 11) as f64 - 5.0
}

fn fill(part: &Part, seed: usize, column_major: bool) -> Array2<f64> {
    let at = |(i, j): (usize, usize)| element(seed, part.rows[i], part.columns[j]);
    Array2::from_shape_fn(part.shape().set_f(column_major), at)
}

#[test]
fn any_shape_block_grid_and_layout_matches_the_serial_product() {
    let mut rng = fastrand::Rng::with_seed(2);
    for seed in 0..60 {
        let [m, n, k] = [(); 3].map(|()| rng.usize(0..20));
        let grid = Grid { rows: rng.usize(1..4), columns: rng.usize(1..4) };
        let block = rng.choice([1, 2, 3, 7, 40]).unwrap();
        let report = Sim::new(Options::new(grid.ranks())).seed(seed).run(|job| {
            let gemm = Gemm::new(job, "gemm", Shape { m, n, k }, grid, block)?;
            let a = fill(&gemm.a(), 1, seed % 2 == 0);
            let b = job.ndarray("b", &fill(&gemm.b(), 2, false))?;
            let part = gemm.c();
            let mut c = fill(&part, 3, seed % 3 == 0) * f64::NAN;
            job.steps(1, |step| {
                gemm.multiply(step, 2.0, &a, &b, 0.0, &mut c)?;
                gemm.multiply(step, -1.0, &a, &b, 3.0, &mut c)?;
                for ((i, j), &found) in c.indexed_iter() {
                    let term = |k| element(1, part.rows[i], k) * element(2, k, part.columns[j]);
                    assert_eq!(found, 5.0 * (0..k).map(term).sum::<f64>());
                }
                Ok(())
            })
        });
        assert_eq!(report.status, Status::Done, "{m}x{n}x{k} on {grid}: {:?}", report.error);
    }
}

#[test]
fn a_matrix_cannot_be_both_a_factor_and_the_result() {
    let report = Sim::new(Options::new(1)).run(|job| {
        let gemm = Gemm::new(job, "gemm", "2".parse().unwrap(), Grid::squarest(1), 2)?;
        let a = job.array_from("a", &[1.0; 4])?;
        job.steps(1, |step| gemm.multiply(step, 1.0, &a, &a, 0.0, &a))
    });
    assert!(report.error.unwrap().contains("borrowed"));
}
