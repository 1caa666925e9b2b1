//! The functions that this library's own take the place of.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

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

    #[cold]
    fn look_up(&self) -> *mut c_void {
        // SAFETY: the name ends in a NUL.
        let address = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr().cast()) };
        let address =
            if address.is_null() { crate::loaded::private_symbol(self.name) } else { address };
        assert!(!address.is_null(), "no library has {}", self.name);
        self.address.store(address, Relaxed);
        address
    }
}

/// Calls the next function of this name, which has these arguments and this result. It is unsafe.
#[macro_export]
macro_rules! next {
    ($name:expr, ($($argument:ident: $type:ty),*) -> $result:ty) => {{
        static NEXT: $crate::Next = $crate::Next::new(concat!($name, "\0"));
        type Function = unsafe extern "C" fn($($type),*) -> $result;
        std::mem::transmute::<*mut std::ffi::c_void, Function>(NEXT.address())($($argument),*)
    }};
}

/// The same for a function that a thread's cancellation or an exception may unwind.
#[macro_export]
macro_rules! forward {
    ($name:expr, ($($argument:ident: $type:ty),*) -> $result:ty) => {{
        static NEXT: $crate::Next = $crate::Next::new(concat!($name, "\0"));
        type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
        std::mem::transmute::<*mut std::ffi::c_void, Function>(NEXT.address())($($argument),*)
    }};
}
