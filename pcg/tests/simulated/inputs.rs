//! Files that are taken, and files that are refused.

use pcg::Vector;

use super::*;

const GENERAL: &str = "coordinate real general";

#[test]
fn every_way_to_write_a_system_gives_the_same_x() {
    let files = Files::new();
    let matrices = [
        ("coordinate integer symmetric", "3 3 5;1 1 4;2 1 -1;2 2 4;3 2 2;3 3 5"),
        ("coordinate real hermitian", "3 3 6;3 3 5;2 3 2;1 3 0;2 2 4;1 2 -1;1 1 4"),
        (GENERAL, "3 3 10;1 1 3;2 1 -1;1 2 -1;2 2 4;3 2 2;2 3 2;3 3 5;1 1 1;1 3 7;1 3 -7"),
        ("array real general", "3 3;4;-1;0;-1;4;2;0;2;5"),
        ("array real symmetric", "3 3;4;-1;0;4;2;5"),
    ];
    let vectors =
        [("array real general", "3 1;2;13;19"), (GENERAL, "1 3 4;1 3 19;1 1 2;1 2 6;1 2 7")];
    let mut digests = Vec::new();
    for ((kind, body), (rhs_kind, rhs_body)) in
        matrices.into_iter().zip(vectors.into_iter().cycle())
    {
        let (a, b) = (files.write("a.mtx", kind, body), files.write("b.mtx", rhs_kind, rhs_body));
        let run = Run::new(unprotected(2), || {
            let mut problem = Problem::new(Matrix::File(&a));
            problem.rhs = Some(Vector::File(&b));
            problem
        });
        let run = run.converged();
        assert!(
            run.x().iter().zip([1.0, 2.0, 3.0]).all(|(x, right)| (x - right).abs() < 1e-9),
            "{kind}"
        );
        digests.push(run.report.digest);
    }
    digests.dedup();
    assert_eq!(digests.len(), 1);
}

#[test]
fn a_bad_matrix_is_refused_with_its_line() {
    let files = Files::new();
    let cases = [
        (
            GENERAL,
            "3 3 4;1 1 1;2 2 1;3 1 0.5;3 3 1",
            "line 5: the matrix is not symmetric: (3, 1) is 0.5, but (1, 3) is 0",
        ),
        (GENERAL, "2 2 4;1 1 1;2 2 1;2 1 0.5;1 2 0.500001", "not symmetric"),
        ("coordinate real skew-symmetric", "2 2 1;2 1 1", "line 3: the matrix is not symmetric"),
        (GENERAL, "2 3 0", "line 2: the matrix is 2 x 3"),
        (GENERAL, "2 2 3;1 1 1;2 2 1", "line 4: the file is truncated"),
        (GENERAL, "1 1 2;1 1 1e308;1 1 1e308", "line 3: the duplicates"),
    ];
    for (kind, body, reason) in cases {
        let path = files.write("a.mtx", kind, body);
        Run::new(unprotected(3), || Problem::new(Matrix::File(&path)))
            .failed(Status::BadInput, reason);
    }
    let rounded = files.write("a.mtx", GENERAL, "2 2 4;1 1 1;2 2 1;2 1 1e-17;1 2 -2e-17");
    Run::new(unprotected(2), || Problem::new(Matrix::File(&rounded))).found_ones(1e-12);
}

#[test]
fn check_finds_what_it_can_without_a_job() {
    let files = Files::new();
    let (huge, short) =
        (files.write("a", GENERAL, "9999999999 9999999999 0"), files.write("b", GENERAL, "7 1 0"));
    let (missing, cube) = (files.path("no/x.mtx"), Problem::new(Matrix::Poisson(2)));
    assert!(cube.check(1 << 30).unwrap() > 0);
    let mut cases = [cube; 7];
    cases[0].matrix = Matrix::File(&huge);
    cases[1].matrix = Matrix::File(files.0.path());
    cases[2].matrix = Matrix::Poisson(0);
    cases[3].guess = Some(Vector::File(&short));
    cases[4].tolerance = f64::NAN;
    cases[5].history = Some(&missing);
    (cases[6].out, cases[6].history) = (Some(&*short), Some(&*short));
    let reasons = [
        "memory",
        "not a regular file",
        "edge",
        "vector of 8 x 1",
        "tolerance",
        "cannot be written",
        "both",
    ];
    for (problem, reason) in cases.iter().zip(reasons) {
        let error = problem.check(1 << 30).unwrap_err();
        assert!(
            error.status() == Status::BadInput && error.to_string().contains(reason),
            "{error}"
        );
    }
    assert!(pcg::checksum_ranks(6, None, 6).is_err());
}
