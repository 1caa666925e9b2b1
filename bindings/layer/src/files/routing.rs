//! Whether a call gets the file that it names, or a stand-in.

use std::path::PathBuf;

use ftcore::messaging::files::{Access, FileRepair, FileUse, Kept};
use ftcore::messaging::{Endpoint, Refusal};

use super::kept::SHORT_FILE;
use super::repair::{self, name_of, stamp};
use super::stand_ins::Origin;
use super::watch::Watch;

/// What a call is about to do to a file.
#[derive(Clone, Copy, Default)]
pub(super) struct Intent {
    /// `Look` or `Read`.
    pub read: Option<Access>,
    pub write: Option<Access>,
    /// It gets a descriptor that could write. Fortran opens its inputs so.
    pub may_write_later: bool,
    /// The old contents are gone at once.
    pub clears: bool,
    /// They stay, but for what it writes over. Fortran opens a file so to add to it.
    pub is_in_place: bool,
    pub creates: bool,
    pub is_exclusive: bool,
}

impl Watch {
    /// Whether the path stands for what it did when the set-up first ran, and not for what it does now.
    pub(super) fn is_overlaid(&self, path: &str) -> bool {
        self.setup_inputs.contains_key(path) || self.stand_ins.by_path.contains_key(path)
    }

    pub(super) fn next_input(&mut self, path: &str) -> Option<FileRepair> {
        let inputs = self.setup_inputs.get_mut(path)?;
        if inputs.len() > 1 { inputs.pop_front() } else { inputs.front().cloned() }
    }

    /// Whether writes to this file must not count yet.
    fn is_off_limits(&self, path: &str, intent: Intent) -> bool {
        match (&self.restoring, &self.early) {
            // A set-up that clears away old files would now find those of its loop.
            (Some(saved), _) => {
                let is_others = || !self.writes.contains_key(path) && name_of(path).is_some();
                saved.written.contains(path) || intent.write.is_some() && is_others()
            }
            // A file that is the process's alone may be wanted by name, as by the loader.
            (None, Some(early)) => {
                let name = path.rsplit('/').next().unwrap_or(path);
                let has_pid = name.contains(&std::process::id().to_string());
                early.has_stand_ins
                    && !(intent.is_exclusive || has_pid || self.writes.contains_key(path))
            }
            (None, None) => false,
        }
    }

    /// The program is about to use a file. Returns a stand-in, if it is to use that instead.
    pub(super) fn route(
        &mut self,
        endpoint: Option<&Endpoint>,
        path: &str,
        intent: Intent,
    ) -> Option<PathBuf> {
        let Intent { read, write, may_write_later, .. } = intent;
        let input = read.and_then(|_| self.next_input(path));
        let may_overwrite = may_write_later || write.is_some_and(|write| write != Access::Append);
        if let Some(stand_in) = self.stand_ins.get(path, may_overwrite) {
            return Some(stand_in);
        }
        let now = stamp(path);
        read.filter(|_| input.is_none()).inspect(|&read| self.note_read(endpoint, path, read, now));
        let has_changed = |input: &FileRepair| {
            input.file.before != now
                || matches!(input.file.contents, Some(Kept::Bytes(_) | Kept::Copy(_)))
        };
        let is_gone =
            |input: &FileRepair| input.file.before.is_some() && input.file.contents.is_none();
        let old = input.filter(|input| repair::is_here(&input.file) && has_changed(input));
        let old = old.filter(|old| read != Some(Access::Look) || !is_gone(old));
        if let Some(old) = old.as_ref().filter(|old| is_gone(old)) {
            self.refuse(endpoint, self.refusal(old, repair::rewritten(path)));
        }
        let may_write = may_write_later || write.is_some();
        if old.is_none() && !(may_write && self.is_off_limits(path, intent)) {
            let write = match now.filter(|_| intent.is_in_place) {
                // A long one is copied only once a write goes to its old part.
                Some(now) if now.len > SHORT_FILE => Some(Access::Append),
                Some(_) => Some(Access::Update),
                None => write.or((intent.creates && now.is_none()).then_some(Access::Rewrite)),
            };
            write.inspect(|&write| self.note_write(endpoint, path, write));
            return None;
        }
        let is_repeated = self.restoring.is_some();
        let origin = match (&old, now) {
            (Some(old), _) => Origin::Input(&old.file),
            _ if intent.is_exclusive => Origin::Missing,
            (_, None) if !is_repeated || read.is_some() => Origin::Missing,
            _ if intent.clears => Origin::Blank(0),
            _ if read.is_none() && (is_repeated || write == Some(Access::Append)) => {
                Origin::Blank(now.map_or(0, |now| now.len))
            }
            _ => Origin::Present,
        };
        let made = match &origin {
            _ if may_write => self.stand_ins.add(path, &origin, write.unwrap_or(Access::Update)),
            Origin::Input(FileUse { contents: Some(Kept::Copy(copy)), before, .. })
                if stamp(copy).map(|copy| copy.len) == before.map(|before| before.len) =>
            {
                Ok(copy.into())
            }
            _ => self.stand_ins.make(path, &origin),
        };
        Some(made.unwrap_or_else(|error| {
            let why = format!("cannot make a stand-in for {path}: {error}");
            match &old {
                Some(old) => self.refuse(endpoint, self.refusal(old, why)),
                None => self.refuse(endpoint, Refusal::Lost(why)),
            }
        }))
    }
}
