//! The work on files that the supervisor has an agent do.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::history::Garbage;
use crate::places::{Name, Places};
use crate::record::{SetAside, SystemV};
use crate::undo::UndoPlan;

/// What only a host that sees certain files can do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    Check(Arc<UndoPlan>),
    Apply(Arc<UndoPlan>, String),
    Discard(Vec<Garbage>),
    /// Remove these directories of the job's own, with all that is in them.
    Clear(Vec<Name>),
    RemoveSystemV(Vec<(SystemV, i32)>),
}

impl Task {
    pub fn run(&self, places: &Places) -> Result<SetAside, String> {
        let outcome = match self {
            Self::Check(plan) => plan.check(places),
            Self::Apply(plan, label) => return plan.apply(places, label),
            Self::Discard(garbage) => garbage
                .iter()
                .try_for_each(|it| discard(it, places))
                .map_err(|error| error.to_string()),
            Self::Clear(directories) => directories.iter().try_for_each(|name| {
                let path = places.path(name);
                crate::contents::unless_gone(std::fs::remove_dir_all(&path))
                    .map_err(|error| format!("cannot remove {}: {error}", path.display()))
            }),
            Self::RemoveSystemV(objects) => {
                objects.iter().try_for_each(|&(object, key)| object.remove(key)).map_err(|error| {
                    format!("cannot remove a System V object that the program has made: {error}")
                })
            }
        };
        outcome.map(|()| SetAside::default())
    }
}

fn discard(garbage: &Garbage, places: &Places) -> io::Result<()> {
    use rustix::fs::FallocateFlags;
    crate::contents::unless_gone(match garbage {
        Garbage::File(name) => std::fs::remove_file(places.path(name)),
        Garbage::Bytes(name, range) => {
            std::fs::File::options().write(true).open(places.path(name)).and_then(|file| {
                let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                match rustix::fs::fallocate(file, flags, range.start, range.end - range.start) {
                    // The room then comes back with the whole file.
                    Err(rustix::io::Errno::OPNOTSUPP) => Ok(()),
                    outcome => Ok(outcome?),
                }
            })
        }
    })
}
