//! The topology as TOML: a table for each level, and in it the members of each domain.

use std::collections::BTreeMap;

use ftcore_proto::error::{Error, Result};
use ftcore_proto::topology::{MOST_LEVELS, Tier};
use serde::Deserialize;

use super::hostlist::Expander;
use super::text::at_line;

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected names in quotes, such as \"n[1-4]\" or [\"n1\", \"n2\"]")]
enum DomainMembers {
    List(String),
    Lists(Vec<String>),
}

/// The names that each domain lists, by level and domain.
type Listed = BTreeMap<String, BTreeMap<String, Vec<String>>>;

pub(super) fn parse(text: &str) -> Result<Vec<Tier>> {
    let tables: BTreeMap<String, BTreeMap<String, DomainMembers>> =
        toml::from_str(text).map_err(|error| {
            let start = error.span().map_or(0, |span| span.start);
            let line = 1 + text.bytes().take(start).filter(|&byte| byte == b'\n').count();
            at_line(line, error.message().replace("a map", "a table such as [cabinet]"))
        })?;
    if !(1..=MOST_LEVELS).contains(&tables.len()) {
        return Err(Error::input(format!("expected 1 to {MOST_LEVELS} tables, such as [cabinet]")));
    }
    let (mut expander, mut listed) = (Expander::new(), Listed::new());
    for (level, domains) in tables {
        if domains.is_empty() {
            return Err(Error::input(format!("[{level}] is empty")));
        }
        for (domain, members) in domains {
            let list = match members {
                DomainMembers::List(list) => list,
                DomainMembers::Lists(lists) => lists.join(","),
            };
            let names = expander.expand(&list);
            let names = names.map_err(|why| Error::input(format!("{level} {domain}: {why}")))?;
            listed.entry(level.clone()).or_default().insert(domain, names);
        }
    }
    let mut tiers: Vec<(usize, usize, Tier)> = Vec::new();
    for (level, domains) in &listed {
        // Each level may have every host once.
        let mut walk =
            Walk { listed: &listed, budget: Expander::new(), hosts: Vec::new(), depth: 0 };
        let mut tier = Tier { name: level.clone(), domains: BTreeMap::new() };
        for (index, (domain, members)) in domains.iter().enumerate() {
            walk.descend(&mut vec![level], members)?;
            for host in walk.hosts.drain(..) {
                let other = tier.domains.insert(host.into(), index).filter(|&other| other != index);
                if let Some(other) = other.and_then(|other| domains.keys().nth(other)) {
                    let why = format!("{host} is in both {level} {other} and {level} {domain}");
                    return Err(Error::input(why));
                }
            }
        }
        tiers.push((domains.len(), walk.depth, tier));
    }
    // A lower level has more domains, so the order of the tables does not matter.
    tiers.sort_by_key(|&(domains, depth, _)| (std::cmp::Reverse(domains), depth));
    Ok(tiers.into_iter().map(|(_, _, tier)| tier).collect())
}

/// Follows the names of lower domains down to their hosts.
struct Walk<'a> {
    listed: &'a Listed,
    budget: Expander,
    hosts: Vec<&'a str>,
    depth: usize,
}

impl<'a> Walk<'a> {
    /// `above` has the levels that led here, which a name cannot mean again.
    fn descend(&mut self, above: &mut Vec<&'a str>, names: &'a [String]) -> Result<()> {
        self.depth = self.depth.max(above.len());
        self.budget.spend(names.len())?;
        for name in names {
            let levels = self.listed.iter().filter(|(level, _)| !above.contains(&level.as_str()));
            let meanings: Vec<_> =
                levels.filter_map(|(level, domains)| Some((level, domains.get(name)?))).collect();
            match meanings[..] {
                [] => self.hosts.push(name),
                [(level, members)] => {
                    above.push(level);
                    self.descend(above, members)?;
                    above.pop();
                }
                [(one, _), (other, _), ..] => {
                    return Err(Error::input(format!("{name} is both a {one} and a {other}")));
                }
            }
        }
        Ok(())
    }
}
