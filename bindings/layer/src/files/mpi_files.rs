//! The MPI files whose place or view has changed since the first mark. Only an image has those.

use std::collections::BTreeSet;
use std::sync::Mutex;

use ftcore_os::locked;

static MOVED: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

pub fn note_moved(handle: usize) {
    locked(&MOVED).insert(handle);
}

pub fn note_closed(handle: usize) {
    locked(&MOVED).remove(&handle);
}

pub(super) fn note_first_mark() {
    locked(&MOVED).clear();
}

pub(super) fn obstacle() -> Option<String> {
    let why = "the loop moves the place or the view of an MPI file that stays open";
    (!locked(&MOVED).is_empty()).then(|| why.into())
}
