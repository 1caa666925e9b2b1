//! What a program sees of its process and of its MPI under the layer.

mod harness;

use harness::{Outcome, Program};

/// The job has ended well, and on the layer.
#[track_caller]
fn assert_carried(outcome: Outcome, kinds: &[&str]) {
    let outcome = outcome.ok();
    let found = (outcome.kinds(), &outcome.report["protocol"]);
    assert_eq!(found, (kinds.to_vec(), &"log".into()), "{}", outcome.stderr);
}

#[test]
fn groups_and_predefined_attributes_are_the_jobs() {
    let program = Program::compile("apps/tests/c/groups.c");
    assert_carried(program.run("-n 3", &[]), &[]);
    assert_carried(program.run("-n 3", &["told"]), &[]);
}
