//! Gives a restored process the environment that it was started with, and not the image's.

use std::ffi::{CStr, CString, c_char};
use std::sync::Mutex;

use ftcore_os::locked;

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

/// What this process was started with.
#[unsafe(link_section = "ftcore_apart")]
static GIVEN: Mutex<Vec<CString>> = Mutex::new(Vec::new());
/// What the process of the image was.
static FIRST: Mutex<Vec<CString>> = Mutex::new(Vec::new());

fn current() -> Vec<&'static CStr> {
    // SAFETY: no other thread runs. The list is null or ends with a null, and the C library frees no entry.
    unsafe {
        let list = environ;
        let entries = (0..).map_while(|it| (!list.is_null()).then(|| *list.add(it)));
        entries.take_while(|it| !it.is_null()).map(|it| CStr::from_ptr(it)).collect()
    }
}

fn name(entry: &CStr) -> Option<&[u8]> {
    entry.to_bytes().split(|&byte| byte == b'=').next()
}

/// For the library's constructor.
pub(crate) fn note() {
    *locked(&GIVEN) = current().into_iter().map(CString::from).collect();
    *locked(&FIRST) = locked(&GIVEN).clone();
}

/// What the program has set or removed itself stays so. No other thread runs.
pub(crate) fn renew() {
    let (given, mut first) = (locked(&GIVEN).clone(), locked(&FIRST));
    let has = |list: &[CString], entry: &CStr| list.iter().any(|it| **it == *entry);
    let mut all = current();
    let is_removed = |new: &CStr| {
        first.iter().any(|it| name(it) == name(new)) && !all.iter().any(|it| name(it) == name(new))
    };
    let mut new = Vec::from_iter(given.iter().filter(|it| !has(&first, it) && !is_removed(it)));
    all.retain(|entry| has(&given, entry) || !has(&first, entry));
    new.retain(|new| !all.iter().any(|it| name(it) == name(new)));
    all.extend(new.into_iter().map(|it| &*Box::leak(it.clone().into_boxed_c_str())));
    let list = Vec::from_iter(all.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]));
    // SAFETY: a program may give the C library a list of its own, which then has to last.
    unsafe { environ = list.leak().as_ptr() };
    *first = given;
}
