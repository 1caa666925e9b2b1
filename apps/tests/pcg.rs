//! `ftrma pcg` in real jobs.

mod harness;

use std::fs;
use std::path::Path;

use harness::{Outcome, ftrma};

fn number(outcome: &Outcome, name: &str) -> f64 {
    outcome.report["result"][name].as_f64().unwrap()
}

fn vector(path: &Path) -> Vec<f64> {
    mtx::Reader::open(path).unwrap().map(|entry| entry.unwrap().value).collect()
}

#[test]
fn five_of_six_ranks_are_rebuilt_from_checksums() {
    let directory = tempfile::tempdir().unwrap();
    let out = directory.path().join("x.mtx");
    let faults = "--parity 5 --spares 5 --interval 10 --kill 0,1,2,3,4@25";
    let outcome =
        ftrma(&format!("pcg --poisson 40 -n 6 {faults} --out {}", out.display())).verified();
    assert_eq!(outcome.kinds(), ["abft"]);
    assert_eq!(outcome.report["recoveries"][0]["from_step"], 20);
    assert!(number(&outcome, "residual") <= 1e-8 && number(&outcome, "corrected") == 0.0);
    let x = vector(&out);
    assert!(x.len() == 64_000 && x.iter().all(|x| (x - 1.0).abs() < 1e-6));
}

#[test]
fn exact_recoveries_give_the_undisturbed_digest() {
    let job = |flags: &str| {
        ftrma(&format!("pcg --poisson 14 -n 3 --preconditioner cholesky --interval 5 {flags}"))
    };
    let clean = job("--protocol none").verified();
    job("--protocol checkpoint --kill 1@7").recovered(&clean, &["rollback"]);
    job("--protocol log --kill 0@7").recovered(&clean, &["local"]);
    job("--protocol ml --kill 2@7").recovered(&clean, &["local"]);
    // The checksum rank is lost, and the snapshots stay as they are.
    job("--kill 3@7").recovered(&clean, &["abft"]);
    assert_eq!(number(&job("--corrupt 1@7").recovered(&clean, &[]), "corrected"), 1.0);
}

#[test]
fn a_replay_on_the_other_ranks_cores_changes_no_bit() {
    // A rank has enough rows to share them among threads.
    let job = |flags: &str| ftrma(&format!("pcg --poisson 42 -n 2 --threads 1 {flags}"));
    let clean = job("--protocol none").verified();
    job("--protocol log --kill 1@60").recovered(&clean, &["local"]);
}

#[test]
fn files_go_in_and_come_out_also_when_it_stops_early() {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name);
    let [a, b, x, history] =
        ["a", "b", "x", "history"].map(|name| path(name).display().to_string());
    fs::write(&a, "%%MatrixMarket matrix array real symmetric\n3 3\n4\n-1\n0\n4\n2\n5\n").unwrap();
    fs::write(&b, "%%MatrixMarket matrix array real general\n3 1\n2\n13\n19\n").unwrap();
    let job = |flags: &str| {
        ftrma(&format!("pcg --matrix {a} --rhs {b} --out {x} --history {history} {flags}"))
    };

    let stopped = job("--max-iterations 1").fails(1, "iteration limit");
    assert_eq!(stopped.report["result"]["converged"], false);
    assert_eq!(fs::read_to_string(&history).unwrap().lines().count(), 3);
    ftrma(&format!("pcg --matrix {a} --out {a}")).fails(2, "also an input");
    fs::rename(&x, format!("{x}0")).unwrap();
    job(&format!("--x0 {x}0 --tol 1e-13")).verified();
    assert!(!fs::read_to_string(&history).unwrap().contains("\n0,1e0"));
    assert!(
        vector(&path("x")).iter().zip([1.0, 2.0, 3.0]).all(|(x, right)| (x - right).abs() < 1e-12)
    );

    fs::write(&a, "%%MatrixMarket matrix coordinate real general\n3 3 1\n\n2 1 5\n").unwrap();
    job("").fails(2, "line 4: the matrix is not symmetric");
    fs::write(&a, "%%MatrixMarket matrix coordinate real general\n999999999999 999999999999 0\n")
        .unwrap();
    job("").fails(2, "line 2: the header claims");
}

#[test]
fn a_finished_solve_does_not_answer_for_another_tolerance() {
    let directory = tempfile::tempdir().unwrap();
    let job = format!("pcg --poisson 8 --resume --checkpoint-dir {}", directory.path().display());
    ftrma(&format!("{job} --tol 1e-2")).verified();
    ftrma(&format!("{job} --tol 1e-10")).fails(2, "tol=1e-2");
}

#[test]
fn an_archive_gives_its_matrix_and_its_right_hand_side() {
    let directory = tempfile::tempdir().unwrap();
    let at = directory.path();
    fs::create_dir(at.join("k")).unwrap();
    let banner = "%%MatrixMarket matrix array real general";
    fs::write(at.join("k/k.mtx"), format!("{banner}\n2 2\n4\n0\n0\n8\n")).unwrap();
    fs::write(at.join("k/k_b.mtx"), format!("{banner}\n2 1\n12\n16\n")).unwrap();
    let mut tar = std::process::Command::new("tar");
    assert!(tar.args(["czf", "k.tar.gz", "k"]).current_dir(at).status().unwrap().success());
    let files = format!("--matrix {0}/k.tar.gz --rhs {0}/k.tar.gz --out {0}/x", at.display());
    let outcome = ftrma(&format!("pcg {files} --tol 0")).verified();
    assert_eq!((vector(&at.join("x")), number(&outcome, "iterations")), (vec![3.0, 2.0], 1.0));
    assert_eq!(outcome.report["result"]["tolerance_met"], true);
}

#[test]
fn bad_flags_are_refused() {
    ftrma("pcg").fails(2, "--poisson");
    ftrma("pcg --poisson 0").fails(2, "edge");
    ftrma("pcg --poisson 100000").fails(2, "memory");
    ftrma("pcg --poisson 4 --tol -1e-3").fails(2, "tolerance");
    ftrma("pcg --poisson 4 --parity 6").fails(2, "1 to 5");
}

#[test]
#[ignore = "needs the reference data"]
fn reference_data_converges_as_scipy_does_and_through_a_kill() {
    let directory =
        Path::new(&std::env::var_os("FTRMA_DATA").expect("FTRMA_DATA")).join("matrices");
    let expected = fs::read_to_string(directory.join("expected.csv")).unwrap();
    assert!(expected.lines().count() > 1);
    for row in expected.lines().skip(1) {
        let fields: Vec<&str> = row.split(',').collect();
        let [nonzeros, iterations, residual] =
            [2, 3, 4].map(|at| fields[at].parse::<f64>().unwrap());
        let job = |flags: &str| {
            let outcome =
                ftrma(&format!("pcg --matrix {} {flags}", directory.join(fields[0]).display()))
                    .verified();
            println!("{} {flags}: {}", fields[0], outcome.report["result"]);
            assert_eq!(
                (number(&outcome, "nonzeros"), number(&outcome, "corrected")),
                (nonzeros, 0.0)
            );
            assert_eq!(
                outcome.stderr.contains("rounding keeps"),
                number(&outcome, "residual") > 1e-8
            );
            assert!(number(&outcome, "residual") < 100.0 * residual);
            outcome
        };
        for ranks in [1, 3, 4] {
            let found = number(&job(&format!("-n {ranks}")), "iterations");
            assert!(
                (found - iterations).abs() <= (0.03 * iterations).max(2.0),
                "{row} on {ranks}: {found}"
            );
        }
        let kill = format!("-n 4 --interval 5 --kill 1@{}", iterations as u64 * 3 / 4);
        assert_eq!(job(&kill).kinds(), ["abft"]);
    }
}
