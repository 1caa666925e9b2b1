//! Keeps what an MPI sends over TCP from waiting for the agent.
//!
//! MPIs send with `writev`, and the filter cannot tell a socket from a file. `sendmsg` does the same
//! to a socket, fails on anything else, and is not watched.

use std::ffi::c_int;

use libc::iovec;

use crate::forward;

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn writev(descriptor: c_int, parts: *const iovec, count: c_int) -> isize {
    // SAFETY: the caller gives `count` parts, and an empty `msghdr` is all zeros.
    unsafe {
        // The two calls differ where there is nothing to write.
        if (1..=libc::UIO_MAXIOV).contains(&count)
            && parts.as_ref().is_some_and(|it| it.iov_len > 0)
        {
            let (errno, mut message) =
                (*libc::__errno_location(), std::mem::zeroed::<libc::msghdr>());
            (message.msg_iov, message.msg_iovlen) = (parts.cast_mut(), count as usize);
            let (message, flags) = (&raw const message, 0);
            let sent = forward!("sendmsg", (descriptor: c_int, message: *const libc::msghdr, flags: c_int) -> isize);
            if sent >= 0 || *libc::__errno_location() != libc::ENOTSOCK {
                return sent;
            }
            *libc::__errno_location() = errno;
        }
        forward!("writev", (descriptor: c_int, parts: *const iovec, count: c_int) -> isize)
    }
}
