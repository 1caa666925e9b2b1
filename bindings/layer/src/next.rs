//! The functions that this library's own take the place of.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use crate::loaded;

/// A symbol of the libraries that were loaded after this one.
pub struct Next {
    /// Ends in a NUL.
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Next {
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicPtr::new(ptr::null_mut()) }
    }

    #[inline]
    pub fn address(&self) -> *mut c_void {
        let known = self.address.load(Relaxed);
        if known.is_null() { self.look_up() } else { known }
    }

    /// Looks it up ahead of its use, if a library has it.
    pub fn prepare(&self) {
        self.address.store(next_symbol(self.name), Relaxed);
    }

    #[cold]
    fn look_up(&self) -> *mut c_void {
        let address = next_symbol(self.name);
        let address = if address.is_null() { loaded::private_symbol(self.name) } else { address };
        assert!(!address.is_null(), "no library has {}", self.name);
        self.address.store(address, Relaxed);
        address
    }
}

pub(crate) static MALLOC: Next = Next::new("malloc\0");
pub(crate) static CALLOC: Next = Next::new("calloc\0");
pub(crate) static REALLOC: Next = Next::new("realloc\0");

/// Null if there is none. `name` ends in a NUL.
fn next_symbol(name: &str) -> *mut c_void {
    // `dlerror` allocates, and a look-up from inside it would free the error that it is describing.
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    if !HAS_BEGUN.swap(true, Relaxed) {
        [&MALLOC, &CALLOC, &REALLOC].into_iter().for_each(Next::prepare);
    }
    // Before glibc 2.36, `dlsym` gives these in an old version, which takes other types.
    let version = match name {
        "pthread_cond_timedwait\0" if cfg!(target_arch = "x86_64") => Some(c"GLIBC_2.3.2"),
        "pthread_getaffinity_np\0"
        | "pthread_setaffinity_np\0"
        | "sched_getaffinity\0"
        | "sched_setaffinity\0"
            if cfg!(target_arch = "x86_64") =>
        {
            Some(c"GLIBC_2.3.4")
        }
        "timer_settime\0" if cfg!(target_arch = "x86_64") => Some(c"GLIBC_2.3.3"),
        _ => None,
    };
    // SAFETY: the texts end in a NUL.
    unsafe {
        let address = match version {
            Some(version) => libc::dlvsym(libc::RTLD_NEXT, name.as_ptr().cast(), version.as_ptr()),
            None => libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()),
        };
        // The program must not find this failure in its own `dlerror`.
        address.is_null().then(|| libc::dlerror());
        address
    }
}

/// A profiler's wrapper of one of MPI's functions, in a library that was loaded after this one.
pub struct Wrapper {
    name: &'static str,
    /// Dangling until it has been looked for.
    address: AtomicPtr<c_void>,
}

impl Wrapper {
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicPtr::new(ptr::dangling_mut()) }
    }

    #[inline]
    pub fn is_known_absent(&self) -> bool {
        self.address.load(Relaxed).is_null()
    }

    #[inline]
    pub fn address(&self) -> Option<*mut c_void> {
        let known = self.address.load(Relaxed);
        let address = if known == ptr::dangling_mut() { self.look_up() } else { known };
        (!address.is_null()).then_some(address)
    }

    /// MPI's own library has the function's profiling name too. A library that imports no such name
    /// would find its way to MPI past this one.
    #[cold]
    fn look_up(&self) -> *mut c_void {
        let home = |name: &str| loaded::library_of(next_symbol(&format!("{name}\0")));
        let twins =
            ["PMPI", "pmpi", "pmpir"].map(|prefix| home(&format!("{prefix}{}", &self.name[3..])));
        let is_tool = home(self.name).is_some_and(|library| {
            !twins.iter().flatten().any(|twin| *twin == library)
                && loaded::library_has_symbol_in(&library, &["PMPI_", "pmpi_"])
        });
        let address =
            if is_tool { next_symbol(&format!("{}\0", self.name)) } else { ptr::null_mut() };
        self.address.store(address, Relaxed);
        address
    }
}

/// Calls the next function of this name, which has these arguments and this result. It is unsafe. A
/// thread's cancellation or an exception may unwind it.
#[macro_export]
macro_rules! next {
    (@$next:ident, ($($argument:ident: $type:ty),*) -> $result:ty) => {{
        type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
        std::mem::transmute::<*mut std::ffi::c_void, Function>($next.address())($($argument),*)
    }};
    ($name:expr, $($signature:tt)*) => {{
        static NEXT: $crate::Next = $crate::Next::new(concat!($name, "\0"));
        $crate::next!(@NEXT, $($signature)*)
    }};
}

/// The same for a function that a signal handler may call. The loader locks and allocates, so it is
/// asked before `main`.
#[macro_export]
macro_rules! forward {
    ($name:expr, $($signature:tt)*) => {{
        static NEXT: $crate::Next = $crate::Next::new(concat!($name, "\0"));
        extern "C" fn prepare() {
            NEXT.prepare();
        }
        #[used]
        #[unsafe(link_section = ".init_array")]
        static CONSTRUCTOR: extern "C" fn() = prepare;
        $crate::next!(@NEXT, $($signature)*)
    }};
}
