//! Kills and corruption. The oracle is the undisturbed run.

use ftcore::Rung;
use pcg::Preconditioner;

use super::*;

const EDGE: usize = 7;

fn with_faults(mut options: Options, kills: &[&str], corruptions: &[&str]) -> Sim {
    options.kills = kills.iter().map(|kill| kill.parse().unwrap()).collect();
    options.corruptions =
        corruptions.iter().map(|corruption| corruption.parse().unwrap()).collect();
    options.spares = Some(12);
    Sim::new(options)
}

fn recoveries(run: &Run) -> Vec<(Rung, u64)> {
    run.report.recoveries.iter().map(|recovery| (recovery.kind, recovery.from_step)).collect()
}

/// The number of seeds, which `FTRMA_SEEDS` raises for a longer search.
fn seeds(usual: u64) -> u64 {
    std::env::var("FTRMA_SEEDS").map_or(usual, |seeds| seeds.parse().unwrap())
}

#[test]
fn every_set_of_as_many_losses_as_checksums_is_rebuilt() {
    let clean = Run::poisson(unprotected(3), EDGE).converged();
    for set in (1u32..1 << 5).filter(|set| set.count_ones() <= 2) {
        let ranks: Vec<String> =
            (0..5).filter(|rank| set >> rank & 1 == 1).map(|rank| rank.to_string()).collect();
        let sim =
            with_faults(options(3, Protocol::Abft, 2), &[&format!("{}@12", ranks.join(","))], &[]);
        let run = Run::poisson(sim, EDGE).found_ones(1e-7);
        assert_eq!(recoveries(&run), [(Rung::Abft, 10)], "{ranks:?}");
        assert_eq!(
            (run.number("iterations"), run.number("corrected")),
            (clean.number("iterations"), 0.0)
        );
    }
}

#[test]
fn five_of_six_and_one_of_each_group_may_be_lost_at_once() {
    let run =
        Run::poisson(with_faults(options(6, Protocol::Abft, 5), &["0,1,2,3,4@12"], &[]), EDGE);
    assert_eq!(recoveries(&run.found_ones(1e-7)), [(Rung::Abft, 10)]);

    let mut grouped = options(5, Protocol::Abft, 1);
    (grouped.group, grouped.checksum_ranks) =
        (Some(3), pcg::checksum_ranks(5, Some(3), 1).unwrap());
    let run = Run::poisson(with_faults(grouped, &["0,3@12"], &[]), EDGE);
    assert_eq!(recoveries(&run.found_ones(1e-7)), [(Rung::Abft, 10)]);
}

#[test]
fn a_rebuild_keeps_the_small_rows_of_a_badly_scaled_matrix() {
    let files = Files::new();
    let scale = |row: usize| if row < 30 { 1e-12 } else { 1e12 };
    let (path, b) =
        (files.symmetric(60, &chain(60, 2.5, scale)), |row| scale(row) * (row as f64).cos());
    let [clean, killed] = [&[][..], &["0@12"]].map(|kills| {
        let run = Run::new(with_faults(options(2, Protocol::Abft, 1), kills, &[]), || {
            let mut problem = Problem::new(Matrix::File(&path));
            problem.rhs = Some(pcg::Vector::Values(&b));
            problem
        });
        run.converged()
    });
    assert_eq!((recoveries(&killed), killed.number("corrected")), (vec![(Rung::Abft, 10)], 0.0));
    let (clean, killed) = (clean.x(), killed.x());
    assert!((0..60).all(|row| (clean[row] - killed[row]).abs() * scale(row) < 1e-12));
}

#[test]
fn abft_survives_kills_at_any_moment() {
    let files = Files::new();
    let (out, history) = (files.path("x.mtx"), files.path("history.csv"));
    let mut rebuilt = 0;
    for preconditioner in [Preconditioner::Jacobi, Preconditioner::BlockCholesky] {
        let problem = || {
            let mut problem = Problem::new(Matrix::Poisson(5));
            (problem.out, problem.history, problem.preconditioner) =
                (Some(&*out), Some(&*history), preconditioner);
            problem.tolerance = 1e-7;
            problem
        };
        Run::new(unprotected(3), problem).converged();
        let clean = files.history("history.csv");
        for seed in 0..seeds(40) {
            std::fs::remove_file(&out).unwrap();
            let mut options = options(3, Protocol::Abft, 3);
            options.interval = Interval::Steps(1 + seed % 3);
            println!("{preconditioner:?}, seed {seed}");
            let run = Run::new(with_faults(options, &[], &[]).seed(seed).random_kills(3), problem)
                .found_ones(1e-6);
            assert_eq!((files.vector("x.mtx"), run.number("corrected")), (run.x(), 0.0));
            assert!(run.report.steps_repeated.iter().all(|&steps| steps <= 3 * clean.len() as u64));
            let disturbed = files.history("history.csv");
            assert_eq!(disturbed.len(), clean.len());
            assert!(
                disturbed.iter().zip(&clean).all(|(a, b)| (a - b).abs() < 1e-9),
                "{disturbed:?} {clean:?}"
            );
            rebuilt += recoveries(&run)
                .iter()
                .filter(|&&(kind, from)| kind == Rung::Abft && from > 0)
                .count();
        }
    }
    assert!(rebuilt > 40, "only {rebuilt} recoveries used the checksums");
}

#[test]
fn the_other_protocols_give_the_undisturbed_bits() {
    let clean = Run::poisson(unprotected(3), 5).converged().report;
    assert_eq!(
        Run::poisson(Sim::new(options(3, Protocol::Abft, 2)), 5).report.digest,
        clean.digest
    );
    for protocol in
        [Protocol::Checkpoint, Protocol::LogPuts, Protocol::LogGets, Protocol::Log, Protocol::Ml]
    {
        let mut recovered = 0;
        for seed in 0..seeds(8) {
            println!("{protocol:?}, seed {seed}");
            let sim = with_faults(options(3, protocol, 1), &[], &[]).seed(seed).random_kills(1);
            let report = Run::poisson(sim, 5).converged().report;
            assert_eq!((&report.digest, &report.result), (&clean.digest, &clean.result));
            recovered += report.recoveries.len();
        }
        assert!(recovered > 0);
    }
}

#[test]
fn corruption_is_undone_whenever_it_strikes() {
    let clean = Run::poisson(unprotected(3), EDGE).converged();
    let last = clean.number("iterations") as u64 - 1;
    for protocol in [Protocol::Abft, Protocol::None, Protocol::Log] {
        for step in [0, 4, 5, 12, last] {
            let sim = with_faults(options(3, protocol, 1), &[], &[&format!("{}@{step}", step % 3)]);
            let run = Run::poisson(sim.seed(step), EDGE).converged();
            assert_eq!(run.number("corrected"), 1.0, "{protocol:?} at {step}");
            assert_eq!(run.report.digest, clean.report.digest, "{protocol:?} at {step}");
            assert!(run.report.warnings.concat().contains("silent corruption"));
        }
    }
}

#[test]
fn corruption_and_kills_together_leave_the_right_answer() {
    for seed in 0..seeds(20) {
        println!("seed {seed}");
        let sim = with_faults(options(3, Protocol::Abft, 2), &[], &["1@6", "0@13"]);
        Run::poisson(sim.seed(seed).random_kills(2), EDGE).found_ones(1e-7);
    }
}
