//! Living in another program's process: a thread that takes none of its signals, and forks.

use std::ffi::{CStr, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, mem, ptr};

use crate::guard;

/// Starts a thread with every signal blocked, except those by which guarded copies fail.
///
/// The standard library's threads take the loader's lock as they start, and the caller holds that
/// if it is the constructor of a library that is being opened.
pub fn spawn_quiet<F: FnOnce() + Send + 'static>(name: &CStr, body: F) -> io::Result<()> {
    extern "C" fn start<F: FnOnce()>(body: *mut c_void) -> *mut c_void {
        // SAFETY: the box was made for this thread alone.
        let _ = catch_unwind(AssertUnwindSafe(unsafe { Box::from_raw(body.cast::<F>()) }));
        ptr::null_mut()
    }

    let body = Box::into_raw(Box::new(body));
    // SAFETY: zeros are a valid signal set and thread. The new thread inherits the mask and owns
    // the box; if there is none, the box is still ours.
    unsafe {
        let (mut blocked, mut previous, mut thread) = (mem::zeroed(), mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut blocked);
        for signal in guard::SIGNALS {
            libc::sigdelset(&mut blocked, signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, &mut previous);
        let failure = libc::pthread_create(&mut thread, ptr::null(), start::<F>, body.cast());
        libc::pthread_sigmask(libc::SIG_SETMASK, &previous, ptr::null_mut());
        if failure != 0 {
            drop(Box::from_raw(body));
            return Err(io::Error::from_raw_os_error(failure));
        }
        libc::pthread_setname_np(thread, name.as_ptr());
        libc::pthread_detach(thread);
    }
    Ok(())
}

/// How many threads the process has, counting a main thread that has ended.
pub fn thread_count() -> Option<u32> {
    // The directory has a link for each thread, and two more.
    rustix::fs::stat("/proc/self/task")
        .ok()
        .map(|status| (status.st_nlink as u32).saturating_sub(2))
}

/// Has the three functions called around every `fork`.
pub fn around_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    // SAFETY: they are safe functions in a library that is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
}
