use std::collections::BTreeMap;
use std::fs;

use ftcore_proto::error::Result;
use ftcore_proto::topology::{Host, Tier, Topology};

use super::*;

fn with_file<T>(name: &str, text: &str, read: impl FnOnce(&Path) -> T) -> T {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("more.conf"), "SwitchName=more Nodes=m[1-2]").unwrap();
    fs::write(directory.path().join(name), text).unwrap();
    read(&directory.path().join(name))
}

/// Each level as `name: a b | c d`.
fn levels(name: &str, text: &str) -> Vec<String> {
    let show = |tier: Tier| {
        let mut domains = BTreeMap::<usize, Vec<String>>::new();
        tier.domains.into_iter().for_each(|(host, d)| domains.entry(d).or_default().push(host));
        let domains: Vec<String> = domains.into_values().map(|hosts| hosts.join(" ")).collect();
        format!("{}: {}", tier.name, domains.join(" | "))
    };
    with_file(name, text, read_topology).unwrap().0.into_iter().map(show).collect()
}

fn shown(hosts: Result<Vec<Host>>) -> String {
    let show = |h: Host| h.slots.map_or(h.name.clone(), |slots| format!("{}:{slots}", h.name));
    hosts.map_or_else(|e| e.to_string(), |h| h.into_iter().map(show).collect::<Vec<_>>().join(" "))
}

#[test]
fn host_lists_expand_as_slurms_do() {
    for (list, names) in [
        ("n[0-2,7],login", "n0 n1 n2 n7 login"),
        ("n[008-010]", "n008 n009 n010"),
        ("n[8-10]", "n8 n9 n10"),
        ("r[0-1]_b[0-1]", "r0_b0 r0_b1 r1_b0 r1_b1"),
        ("gpu-2-[1-2].site:4, a,a", "gpu-2-1.site:4 gpu-2-2.site:4 a:2"),
    ] {
        assert_eq!(shown(hosts_of_list(list)), names);
    }
}

#[test]
fn bad_host_lists_are_refused_with_their_cause() {
    for (list, cause) in [
        ("n[3-1]", "descending"),
        ("n[1-2", "lacks a ]"),
        ("n[]", "bad range"),
        ("n[0-9999999999]", "more than 1048576 names"),
        ("n[0-1999][0-1999]", "more than 1048576 names"),
        ("-v", "is not a name"),
        ("a;b", "is not a name"),
        ("a:0", "slots above 0"),
        (",", "names no host"),
    ] {
        let said = shown(hosts_of_list(list));
        assert!(said.contains(cause), "{list}: {said}");
    }
}

#[test]
fn host_files_of_several_programs_are_read() {
    let read = |text| shown(with_file("hosts", text, hosts_of_file));
    let text =
        "\u{feff}# ours\r\na slots=2 max_slots=8\r\n\r\nb:3\nc\nc # again\nd[1-2]\tSlots = 4";
    assert_eq!(read(text), "a:2 b:3 c:2 d1:4 d2:4");
    for (text, hosts) in [
        ("a 3 all.q@a UNDEFINED\nb.site 1 long@b.site 0,0:0,1\na 1 short <NULL>", "a:4 b.site:1"),
        ("a 3 b 1 a 2", "a:5 b:1"),
        ("a a b", "a:2 b"),
        ("a\nb 4\n10.0.0.1 2\nc,3\nd : 2", "a b:4 10.0.0.1:2 c:3 d:2"),
        ("a:3 ifhn=a-ib binding=user:0,1\nb user=me", "a:3 me@b"),
        ("a slots=3 port=2222\nb max-slots=2 username=me", "a:3 me@b:2"),
        ("a\nb 4 5", "line 2: expected a host's name before 5"),
        ("a 2.5", "line 1: expected a number of slots above 0, not \"2.5\""),
        ("a port=ssh", "line 1: expected a port's number, not \"ssh\""),
        ("a slot=2", "line 1: expected slots=N, not slot="),
    ] {
        assert_eq!(read(text), hosts);
    }
}

#[test]
fn toml_levels_name_hosts_or_lower_domains_in_any_order() {
    let text = "[cabinet]\nleft = 'b[0-1]'\nright = ['b2', 'n6']\n\
                [blade]\nb0 = 'n[0-1]'\nb1 = ['n2', 'n3']\nb2 = 'n4,n5'";
    assert_eq!(
        levels("machine.toml", text),
        ["blade: n0 n1 | n2 n3 | n4 n5", "cabinet: n0 n1 n2 n3 | n4 n5 n6"]
    );
}

#[test]
fn a_sites_tree_is_read_with_its_oddities() {
    let text = "switchname=top Switches=s[0-1]  # a parent first\n\
                SwitchName = s0\tNodes=\"a,b\" LinkSpeed=100\n\
                SwitchName=s1 \\\n  Nodes=b,c\n\nSwitchName=empty\nInclude more.conf";
    assert_eq!(
        levels("topology.conf", text),
        ["leaf switch: a b | c | m1 m2", "level-1 switch: a b c | m1 m2"]
    );
}

#[test]
fn blocks_and_rings_are_domains() {
    let text = "BlockName=x Nodes=n[1-2]\nBlockName=y Nodes=n[3-4]\nBlockName=z Nodes=n[5-6]\n\
                BlockSizes=2,4";
    assert_eq!(
        levels("topology.conf", text),
        ["block: n1 n2 | n3 n4 | n5 n6", "block of 4: n1 n2 n3 n4 | n5 n6"]
    );
    assert_eq!(levels("t", "RingName=r Nodes=b,a\nRingName=s Nodes=c"), ["ring: a b | c"]);
}

#[test]
fn ten_thousand_nodes_are_read() {
    let leaf = |i| format!("SwitchName=s{i} Nodes=n[{:05}-{:05}]\n", i * 20, i * 20 + 19);
    let text: String = (0..500).map(leaf).collect();
    let Topology(tiers) = with_file("topology.conf", &text, read_topology).unwrap();
    assert_eq!((tiers.len(), tiers[0].domains.len(), tiers[0].domains["n09999"]), (1, 10_000, 499));
}

#[test]
fn bad_topologies_are_refused_with_their_cause() {
    for (text, cause) in [
        ("# nothing", "no SwitchName"),
        ("SwitchName=a Nodes=n Switches=b", "line 1: switch a has both"),
        ("SwitchName=a\nSwitchName=a", "line 2: switch a is defined twice"),
        ("SwitchName=a Switches=b", "b, which is never defined"),
        ("SwitchName=a Switches=b\nSwitchName=b Switches=a", "cycle"),
        ("SwitchName=a Nodes=n1, n2", "expected Key=value, not \"n2\""),
        ("SwitchName=a Node=n1", "\"node\" does not belong"),
        ("SwitchName=\"a Nodes=n1\"", "is not a switch's name"),
        ("Include t", "more than 64 files"),
        ("[blade]\na = 'n1'\nb = 'n[1-2]'", "n1 is in both blade a and blade b"),
        ("[blade]\na = 3", "line 2: expected names in quotes"),
        ("[blade]\na = n1", "line 2"),
    ] {
        let said = with_file("t", text, read_topology).unwrap_err().to_string();
        assert!(said.contains(cause), "{text}: {said}");
    }
}
