//! Simulated jobs on many hosts.

use std::collections::BTreeSet;

use ftcore::sim::Sim;
use ftcore::{Job, Options, Rank, Report, Result, Rung, Status};

/// Each rank mixes in what its left neighbour puts, and synchronises by gsync alone.
fn ring(job: &mut Job) -> Result<()> {
    let cells = job.window::<u64>("cells", 2)?;
    let (own, ranks) = (job.rank().index(), job.ranks());
    job.local_mut(&cells)?[1] = own as u64 + 1;
    job.steps(6, |step| {
        let value = step.local(&cells)?[1];
        step.put(&cells, Rank::new((own + 1) % ranks), 0, &[value])?;
        step.close()?;
        let mixed = value.wrapping_mul(31) ^ step.local(&cells)?[0];
        step.local_mut(&cells)?[1] = mixed;
        if step.index() == 5 {
            step.digest(own as u64, &[mixed]);
        }
        Ok(())
    })
}

/// `flags` is `name=value` words.
fn sim(flags: &str) -> Sim {
    let mut options = Options::default();
    for (name, value) in flags.split_whitespace().filter_map(|flag| flag.split_once('=')) {
        options.set(name, value).unwrap();
    }
    Sim::new(options)
}

#[track_caller]
fn assert_recovered(run: &Report, clean: &Report, kinds: &[Rung]) {
    assert_eq!((&run.error, &run.digest), (&None, &clean.digest));
    assert_eq!(run.recoveries.iter().map(|recovery| recovery.kind).collect::<Vec<_>>(), kinds);
}

#[test]
fn a_hosts_ranks_replay_together_on_a_spare_node() {
    let clean = sim("ranks=8").run(ring);
    for form in ["spread", "partner", "dedicated"] {
        for host in 0..4 {
            let flags = "ranks=8 hosts=n[0-4] spare-nodes=1 interval=2";
            let flags = format!("{flags} redundancy={form} kill=host:n{host}@3");
            let run = sim(&flags).seed(host).run(ring);
            assert_recovered(&run, &clean, &[Rung::Local]);
            let went_back = (0..8).filter(|&rank| run.steps_repeated[rank as usize] > 0);
            assert!(went_back.eq([2 * host, 2 * host + 1]), "{flags}: {:?}", run.steps_repeated);
            assert_eq!(run.warnings, [""; 0], "{flags}");
        }
    }
}

#[test]
fn naive_placement_does_not_survive_a_host() {
    let flags = "ranks=8 hosts=n[0-4] spare-nodes=1 interval=2 kill=host:n1@3 placement=naive";
    assert_eq!(sim(flags).run(ring).status, Status::Lost);
}

#[test]
fn ranks_find_their_stores_wherever_a_relaunch_puts_the_processes() {
    let (clean, mut marks) = (sim("ranks=8").run(ring), BTreeSet::new());
    for seed in 0..20 {
        let flags = "ranks=8 hosts=n[0-3] interval=2 kill=host:n1@3";
        let (run, passed) = sim(flags).seed(seed).run_marked(ring);
        assert_recovered(&run, &clean, &[Rung::Relaunch]);
        assert_eq!(run.recoveries[0].from_step, 2);
        assert!(run.warnings[0].contains("may not survive the loss of a node"));
        marks.extend(passed);
    }
    assert!(marks.contains("shuffled hosts"));
}

#[test]
fn hosts_are_lost_one_after_another() {
    let clean = sim("ranks=8").run(ring);
    let flags = "ranks=8 hosts=n[0-5] spare-nodes=2 interval=2 kill=host:n1@2 kill=host:n3@4";
    assert_recovered(&sim(flags).run(ring), &clean, &[Rung::Local; 2]);
}

#[test]
fn a_spare_is_chosen_that_keeps_the_group_apart() {
    // The spares are on n3 and n2, in that order, and rank 4 was on n2.
    let run = sim("ranks=8 hosts=n[0-3] spares=2 interval=2 kill=4@3").run(ring);
    assert_eq!((run.status, run.warnings), (Status::Done, vec![]));
}
