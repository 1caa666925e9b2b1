//! Times `fft3d::Fft` on a caller's arrays: `ftrma run --json -- fft_round_trip NXxNYxNZ`.
//!
//! The result's `seconds` is the mean of a forward and an inverse transform in the median round trip.

use std::time::Instant;

use fft3d::{Complex64, Fft};
use ftcore::ndarray::Array3;
use ftcore::{Error, Group};

const ROUND_TRIPS: usize = 5;

fn main() -> std::process::ExitCode {
    ftcore::main(|job| {
        let size = std::env::args().nth(1).unwrap_or_default().parse().map_err(Error::input)?;
        let mut fft = Fft::new(job, "fft", size)?;
        let value = |(z, y, x)| Complex64::new(((z + 7 * y + 13 * x) % 101) as f64, 1.0);
        let mut field = Array3::from_shape_fn(fft.field().shape(), value);
        let mut spectrum = Array3::zeros(fft.spectrum().shape());
        job.steps(1, |step| {
            let mut times = [0.0; ROUND_TRIPS];
            for time in &mut times {
                let start = Instant::now();
                fft.forward(step, &field, &mut spectrum)?;
                fft.inverse(step, &spectrum, &mut field)?;
                step.barrier(&Group::all())?;
                *time = start.elapsed().as_secs_f64() / 2.0;
            }
            times.sort_by(f64::total_cmp);
            let is_back =
                field.indexed_iter().all(|(at, found)| (found - value(at)).l1_norm() < 1e-9);
            step.verify(is_back, "the round trips changed the field");
            if step.rank().index() == 0 {
                step.result("seconds", times[ROUND_TRIPS / 2]);
            }
            Ok(())
        })
    })
}
