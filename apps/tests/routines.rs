//! The four kernels as routines within one program's steps, in real jobs with real kills.

// The example's own `main` is not called.
#![allow(dead_code)]

#[path = "../../examples/advection/src/main.rs"]
mod advection;
mod harness;

use fft3d::{Complex64, Fft, Size};
use ftcore::{Job, Result, Step};
use harness::{be_program, die_once, job_file, own};
use pdgemm::{Gemm, Grid};

#[test]
fn the_example_matches_numpy_and_recovers_locally_within_its_solve() {
    be_program(advection::advect);
    let clean = own("-n 3 --protocol none").ok();
    // As examples/advection/reference.py prints them.
    let numpy = [
        ("mass", 12730.141036972316),
        ("energy", 326748.3085426495),
        ("probe", 2.2622984257275807),
    ];
    for (name, expected) in numpy {
        let found = clean.report["result"][name].as_f64().unwrap();
        assert!((found / expected - 1.0).abs() < 1e-9, "{name} is {found}");
    }
    // A kill comes halfway through a step's waits. The FFTs make four, and the solve dozens.
    own("-n 3 --interval 5 --kill 1@12").ok().recovered(&clean, &["local"]);
}

/// Each step multiplies matrices, solves with an operator that is made of two FFTs, and keeps the
/// result in two tables. In step 3, rank 1 may die between the operator's FFTs.
fn all_four(job: &mut Job, dies: bool) -> Result<()> {
    let gemm = Gemm::new(job, "gemm", "12".parse().unwrap(), Grid::squarest(job.ranks()), 2)?;
    let mut there = Fft::new(job, "there", Size::new(12, 6, 2).unwrap())?;
    let mut back = Fft::new(job, "back", Size::new(12, 6, 2).unwrap())?;
    let solver = pcg::MatrixFree::new(job, "solver")?;
    let mut even = dht::Table::new(job, "even", dht::Config::new(100))?;
    let mut odd = dht::Table::new(job, "odd", dht::Config::new(100))?;
    let me = job.rank().index() as u64;
    let a: Vec<_> = (0..36).map(|i| ((i * i + me) as f64).sin()).collect();
    let u = job.array_from("u", &a)?;
    let modes = there.spectrum();
    let mut spectrum = ftcore::ndarray::Array3::<Complex64>::zeros(modes.shape());

    job.steps(6, |step| {
        let mut b = vec![0.0; 36];
        gemm.multiply(step, 1.0, &a, &u, 0.0, &mut b)?;
        let apply = |step: &mut Step, v: &[f64], y: &mut [f64]| {
            let mut field: Vec<_> = v.iter().map(Complex64::from).collect();
            there.forward(step, &field, &mut spectrum)?;
            if dies && (me, step.index()) == (1, 3) {
                die_once("within");
            }
            for (at, value) in spectrum.indexed_iter_mut() {
                *value *= 2.0 + modes.position(at)[2].abs_diff(6) as f64;
            }
            back.inverse(step, &spectrum, &mut field)?;
            y.iter_mut().zip(field).for_each(|(y, value)| *y = value.re);
            Ok(())
        };
        solver.solve(step, apply, &vec![5.0; 36], &b, &u, pcg::Stop::at(1e-12))?;

        let (key, bits) = (4 * step.index() + me, step.local(&u)?[0].to_bits());
        [&mut even, &mut odd][step.index() as usize % 2].insert(step, &[(key, bits)])?;
        step.gsync()?;
        for table in [&mut even, &mut odd] {
            let found = table.lookup(step, &(0..24).collect::<Vec<_>>())?;
            step.digest(key, &found.into_iter().flatten().collect::<Vec<_>>());
        }
        Ok(())
    })
}

#[test]
fn all_four_work_side_by_side_and_survive_a_kill_inside_a_nested_call() {
    be_program(|job| all_four(job, job.protocol() != ftcore::Protocol::None));
    let clean = own("-n 4 --protocol none").ok();
    own("-n 4 --interval 2").ok().recovered(&clean, &["local"]);
    own("-n 4 --interval 2 --protocol checkpoint").ok().recovered(&clean, &["rollback"]);
    let on_windows = own("-n 4 --protocol none --engine windows").ok();
    assert_eq!(on_windows.digest(), clean.digest());
}

#[test]
fn a_writer_that_is_killed_leaves_no_file() {
    be_program(|job| {
        job.steps(1, |step| {
            if step.rank().index() == 0 {
                let directory = job_file("out");
                std::fs::create_dir_all(&directory)?;
                let mut file = mtx::NewFile::create(directory.join("x")).unwrap();
                file.write(b"whole").unwrap();
                die_once("writing");
                file.finish().unwrap();
                step.verify(directory.read_dir()?.count() == 1, "a temporary file is left");
            }
            Ok(())
        })
    });
    assert_eq!(own("-n 2").verified().kinds().len(), 1);
}
