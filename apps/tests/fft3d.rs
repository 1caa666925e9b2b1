//! `ftrma fft3d` as real, undisturbed jobs.

mod harness;

use harness::ftrma;

fn verifies_on_any_rank_count(class: &str) {
    let run =
        |ranks| ftrma(&format!("fft3d --class {class} -n {ranks} --protocol none")).verified();
    let alone = run(1);
    for ranks in [2, 3, 4, 7] {
        assert_eq!(run(ranks).digest(), alone.digest(), "class {class} on {ranks} ranks");
    }
}

#[test]
fn class_s_verifies_on_any_rank_count() {
    verifies_on_any_rank_count("S");
}

#[test]
fn class_w_verifies_on_any_rank_count() {
    verifies_on_any_rank_count("W");
}

#[test]
fn class_a_verifies_on_any_rank_count() {
    verifies_on_any_rank_count("A");
}

#[test]
fn without_flags_it_runs_class_s_protected_and_reports_the_nas_rate() {
    let report = ftrma("fft3d").verified().report;
    assert_eq!((&report["app"], &report["protocol"]), (&"fft3d".into(), &"log".into()));
    assert_eq!(report["result"]["checksums"].as_array().unwrap().len(), 6);
    assert_eq!(report["rate"]["unit"], "Mop/s");
    let operations =
        report["rate"]["value"].as_f64().unwrap() * report["seconds"].as_f64().unwrap();
    assert!((operations - 177.17).abs() < 0.01, "{operations}");
}

#[test]
fn an_odd_size_is_not_verified_and_has_one_digest_on_slabs_pencils_and_threads() {
    let run = |flags| ftrma(&format!("fft3d --size 97x50x3 --iterations 4 {flags}")).ok();
    let slab = run("-n 1 --threads 1");
    assert!(slab.report["verified"].is_null());
    assert_eq!(slab.report["result"]["checksums"].as_array().unwrap().len(), 4);
    assert_eq!(run("-n 5 --threads 3").digest(), slab.digest());
}

#[test]
fn sixteen_ranks_on_four_planes_have_the_checksums_of_one() {
    let run = |ranks| ftrma(&format!("fft3d --size 16x16x4 -n {ranks}")).ok();
    let (alone, pencils) = (run(1), run(16));
    assert_eq!(
        (pencils.digest(), &pencils.report["result"]),
        (alone.digest(), &alone.report["result"])
    );
}

#[test]
fn the_report_counts_the_checkpoints_that_the_events_show() {
    // Even shares fill all logs in the same step, and uneven ones do not.
    let jobs = [
        ("32x32x32 -n 2 --log-budget 1MiB", "coordinated"),
        ("32x32x4 -n 3 --log-budget 256KiB", "uncoordinated"),
    ];
    for (job, kind) in jobs {
        let outcome = ftrma(&format!("fft3d --size {job} --iterations 60 --protocol log")).ok();
        let events = outcome.events.iter().filter(|event| event["event"] == "checkpoint");
        let ranks: Vec<_> = events.map(|event| event["ranks"].as_array().map(Vec::len)).collect();
        let counts = &outcome.report["checkpoints"];
        assert!(counts["demand"] != 0 && counts[kind] != 0, "{counts}");
        assert_eq!(counts["coordinated"], ranks.iter().filter(|ranks| ranks.is_none()).count());
        assert_eq!(counts["uncoordinated"], ranks.iter().flatten().sum::<usize>());
    }
}

#[test]
fn bad_flags_are_refused_before_anything_starts() {
    for (flags, words) in [
        ("--class Q", "the classes are"),
        ("--class A --size 8x8x8", "cannot be used with"),
        ("--class A --iterations 3", "cannot be used with"),
        ("--iterations 3", "--size"),
        ("--size 8x8", "NXxNYxNZ"),
        ("--size 8x0x8", "at least 1"),
        ("--size 99999999x99999999x99999999", "at most 2^48 points"),
        ("--size 8x8x8 --iterations 0", "--iterations"),
        ("--protocol abft", "abft"),
        ("-n 0", "--ranks"),
    ] {
        let outcome = ftrma(&format!("fft3d {flags}")).fails(2, words);
        assert!(outcome.events.iter().all(|event| event["event"] != "started"), "{flags}");
    }
}

#[test]
fn a_problem_too_large_for_the_memory_is_refused() {
    // Sixty-four parity holders make class E too large for any one host.
    for flags in ["--class E -n 2 --parity 64", "--size 65536x65536x65536 --protocol none"] {
        ftrma(&format!("fft3d {flags}")).fails(2, "memory");
    }
}
