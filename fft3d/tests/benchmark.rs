//! The benchmark as a simulated job.

use fft3d::{Class, Problem};
use ftcore::sim::Sim;
use ftcore::{Interval, Options, Protocol, Report, Rung, Status};

fn options(ranks: usize, protocol: Protocol) -> Options {
    let mut options = Options::new(ranks);
    options.protocol = protocol;
    options.interval = Interval::Steps(2);
    options
}

fn run(sim: Sim, problem: Problem) -> Report {
    let report = sim.run(|job| fft3d::run(job, problem));
    assert_eq!(report.status, Status::Done, "{problem:?}: {:?}", report.error);
    assert!(report.digest.is_some());
    report
}

fn unprotected(ranks: usize, problem: Problem) -> Report {
    run(Sim::new(options(ranks, Protocol::None)), problem)
}

fn sized(size: &str, iterations: u32) -> Problem {
    Problem::new(size.parse().unwrap(), iterations)
}

fn assert_same_answer(found: &Report, expected: &Report, case: &str) {
    assert_eq!((&found.digest, &found.result), (&expected.digest, &expected.result), "{case}");
}

#[test]
fn classes_verify_with_the_same_bits_on_any_rank_count() {
    for (class, rank_counts) in [(Class::S, &[2, 3, 4, 7][..]), (Class::W, &[2, 3, 4, 7, 37])] {
        let alone = unprotected(1, class.problem());
        assert_eq!(alone.verified, Some(true));
        for &ranks in rank_counts {
            let report = unprotected(ranks, class.problem());
            assert_eq!(report.verified, Some(true), "{class} on {ranks}");
            assert_same_answer(&report, &alone, &format!("{class} on {ranks}"));
        }
    }
}

#[test]
fn threads_change_nothing_in_the_answer() {
    for (size, ranks) in [("96x64x100", 1), ("70x33x19", 2), ("70x33x5", 2), ("70x33x2", 5)] {
        let [one, more @ ..] = [1, 2, 5].map(|threads| {
            let mut options = options(ranks, Protocol::None);
            options.threads = Some(threads);
            run(Sim::new(options), sized(size, 2))
        });
        more.iter().for_each(|report| assert_same_answer(report, &one, size));
    }
}

#[test]
fn a_plane_too_large_for_one_round_is_turned_in_several() {
    let problem = sized("1030x1024x1", 1);
    assert_same_answer(&unprotected(3, problem), &unprotected(1, problem), "pencils");
}

#[test]
fn the_check_refuses_a_slight_error_a_nan_and_a_missing_checksum() {
    let report = unprotected(1, Class::S.problem());
    let right: Vec<[f64; 2]> = serde_json::from_value(report.result["checksums"].clone()).unwrap();
    assert_eq!(Class::S.check(&right), Ok(()));
    assert!(Class::S.check(&right[..5]).is_err());
    for factor in [1.0 + 3e-12, f64::NAN] {
        let mut wrong = right.clone();
        wrong[3][1] *= factor;
        assert!(Class::S.check(&wrong).unwrap_err().starts_with("checksum 4 is"));
    }
}

#[test]
fn other_problems_are_not_verified_and_digest_their_last_field() {
    let [short, long] = [2, 3].map(|iterations| unprotected(2, sized("64x64x64", iterations)));
    assert_eq!((short.verified, long.verified), (None, None));
    assert_eq!(long.result["checksums"].as_array().unwrap().len(), 3);
    assert_ne!(short.digest, long.digest);
}

#[test]
fn no_iterations_is_bad_input() {
    let report = Sim::new(options(2, Protocol::None)).run(|job| fft3d::run(job, sized("4x4x4", 0)));
    assert_eq!(report.status, Status::BadInput);
}

#[test]
fn a_kill_changes_nothing_in_the_answer() {
    let clean = unprotected(4, Class::S.problem());
    for (protocol, rung) in
        [(Protocol::Checkpoint, Rung::Rollback), (Protocol::LogPuts, Rung::Local)]
    {
        for kill in ["2@3", "0@5"] {
            let mut options = options(4, protocol);
            options.kills = vec![kill.parse().unwrap()];
            let report = run(Sim::new(options), Class::S.problem());
            assert_same_answer(&report, &clean, &format!("{protocol:?} {kill}"));
            assert_eq!(report.recoveries.iter().map(|r| r.kind).collect::<Vec<_>>(), [rung]);
        }
    }
}

#[test]
fn kills_at_random_moments_on_slabs_and_pencils() {
    for problem in [sized("20x9x11", 5), sized("20x9x2", 5)] {
        let clean = unprotected(1, problem);
        for protocol in [Protocol::Checkpoint, Protocol::Log] {
            let mut recoveries = 0;
            for seed in 0..12 {
                let report =
                    run(Sim::new(options(5, protocol)).seed(seed).random_kills(1), problem);
                assert_same_answer(
                    &report,
                    &clean,
                    &format!("{problem:?} {protocol:?} seed {seed}"),
                );
                recoveries += report.recoveries.len();
            }
            assert!(recoveries > 0);
        }
    }
}
