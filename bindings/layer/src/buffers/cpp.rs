//! The file buffers of the shared libstdc++, which keeps no list of them.
//!
//! Every `basic_filebuf` has a `__basic_file`, whose constructor and destructor the library exports.
//! Their layout has been part of its ABI since GCC 3.4.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::c::CStream;
use crate::Next;

/// A `basic_filebuf` up to its `__basic_file`.
#[repr(C)]
struct RawFilebuf {
    methods: *const Methods,
    /// The beginning, the next byte and the end of each area.
    get: [usize; 3],
    put: [usize; 3],
    locale: usize,
    lock: libc::pthread_mutex_t,
    file: *mut libc::FILE,
}

/// A `streampos`.
#[repr(C)]
struct Streampos(i64, u64);

#[repr(C)]
struct Methods {
    /// The two destructors, `imbue` and `setbuf`.
    others: [usize; 4],
    seekoff: unsafe extern "C-unwind" fn(*mut RawFilebuf, i64, c_int, c_int) -> Streampos,
    seekpos: unsafe extern "C-unwind" fn(*mut RawFilebuf, Streampos, c_int) -> Streampos,
    sync: unsafe extern "C-unwind" fn(*mut RawFilebuf) -> c_int,
}

const FROM_HERE: c_int = 1;
const IN_AND_OUT: c_int = 8 | 16;
const LOCK: usize = std::mem::offset_of!(RawFilebuf, lock);
const FILE: usize = std::mem::offset_of!(RawFilebuf, file);

/// The address of each, and the thread that made it.
static FILEBUFS: Mutex<BTreeMap<usize, libc::pthread_t>> = Mutex::new(BTreeMap::new());

fn filebufs() -> MutexGuard<'static, BTreeMap<usize, libc::pthread_t>> {
    FILEBUFS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no conditions.
    unsafe { libc::pthread_self() }
}

/// Its methods are only for one that [`all`] has just given.
#[derive(Clone, Copy)]
pub(crate) struct Filebuf {
    object: *mut RawFilebuf,
    /// It is only compared, since another thread may close its own at any time.
    stream: *mut libc::FILE,
    is_own: bool,
}

/// Those that are open.
pub(crate) fn all() -> Vec<Filebuf> {
    let filebuf = |(&address, &thread): (&usize, _)| {
        let object = address as *mut RawFilebuf;
        // SAFETY: the object's destructor waits for the lock.
        let stream = unsafe { (*object).file };
        (!stream.is_null()).then_some(Filebuf { object, stream, is_own: thread == this_thread() })
    };
    filebufs().iter().filter_map(filebuf).collect()
}

pub(super) fn flush() {
    for Filebuf { object, .. } in all().into_iter().filter(|filebuf| filebuf.is_own) {
        // SAFETY: the object is alive, and this thread's.
        unsafe { ((*(*object).methods).sync)(object) };
    }
}

impl Filebuf {
    pub fn is_on(self, stream: CStream) -> bool {
        self.stream == stream.address()
    }

    /// Another thread may be using its own at any time.
    pub(super) fn is_within_reach(self) -> bool {
        self.is_own
    }

    fn get_area(self) -> [usize; 3] {
        // SAFETY: the object is alive.
        if self.is_own { unsafe { (*self.object).get } } else { [0; 3] }
    }

    pub(super) fn has_read(self) -> bool {
        self.get_area()[2] != self.get_area()[0]
    }

    pub fn unread(self) -> usize {
        self.get_area()[2] - self.get_area()[1]
    }

    pub(super) fn tell(self) -> Option<u64> {
        // SAFETY: the object is alive, and this thread's.
        let here =
            unsafe { ((*(*self.object).methods).seekoff)(self.object, 0, FROM_HERE, IN_AND_OUT) };
        u64::try_from(here.0).ok()
    }

    pub(super) fn seek(self, position: u64) -> bool {
        let position = Streampos(position as i64, 0);
        // SAFETY: the object is alive, and this thread's.
        unsafe { ((*(*self.object).methods).seekpos)(self.object, position, IN_AND_OUT).0 >= 0 }
    }
}

/// `file` is being made with this `lock`, which is just before it in a `basic_filebuf`.
fn made(file: usize, lock: usize) {
    if lock + (FILE - LOCK) == file {
        filebufs().insert(file - FILE, this_thread());
    }
}

/// If the old one went unseen, so would the end of the new one.
fn moved(new: usize, old: usize) {
    let mut filebufs = filebufs();
    if filebufs.contains_key(&old) {
        filebufs.insert(new, this_thread());
    }
}

macro_rules! constructors {
    ($($name:literal => $note:ident,)*) => {$(const _: () = {
        #[unsafe(export_name = $name)]
        unsafe extern "C-unwind" fn construct(object: usize, argument: usize) {
            static NEXT: Next = Next::new(concat!($name, "\0"));
            type Function = unsafe extern "C-unwind" fn(usize, usize);
            // SAFETY: libstdc++'s constructor of this name takes the object and one pointer.
            unsafe { std::mem::transmute::<*mut c_void, Function>(NEXT.address())(object, argument) };
            $note(object, argument);
        }
    };)*};
}

constructors! {
    "_ZNSt12__basic_fileIcEC1EP15pthread_mutex_t" => made,
    "_ZNSt12__basic_fileIcEC2EP15pthread_mutex_t" => made,
    "_ZNSt13basic_filebufIcSt11char_traitsIcEEC1EOS2_" => moved,
    "_ZNSt13basic_filebufIcSt11char_traitsIcEEC2EOS2_" => moved,
    "_ZNSt13basic_filebufIwSt11char_traitsIwEEC1EOS2_" => moved,
    "_ZNSt13basic_filebufIwSt11char_traitsIwEEC2EOS2_" => moved,
}

macro_rules! destructors {
    ($($name:literal)*) => {$(const _: () = {
        #[unsafe(export_name = $name)]
        unsafe extern "C-unwind" fn destruct(file: usize) {
            filebufs().remove(&file.wrapping_sub(FILE));
            // SAFETY: libstdc++'s destructor of this name takes the object alone.
            unsafe { crate::next!($name, (file: usize) -> ()) }
        }
    };)*};
}

destructors!("_ZNSt12__basic_fileIcED1Ev" "_ZNSt12__basic_fileIcED2Ev");
