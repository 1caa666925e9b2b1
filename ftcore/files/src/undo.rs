//! Checks the real files against a plan, and puts them back. It runs on a host that sees them.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use ftcore_os::disk::{create_private, make_private};
use rustix::fs::Access;
use serde::{Deserialize, Serialize};

use crate::contents::{self, Contents, link_or_copy, set_date, set_mode, unless_gone};
use crate::history::{Expected, Tail};
use crate::places::{self, Name, Places};
use crate::record::SetAside;
use crate::status::{FileKind, FileStatus, Stamp};

/// What going back does on one volume.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct UndoPlan {
    /// Each directory precedes what is in it.
    pub(crate) names: Vec<NamePlan>,
    pub(crate) nodes: Vec<NodePlan>,
    pub(crate) inputs: Vec<UnchangedInput>,
    pub(crate) logs: Vec<(Name, Tail)>,
    /// Whether an earlier try was cut short, so that any file may be half way back.
    pub(crate) is_repeated: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct NamePlan {
    pub name: Name,
    /// As places in [`UndoPlan::nodes`].
    pub wanted: Option<usize>,
    /// Those that the job may have left there, the likeliest first.
    pub candidates: Vec<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct NodePlan {
    pub id: u64,
    pub kind: FileKind,
    pub mode: u32,
    pub name: Name,
    pub other_names: Vec<Name>,
    pub inode: Option<u64>,
    pub kept: Option<Name>,
    pub expected: Expected,
    /// What it has to hold again. `None` if that has not changed, or if it is a new one.
    pub contents: Option<Contents>,
    /// Whether it is to have a name afterwards that has been changed.
    pub is_wanted: bool,
    pub is_disturbed: bool,
}

/// A file that will be read again, and that the job has not changed.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct UnchangedInput {
    pub name: Name,
    /// `None` if the program found no such file.
    pub stamp: Option<Stamp>,
    pub hash: Option<u64>,
}

const FOREIGN: &str = "something else has changed it since the job did";

/// Names the file in an error.
fn about<T>(path: &Path, work: impl FnOnce() -> io::Result<T>) -> Result<T, String> {
    work().map_err(|why| format!("cannot put {} back: {why}", path.display()))
}

fn require(holds: bool, otherwise: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(otherwise)) }
}

/// What the checks have found.
struct UndoFindings<'p> {
    plan: &'p UndoPlan,
    places: &'p Places,
    /// For each name, the node that it stands for.
    occupants: Vec<Option<usize>>,
    /// For each node, where it is.
    located: Vec<Option<(PathBuf, FileStatus)>>,
}

impl UndoPlan {
    pub fn changes_files(&self) -> bool {
        !self.names.is_empty() || !self.nodes.is_empty()
    }

    /// A file that has to come back, unless the job has only made new names.
    pub fn first_needed(&self) -> Option<&Name> {
        let needed = self.nodes.iter().find(|node| node.is_wanted || node.contents.is_some());
        needed.map(|node| &node.name)
    }

    /// Changes nothing. The error names the first file that cannot be put right.
    pub fn check(&self, places: &Places) -> Result<(), String> {
        self.inputs.iter().try_for_each(|input| input.check(places))?;
        for (name, tail) in &self.logs {
            let path = places.path(name);
            about(&path, || check_log(&path, tail))?;
        }
        UndoFindings::of(self, places).map(drop)
    }

    /// `label` tells this time from the job's others.
    pub fn apply(&self, places: &Places, label: &str) -> Result<SetAside, String> {
        let mut survey = UndoFindings::of(self, places)?;
        let mut aside = Aside { places, label, report: SetAside::default() };
        for (node, place) in self.nodes.iter().zip(&survey.located) {
            let Some((path, found)) = place else { continue };
            // A file server's dates are not followed within a step, so another's write may hide among the job's.
            let is_on_server = found.volume == crate::status::Volume::SHARED;
            if found.is_file()
                && (self.is_repeated || is_on_server || node.expected.is_doubtful(found.stamp))
            {
                aside.report.doubtful.push(node.name.clone());
            }
            if let Some(contents) = &node.contents {
                let own = places.path(&node.name);
                about(&own, || aside.put_contents_back((path, found), contents, &own))?;
            }
        }
        let staged = survey.take_out(&mut aside)?;
        survey.put_in()?;
        staged.iter().try_for_each(|path| about(path, || unless_gone(fs::remove_file(path))))?;
        let dates = survey.located.iter().flatten().filter_map(|(_, found)| found.stamp.modified);
        for top in &aside.report.directories {
            let time = places.path(top).join(label);
            about(&time, || unless_gone(set_date(&time, dates.clone().max())))?;
        }
        Ok(aside.report)
    }
}

impl UnchangedInput {
    fn check(&self, places: &Places) -> Result<(), String> {
        let path = places.path(&self.name);
        let found = about(&path, || FileStatus::of(&path))?.filter(FileStatus::is_file);
        let fate = match (self.stamp, found) {
            (Some(then), Some(now)) if then.matches(now.stamp) => return Ok(()),
            (Some(_), Some(_))
                if self.hash.is_some() && self.hash == contents::hash_of_input(&path).ok() =>
            {
                return Ok(());
            }
            (Some(_), Some(_)) => "has changed since the program read it",
            // Elsewhere, such a file may be another host's or another allocation's.
            _ if !self.name.is_in_run_directory() => return Ok(()),
            (Some(_), None) => "has been removed since the program read it",
            (None, Some(_)) => "has been made since the program looked for it",
            (None, None) => return Ok(()),
        };
        Err(format!("{} {fate}", path.display()))
    }
}

/// A log that the job has not changed since the checkpoint must still begin as it did. Others may
/// have added to it, unless the program has a place in it.
fn check_log(path: &Path, tail: &Tail) -> io::Result<()> {
    let found = FileStatus::of(path)?.ok_or_else(|| io::Error::other("it has been removed"))?;
    let (len, then) = (found.stamp.len, tail.stamp.len);
    require(len >= then, &format!("it has {len} bytes, and had {then} at the checkpoint"))?;
    require(contents::hash_of_tail(&File::open(path)?, then)? == tail.hash, FOREIGN)?;
    require(tail.stamp.matches(found.stamp) || len > then && !tail.is_open, FOREIGN)
}

impl<'p> UndoFindings<'p> {
    fn of(plan: &'p UndoPlan, places: &'p Places) -> Result<Self, String> {
        let mut survey =
            Self { plan, places, occupants: Vec::new(), located: vec![None; plan.nodes.len()] };
        for name in &plan.names {
            let path = places.path(&name.name);
            let occupant = about(&path, || survey.identify(name, &path))?;
            survey.occupants.push(occupant);
        }
        for (index, node) in plan.nodes.iter().enumerate() {
            about(&places.path(&node.name), || survey.locate(index))?;
        }
        for (name, &occupant) in plan.names.iter().zip(&survey.occupants) {
            let path = places.path(&name.name);
            if !survey.stays(name, occupant) {
                about(&path, || survey.check_change(&path, occupant))?;
            }
        }
        Ok(survey)
    }

    fn fits(&self, node: &NodePlan, found: &FileStatus) -> bool {
        let is_explained =
            !found.is_file() || self.plan.is_repeated || node.expected.allows(found.stamp);
        node.kind == found.kind && is_explained
    }

    /// The status of a name, unless it can be reached only through a link that the job has made.
    fn status(&self, name: &Name) -> io::Result<Option<FileStatus>> {
        let plan_of = |name: &Name| self.plan.names.binary_search_by(|it| it.name.cmp(name)).ok();
        let is_directory = |node: usize| self.plan.nodes[node].kind == FileKind::Directory;
        let parent =
            name.parent().as_ref().and_then(plan_of).and_then(|index| self.occupants.get(index));
        if parent.is_some_and(|occupant| !occupant.is_some_and(is_directory)) {
            return Ok(None);
        }
        FileStatus::of(&self.places.path(name))
    }

    fn identify(&mut self, name: &NamePlan, path: &Path) -> io::Result<Option<usize>> {
        let Some(found) = self.status(&name.name)? else { return Ok(None) };
        let nodes = &self.plan.nodes;
        let mut fitting =
            name.candidates.iter().copied().filter(|&it| self.fits(&nodes[it], &found));
        let same = fitting.clone().find(|&it| nodes[it].inode == Some(found.inode));
        // A file with another inode is the job's only if it has the very stamp, as in a copy.
        let is_copy = |it: &usize| {
            let node = &nodes[*it];
            node.inode.is_none() || !found.is_file() || node.expected.stamp.matches(found.stamp)
        };
        // A try that was cut short may have put it there.
        let is_back = |it: &usize| {
            let stamp =
                nodes[*it].contents.as_ref().map_or(nodes[*it].expected.stamp, |old| old.stamp);
            self.plan.is_repeated && nodes[*it].kind == found.kind && stamp.matches(found.stamp)
        };
        let index = name
            .wanted
            .filter(is_back)
            .or(same)
            .or_else(|| fitting.find(is_copy))
            .ok_or_else(|| io::Error::other(FOREIGN))?;
        require(!nodes[index].is_disturbed, FOREIGN)?;
        if self.located[index].is_none() || name.wanted == Some(index) {
            self.located[index] = Some((path.into(), found));
        }
        Ok(Some(index))
    }

    /// Where a node waits while the names are put right.
    fn staging_path(&self, node: &NodePlan) -> io::Result<PathBuf> {
        let directory = self.places.keep_directory(&self.places.path(&node.name))?;
        Ok(places::aside_directory(&directory).join(format!("moved-{}", node.id)))
    }

    fn locate(&mut self, index: usize) -> io::Result<()> {
        let node = &self.plan.nodes[index];
        let is_needed = node.contents.is_some()
            || node.is_wanted && matches!(node.kind, FileKind::File | FileKind::Special);
        if !is_needed {
            return Ok(());
        }
        if self.located[index].is_none() {
            let is_unchanged =
                |name: &&Name| self.plan.names.binary_search_by(|it| it.name.cmp(name)).is_err();
            let own = [&node.name].into_iter().chain(&node.other_names).filter(is_unchanged);
            let mut paths =
                Vec::from_iter(node.kept.iter().chain(own).map(|it| self.places.path(it)));
            if self.plan.is_repeated {
                paths.push(self.staging_path(node)?);
            }
            for path in paths {
                if let Some(found) = FileStatus::of(&path)? {
                    require(self.fits(node, &found), FOREIGN)?;
                    self.located[index] = Some((path, found));
                    break;
                }
            }
        }
        let Some((path, found)) = &self.located[index] else {
            // A directory's mode needs no putting back once it has gone.
            return require(node.kind == FileKind::Directory, "it has been removed");
        };
        require(!node.is_disturbed, FOREIGN)?;
        if let Some(contents) = node.contents.as_ref().filter(|_| found.is_file()) {
            contents.check(found.stamp.len, self.places)?;
            let is_owned = fs::metadata(path).is_ok_and(|it| {
                std::os::unix::fs::MetadataExt::uid(&it) == rustix::process::geteuid().as_raw()
            });
            require(
                is_owned || rustix::fs::access(path, Access::WRITE_OK).is_ok(),
                "it cannot be written",
            )?;
        }
        Ok(())
    }

    fn stays(&self, name: &NamePlan, occupant: Option<usize>) -> bool {
        let kind = |node: Option<usize>| node.map(|node| &self.plan.nodes[node].kind);
        let is_anonymous =
            matches!(kind(occupant), Some(FileKind::Directory | FileKind::Symlink(_)));
        occupant == name.wanted || is_anonymous && kind(occupant) == kind(name.wanted)
    }

    fn check_change(&self, path: &Path, occupant: Option<usize>) -> io::Result<()> {
        if let Some(parent) = path.parent().filter(|parent| parent.is_dir()) {
            let is_ours = |it: &NamePlan| self.places.path(&it.name) == parent;
            let is_writable = rustix::fs::access(parent, Access::WRITE_OK).is_ok();
            require(
                is_writable || self.plan.names.iter().any(is_ours),
                "its directory cannot be written",
            )?;
        }
        if occupant.is_none_or(|node| self.plan.nodes[node].kind != FileKind::Directory) {
            return Ok(());
        }
        let volume = FileStatus::of(path)?.map(|found| found.volume).unwrap_or_default();
        for entry in fs::read_dir(path)? {
            let entry = entry?.path();
            let name = self.places.name(&entry, volume);
            let is_planned = self.plan.names.binary_search_by(|it| it.name.cmp(&name)).is_ok();
            require(
                is_planned || is_cache(&entry),
                &format!("the job did not make {}", entry.display()),
            )?;
        }
        Ok(())
    }

    /// Frees each name that has the wrong node. Returns where the wanted ones among those wait.
    fn take_out(&mut self, aside: &mut Aside) -> Result<Vec<PathBuf>, String> {
        let mut staged = Vec::new();
        let changes = self.plan.names.iter().zip(self.occupants.clone());
        let changes =
            Vec::from_iter(changes.filter(|(name, occupant)| !self.stays(name, *occupant)));
        for (name, occupant) in &changes {
            // The program may have made its own directory read-only.
            if occupant.is_some_and(|node| self.plan.nodes[node].kind == FileKind::Directory) {
                let path = self.places.path(&name.name);
                about(&path, || make_writable(&path, 0o700))?;
            }
        }
        for (name, occupant) in changes.into_iter().rev() {
            let Some(index) = occupant else { continue };
            let (path, node) = (self.places.path(&name.name), &self.plan.nodes[index]);
            let is_only_place =
                self.located[index].as_ref().is_some_and(|(place, _)| *place == path);
            about(&path, || match node.kind {
                FileKind::Directory => {
                    for cache in fs::read_dir(&path)? {
                        let cache = cache?.path();
                        require(is_cache(&cache), FOREIGN)?;
                        fs::remove_dir_all(&cache)?;
                    }
                    fs::remove_dir(&path)
                }
                FileKind::File | FileKind::Special if node.is_wanted && is_only_place => {
                    let staging = self.staging_path(node)?;
                    aside
                        .report
                        .directories
                        .insert(self.places.make_directory(staging.parent().unwrap_or(&staging))?);
                    unless_gone(fs::remove_file(&staging))?;
                    move_file(&path, &staging)?;
                    self.located[index]
                        .iter_mut()
                        .for_each(|(place, _)| place.clone_from(&staging));
                    staged.push(staging);
                    Ok(())
                }
                // Its bytes stay under its other name.
                _ if FileStatus::of(&path)?.is_some_and(|now| now.links > 1) => {
                    fs::remove_file(&path)
                }
                _ => move_file(&path, &aside.path_for(&path, "")?),
            })?;
        }
        Ok(staged)
    }

    fn put_in(&self) -> Result<(), String> {
        let mut directories = Vec::new();
        for (name, &occupant) in self.plan.names.iter().zip(&self.occupants) {
            let Some(index) = name.wanted else { continue };
            let (path, node) = (self.places.path(&name.name), &self.plan.nodes[index]);
            if !self.stays(name, occupant) {
                about(&path, || match (&node.kind, &self.located[index]) {
                    (FileKind::Directory, _) => make_private(&path),
                    (FileKind::Symlink(target), _) => symlink(target, &path),
                    (_, Some((place, _))) => link_or_copy(place, &path),
                    (_, None) => Err(io::ErrorKind::NotFound.into()),
                })?;
            }
            if node.kind == FileKind::Directory {
                directories.push((path, node.mode));
            }
        }
        directories.iter().rev().try_for_each(|(path, mode)| about(path, || set_mode(path, *mode)))
    }
}

/// Python's compiled modules, which the watch passes over.
pub fn is_cache(path: &Path) -> bool {
    crate::places::entries(path).any(|part| part == "__pycache__")
}

/// Holds up whoever opens the file, until it is closed. The kernel allows that only to its owner, and only
/// if nobody else has it open, so it narrows a race that it cannot always end.
fn keep_others_out(file: &File) {
    const F_SETSIG: i32 = 10;
    // SAFETY: no memory is involved. The signal that tells of a waiting process is one that is ignored.
    unsafe {
        if libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == 0 {
            libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK);
        }
    }
}

/// Whether somebody has written to a file since it was set aside, through a descriptor that was open.
/// The directory of each time has the date of the newest file that was checked then.
pub(crate) fn has_later_writes(top: &Path) -> io::Result<bool> {
    for time in fs::read_dir(top)? {
        let time = time?;
        let checked = time.metadata()?.modified()?;
        for entry in walkdir::WalkDir::new(time.path()) {
            let found = entry?.metadata()?;
            if found.is_file() && found.modified()? > checked {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn make_writable(path: &Path, bits: u32) -> io::Result<()> {
    match FileStatus::of(path)? {
        Some(found) if rustix::fs::access(path, Access::WRITE_OK | Access::READ_OK).is_err() => {
            set_mode(path, found.mode | bits)
        }
        _ => Ok(()),
    }
}

fn move_file(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            link_or_copy(from, to)?;
            fs::remove_file(from)
        }
        outcome => outcome,
    }
}

struct Aside<'a> {
    places: &'a Places,
    label: &'a str,
    report: SetAside,
}

impl Aside<'_> {
    /// A free path for what is taken out of this file, which ends in its name and the suffix.
    fn path_for(&mut self, path: &Path, suffix: &str) -> io::Result<PathBuf> {
        let top = places::aside_directory(&self.places.keep_directory(path)?);
        self.report.directories.insert(self.places.make_directory(&top)?);
        let within =
            path.strip_prefix(self.places.run_directory()).or_else(|_| path.strip_prefix("/"));
        let mut aside = top.join(self.label).into_os_string();
        for part in within.map_err(io::Error::other)? {
            // A name may have been a file's at one time, and a directory's at another.
            while FileStatus::of(aside.as_ref())?.is_some_and(|it| !it.is_directory()) {
                aside.push("~");
            }
            aside.extend(["/".as_ref(), part]);
        }
        aside.push(suffix);
        while FileStatus::of(aside.as_ref())?.is_some() {
            aside.push("~");
        }
        let aside = PathBuf::from(aside);
        fs::create_dir_all(aside.parent().unwrap_or(&top))?;
        Ok(aside)
    }

    /// `own` is the name by which the user knows the file.
    fn put_contents_back(
        &mut self,
        (path, found): (&Path, &FileStatus),
        contents: &Contents,
        own: &Path,
    ) -> io::Result<()> {
        let mut taken = contents.overwritten();
        if found.stamp.len > contents.stamp.len {
            taken.insert(contents.stamp.len..found.stamp.len);
        }
        if found.is_file() && !taken.is_empty() {
            make_writable(path, 0o600)?;
            let file = File::options().read(true).write(true).open(path)?;
            for range in taken.overlapping(&(0..found.stamp.len)) {
                let range = range.start..range.end.min(found.stamp.len);
                let is_whole = range == (0..found.stamp.len);
                let suffix =
                    if is_whole { String::new() } else { format!(".from-{}", range.start) };
                let aside = self.path_for(own, &suffix)?;
                contents::copy_range(&file, range, &create_private(&aside)?)?;
                set_date(&aside, found.stamp.modified)?;
            }
            // The copy may have taken long.
            keep_others_out(&file);
            require(FileStatus::of(path)?.is_some_and(|now| now.stamp == found.stamp), FOREIGN)?;
            contents.put_back(&file, self.places)?;
        }
        set_mode(path, contents.mode)?;
        set_date(path, contents.stamp.modified.filter(|_| found.is_file()))
    }
}
