//! Works out what going back has to check and change.

use std::collections::BTreeMap;

use ahash::HashMap;
use ftcore_proto::control::Refusal;
use ftcore_proto::ids::{Rank, StepId};

use crate::history::{History, NodeId, RecordTime};
use crate::places::{Name, Places};
use crate::record::{FIRST_MARK, Look, START};
use crate::status::{FileKind, Volume};
use crate::undo::{NamePlan, NodePlan, UnchangedInput, UndoPlan};

/// Who goes back, and to where.
pub struct UndoTarget<'t> {
    /// `None` for all.
    pub ranks: Option<&'t [Rank]>,
    pub from: StepId,
    /// Whether the job has just been resumed, so that anything may have happened to its files.
    pub is_resumed: bool,
    /// False if the user has said that the problem is the same, whatever the set-up reads.
    pub checks_setup: bool,
    /// Whether the host that is going to run a rank sees a volume.
    pub sees: &'t dyn Fn(Rank, Volume) -> bool,
}

impl UndoTarget<'_> {
    fn undoes(&self, moment: RecordTime) -> bool {
        moment.is_undone(self.ranks, self.from)
    }

    fn has(&self, rank: Rank) -> bool {
        self.ranks.is_none_or(|ranks| ranks.contains(&rank))
    }
}

struct Planner<'p> {
    history: &'p History,
    target: &'p UndoTarget<'p>,
    plans: BTreeMap<Volume, UndoPlan>,
    /// Each node's place in its volume's plan.
    places: HashMap<NodeId, usize>,
}

impl History {
    /// A plan for each volume that the supervisor does not see, and one for all that it does.
    pub(crate) fn plan(&self, target: &UndoTarget) -> Result<BTreeMap<Volume, UndoPlan>, Refusal> {
        if let Some((_, why)) = self.irreversible.iter().find(|(moment, _)| target.undoes(*moment))
        {
            return Err(Refusal::Lost(why.clone()));
        }
        self.check_system_v(target)?;
        self.check_volumes(target)?;
        let (plans, places) = Default::default();
        let mut planner = Planner { history: self, target, plans, places };
        let (names, nodes) = self.touched_since(target.from);
        names.into_iter().try_for_each(|name| planner.add_name(name))?;
        for id in nodes {
            let first = self.nodes[&id].versions.iter().find(|it| target.undoes(it.moment));
            if first.is_some_and(|first| !first.is_birth) {
                planner.add_node(id);
            }
        }
        planner.add_inputs();
        if target.is_resumed {
            planner.add_logs();
        }
        Ok(planner.plans)
    }

    /// Reads the old bytes that going back to a boundary needs from the checkpoint directory.
    pub(crate) fn check_copies(&self, boundary: StepId, places: &Places) -> Result<(), String> {
        for id in self.touched_since(boundary).1 {
            let node = &self.nodes[&id];
            let mut versions =
                node.versions.iter().filter(|it| it.moment.step >= boundary).peekable();
            let is_new = versions.peek().is_none_or(|first| first.is_birth);
            for extent in versions.filter(|_| !is_new).flat_map(|version| &version.extents) {
                if extent.copy.as_ref().is_some_and(|copy| copy.file.is_in_checkpoint_directory()) {
                    extent
                        .read(places)
                        .map_err(|why| format!("cannot put {} back: {why}", node.name))?;
                }
            }
        }
        for (name, entry) in &self.names {
            let wanted =
                entry.bindings.iter().find(|it| it.moment.step >= boundary).and_then(|it| it.node);
            let kept = wanted.and_then(|id| self.nodes[&id].kept.as_ref());
            if kept.is_some_and(|kept| {
                kept.is_in_checkpoint_directory() && !places.path(kept).exists()
            }) {
                return Err(format!("cannot put {name} back: its old contents are missing"));
            }
        }
        Ok(())
    }

    /// An object with a key outlives its processes, and nothing saves what is in it.
    fn check_system_v(&self, target: &UndoTarget) -> Result<(), Refusal> {
        for used in self.system_v.iter().filter(|used| used.key != 0) {
            let is_it = |other: &&crate::history::SystemVUse| {
                (other.object, other.key) == (used.object, used.key)
            };
            let maker = self.system_v.iter().filter(is_it).find(|other| other.is_new);
            let object = format!("the System V object with the key {:#x}", used.key);
            match maker {
                Some(maker) if target.undoes(maker.moment) => {}
                Some(_) => return Err(Refusal::StartOver(format!("no checkpoint has {object}"))),
                None => return Err(Refusal::Lost(format!("cannot put {object} back"))),
            }
        }
        Ok(())
    }

    /// A rank must find the files that it has written, also where only one host sees them.
    fn check_volumes(&self, target: &UndoTarget) -> Result<(), Refusal> {
        for (name, entry) in self.names.iter().filter(|_| target.from > START) {
            let binding = entry.bindings.iter().find(|it| target.undoes(it.moment));
            let Some(id) = binding.map_or(entry.now, |binding| binding.node) else { continue };
            if let Some(((rank, _), volume)) = self.nodes[&id].writer.zip(self.local_volume(id))
                && target.has(rank)
                && !(target.sees)(rank, volume)
            {
                return Err(Refusal::StartOver(format!(
                    "{name} is on another host than rank {rank} is now"
                )));
            }
        }
        Ok(())
    }
}

impl Planner<'_> {
    fn plan(&mut self, name: &Name) -> &mut UndoPlan {
        let is_repeated = self.history.is_going_back;
        self.plans
            .entry(name.volume())
            .or_insert_with(|| UndoPlan { is_repeated, ..UndoPlan::default() })
    }

    fn add_node(&mut self, id: NodeId) -> usize {
        if let Some(&place) = self.places.get(&id) {
            return place;
        }
        let node = &self.history.nodes[&id];
        let first = node.versions.iter().position(|it| self.target.undoes(it.moment));
        let versions = &node.versions[first.unwrap_or(node.versions.len())..];
        let contents = node.contents_before(versions);
        let is_changed = versions.first().is_some_and(|first| !first.is_birth);
        let nodes = &mut self.plan(&node.name).nodes;
        nodes.push(NodePlan {
            id,
            kind: node.kind.clone(),
            mode: contents.mode,
            name: node.name.clone(),
            other_names: node.other_names.clone(),
            inode: node.inode,
            kept: node.kept.clone(),
            expected: node.expected.clone(),
            contents: is_changed.then_some(contents),
            is_wanted: false,
            is_disturbed: versions.iter().any(|version| version.is_disturbed),
        });
        let place = nodes.len() - 1;
        self.places.insert(id, place);
        place
    }

    fn add_name(&mut self, name: Name) -> Result<(), Refusal> {
        let entry = &self.history.names[&name];
        let mut undone = entry.bindings.iter().skip_while(|it| !self.target.undoes(it.moment));
        let Some(first) = undone.clone().next() else { return Ok(()) };
        if undone.any(|binding| binding.is_disturbed) {
            let why = "the job has used a file that something else has put there";
            return Err(Refusal::Lost(format!("cannot put {name} back: {why}")));
        }
        let known = [entry.now, entry.former, first.node].into_iter().flatten();
        let candidates = known.map(|id| self.add_node(id)).collect();
        let wanted = first.node.map(|id| self.add_node(id));
        let plan = self.plan(&name);
        wanted.into_iter().for_each(|wanted| plan.nodes[wanted].is_wanted = true);
        plan.names.push(NamePlan { name, wanted, candidates });
        Ok(())
    }

    fn add_inputs(&mut self) {
        let (history, target) = (self.history, self.target);
        // Only the lost ranks' first looks must hold again. Others have been made again since.
        let is_alone = target.ranks.is_some();
        for (name, entry) in
            history.names.iter().filter(|(_, it)| is_alone || !history.has_changed(it))
        {
            let is_changed = history.has_changed(entry);
            for used in entry.uses.iter().filter(|used| target.has(used.rank)) {
                let is_rehearsed = used.step < FIRST_MARK.min(target.from);
                let counts = match is_rehearsed {
                    true => target.checks_setup && !is_changed,
                    false => used.step >= target.from && !target.is_resumed,
                };
                let is_undone = entry.last_change.is_some_and(|last| target.undoes(last));
                let look = used
                    .looks
                    .iter()
                    .find(|look| look.how == Look::Read || is_alone && !is_rehearsed);
                let Some(look) = look.filter(|_| counts && !is_undone) else { continue };
                let stamp = match &look.found {
                    Some(found) if found.kind == FileKind::File => Some(found.stamp),
                    None if target.is_resumed || is_alone && !is_rehearsed => None,
                    _ => continue,
                };
                let inputs = &mut self.plan(name).inputs;
                if inputs.last().is_none_or(|last| (&last.name, last.stamp) != (name, stamp)) {
                    inputs.push(UnchangedInput { name: name.clone(), stamp, hash: look.hash });
                }
            }
        }
    }

    /// Those that nothing puts back, and that the program is going to add to.
    fn add_logs(&mut self) {
        let history = self.history;
        let last_of =
            |node: &'_ crate::history::Node| node.versions.last().map(|last| last.moment.step);
        let last_step = history
            .nodes
            .values()
            .filter_map(last_of)
            .filter(|&step| step < self.target.from)
            .max();
        for (id, node) in &history.nodes {
            let is_named =
                history.names.get(&node.name).is_some_and(|entry| entry.now == Some(*id));
            if let Some(last) =
                node.versions.last().filter(|last| last.moment.step < self.target.from)
                && let Some(tail) = last.tail.filter(|_| is_named && !self.places.contains_key(id))
                && (tail.is_open || Some(last.moment.step) == last_step)
            {
                self.plan(&node.name).logs.push((node.name.clone(), tail));
            }
        }
    }
}
