//! Slurm's `topology.conf`, in its tree, block and ring forms.
//!
//! A node or switch with several parents counts under the first. It outlives the loss of any one
//! of them, so this can only understate what a job survives.

use std::collections::BTreeMap;
use std::path::Path;

use ftcore_proto::error::{Error, Result};
use ftcore_proto::topology::{MOST_LEVELS, Tier};

use super::hostlist::Expander;
use super::text::{at_line, read_text};

const MOST_INCLUDES: usize = 64;

/// A switch, block or ring.
struct Unit {
    name: String,
    nodes: Vec<String>,
    children: Vec<String>,
}

struct TopologyReader {
    /// What its units are called, once one has been seen.
    form: Option<&'static str>,
    units: Vec<Unit>,
    places: BTreeMap<String, usize>,
    block_sizes: Vec<usize>,
    expander: Expander,
    includes: usize,
}

pub(super) fn parse(text: &str, path: &Path) -> Result<Vec<Tier>> {
    let mut reader = TopologyReader {
        form: None,
        units: Vec::new(),
        places: BTreeMap::new(),
        block_sizes: Vec::new(),
        expander: Expander::new(),
        includes: 0,
    };
    reader.read(text, path)?;
    let mut tiers = match reader.form {
        None => return Err(Error::input("it has no SwitchName, BlockName or RingName")),
        Some("switch") => reader.tree()?,
        Some(form) => reader.blocks(form),
    };
    tiers.truncate(MOST_LEVELS);
    Ok(tiers)
}

/// Lines without their comments and with their continuations, and the numbers where they start.
fn statements(text: &str) -> Vec<(usize, String)> {
    let (mut statements, mut goes_on) = (Vec::<(usize, String)>::new(), false);
    for (number, line) in (1..).zip(text.lines()) {
        let comment = line.match_indices('#').find(|&(at, _)| !line[..at].ends_with('\\'));
        let line = line[..comment.map_or(line.len(), |(at, _)| at)].trim_end().replace("\\#", "#");
        let part = line.strip_suffix('\\').unwrap_or(&line);
        match statements.last_mut().filter(|_| goes_on) {
            Some((_, statement)) => statement.push_str(part),
            None => statements.push((number, part.to_owned())),
        }
        goes_on = part.len() < line.len();
    }
    statements
}

fn pairs(mut rest: &str) -> Result<BTreeMap<String, &str>> {
    let mut pairs = BTreeMap::new();
    while !rest.is_empty() {
        let pair = rest.split_once('=').map(|(key, value)| (key.trim(), value.trim_start()));
        let Some((key, after)) = pair.filter(|(key, _)| !key.contains(char::is_whitespace)) else {
            let word: String = rest.chars().take_while(|c| !c.is_whitespace()).take(60).collect();
            return Err(Error::input(format!("expected Key=value, not {word:?}")));
        };
        let (value, after) = match after.strip_prefix('"') {
            Some(quoted) => {
                quoted.split_once('"').ok_or_else(|| Error::input("a \" is missing"))?
            }
            None => after.split_once(char::is_whitespace).unwrap_or((after, "")),
        };
        if pairs.insert(key.to_lowercase(), value).is_some() {
            return Err(Error::input(format!("{key} is given twice")));
        }
        rest = after.trim_start();
    }
    Ok(pairs)
}

impl TopologyReader {
    fn read(&mut self, text: &str, path: &Path) -> Result<()> {
        statements(text).into_iter().try_for_each(|(number, statement)| {
            self.statement(statement.trim(), path).map_err(|why| at_line(number, why))
        })
    }

    fn statement(&mut self, statement: &str, path: &Path) -> Result<()> {
        let words = statement.split_once(char::is_whitespace);
        if let Some((_, name)) = words.filter(|(word, _)| word.eq_ignore_ascii_case("include")) {
            return self.include(&path.with_file_name(name.trim()));
        }
        let mut pairs = pairs(statement)?;
        pairs.remove("linkspeed");
        if let Some(sizes) = pairs.remove("blocksizes") {
            let sizes = sizes.split(',').map(|size| size.parse().ok().filter(|&size| size > 0));
            let bad = || Error::input("BlockSizes takes numbers above 0, such as 4,16");
            self.block_sizes = sizes.collect::<Option<_>>().ok_or_else(bad)?;
        }
        let mut forms = ["switch", "block", "ring"].into_iter();
        let named = forms.find_map(|form| Some((form, pairs.remove(&format!("{form}name"))?)));
        let (nodes, switches) = (pairs.remove("nodes"), pairs.remove("switches"));
        if let Some(key) = pairs.keys().next() {
            return Err(Error::input(format!("the key {key:?} does not belong here")));
        }
        let Some((form, name)) = named else {
            let nameless = |_| Err(Error::input("SwitchName, BlockName or RingName is missing"));
            return nodes.or(switches).map_or(Ok(()), nameless);
        };
        if *self.form.get_or_insert(form) != form || form != "switch" && switches.is_some() {
            return Err(Error::input("switches, blocks and rings cannot be mixed"));
        } else if name.is_empty() || name.contains(char::is_whitespace) {
            return Err(Error::input(format!("{name:?} is not a {form}'s name")));
        } else if nodes.is_some() && switches.is_some() {
            return Err(Error::input(format!("switch {name} has both Nodes and Switches")));
        } else if self.places.insert(name.into(), self.units.len()).is_some() {
            return Err(Error::input(format!("{form} {name} is defined twice")));
        }
        self.units.push(Unit {
            name: name.into(),
            nodes: self.expander.expand(nodes.unwrap_or_default())?,
            children: self.expander.expand(switches.unwrap_or_default())?,
        });
        Ok(())
    }

    fn include(&mut self, path: &Path) -> Result<()> {
        self.includes += 1;
        if self.includes > MOST_INCLUDES {
            return Err(Error::input(format!("more than {MOST_INCLUDES} files are included")));
        }
        let outcome = read_text(path).and_then(|text| self.read(&text, path));
        match self.includes > MOST_INCLUDES {
            // Naming each of those files would bury the cause.
            true => Err(Error::input(format!("more than {MOST_INCLUDES} files are included"))),
            false => outcome.map_err(|why| Error::input(format!("{}: {why}", path.display()))),
        }
    }

    /// The level in which the nodes of a unit are in the domain that `domain_of` gives for it.
    fn tier(&self, name: String, domain_of: impl Fn(usize) -> usize) -> Tier {
        let mut domains = BTreeMap::new();
        for (index, unit) in self.units.iter().enumerate() {
            for node in &unit.nodes {
                domains.entry(node.clone()).or_insert_with(|| domain_of(index));
            }
        }
        Tier { name, domains }
    }

    fn blocks(&self, form: &str) -> Vec<Tier> {
        let larger = self.block_sizes.iter().skip(1).take(MOST_LEVELS).map(|size| {
            let blocks = (size / self.block_sizes[0]).max(1);
            self.tier(format!("block of {size}"), |block| block / blocks)
        });
        [self.tier(form.into(), |block| block)].into_iter().chain(larger).collect()
    }

    fn tree(&self) -> Result<Vec<Tier>> {
        let mut parents = vec![Vec::new(); self.units.len()];
        for (index, Unit { name, children, .. }) in self.units.iter().enumerate() {
            for child in children {
                let unknown = || format!("switch {name} lists {child}, which is never defined");
                parents[*self.places.get(child).ok_or_else(|| Error::input(unknown()))?]
                    .push(index);
            }
        }
        // From the leaves up: a switch is settled once all its children are.
        let mut unsettled: Vec<usize> = self.units.iter().map(|unit| unit.children.len()).collect();
        let mut ready: Vec<usize> = (0..unsettled.len()).filter(|&i| unsettled[i] == 0).collect();
        let mut heights = vec![0; unsettled.len()];
        while let Some(switch) = ready.pop() {
            for &parent in &parents[switch] {
                heights[parent] = heights[parent].max(heights[switch] + 1);
                unsettled[parent] -= 1;
                ready.extend((unsettled[parent] == 0).then_some(parent));
            }
        }
        if let Some(switch) = unsettled.iter().position(|&children| children > 0) {
            let name = &self.units[switch].name;
            return Err(Error::input(format!("the switches under {name} form a cycle")));
        }
        let top = heights.iter().copied().max().unwrap_or(0).min(MOST_LEVELS);
        let tier = |height: usize| {
            let up = |&switch: &usize| {
                parents[switch].first().copied().filter(|&p| heights[p] <= height)
            };
            let name =
                if height == 0 { "leaf switch".into() } else { format!("level-{height} switch") };
            self.tier(name, |leaf| std::iter::successors(Some(leaf), up).last().unwrap_or(leaf))
        };
        Ok((0..=top).map(tier).collect())
    }
}
