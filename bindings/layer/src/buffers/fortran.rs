//! The units of gfortran's shared runtime.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::{mem, ptr};

/// The numbers that are tried if the runtime names another unit of the same file. Negative ones may be
/// those of internal files, which it cannot be asked about.
const NUMBERS: Range<c_int> = 0..1 << 21;
const STANDARD_INPUT: c_int = 5;
const HAS_STATUS: c_int = 1 << 5;
const HAS_NUMBER: c_int = 1 << 9;
const HAS_FILE: c_int = 1 << 14;

/// The beginning of what the compiler gives the runtime for an `inquire`.
#[repr(C)]
struct Inquiry {
    flags: [c_int; 2],
    source: [usize; 4],
    status: *mut c_int,
    existence: [usize; 2],
    number: *mut c_int,
    other_answers: [usize; 4],
    file: *const u8,
    file_len: usize,
    rest: [usize; 128],
}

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

/// The unit that has a descriptor. `None` if no unit has its file, and an inner one if it cannot be found.
pub(super) fn unit_of(descriptor: c_int) -> Option<Option<FortranUnit>> {
    // SAFETY: that is its signature.
    let inquire = unsafe { function::<extern "C" fn(&mut Inquiry)>(c"_gfortran_st_inquire") }?;
    let (descriptor_of, path) = (descriptor_of()?, format!("/proc/self/fd/{descriptor}"));
    let (mut status, mut number) = (0, -1);
    inquire(&mut Inquiry {
        flags: [HAS_STATUS | HAS_NUMBER | HAS_FILE, 0],
        source: [0; 4],
        status: &raw mut status,
        existence: [0; 2],
        number: &raw mut number,
        other_answers: [0; 4],
        file: path.as_ptr(),
        file_len: path.len(),
        rest: [0; 128],
    });
    // The runtime knows standard input by the file that it first was.
    let named = Some(number).filter(|&number| status == 0 && number != -1);
    let named = named.or((descriptor == 0).then_some(STANDARD_INPUT))?;
    let unit = [named].into_iter().chain(NUMBERS).find(|it| descriptor_of(it) == descriptor);
    Some(unit.map(FortranUnit)).filter(|it| it.is_some() || descriptor != 0)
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
