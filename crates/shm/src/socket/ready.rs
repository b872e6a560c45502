//! Waiting on an epoll set. `rustix` leaves an argument of this call unset, which valgrind reports.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use libc::{c_int, c_long};

const MOST: usize = 32;

/// The data of the sources that are ready. The timeout is rounded up to milliseconds.
pub fn ready(
    epoll: BorrowedFd<'_>,
    timeout: Option<Duration>,
) -> impl Iterator<Item = u64> + Clone + use<> {
    let mut events = [libc::epoll_event { events: 0, u64: 0 }; MOST];
    let milliseconds = |wait: Duration| wait.as_nanos().div_ceil(1_000_000).min(c_int::MAX as u128);
    let timeout = timeout.map_or(-1, |wait| milliseconds(wait) as c_long);
    let (epoll, list) = (c_long::from(epoll.as_raw_fd()), events.as_mut_ptr());
    // SAFETY: the list has room for `MOST` events, and there is no signal mask.
    let count =
        unsafe { libc::syscall(libc::SYS_epoll_pwait, epoll, list, MOST, timeout, 0usize, 0usize) };
    events.into_iter().take(count.max(0) as usize).map(|event| event.u64)
}
