//! The units of gfortran's shared runtime.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::{mem, ptr};

/// The runtime has no list of its units, so numbers are tried. `newunit` counts down from -10.
const USUAL: [Range<c_int>; 2] = [-2000..-9, 0..10_000];
const UNUSUAL: Range<c_int> = 10_000..1 << 21;

#[derive(Clone, Copy)]
pub(crate) struct FortranUnit(c_int);

/// # Safety
/// `F` must be a pointer to a function with the symbol's signature.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: the name ends in a NUL, and `F` is a pointer to the function that it names.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        (!symbol.is_null()).then(|| mem::transmute_copy::<*mut c_void, F>(&symbol))
    }
}

fn descriptor_of() -> Option<extern "C" fn(&c_int) -> c_int> {
    // SAFETY: that is its signature.
    unsafe { function(c"_gfortran_fnum_i4") }
}

pub(crate) fn is_loaded() -> bool {
    descriptor_of().is_some()
}

pub(super) fn flush() {
    // SAFETY: that is its signature, and null stands for all units.
    let flush = unsafe { function::<extern "C" fn(*const c_int)>(c"_gfortran_flush_i4") };
    if let Some(flush) = flush {
        flush(ptr::null());
    }
}

/// By their descriptors.
pub(super) fn usual_units() -> BTreeMap<c_int, FortranUnit> {
    let Some(descriptor_of) = descriptor_of() else { return BTreeMap::new() };
    let units =
        USUAL.into_iter().flatten().map(|number| (descriptor_of(&number), FortranUnit(number)));
    units.filter(|&(descriptor, _)| descriptor >= 0).collect()
}

/// Searches further, if the descriptor is closed on `exec` as the runtime's are.
pub(super) fn unusual_unit(descriptor: c_int) -> Option<FortranUnit> {
    // SAFETY: no memory is involved.
    let is_private = unsafe { libc::fcntl(descriptor, libc::F_GETFD) } == libc::FD_CLOEXEC;
    let descriptor_of = descriptor_of().filter(|_| is_private)?;
    UNUSUAL.into_iter().find(|number| descriptor_of(number) == descriptor).map(FortranUnit)
}

impl FortranUnit {
    /// This also empties the unit's buffer of formatted text.
    pub(super) fn tell(self) -> Option<u64> {
        // SAFETY: that is its signature.
        let tell = unsafe { function::<extern "C" fn(&c_int) -> i64>(c"_gfortran_ftell") }?;
        u64::try_from(tell(&self.0)).ok()
    }

    pub(super) fn seek(self, position: u64) -> bool {
        type Seek = extern "C" fn(&c_int, &i64, &c_int, &mut c_int);
        // SAFETY: that is its signature.
        let seek = self.tell().and(unsafe { function::<Seek>(c"_gfortran_fseek_sub") });
        if let Some(seek) = seek {
            seek(&self.0, &(position as i64), &libc::SEEK_SET, &mut 0);
        }
        self.tell() == Some(position)
    }
}
