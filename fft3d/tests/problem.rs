//! Sizes, classes, the random numbers and the memory estimate.

use fft3d::{Class, Complex64, Problem, ProblemError, Size, starting_field};

#[test]
fn sizes_parse_and_bad_ones_name_their_fault() {
    assert_eq!("96x50X1".parse::<Size>().unwrap().to_string(), "96x50x1");
    for text in ["", "64", "4x4", "4x4x4x4", "4x-4x4", "4x4.5x4", "4xx4"] {
        assert_eq!(text.parse::<Size>(), Err(ProblemError::Malformed), "{text}");
    }
    assert_eq!("4x0x4".parse::<Size>(), Err(ProblemError::Empty));
    for text in ["4294967296x4294967296x1", "1x99999999999999999999999x1"] {
        assert_eq!(text.parse::<Size>(), Err(ProblemError::TooLarge), "{text}");
    }
}

#[test]
fn only_a_class_size_with_its_iterations_is_a_class() {
    assert_eq!("w".parse(), Ok(Class::W));
    assert_eq!("F".parse::<Class>(), Err(ProblemError::UnknownClass));
    let size = Size::new(128, 128, 32).unwrap();
    assert_eq!(Problem::new(size, 6).class(), Some(Class::W));
    assert_eq!(Problem::new(size, 5).class(), None);
}

#[test]
fn the_starting_field_can_begin_at_any_point() {
    let mut start = [Complex64::ZERO; 3];
    starting_field(0, &mut start);
    assert_eq!(start[0], Complex64::new(0.7945219111887383, 0.8690652738745399));
    let mut point = [Complex64::ZERO];
    starting_field(2, &mut point);
    assert_eq!(point[0], start[2]);
    starting_field(1 << 32, &mut point);
    assert_eq!(point[0].re * 2f64.powi(46), 42131254026421.0);
}

#[test]
fn a_rank_needs_little_more_than_its_share_of_two_fields() {
    for (class, ranks) in [(Class::A, 2), (Class::B, 7), (Class::E, 1), (Class::E, 2048)] {
        let problem = class.problem();
        let memory = problem.footprint(ranks, 1);
        let share = 16.0 * problem.size.points() as f64 / ranks as f64;
        let (protected, scratch) = (memory.state as f64 / share, memory.other as f64 / share);
        assert!((1.0..1.01).contains(&protected), "{class} on {ranks}: {protected}");
        assert!((1.0..1.25).contains(&scratch), "{class} on {ranks}: {scratch}");
    }
}

#[test]
fn the_largest_grids_do_not_overflow_the_estimate() {
    for (nx, ny, nz) in
        [(1 << 48, 1, 1), (1, 1 << 48, 1), (1, 1, 1 << 48), (1 << 16, 1 << 16, 1 << 16)]
    {
        let problem = Problem::new(Size::new(nx, ny, nz).unwrap(), u32::MAX);
        for ranks in [1, 3, 1 << 20] {
            let memory = problem.footprint(ranks, 1024);
            assert!(memory.state.min(memory.other) >= (16 << 48) / ranks as u64);
        }
    }
}

#[test]
#[ignore = "needs the reference data"]
fn every_class_accepts_the_reference_data_checksums() {
    let folder = std::env::var("FTRMA_DATA").expect("FTRMA_DATA names the data's folder");
    let table = std::fs::read_to_string(format!("{folder}/npb-ft-checksums.csv")).unwrap();
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split(',').collect()).collect();
    for name in ["S", "W", "A", "B", "C", "D", "E"] {
        let class: Class = name.parse().unwrap();
        let rows: Vec<_> = rows.iter().filter(|row| row[0] == name).collect();
        let checksums: Vec<_> =
            rows.iter().map(|row| [5, 6].map(|i| row[i].parse().unwrap())).collect();
        assert_eq!(class.problem().size.to_string(), rows[0][1..4].join("x"));
        assert_eq!(class.check(&checksums), Ok(()));
    }
}
