//! Living in another program's process: a thread that takes none of its signals, and forks.

use std::{io, mem, ptr, thread};

use crate::guard;

/// Starts a thread with every signal blocked, except those by which guarded copies fail.
pub fn spawn_quiet(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    // SAFETY: zeros are a valid signal set.
    let (mut blocked, mut previous) = unsafe { (mem::zeroed(), mem::zeroed()) };
    // SAFETY: both sets are valid. The new thread inherits the mask.
    unsafe {
        libc::sigfillset(&mut blocked);
        for signal in guard::SIGNALS {
            libc::sigdelset(&mut blocked, signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, &mut previous);
    }
    let spawned = thread::Builder::new().name(name.into()).spawn(body);
    // SAFETY: `previous` is what the call above stored.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &previous, ptr::null_mut()) };
    spawned.map(drop)
}

/// Has the three functions called around every `fork`.
pub fn around_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    // SAFETY: they are safe functions in a library that is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(parent), Some(child)) };
}
