use std::collections::BTreeSet;

use ftcore_proto::ids::Rank;
use ftcore_proto::parity::ParityGroup;
use ftcore_proto::placement::{Survival, loads};
use ftcore_proto::plan::Plan;
use ftcore_proto::topology::{HostId, Layout, Tier, Topology};

use super::Options;

/// `flags` is `name=value` words. Each of `sizes` is a level, by the hosts in one of its domains.
fn options(flags: &str, sizes: &[usize]) -> Options {
    let mut options = Options::default();
    for (name, value) in flags.split_whitespace().filter_map(|flag| flag.split_once('=')) {
        options.set(name, value).unwrap();
    }
    let hosts = || options.hosts.iter().enumerate();
    let tier = |(&size, name): (&usize, &str)| Tier {
        name: name.into(),
        domains: hosts().map(|(index, host)| (host.name.clone(), index / size)).collect(),
    };
    let tiers = sizes.iter().zip(["blade", "chassis", "cabinet"]).map(tier).collect();
    options.topology = Topology(tiers).into();
    options
}

fn layout(options: &Options) -> (Plan, Layout) {
    let plan = options.plan().unwrap();
    let layout = Layout::clone(plan.layout.as_ref().unwrap());
    (plan, layout)
}

/// Takes away each domain of a level in turn, and asks the parity code itself.
fn can_rebuild(layout: &Layout, level: usize) -> bool {
    let domains = &layout.machine.levels[level].domains;
    domains.iter().collect::<BTreeSet<_>>().into_iter().all(|&domain| {
        let is_lost = |rank: &Rank| domains[layout.ranks[rank.index()].0] == domain;
        layout.groups.iter().all(|group| {
            let lost: Vec<Rank> = group.ranks().filter(is_lost).collect();
            lost.iter().all(|&rank| group.stripes().rebuild(rank, &lost).is_some())
        })
    })
}

#[test]
fn groups_cut_across_hosts_and_naive_ones_do_not() {
    let (_, aware) = layout(&options("ranks=8 hosts=n[0-3]", &[]));
    let members = |group: &ParityGroup| group.members.iter().map(|r| r.index()).collect::<Vec<_>>();
    assert_eq!(aware.groups.iter().map(members).collect::<Vec<_>>(), [[0, 2, 4, 6], [1, 3, 5, 7]]);
    let (plan, naive) = layout(&options("ranks=8 hosts=n[0-3] placement=naive", &[]));
    assert!(can_rebuild(&aware, 0) && !can_rebuild(&naive, 0));
    let survival = Survival::of(&plan, &naive.machine, &naive.groups, &naive.ranks);
    assert!(survival.warnings()[0].ends_with("that takes --placement aware"));
}

#[test]
fn every_claim_holds_and_regular_machines_are_safe_at_their_highest_level() {
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..150 {
        let (blade, chassis) = (random.usize(1..4), random.usize(2..4));
        let (top, each, parity) = (random.usize(3..6), random.usize(1..4), random.usize(1..3));
        let hosts = blade * chassis * top;
        let form = random.choice(["spread", "partner", "dedicated"]).unwrap();
        let missing = if random.bool() { 0 } else { random.usize(..hosts * each - 1) };
        let flags = format!(
            "ranks={} hosts=n[1-{hosts}] ranks-per-node={each} parity={parity} redundancy={form}",
            hosts * each - missing
        );
        let (plan, layout) = layout(&options(&flags, &[blade, blade * chassis]));
        let levels = Survival::of(&plan, &layout.machine, &layout.groups, &layout.ranks).levels;
        assert!((0..levels).all(|level| can_rebuild(&layout, level)), "{flags}");
        assert!(levels == 3 || missing > 0, "{flags}: {levels}");
        let mut ranks: Vec<usize> =
            layout.groups.iter().flat_map(ParityGroup::ranks).map(Rank::index).collect();
        ranks.sort_unstable();
        assert!(ranks.into_iter().eq(0..plan.all_ranks()), "{flags}");
    }
}

#[test]
fn a_level_that_cannot_be_had_is_named() {
    let (plan, layout) = layout(&options("ranks=16 hosts=n[0-7] group=4", &[2, 4]));
    assert_eq!(
        Survival::of(&plan, &layout.machine, &layout.groups, &layout.ranks).statement(),
        "on 8 hosts, it survives the loss of any one node or blade, but not of a chassis"
    );
}

#[test]
fn no_host_has_two_ranks_of_a_row_or_column_of_checksums() {
    for side in 3..=6 {
        let flags = format!("ranks={} hosts=n[1-{side}] protocol=abft", (side - 1) * (side - 1));
        let mut options = options(&flags, &[]);
        options.checksum_ranks = 2 * side - 1;
        let line = |first, step| (0..side).map(|i| Rank::new(first + i * step)).collect();
        options.checksum_sets =
            (0..side).flat_map(|i| [line(i * side, 1), line(i, side)]).collect();
        let (_, layout) = layout(&options);
        for set in &options.checksum_sets {
            let hosts: BTreeSet<_> = set.iter().map(|rank| layout.ranks[rank.index()]).collect();
            assert_eq!(hosts.len(), side, "{set:?} of {:?}", layout.ranks);
        }
    }
}

#[test]
fn slots_and_spare_nodes_are_respected() {
    let (plan, layout) = layout(&options("ranks=6 hosts=a:1,b,c,d spare-nodes=1", &[]));
    assert_eq!(loads(&layout.machine, layout.ranks), [1, 3, 2, 0]);
    assert_eq!((plan.spares, layout.spares), (3, vec![HostId(3); 3]));
    for (flags, cause) in [
        ("ranks=5 hosts=a:2,b:2", "have room for 4"),
        ("hosts=a,b spare-nodes=2", "leaves none of 2 hosts"),
        ("spare-nodes=1", "--spare-nodes needs"),
        ("hosts=a,b kill=host:c@1", "has no such host"),
    ] {
        let said = options(flags, &[]).plan().unwrap_err().to_string();
        assert!(said.contains(cause), "{flags}: {said}");
    }
}
