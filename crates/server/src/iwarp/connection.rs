//! One TCP socket, with what the capture and the statistics need to know of it.

use std::io::{ErrorKind, Read};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{self, SendFlags};
use verbsim_cm::Token;
use verbsim_ipc::adapter::PortRef;
use verbsim_ipc::capture::{Capture, Transcript};
use verbsim_ipc::route::ProcessId;
use verbsim_shm::socket::{TcpInfo, tcp_info};
use verbsim_wire::ip::tcp_flags;
use verbsim_wire::iwarp::{Role, Startup};

use super::closing::Closing;
use super::startup::Attempt;
use super::statistics::Statistics;
use crate::Server;
use crate::reactor::{Interest, Timer, Watch};

pub(super) enum Phase {
    Dialing(Attempt),
    AwaitingReply(Attempt),
    AwaitingRequest,
    /// The program has yet to accept or reject this request.
    Requested(Startup),
    /// The socket is the process's to read and write.
    Open(ProcessId),
    Closing(Closing),
}

pub(super) struct Connection {
    pub key: u64,
    pub socket: TcpStream,
    pub node: usize,
    pub port: PortRef,
    /// The id that hears of events: the listener, until the request is accepted.
    pub owner: Option<Token>,
    pub transcript: Transcript,
    /// The part of a startup frame that has come.
    pub inbox: Vec<u8>,
    /// What the kernel said when the statistics last looked.
    pub counted: TcpInfo,
    pub watch: Option<Watch>,
    pub timer: Option<(Timer, Instant)>,
}

impl Connection {
    pub fn info(&self) -> TcpInfo {
        tcp_info(self.socket.as_fd()).unwrap_or(self.counted)
    }

    pub fn is_overdue(&self) -> bool {
        self.timer.is_some_and(|(_, when)| when <= Instant::now())
    }

    /// A frame is far smaller than a socket's buffer. If it fails to go, the next read says why.
    pub fn send_frame(&mut self, frame: &Startup, capture: Option<&mut Capture>) {
        let bytes = frame.to_bytes();
        self.transcript.sent(capture, tcp_flags::PSH, &bytes);
        let _ = net::send(&self.socket, &bytes, SendFlags::NOSIGNAL);
    }

    /// Reads no further than the end of the peer's frame. `None` if that has yet to come.
    pub fn read_frame(
        &mut self,
        role: Role,
        capture: Option<&mut Capture>,
    ) -> Result<Option<Startup>, Errno> {
        let result = loop {
            let have = self.inbox.len();
            match Startup::missing(role, &self.inbox) {
                Ok(0) | Err(_) => {
                    break Startup::parse(role, &self.inbox).map_err(|_| Errno::PROTO);
                }
                Ok(missing) => self.inbox.resize(have + missing, 0),
            }
            let read = self.socket.read(&mut self.inbox[have..]);
            self.inbox.truncate(have + *read.as_ref().unwrap_or(&0));
            match read {
                Ok(1..) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock && !self.is_overdue() => {
                    return Ok(None);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => break Err(Errno::TIMEDOUT),
                Ok(0) | Err(_) => break Err(Errno::CONNRESET),
            }
        };
        if !self.inbox.is_empty() {
            self.transcript.received(capture, tcp_flags::PSH, &std::mem::take(&mut self.inbox));
        }
        result
    }
}

impl Server {
    /// Keeps a connection in a phase. It is looked at again after `patience`, and whenever its
    /// socket stirs unless a program has the next move.
    pub(super) fn keep(&mut self, mut it: Connection, phase: Phase, patience: Option<Duration>) {
        if matches!(phase, Phase::Requested(_) | Phase::Open(_)) {
            it.watch.take().into_iter().for_each(|watch| self.reactor.unwatch(watch, &it.socket));
        } else if it.watch.is_none() {
            let interest = Interest::READABLE | Interest::WRITABLE;
            it.watch =
                self.reactor.watch(&it.socket, interest, Self::connection_stirred, it.key).ok();
        }
        if let Some(patience) = patience {
            let when = Instant::now() + patience;
            let timer = self.reactor.at(when, Self::connection_stirred, it.key);
            it.timer
                .replace((timer, when))
                .into_iter()
                .for_each(|(old, _)| self.reactor.cancel(old));
        }
        self.iwarp.connections.insert(it.key, (it, phase));
    }

    fn connection_stirred(&mut self, key: u64) {
        let Some((mut it, phase)) = self.iwarp.connections.remove(&key) else { return };
        match phase {
            Phase::Dialing(attempt) => self.finish_dialing(it, attempt),
            Phase::AwaitingReply(attempt) => self.await_reply(it, attempt),
            Phase::AwaitingRequest => self.await_request(it),
            Phase::Closing(closing) => self.continue_closing(it, closing),
            Phase::Requested(_) | Phase::Open(_) => {
                self.count_segments(&mut it);
                self.keep(it, phase, Some(super::RECOUNT));
            }
        }
    }

    pub(super) fn statistics(&mut self, it: &Connection) -> &mut Statistics {
        self.iwarp.statistics.entry((it.node, it.port.device)).or_default()
    }

    pub(super) fn count_segments(&mut self, it: &mut Connection) {
        let now = it.info();
        self.statistics(it).advance(&it.counted, &now);
        it.counted = now;
    }

    /// Closes the socket, and keeps its counts.
    pub(super) fn forget(&mut self, mut it: Connection) {
        self.count_segments(&mut it);
        self.statistics(&it).established -= u64::from(it.counted.is_established());
        it.watch.into_iter().for_each(|watch| self.reactor.unwatch(watch, &it.socket));
        it.timer.into_iter().for_each(|(timer, _)| self.reactor.cancel(timer));
    }
}
