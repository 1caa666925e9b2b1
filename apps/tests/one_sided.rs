//! MPI's one-sided calls under the layer, with direct access and by message.

mod harness;

use std::sync::LazyLock;

use harness::Program;

static PROGRAM: LazyLock<Program> = LazyLock::new(|| Program::compile("apps/tests/c/one_sided.c"));

/// The program checks itself, and prints one line at its end. `deaths` are RANK@ROUND.
#[track_caller]
fn assert_right(flags: &str, arguments: [&str; 2], deaths: &str, kinds: &[&str]) {
    let job = PROGRAM.start(flags, &arguments, |command| {
        command.env("DEATHS", format!(" {deaths} "));
    });
    let outcome = job.finish().ok();
    let lines = outcome.stderr.lines().filter(|line| line.starts_with("= ")).count();
    assert_eq!((outcome.kinds(), lines), (kinds.to_vec(), 1), "{}", outcome.stderr);
}

#[test]
fn each_rank_in_turn_is_replayed_from_logs_that_replays_have_made() {
    for name in ["direct", "mixed"] {
        assert_right("-n 3 --spares 4", [name, "2000"], "0@300 1@700 2@1100 0@1500", &["local"; 4]);
    }
}

#[test]
fn counters_are_right_without_direct_access_and_without_logs() {
    assert_right("-n 3 --no-direct", ["direct", "400"], "1@200", &["local"]);
    assert_right("-n 3 --protocol ml", ["direct", "400"], "1@200", &["local"]);
    assert_right("-n 3 --protocol checkpoint", ["mixed", "400"], "1@200", &["rollback"]);
}

/// A rank that served nobody while it polled would keep this job from ending.
#[test]
fn a_rank_that_polls_its_own_window_serves_others() {
    assert_right("-n 2", ["handoff", "200"], "", &[]);
}

#[test]
fn a_ranks_lock_on_itself_takes_its_turn() {
    assert_right("-n 5", ["contended", "50"], "", &[]);
}

#[test]
fn every_way_of_polling_is_replayed() {
    assert_right("-n 2", ["handoff", "20"], "1@235", &["local"]);
}

#[test]
fn an_allocated_window_is_accessed_while_its_rank_is_stopped() {
    assert_right("-n 2", ["stopped", "500"], "", &[]);
}

#[test]
fn accesses_of_any_shape_reach_windows_of_any_flavor() {
    assert_right("-n 3", ["shapes", "16"], "", &[]);
    assert_right("-n 2", ["shapes", "300000"], "1@2", &["local"]);
    assert_right("-n 1", ["shapes", "300000"], "", &[]);
}
