//! Tells the supervisor's journal of each use of a file, with the old contents if they are to change.

use std::time::UNIX_EPOCH;

use ftcore::messaging::files::{Access, FileUse, Kept, Stamp};
use ftcore::messaging::{Endpoint, Refusal, ToSupervisor};

use super::repair::{self, directory_of, mode_of, name_of, stamp};
use super::watch::Watch;

/// A longer file that is overwritten is copied only if this process has used its contents.
const LONGEST_UNUSED: u64 = 64 << 20;
/// A set-up that looks at a file more often is taken to find the same from then on.
const MOST_LOOKS: u32 = 64;

impl Watch {
    pub(super) fn note_read(
        &mut self,
        endpoint: Option<&Endpoint>,
        path: &str,
        access: Access,
        now: Option<Stamp>,
    ) {
        // Another rank may have changed it since the replay began.
        let next = self.reported.range((path.to_owned(), Access::Look, None)..).next();
        let is_first =
            next.is_none_or(|(known, ..)| known != path) && !self.writes.contains_key(path);
        if let Some(input) = self.inputs.iter().find(|input| is_first && input.file.path == path)
            && let Err(why) = repair::check(&input.file)
            && endpoint.map_or(self.is_alone, Endpoint::is_replaying)
        {
            self.refuse(endpoint, Refusal::Relaunch(why));
        }
        if access == Access::Read {
            self.is_used.insert(path.into(), true);
        }
        let version = now.map(|now| (now.len, now.modified));
        let mut is_news = self.reported.insert((path.into(), access, version));
        if self.is_setup || self.early.is_some() {
            let looks = self.looks.entry(path.into()).or_default();
            *looks = looks.saturating_add(1);
            is_news |= *looks <= MOST_LOOKS;
        }
        if is_news {
            self.note(endpoint, path, access, now, None);
        }
    }

    pub(super) fn note_write(&mut self, endpoint: Option<&Endpoint>, path: &str, access: Access) {
        let is_append = access == Access::Append;
        if self.writes.get(path).is_some_and(|old_end| old_end.is_none() || is_append) {
            return;
        }
        let before = stamp(path);
        let is_used = self.is_used.get(path).copied();
        let contents = before.and_then(|Stamp { len, .. }| match access {
            Access::Append => Some(Kept::InPlace),
            Access::Unlink => None,
            Access::Update => self.keeper.keep(path, len, true),
            _ => self.keeper.keep(path, len, is_used.unwrap_or(len <= LONGEST_UNUSED)),
        });
        let uses = matches!(access, Access::Append | Access::Update);
        self.is_used.insert(path.into(), uses || is_used == Some(true));
        self.writes.insert(path.into(), before.filter(|_| is_append).map(|before| before.len));
        self.note(endpoint, path, access, before, contents);
    }

    /// The program is about to rename a file, or the directory that it is in. A long one that it
    /// has never read is not copied. `access` says whether a run that goes back could do without it.
    pub(super) fn note_move(
        &mut self,
        endpoint: Option<&Endpoint>,
        (from, to): (&str, &str),
        access: Access,
    ) {
        let Some(before) = stamp(from).filter(|_| self.writes.get(from) != Some(&None)) else {
            return;
        };
        let is_used = self.is_used.get(from) == Some(&true);
        let is_small = access == Access::Update && before.len <= LONGEST_UNUSED;
        let kept = self.keeper.keep(from, before.len, is_used || is_small);
        self.writes.insert(from.into(), None);
        let access = if is_used { Access::Update } else { access };
        self.note(endpoint, from, access, Some(before), kept.or(Some(Kept::Moved(to.into()))));
    }

    /// The program is about to make a file with a name that was free.
    pub(super) fn note_made(&mut self, endpoint: Option<&Endpoint>, path: &str) {
        self.writes.insert(path.into(), None);
        self.note(endpoint, path, Access::Rewrite, None, None);
    }

    /// For what is neither a read nor a write.
    pub(super) fn note_once(&mut self, endpoint: Option<&Endpoint>, path: &str, access: Access) {
        if self.reported.insert((path.into(), access, None)) {
            self.note(endpoint, path, access, None, None);
        }
    }

    fn note(
        &mut self,
        endpoint: Option<&Endpoint>,
        path: &str,
        access: Access,
        before: Option<Stamp>,
        contents: Option<Kept>,
    ) {
        // Of several ranks' copies, the first to be complete has nobody's writes in it.
        let (time, directory) = (UNIX_EPOCH.elapsed().unwrap_or_default(), directory_of(path));
        let file = FileUse {
            path: path.into(),
            directory,
            access,
            is_setup: false,
            time,
            before,
            name: name_of(path),
            mode: mode_of(path),
            contents,
        };
        match &mut self.early {
            Some(early) => early.note(file, &self.scratch),
            None => self.report(endpoint, file),
        }
    }

    /// A change waits until it is in the journal, since the launch or the job may end at any moment.
    pub(super) fn report(&mut self, endpoint: Option<&Endpoint>, file: FileUse) {
        let access = file.access;
        if access.writes() && self.is_setup {
            self.setup_writes.entry(file.path.clone()).or_insert(file.before.is_some());
        }
        let Some(outlet) = &self.outlet else { return };
        let message = ToSupervisor::Opened(self.step, FileUse { is_setup: self.is_setup, ..file });
        match endpoint {
            Some(endpoint) => endpoint.announce(message),
            None => outlet.send(message),
        }
        if access.changes() {
            outlet.sync();
        }
    }
}
