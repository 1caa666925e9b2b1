//! The exact counts, against counting by hand and against random trials.

use std::collections::HashMap;

use fastrand::Rng;
use reliability::{Hazard, Layout, Machine, catastrophe_rate};

fn is_fatal(layout: &Layout, parity: usize, level: usize, failed: &[usize]) -> bool {
    let size = layout.machine().ranks_in(level);
    let mut lost = HashMap::new();
    failed.iter().flat_map(|element| element * size..(element + 1) * size).any(|rank| {
        let count = lost.entry(layout.group_of(rank)).or_insert(0);
        *count += 1;
        *count > parity
    })
}

fn enumerate(layout: &Layout, parity: usize, level: usize) -> Vec<f64> {
    let elements = layout.machine().count(level);
    let mut counts = vec![(0.0, 0.0); elements + 1];
    for set in 0..1_u32 << elements {
        let failed: Vec<_> = (0..elements).filter(|element| set >> element & 1 == 1).collect();
        counts[failed.len()].0 += f64::from(is_fatal(layout, parity, level, &failed));
        counts[failed.len()].1 += 1.0;
    }
    counts.into_iter().map(|(fatal, all)| fatal / all).collect()
}

#[test]
fn agrees_with_enumeration_on_small_machines() {
    let shapes: [&[usize]; 7] =
        [&[2, 2, 3], &[1, 11], &[3, 7], &[2, 3, 2], &[4, 2, 2, 2], &[2, 5, 2], &[6, 3, 1]];
    let mut checked = 0;
    for machine in shapes.map(|shape| Machine::new(shape).unwrap()) {
        let levels = || 0..machine.levels();
        for (group, parity) in [(2, 1), (3, 1), (4, 1), (4, 2), (5, 2), (6, 3), (8, 2), (9, 4)] {
            for layout in levels().filter_map(|k| Layout::new(&machine, k, group, parity)) {
                let mut sizes = HashMap::new();
                for rank in 0..machine.count(0) {
                    *sizes.entry(layout.group_of(rank)).or_insert(0) += 1;
                }
                assert!(sizes.values().all(|size| (parity + 1..=group).contains(size)));
                assert_eq!(sizes.values().max(), Some(&layout.group()));
                for level in levels().filter(|&level| machine.count(level) <= 12) {
                    let exact = layout.catastrophic_given(level, 12);
                    let counted = enumerate(&layout, parity, level);
                    assert_eq!(exact.len(), counted.len());
                    for (exact, counted) in exact.iter().zip(counted) {
                        assert!((exact - counted).abs() < 1e-12, "{layout:?}, level {level}");
                    }
                    checked += 1;
                }
            }
        }
    }
    assert!(checked > 200, "{checked}");
}

#[test]
fn agrees_with_monte_carlo_on_four_cabinets() {
    const INCIDENTS: usize = 3000;
    let machine = Machine::new(&[32, 4, 8, 3, 4]).unwrap();
    let mut rng = Rng::with_seed(1);
    for (aware_of, group, parity) in [(0, 8, 1), (1, 8, 1), (2, 7, 2), (3, 6, 1), (4, 8, 2)] {
        let layout = Layout::new(&machine, aware_of, group, parity).unwrap();
        for (level, together) in [(0, 0.9), (1, 0.8), (2, 0.7), (3, 0.4), (4, 0.3)] {
            let elements = machine.count(level);
            let is_fatal = |_: &usize| {
                let mut failed = vec![rng.usize(..elements)];
                while failed.len() < elements && rng.f64() < together {
                    let mut drawn = std::iter::repeat_with(|| rng.usize(..elements));
                    failed.push(drawn.find(|element| !failed.contains(element)).unwrap());
                }
                is_fatal(&layout, parity, level, &failed)
            };
            let seen = (0..INCIDENTS).filter(is_fatal).count() as f64;
            // With this MTBF the level has INCIDENTS incidents a second.
            let mtbf = elements as f64 * (1.0 - together) / INCIDENTS as f64;
            let expected = catastrophe_rate(&layout, &[Hazard { level, mtbf, together }], 0.0);
            let deviation = (expected * (1.0 - expected / INCIDENTS as f64)).abs().sqrt();
            assert!(
                (seen - expected).abs() <= 4.0 * deviation + 1.0,
                "aware of {aware_of}, level {level}: {seen} against {expected}"
            );
        }
    }
}

#[test]
fn tiny_probabilities_keep_their_digits_at_a_million_nodes() {
    let nodes = 1 << 20;
    let layout = Layout::new(&Machine::new(&[1, nodes]).unwrap(), 1, 8, 3).unwrap();
    let given = layout.catastrophic_given(1, 500);
    let same_group: f64 = (1..4).map(|i| (8 - i) as f64 / (nodes - i) as f64).product();
    assert_eq!(given[3], 0.0);
    assert!((given[4] / same_group - 1.0).abs() < 1e-9);
    assert!(given.is_sorted() && given[500] < 1e-6);
}

#[test]
fn failures_overlap_by_chance_while_the_job_is_exposed() {
    let layout = Layout::new(&Machine::new(&[1, 64]).unwrap(), 1, 8, 1).unwrap();
    let rate = catastrophe_rate(&layout, &[Hazard { level: 1, mtbf: 1e8, together: 0.0 }], 60.0);
    // Any of 64 nodes, and then one of its 7 partners within a minute.
    assert!((rate / (64.0 / 1e8 * 7.0 * 60.0 / 1e8) - 1.0).abs() < 0.02);
}
