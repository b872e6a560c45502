//! The border between C and Rust: no panic gets out, and no thread cancellation gets in.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

pub fn errno() -> c_int {
    // SAFETY: libc returns the address of the calling thread's errno.
    unsafe { *libc::__errno_location() }
}

pub fn set_errno(value: c_int) {
    // SAFETY: libc returns the address of the calling thread's errno.
    unsafe { *libc::__errno_location() = value }
}

/// Runs `body`. If it panics, sets errno to EIO and returns `fallback`.
///
/// This costs nothing, and suits a body that reaches none of libc's cancellation points.
#[inline(always)]
pub fn catch<T>(fallback: T, body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| {
        set_errno(libc::EIO);
        fallback
    })
}

/// Like [`catch`], and holds back `pthread_cancel` until the program's next cancellation point.
pub fn guard<T>(fallback: T, body: impl FnOnce() -> T) -> T {
    let mut state = 0;
    // SAFETY: `state` is a valid place for the previous state.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut state) };
    let result = catch(fallback, body);
    // SAFETY: as above, and `state` is what libc stored.
    unsafe { pthread_setcancelstate(state, &mut state) };
    result
}
