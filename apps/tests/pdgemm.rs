//! `ftrma pdgemm` in real jobs, with real kills.

mod harness;

use std::fs;
use std::path::Path;

use harness::{Running, ftrma};

/// Writes an array file, and returns its path for a command line.
fn matrix(at: &Path, name: &str, [m, n]: [usize; 2], value: fn(usize, usize) -> f64) -> String {
    let path = at.join(name);
    let mut writer = mtx::Writer::create(&path, m, n).unwrap();
    writer.write(&(0..m * n).map(|index| value(index % m, index / m)).collect::<Vec<_>>()).unwrap();
    writer.finish().unwrap();
    path.display().to_string()
}

fn left(i: usize, k: usize) -> f64 {
    ((i * 7 + k * k) % 11) as f64 - 5.0
}

fn right(k: usize, j: usize) -> f64 {
    ((k * 3 + j * j * j) % 13) as f64 - 6.0
}

#[test]
fn a_killed_rank_is_rebuilt_from_checksums() {
    let outcome = ftrma("pdgemm --size 2048 -n 4 --kill 1@3").verified();
    assert_eq!(outcome.kinds(), ["abft"]);
    assert_eq!(outcome.report["steps_repeated"][0], 0);
    let result = &outcome.report["result"];
    assert_eq!(result["corrected"], 0);
    for part in ["encode", "multiply", "verify"] {
        assert!(result["processor_seconds"][part].as_f64().unwrap() > 0.0, "{result}");
    }
}

#[test]
fn lost_checksum_ranks_are_rebuilt_and_serve_the_next_loss() {
    let job = "pdgemm --size 300x200x250 -n 4 --beta -2 --spares 3";
    let outcome = ftrma(&format!("{job} --kill 6@1 --kill 4@5 --kill 0@9")).verified();
    assert_eq!(outcome.kinds(), ["abft"; 3]);
}

#[test]
fn two_checksums_rebuild_two_ranks_of_one_line() {
    let outcome = ftrma("pdgemm --size 257 -n 4 --parity 2 --kill 0,2@3").verified();
    assert_eq!(outcome.kinds(), ["abft"]);
}

#[test]
fn checksum_columns_rebuild_a_loss_and_correct_a_flip_on_two_more_ranks() {
    let job = "pdgemm --size 300x200x250 -n 6 --grid 2x3 --checksums columns";
    let outcome = ftrma(&format!("{job} --kill 4@5 --corrupt 1@3")).verified();
    assert_eq!((outcome.kinds(), &outcome.report["processes"]), (vec!["abft"], &8.into()));
    assert_eq!(outcome.report["result"]["corrected"], 1);
}

#[test]
fn two_jobs_with_one_output_leave_the_whole_result_of_one() {
    let directory = tempfile::tempdir().unwrap();
    let at = directory.path();
    let (a, b) = (matrix(at, "a", [500, 1], |_, _| 1.0), matrix(at, "b", [1, 500], |_, _| 1.0));
    let job = format!("pdgemm --a {a} --b {b} --out {}/out -n 1 --protocol none", at.display());
    for running in [2, 3].map(|alpha| Running::start(&format!("{job} --alpha {alpha}"))) {
        running.finish().verified();
    }
    let values: Vec<_> =
        mtx::Reader::open(at.join("out")).unwrap().map(|e| e.unwrap().value).collect();
    assert!(values == [2.0; 250_000] || values == [3.0; 250_000]);
    assert_eq!(at.read_dir().unwrap().count(), 3);
}

#[test]
fn empty_factors_leave_beta_times_c() {
    let directory = tempfile::tempdir().unwrap();
    let at = directory.path();
    let (a, b) = (matrix(at, "a", [3, 0], left), matrix(at, "b", [0, 2], right));
    let (c, out) = (matrix(at, "c", [3, 2], left), at.join("out"));
    ftrma(&format!("pdgemm --a {a} --b {b} --c {c} --beta 2 --out {}", out.display())).verified();
    let found = mtx::Reader::open(out).unwrap().map(|entry| entry.unwrap().value);
    assert!(found.eq((0..6).map(|index| 2.0 * left(index % 3, index / 3))));
}

#[test]
fn corruption_is_corrected_with_checksums_and_reported_without() {
    let job = "pdgemm --size 200 -n 4 --corrupt 2@3";
    assert_eq!(ftrma(job).verified().report["result"]["corrected"], 1);
    ftrma(&format!("{job} --protocol log")).fails(1, "residual");
}

#[test]
fn the_general_protocols_recover_the_same_digest() {
    let job = "pdgemm --size 200x150x180 -n 4 --beta 0.5";
    let clean = ftrma(&format!("{job} --protocol none")).verified();
    ftrma(job).verified().recovered(&clean, &[]);
    for (protocol, kind) in [("checkpoint", "rollback"), ("log", "local"), ("ml", "local")] {
        let flags = format!("--protocol {protocol} --interval 2 --kill 1@3");
        ftrma(&format!("{job} {flags}")).verified().recovered(&clean, &[kind]);
    }
}

#[test]
fn files_give_the_serial_product_on_a_grid_with_idle_ranks() {
    let directory = tempfile::tempdir().unwrap();
    let at = directory.path();
    let (a, b) = (matrix(at, "a", [23, 31], left), matrix(at, "b.gz", [31, 9], right));
    let (c, out) = (matrix(at, "c", [23, 9], |i, j| (i * j) as f64), at.join("out.mtx"));
    let files = format!("--a {a} --b {b} --c {c} --out {}", out.display());
    let flags = "--alpha -2 --beta 0.5 -n 6 --grid 2x3 --block 5 --kill 4@2";
    assert_eq!(ftrma(&format!("pdgemm {files} {flags}")).verified().kinds(), ["abft"]);

    let entries: Vec<_> = mtx::Reader::open(out).unwrap().map(Result::unwrap).collect();
    assert_eq!(entries.len(), 23 * 9);
    for mtx::Entry { row, col, value } in entries {
        let product: f64 = (0..31).map(|k| left(row, k) * right(k, col)).sum();
        assert_eq!(value, -2.0 * product + 0.5 * (row * col) as f64, "at {row}, {col}");
    }
}

#[test]
fn a_rank_is_rebuilt_after_its_input_is_gone() {
    let directory = tempfile::tempdir().unwrap();
    let at = directory.path();
    let (a, b) = (matrix(at, "a", [8, 20_000], left), matrix(at, "b", [20_000, 8], right));
    let job = format!("pdgemm --a {a} --b {b} -n 2");
    let clean = ftrma(&format!("{job} --protocol none")).verified();

    // Thousands of panels lie between the two kills.
    let running = Running::start(&format!("{job} --block 4 --spares 2 --kill 1@2 --kill 0@4999"));
    running.await_event("failure", 1);
    directory.close().unwrap();
    running.finish().verified().recovered(&clean, &["abft", "abft"]);
}

#[test]
fn a_zero_beta_ignores_a_c_full_of_nan() {
    let directory = tempfile::tempdir().unwrap();
    let c = directory.path().join("c.mtx");
    fs::write(&c, format!("%%MatrixMarket matrix array real general\n3 3\n{}", "NaN\n".repeat(9)))
        .unwrap();
    let job = format!("pdgemm --size 3 -n 1 --c {}", c.display());
    ftrma(&format!("{job} --beta 0")).verified();
    ftrma(&job).fails(2, "c.mtx, line 3");
}

#[test]
fn bad_flags_and_files_are_refused_with_their_cause() {
    let directory = tempfile::tempdir().unwrap();
    let at = directory.path();
    let a = matrix(at, "a.mtx", [2, 3], left);
    let b = matrix(at, "b.mtx", [3, 2], right);
    let file = |name: &str, body: &str| {
        let banner = "%%MatrixMarket matrix coordinate real general";
        fs::write(at.join(name), format!("{banner}\n{body}\n")).unwrap();
        at.join(name).display().to_string()
    };
    let huge = file("huge.mtx", "90000000 90000000 1\n1 1 1");
    let outside = file("outside.mtx", "3 2 1\n4 1 1.0");
    let twice = file("twice.mtx", "3 2 2\n1 1 1e308\n1 1 1e308");
    for (flags, cause) in [
        ("--size 4x4".into(), "MxNxK"),
        ("--size 9999999999999".into(), "memory"),
        ("--grid 2x3 -n 4".into(), "a 2x3 grid has 6 ranks"),
        ("--block 0".into(), "at least 1"),
        ("--alpha nan".into(), "finite"),
        (format!("--a {a}"), "--b"),
        (format!("--a {a} --b {a}"), "a.mtx, line 2: B is 2 x 3, but the product needs 3 x 3"),
        (format!("--a {a} --b {b} --beta 1"), "--c"),
        (format!("--a {a} --b {b} --out {b}"), "b.mtx: cannot be written: it is also an input"),
        (format!("--a {a} --b {b} --out {a}/c.mtx"), "c.mtx"),
        (format!("--a {a} --b {}", at.display()), "not a regular file"),
        (format!("--a {huge} --b {huge}"), "huge.mtx, line 2"),
        (format!("--a {a} --b {outside} -n 1"), "outside.mtx, line 3"),
        (format!("--a {a} --b {twice} -n 1"), "twice.mtx, line 4"),
    ] {
        ftrma(&format!("pdgemm {flags}")).fails(2, cause);
    }
}
