//! `bench-scripts/timing.sh`, by which every benchmark script times its contenders.

use std::process::{Command, Output};

const TIMING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../bench-scripts/timing.sh");

/// Runs a script in which `note NAME` adds that name to the file `order`, and prints the run's number.
fn script(body: &str, variables: &[(&str, &str)]) -> Output {
    let work = tempfile::tempdir().unwrap();
    let start = r#"set -euo pipefail
        fail() { echo "$1" >&2; exit 2; }
        work=$PWD
        source "$0"
        note() { echo "$1" >>order && wc -l <order; }"#;
    let mut bash = Command::new("bash");
    bash.args(["-c", &format!("{start}\n{body}"), TIMING]).current_dir(work.path());
    bash.env_remove("RUNS").env_remove("IN_A_ROW").env_remove("STATISTIC");
    bash.envs(variables.iter().copied()).output().unwrap()
}

#[test]
fn contenders_take_turns_and_only_runs_after_their_own_kind_count() {
    let body = r#"enter "a's" note a; enter b note b; take_turns 3; tr -d '\n' <order
        summary 'names as $name | " \($name) \(figures($name; .out)) \(cost($name; .out)) \(rate($name; .out))"'"#;
    let printed = |variables| String::from_utf8(script(body, variables).stdout).unwrap();
    assert_eq!(printed(&[]), "aabbbbaaaabb a's [2,8,10] 2 10\n b [4,6,12] 4 12\n");
    assert_eq!(
        printed(&[("STATISTIC", "median")]),
        "aabbbbaaaabb a's [2,8,10] 8 8\n b [4,6,12] 6 6\n"
    );
    assert_eq!(
        printed(&[("RUNS", "1"), ("IN_A_ROW", "2")]),
        "aaabbb a's [2,3] 2 3\n b [5,6] 5 6\n"
    );
}

#[test]
fn a_run_that_fails_or_a_bad_setting_ends_the_script() {
    let body = "enter broken sh -c 'echo no licence >&2; false'; take_turns 1; echo went on";
    for (variables, words) in [
        (&[][..], "no licence"),
        (&[("STATISTIC", "mean")], "best or median"),
        (&[("RUNS", "few")], "not few"),
        (&[("IN_A_ROW", "0")], "above 0"),
    ] {
        let output = script(body, variables);
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(2) && output.stdout.is_empty() && stderr.contains(words),
            "{stderr}"
        );
    }
}
