//! Asynchronous events, and queues of events behind a descriptor that can be polled.

use std::collections::VecDeque;
use std::io::IoSliceMut;
use std::os::fd::OwnedFd;

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::ReadWriteFlags;
use verbsim_ipc::hidden::Hidden;

use crate::{Error, Result};

/// The discriminants are those of `enum ibv_event_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    CqError = 0,
    QpFatal = 1,
    QpRequestError = 2,
    QpAccessError = 3,
    Established = 4,
    SendQueueDrained = 5,
    PathMigrated = 6,
    DeviceFatal = 8,
    PortActive = 9,
    PortError = 10,
    LidChange = 11,
    PkeyChange = 12,
    SmChange = 13,
    SrqLimitReached = 15,
    LastWqeReached = 16,
    ClientReregister = 17,
    GidChange = 18,
}

/// What an event is about: an object by its cookie, a port, or the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    Cq(u64),
    Qp(u64),
    Srq(u64),
    Port(u8),
    Device,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsyncEvent {
    pub kind: EventKind,
    pub subject: Subject,
}

/// Each eight-byte read of the descriptor stands for one event, which the reader then takes.
/// The event may have been withdrawn in between.
pub(crate) struct EventQueue<T> {
    events: VecDeque<T>,
    /// The program has a duplicate, which it may close without harm.
    counter: Hidden,
}

impl<T> EventQueue<T> {
    pub fn new() -> Result<(Self, OwnedFd)> {
        let failed = Error::system("cannot make an event descriptor");
        let theirs =
            eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::SEMAPHORE).map_err(&failed)?;
        let counter = Hidden::new(rustix::io::fcntl_dupfd_cloexec(&theirs, 0).map_err(&failed)?);
        Ok((Self { events: VecDeque::new(), counter }, theirs))
    }

    pub fn push(&mut self, event: T) {
        self.events.push_back(event);
        signal(&self.counter);
    }

    pub fn take(&mut self) -> Option<T> {
        self.events.pop_front()
    }

    pub fn withdraw(&mut self, unwanted: impl Fn(&T) -> bool) {
        let before = self.events.len();
        self.events.retain(|event| !unwanted(event));
        for _ in self.events.len()..before {
            let mut count = [0; 8];
            let buffer = &mut [IoSliceMut::new(&mut count)];
            let _ = rustix::io::preadv2(&self.counter, buffer, u64::MAX, ReadWriteFlags::NOWAIT);
        }
    }
}

/// Adds one to an eventfd.
pub(crate) fn signal(counter: &Hidden) {
    let _ = rustix::io::write(counter, &1u64.to_ne_bytes());
}
