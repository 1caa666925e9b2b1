//! Whether some ranks can go back while the others go on with the same files.

use ahash::HashSet;
use ftcore_proto::ids::{Rank, StepId};

use crate::history::{History, Use};
use crate::places::Name;
use crate::record::{Batch, FIRST_MARK, FileEvent, Look};

/// The names that the other ranks must keep away from, until a replay has caught up.
#[derive(Default)]
pub(crate) struct ReservedNames {
    ranks: Vec<Rank>,
    /// By the lost ranks.
    changed: HashSet<Name>,
    changed_within: HashSet<Name>,
    looked_at: HashSet<Name>,
    listed: HashSet<Name>,
}

impl Use {
    fn first_look(&self, is_listing: bool) -> Option<u64> {
        let look = self.looks.iter().find(|look| (look.how == Look::List) == is_listing);
        look.map(|look| look.order)
    }
}

impl History {
    /// Says why these ranks cannot go back alone, if they cannot.
    pub(crate) fn guard(&self, ranks: &[Rank], from: StepId) -> Result<ReservedNames, String> {
        if !self.system_v.is_empty() {
            return Err("the program uses System V shared memory or its relatives".into());
        } else if let Some((_, why)) = self.irreversible.iter().find(|(at, _)| at.step >= from) {
            return Err(why.clone());
        }
        let mut guard = ReservedNames { ranks: ranks.into(), ..ReservedNames::default() };
        for (name, entry) in &self.names {
            let is_lost = |it: &&Use| ranks.contains(&it.rank);
            let own = || entry.uses.iter().filter(is_lost).filter(|it| it.step >= from);
            let others = || entry.uses.iter().filter(|it| !is_lost(it) && it.step >= from);
            // A rehearsal copies what its set-up read from the files as they are now.
            let is_input = |it: &Use| {
                it.step < FIRST_MARK && it.looks.iter().any(|look| look.how == Look::Read)
            };
            let look = own().filter_map(|it| it.first_look(false)).min();
            let listing = own().filter_map(|it| it.first_look(true)).min();
            let has_changed = own().any(|it| it.last_change > 0);
            let has_changed_within = own().any(|it| it.last_change_within > 0);
            // Going back may remove a directory that another rank has filled.
            let uses_it =
                |it: &Use| it.last_change > 0 || it.last_change_within > 0 || !it.looks.is_empty();
            if has_changed && let Some(other) = others().find(|it| uses_it(it)) {
                return Err(format!(
                    "rank {} uses {name}, which a replay would change again",
                    other.rank
                ));
            }
            if has_changed_within
                && let Some(other) = others().find(|it| it.first_look(true).is_some())
            {
                return Err(format!(
                    "rank {} lists {name}, which a replay would change again",
                    other.rank
                ));
            }
            let is_later = |it: &&Use| {
                look.is_some_and(|look| it.last_change > look)
                    || listing.is_some_and(|listing| it.last_change_within > listing)
            };
            if let Some(other) = others().find(is_later) {
                return Err(format!(
                    "rank {} has changed {name} since the lost rank looked at it",
                    other.rank
                ));
            }
            for (set, is_member) in [
                (&mut guard.changed, has_changed),
                (&mut guard.changed_within, has_changed_within),
                (
                    &mut guard.looked_at,
                    look.is_some() || entry.uses.iter().filter(is_lost).any(is_input),
                ),
                (&mut guard.listed, listing.is_some()),
            ] {
                set.extend(is_member.then(|| name.clone()));
            }
        }
        Ok(guard)
    }
}

impl ReservedNames {
    fn is_in_the_way(&self, name: &Name, is_of_name: bool) -> bool {
        let parent = name.parent().filter(|_| is_of_name);
        self.changed.contains(name)
            || self.looked_at.contains(name)
            || parent.is_some_and(|it| self.listed.contains(&it) || self.changed.contains(&it))
    }

    /// Says so, if a rank that has not gone back gets in the replay's way by these events.
    pub fn clash(&self, batch: &Batch) -> Option<String> {
        if self.ranks.contains(&batch.rank) {
            return None;
        }
        let name = batch.events.iter().find_map(|event| match event {
            FileEvent::Look { name, how: Look::List, .. } if self.changed_within.contains(name) => {
                Some(name)
            }
            FileEvent::Look { name, .. } => Some(name).filter(|name| self.changed.contains(name)),
            FileEvent::Write { name, .. } => {
                Some(name).filter(|name| self.is_in_the_way(name, false))
            }
            FileEvent::Create { name, .. } | FileEvent::Remove { name, .. } => {
                Some(name).filter(|name| self.is_in_the_way(name, true))
            }
            FileEvent::Link { from, to, .. } => {
                [from, to].into_iter().find(|name| self.is_in_the_way(name, true))
            }
            _ => None,
        })?;
        Some(format!("both the replay and rank {} use {name}", batch.rank))
    }
}
