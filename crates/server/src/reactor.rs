//! The descriptors and timers that the fabric process waits for.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Instant;

pub use mio::Interest;
use mio::unix::SourceFd;
use mio::{Events, Poll, Token};
use rustc_hash::FxHashMap;

use crate::Server;

/// What to call when something is ready or due. The number is the key given along with it.
pub type Callback = fn(&mut Server, u64);

/// A descriptor's registration. No number is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Watch(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timer(Instant, usize);

pub struct Reactor {
    poll: Poll,
    events: Events,
    watches: FxHashMap<Watch, (Callback, u64)>,
    timers: BTreeMap<Timer, (Callback, u64)>,
    serial: usize,
}

impl Reactor {
    pub(crate) fn new() -> io::Result<Self> {
        let (poll, events) = (Poll::new()?, Events::with_capacity(256));
        Ok(Self { poll, events, watches: FxHashMap::default(), timers: BTreeMap::new(), serial: 0 })
    }

    /// Calls back on each edge of readiness or hang-up, so the callback must work until EAGAIN.
    pub fn watch(
        &mut self,
        fd: impl AsFd,
        interest: Interest,
        callback: Callback,
        key: u64,
    ) -> io::Result<Watch> {
        self.serial += 1;
        let fd = fd.as_fd().as_raw_fd();
        let source = &mut SourceFd(&fd);
        self.poll.registry().register(source, Token(self.serial), interest)?;
        self.watches.insert(Watch(self.serial), (callback, key));
        Ok(Watch(self.serial))
    }

    pub fn rewatch(&mut self, watch: Watch, fd: impl AsFd, interest: Interest) -> io::Result<()> {
        let fd = fd.as_fd().as_raw_fd();
        let source = &mut SourceFd(&fd);
        self.poll.registry().reregister(source, Token(watch.0), interest)
    }

    /// No callback follows, not even for an event that has already been collected.
    pub fn unwatch(&mut self, watch: Watch, fd: impl AsFd) {
        self.watches.remove(&watch);
        let _ = self.poll.registry().deregister(&mut SourceFd(&fd.as_fd().as_raw_fd()));
    }

    /// Calls back once, at `when` or soon after.
    pub fn at(&mut self, when: Instant, callback: Callback, key: u64) -> Timer {
        self.serial += 1;
        let timer = Timer(when, self.serial);
        self.timers.insert(timer, (callback, key));
        timer
    }

    /// Does nothing if the timer has fired.
    pub fn cancel(&mut self, timer: Timer) {
        self.timers.remove(&timer);
    }

    /// Sleeps until a descriptor is ready, a timer is due or `deadline` has come.
    pub(crate) fn wait(&mut self, deadline: Option<Instant>) -> io::Result<Vec<Watch>> {
        let first =
            self.timers.keys().next().map(|timer| timer.0).into_iter().chain(deadline).min();
        let timeout = first.map(|when| when.saturating_duration_since(Instant::now()));
        match self.poll.poll(&mut self.events, timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(Vec::new()),
            result => result.map(|()| self.events.iter().map(|e| Watch(e.token().0)).collect()),
        }
    }

    pub(crate) fn callback(&self, watch: Watch) -> Option<(Callback, u64)> {
        self.watches.get(&watch).copied()
    }

    pub(crate) fn take_due(&mut self, now: Instant) -> Option<(Callback, u64)> {
        self.timers.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}
