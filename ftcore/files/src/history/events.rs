//! Adds an agent's event to the history.

use super::{
    CopyFileRecord, EarlierName, Garbage, History, NameEntry, Node, NodeId, RecordTime, Seen,
    SystemVUse, Tail, Use,
};
use crate::contents::Extent;
use crate::places::Name;
use crate::record::{FIRST_MARK, FileEvent, Look, WriteExtent};
use crate::status::{FileStatus, Stamp};

impl History {
    pub(super) fn apply_event(&mut self, event: FileEvent, moment: RecordTime, is_late: bool) {
        match event {
            FileEvent::Look { name, how, found, hash } => {
                self.look(&name, how, found, hash, moment)
            }
            FileEvent::Create { name, kind } => {
                // Of ranks that make the same name at once, the first counts as its maker.
                let known = self.names.get(&name).and_then(|entry| entry.now);
                let is_race = |id: &NodeId| {
                    let birth = self.nodes[id].versions.first().filter(|first| first.is_birth);
                    birth.is_some_and(|it| {
                        it.moment.step == moment.step && it.moment.rank != moment.rank
                    })
                };
                if let Some(id) = known.filter(is_race).filter(|id| self.nodes[id].kind == kind) {
                    self.node(id).share(moment.rank, is_late);
                    self.note_change(&name, moment, true);
                } else {
                    let id = self.add_node(Node::created(name.clone(), kind, moment, is_late));
                    self.touched.entry(moment.step).or_default().nodes.push(id);
                    self.unbind_missing(&name);
                    self.bind(&name, Some(id), moment);
                }
            }
            FileEvent::Remove { name, found, kept } => {
                let id = self.identify(&name, &found, moment, is_late);
                self.bind(&name, None, moment);
                self.keep(id, kept);
            }
            FileEvent::Link { from, to, found, is_move } => {
                let id = self.identify(&from, &found, moment, is_late);
                self.unbind_missing(&to);
                self.bind(&to, Some(id), moment);
                if is_move {
                    self.bind(&from, None, moment);
                } else {
                    // What is written under the new name shows under this one too.
                    self.note_change(&from, moment, false);
                }
            }
            FileEvent::Write { name, found, reach, saved } => {
                self.write(&name, &found, &reach, saved, (moment, is_late))
            }
            FileEvent::Seal { name, found, is_final } => {
                let known = self.names.get(&name).and_then(|entry| entry.now);
                if let Some(id) = known.filter(|id| self.nodes[id].may_be(&found)) {
                    self.node(id).seal(&found, moment.rank, is_final);
                }
            }
            FileEvent::Tail { name, found, hash, is_open } => {
                let known = self.names.get(&name).and_then(|entry| entry.now);
                if let Some(last) = known.and_then(|id| self.node(id).versions.last_mut()) {
                    // Of several ranks' tails, the last to be recorded need not be the newest.
                    let age = |stamp: Stamp| (stamp.modified, stamp.len);
                    if last.tail.is_none_or(|known| age(known.stamp) <= age(found.stamp)) {
                        last.tail = Some(Tail { stamp: found.stamp, hash, is_open });
                    }
                }
            }
            FileEvent::Irreversible(why) => self.irreversible.push((moment, why)),
            FileEvent::SystemV { object, key, is_new } => {
                self.system_v.push(SystemVUse { moment, object, key, is_new })
            }
            FileEvent::KeepDirectory(name) => drop(self.keep_directories.insert(name)),
            FileEvent::Streams(bytes) => {
                drop(self.streams.insert((moment.rank, moment.step), bytes))
            }
        }
    }

    pub(super) fn node(&mut self, id: NodeId) -> &mut Node {
        self.nodes.get_mut(&id).expect("a node lasts while anything refers to it")
    }

    fn add_node(&mut self, node: Node) -> NodeId {
        self.next_node += 1;
        self.nodes.insert(self.next_node, node);
        self.next_node
    }

    fn entry(&mut self, name: &Name) -> &mut NameEntry {
        self.names.entry(name.clone()).or_default()
    }

    fn use_of(&mut self, name: &Name, RecordTime { rank, step, .. }: RecordTime) -> &mut Use {
        let uses = &mut self.names.entry(name.clone()).or_default().uses;
        let place = uses.binary_search_by_key(&(step, rank), |it| (it.step, it.rank));
        let index = place.unwrap_or_else(|index| {
            if !uses.iter().rev().any(|it| it.step == step) {
                self.touched.entry(step).or_default().names.push(name.clone());
            }
            uses.reserve_exact(uses.len().max(1));
            uses.insert(
                index,
                Use { step, rank, last_change: 0, last_change_within: 0, looks: Vec::new() },
            );
            index
        });
        &mut uses[index]
    }

    fn look(
        &mut self,
        name: &Name,
        how: Look,
        found: Option<FileStatus>,
        hash: Option<u64>,
        moment: RecordTime,
    ) {
        let entry = self.entry(name);
        let changers =
            || entry.uses.iter().filter(|it| it.step == moment.step && it.last_change > 0);
        let is_own =
            entry.last_change.is_some_and(|it| (it.rank, it.step) == (moment.rank, moment.step))
                && changers().all(|it| it.rank == moment.rank);
        let node = entry.now.filter(|_| moment.step < FIRST_MARK && !is_own && found.is_some());
        self.hold(node, true);
        let looks = &mut self.use_of(name, moment).looks;
        looks.reserve_exact(1);
        looks.push(Seen { order: moment.order, how, found, hash, node, is_own });
    }

    fn note_change(&mut self, name: &Name, moment: RecordTime, is_of_name: bool) {
        self.use_of(name, moment).last_change = moment.order;
        self.entry(name).last_change = Some(moment);
        if let Some(parent) = name.parent().filter(|_| is_of_name) {
            self.use_of(&parent, moment).last_change_within = moment.order;
        }
    }

    /// Has the name stand for this node, with no record that it did not.
    pub(super) fn point(&mut self, name: &Name, node: Option<NodeId>) {
        self.hold(node, false);
        if let Some(old) = self.entry(name).now.map(|id| self.node(id)) {
            old.other_names.retain(|other| other != name);
            if old.name == *name
                && let Some(other) = old.other_names.pop()
            {
                old.name = other;
            }
            old.other_names.shrink_to_fit();
        }
        if let Some(id) = node.filter(|id| self.nodes[id].name != *name) {
            let other = std::mem::replace(&mut self.node(id).name, name.clone());
            if self.names.get(&other).is_some_and(|entry| entry.now == Some(id)) {
                self.node(id).other_names.push(other);
            }
        }
        let entry = self.entry(name);
        let former = std::mem::replace(&mut entry.now, node);
        let dropped =
            if former.is_some() { std::mem::replace(&mut entry.former, former) } else { None };
        self.release(dropped, false);
    }

    /// An agent has found the name free. Somebody else may have removed the job's file.
    fn unbind_missing(&mut self, name: &Name) {
        if self.names.get(name).is_some_and(|entry| entry.now.is_some()) {
            self.point(name, None);
        }
    }

    fn bind(&mut self, name: &Name, node: Option<NodeId>, moment: RecordTime) {
        self.note_change(name, moment, true);
        let entry = self.entry(name);
        if entry.bindings.last().is_none_or(|last| last.moment.step < moment.step) {
            let was = entry.now;
            entry.bindings.reserve_exact(1);
            entry.bindings.push(EarlierName { moment, node: was, is_disturbed: false });
            self.hold(was, true);
        }
        self.point(name, node);
    }

    /// The node that an agent has found under a name, just before it changes one of the two.
    fn identify(
        &mut self,
        name: &Name,
        found: &FileStatus,
        moment: RecordTime,
        is_late: bool,
    ) -> NodeId {
        let entry = self.entry(name);
        let (now, former) = (entry.now, entry.former);
        let is_certain =
            |id: &NodeId| self.nodes.get(id).is_some_and(|it| it.inode == Some(found.inode));
        // The last change of the name may have failed, or have come second in a race.
        let other =
            former.into_iter().chain(self.aliases.get(&found.inode).copied()).find(is_certain);
        let id = now.filter(|id| self.nodes[id].may_be(found)).or(other).unwrap_or_else(|| {
            if let Some(last) = self.entry(name).bindings.last_mut() {
                last.is_disturbed = true;
            }
            self.add_node(Node::found(name.clone(), found))
        });
        if now != Some(id) {
            self.point(name, Some(id));
        }
        if found.links > 1 && found.is_file() {
            self.aliases.insert(found.inode, id);
        }
        let node = self.node(id);
        node.observe(found.stamp, moment, is_late);
        node.identify(found);
        id
    }

    fn keep(&mut self, id: NodeId, kept: Option<Name>) {
        let Some(kept) = kept else { return };
        let node = self.node(id);
        let inode = node.inode;
        let unneeded = if node.needed > 0 { node.kept.replace(kept) } else { Some(kept) };
        self.garbage.extend(unneeded.map(Garbage::File));
        // The program may still have it open.
        self.aliases.extend(inode.map(|inode| (inode, id)));
    }

    fn write(
        &mut self,
        name: &Name,
        found: &FileStatus,
        reach: &WriteExtent,
        saved: Vec<Extent>,
        (moment, is_late): (RecordTime, bool),
    ) {
        for copy in saved.iter().filter_map(|extent| extent.copy.as_ref()) {
            self.copy_files
                .entry(copy.file.clone())
                .or_insert(CopyFileRecord { moment, extents: 0 })
                .extents += 1;
        }
        let id = if *name == Name::default() && found.is_file() {
            // It has no name but the one that keeps it, if it has that.
            let alias = self.aliases.get(&found.inode).copied();
            let Some(id) =
                alias.filter(|id| self.nodes.get(id).is_some_and(|it| it.kept.is_some()))
            else {
                return self.discard(saved);
            };
            id
        } else {
            let id = self.identify(name, found, moment, is_late);
            self.note_change(name, moment, false);
            id
        };
        let (version, is_new) = self.node(id).write(found, reach, moment, is_late);
        let useless = version.add(saved);
        self.discard(useless);
        if is_new {
            self.touched.entry(moment.step).or_default().nodes.push(id);
        }
    }
}
