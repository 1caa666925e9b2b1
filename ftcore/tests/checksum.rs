//! Weighted checksums rebuild every set of lost members, accurately.

use ftcore::checksum::Weights;

fn encode(weights: &Weights, rng: &mut fastrand::Rng) -> Vec<f64> {
    let data: Vec<f64> = (0..weights.data()).map(|_| 2.0 * rng.f64() - 1.0).collect();
    let sum =
        |checksum| data.iter().enumerate().map(|(i, x)| weights.weight(checksum, i) * x).sum();
    data.iter().copied().chain((0..weights.checksums()).map(sum)).collect()
}

/// Rebuilds `lost`, and returns by how much the worst recipe can magnify an error.
fn amplification(weights: &Weights, members: &[f64], lost: &[usize]) -> f64 {
    let recipes = weights.rebuild(lost).unwrap_or_else(|| panic!("{lost:?} is not rebuilt"));
    assert_eq!(recipes.iter().map(|recipe| recipe.member).collect::<Vec<_>>(), lost);
    let mut worst = 0.0_f64;
    for recipe in recipes {
        assert!(recipe.terms.iter().all(|(from, _)| !lost.contains(from)));
        let gain: f64 = recipe.terms.iter().map(|(_, by)| by.abs()).sum();
        let rebuilt: f64 = recipe.terms.iter().map(|&(from, by)| by * members[from]).sum();
        let error = (rebuilt - members[recipe.member]).abs();
        assert!(error <= 32.0 * f64::EPSILON * gain, "{lost:?}: {error:e}");
        worst = worst.max(gain);
    }
    worst
}

#[test]
fn every_loss_is_rebuilt_with_bounded_amplification_and_one_more_is_refused() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (data, limits) in [
        (1, [1.0, 1.2, 1.2, 1.2, 1.2]),
        (4, [4.0, 12.0, 25.0, 30.0, 60.0]),
        (8, [8.0, 40.0, 80.0, 300.0, 1300.0]),
        (12, [12.0, 110.0, 230.0, 1200.0, 7000.0]),
    ] {
        for (checksums, limit) in (1..).zip(limits) {
            let weights = Weights::new(data, checksums);
            let members = encode(&weights, &mut rng);
            let mut worst = 0.0_f64;
            for set in 0..1_u32 << members.len() {
                let lost: Vec<usize> = (0..members.len()).filter(|i| set >> i & 1 == 1).collect();
                if lost.len() <= checksums {
                    worst = worst.max(amplification(&weights, &members, &lost));
                } else if lost.len() == checksums + 1 {
                    assert_eq!(weights.rebuild(&lost), None);
                }
            }
            assert!(worst <= limit, "{data} + {checksums} members: {worst:e}");
        }
    }
}

#[test]
fn a_large_code_rebuilds_random_losses() {
    let mut rng = fastrand::Rng::with_seed(2);
    let weights = Weights::new(200, 5);
    let members = encode(&weights, &mut rng);
    for _ in 0..500 {
        let lost = rng.choose_multiple(0..members.len(), 5);
        assert!(amplification(&weights, &members, &lost) < 1e8);
    }
}

#[test]
fn the_first_checksum_is_the_plain_sum_and_serves_a_single_loss() {
    let weights = Weights::new(3, 4);
    assert!((0..3).all(|member| weights.weight(0, member) == 1.0));
    assert_eq!(weights.rebuild(&[1]).unwrap()[0].terms, [(0, -1.0), (2, -1.0), (3, 1.0)]);
    assert_eq!(weights, Weights::new(3, 4));
}

#[test]
fn a_code_without_checksums_rebuilds_nothing() {
    assert_eq!(Weights::new(2, 0).rebuild(&[]), Some(vec![]));
    assert_eq!(Weights::new(2, 0).rebuild(&[1]), None);
}
