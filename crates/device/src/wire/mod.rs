//! The links that are real sockets: RoCEv2 on UDP and iWARP on TCP. Also the capture of any link.

mod buffer;
mod capture;
mod outbox;
mod stream;
mod udp;

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use verbsim_ipc::adapter::Link;
use verbsim_ipc::hidden::Hidden;
use verbsim_ipc::message::Request;
use verbsim_ipc::wire::{self, StreamId};
use verbsim_wire::QpType;

pub(crate) use stream::Socket;

use self::buffer::Pool;
use self::capture::Recorder;
use crate::engine::Core;
use crate::{Engine, Error, Id, Qp, Result};

/// The epoll key of every UDP socket. That of a TCP socket is its connection's number.
const UDP: u64 = 0;

#[derive(Default)]
pub(crate) struct Wire {
    /// Holds every socket, once there is one.
    epoll: Option<Hidden>,
    /// The helper thread wakes when a socket stirs.
    heeded: bool,
    /// The last request taken was a WRITE or a READ. A program that waits for those watches its
    /// memory and not a completion queue, however recently it polled one.
    one_sided: bool,
    ports: Vec<udp::Port>,
    /// Some port's outbox is not empty.
    unflushed: bool,
    streams: FxHashMap<StreamId, Id<Qp>>,
    /// Connections whose next message waits for a receive.
    stalled: Vec<StreamId>,
    buffers: Pool,
    pub recorder: Option<Box<Recorder>>,
}

impl Core {
    /// Prepares for the packets of a new queue pair, before any peer can know its number.
    pub(crate) fn prepare_wire(&mut self, device: u8, kind: QpType) -> Result<()> {
        if self.device(device).link == Link::Iwarp && kind != QpType::Rc {
            return Err(Error::Unsupported("queue pairs but RC, being iWARP"));
        }
        if self.me.wiring.capture && self.wire.recorder.is_none() {
            self.wire.recorder =
                Some(Box::new(Recorder::new(self.borrow(wire::Request::Capture)?.1)));
            self.links.shortcuts = false;
        }
        if self.me.wiring.udp { self.open_ports(device) } else { Ok(()) }
    }

    /// Makes a call whose reply carries one descriptor.
    fn borrow(&mut self, request: wire::Request) -> Result<(verbsim_ipc::message::Reply, OwnedFd)> {
        let (reply, mut fds) = self.fabric.exchange(&Request::Wire(request), &[])?;
        Ok((reply, fds.pop().ok_or(Error::FabricGone)?))
    }

    fn watch(&mut self, socket: impl AsFd, key: u64) -> rustix::io::Result<()> {
        let epoll = match &mut self.wire.epoll {
            Some(epoll) => epoll,
            none => {
                let epoll = Hidden::new(epoll::create(CreateFlags::CLOEXEC)?);
                self.helper.watch_sockets(&epoll)?;
                self.wire.heeded = true;
                none.insert(epoll)
            }
        };
        epoll::add(&*epoll, socket, EventData::new_u64(key), EventFlags::IN)
    }

    /// Has the helper thread wake for the next packet. While a message waits for a receive, the
    /// helper looks after each nap instead.
    pub(crate) fn heed_sockets(&mut self, standing_by: bool) {
        if let Some(epoll) = &self.wire.epoll
            && !(self.wire.heeded || self.agenda.stalled || (standing_by && !self.wire.one_sided))
        {
            self.wire.heeded = true;
            self.helper.heed_sockets(epoll);
        }
    }
}

impl Wire {
    /// The helper thread has been woken, and will not be again until it asks.
    pub fn woke_helper(&mut self) {
        self.heeded = false;
    }

    fn await_room(&self, socket: impl AsFd, key: u64, wanted: bool) {
        let flags = if wanted { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
        let _ =
            self.epoll.as_ref().map(|it| epoll::modify(it, socket, EventData::new_u64(key), flags));
    }
}

impl Engine {
    /// Gives the number of packets taken from all sockets.
    #[inline(always)]
    pub(crate) fn take_from_sockets(&mut self) -> u32 {
        if self.core.wire.epoll.is_some() { self.visit_sockets() } else { 0 }
    }

    #[inline(never)]
    fn visit_sockets(&mut self) -> u32 {
        let wire = &mut self.core.wire;
        if !wire.ports.is_empty() {
            // There are few, and asking epoll first would cost one more system call.
            return (0..wire.ports.len()).map(|port| self.take_datagrams(port)).sum();
        }
        let Some(epoll) = wire.epoll.as_ref().filter(|_| !wire.streams.is_empty()) else {
            return 0;
        };
        let ready = verbsim_shm::socket::ready(epoll.as_fd(), Some(Duration::ZERO)).map(StreamId);
        std::mem::take(&mut wire.stalled)
            .into_iter()
            .chain(ready)
            .map(|it| self.take_segments(it))
            .sum()
    }
}
