//! The fabric's end of each connection. Nothing here ever waits for a client.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::io::Errno;
use serde::Serialize;
use verbsim_ipc::connection::encode;
use verbsim_ipc::message::Refusal;
use verbsim_ipc::session::{Hello, VERSION};
use verbsim_ipc::{Connection, Frame, Service};

use crate::Server;
use crate::reactor::{Interest, Watch};

/// A client that leaves more than this unread is dropped at the next frame for it.
const MAX_BACKLOG: usize = 64 << 20;
/// How many frames of one client are served before the others get a turn.
const BATCH: usize = 64;

/// A connection. No number is used twice, so one that has closed is safe to send to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);

/// Who is at the other end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Caller {
    pub id: ClientId,
    pub service: Service,
    /// An index into [`Server::nodes`].
    pub node: usize,
    pub pid: u32,
    /// The `verbsim run` that it is under, or 0.
    pub run: u32,
}

enum Role {
    /// It has not yet said hello.
    Stranger {
        pid: u32,
    },
    Known(Caller),
}

struct Outgoing {
    bytes: Vec<u8>,
    written: usize,
    fds: Vec<OwnedFd>,
}

pub(crate) struct Client {
    connection: Connection,
    watch: Watch,
    role: Role,
    queue: VecDeque<Outgoing>,
    backlog: usize,
    broken: bool,
}

impl Client {
    fn push(&mut self, bytes: Vec<u8>, fds: &[BorrowedFd]) -> io::Result<()> {
        if self.backlog > MAX_BACKLOG {
            return Err(Errno::NOBUFS.into());
        }
        let written =
            if self.queue.is_empty() { self.connection.try_write(&bytes, fds)? } else { 0 };
        if written < bytes.len() {
            let unsent = if written == 0 { fds } else { &[] };
            let fds = unsent.iter().map(|fd| fd.try_clone_to_owned()).collect::<Result<_, _>>()?;
            self.backlog += bytes.len() - written;
            self.queue.push_back(Outgoing { bytes, written, fds });
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(next) = self.queue.front_mut() {
            let fds: Vec<_> = next.fds.iter().map(AsFd::as_fd).collect();
            let count = self.connection.try_write(&next.bytes[next.written..], &fds)?;
            if count == 0 {
                break;
            }
            next.fds.clear();
            next.written += count;
            self.backlog -= count;
            if next.written == next.bytes.len() {
                self.queue.pop_front();
            }
        }
        Ok(())
    }
}

impl Server {
    /// Queues a frame. A client that cannot take it is closed, but never inside this call.
    pub(crate) fn send<T: Serialize + ?Sized>(
        &mut self,
        id: ClientId,
        message: &T,
        fds: &[BorrowedFd],
    ) {
        let Some(client) = self.clients.get_mut(&id).filter(|client| !client.broken) else {
            return;
        };
        let was_idle = client.queue.is_empty();
        let mut result = encode(message).and_then(|bytes| client.push(bytes, fds));
        if result.is_ok() && was_idle && !client.queue.is_empty() {
            let both = Interest::READABLE | Interest::WRITABLE;
            result = self.reactor.rewatch(client.watch, &client.connection, both);
        }
        if result.is_err() {
            client.broken = true;
            self.reactor.at(Instant::now(), Self::client_ready, id.0);
        }
    }

    /// The bytes queued for a client, for a service that would rather drop than queue.
    pub(crate) fn backlog(&self, id: ClientId) -> usize {
        self.clients.get(&id).map_or(0, |client| client.backlog)
    }

    /// Makes a client of a stream socket that `like` passed, with the same service and node.
    pub(crate) fn adopt(&mut self, socket: OwnedFd, like: Caller) -> io::Result<ClientId> {
        self.add_client(socket, |id| Role::Known(Caller { id, ..like }))
    }

    /// Closes a connection and tells its service.
    pub(crate) fn close(&mut self, id: ClientId) {
        let Some(client) = self.clients.remove(&id) else { return };
        self.reactor.unwatch(client.watch, &client.connection);
        if let Role::Known(caller) = client.role {
            self.closed(caller);
        }
    }

    pub(crate) fn admit(&mut self, socket: OwnedFd, pid: u32) -> io::Result<ClientId> {
        self.add_client(socket, |_| Role::Stranger { pid })
    }

    fn add_client(
        &mut self,
        socket: OwnedFd,
        role: impl FnOnce(ClientId) -> Role,
    ) -> io::Result<ClientId> {
        self.last_client += 1;
        let id = ClientId(self.last_client);
        let watch = self.reactor.watch(&socket, Interest::READABLE, Self::client_ready, id.0)?;
        let (connection, queue) = (Connection::from_fd(socket), VecDeque::new());
        let client = Client { connection, watch, role: role(id), queue, backlog: 0, broken: false };
        self.clients.insert(id, client);
        Ok(id)
    }

    fn client_ready(&mut self, key: u64) {
        if self.serve_client(ClientId(key)).is_err() {
            self.close(ClientId(key));
        }
    }

    fn serve_client(&mut self, id: ClientId) -> io::Result<()> {
        if let Some(client) = self.clients.get_mut(&id).filter(|client| !client.queue.is_empty()) {
            client.flush()?;
            if client.queue.is_empty() {
                self.reactor.rewatch(client.watch, &client.connection, Interest::READABLE)?;
            }
        }
        for _ in 0..BATCH {
            let Some(client) = self.clients.get_mut(&id) else { return Ok(()) };
            if client.broken {
                return Err(Errno::PIPE.into());
            }
            let Some(frame) = client.connection.try_frame()? else { return Ok(()) };
            match client.role {
                Role::Stranger { pid } => self.greet(id, pid, &frame)?,
                Role::Known(caller) => self.request(caller, frame)?,
            }
        }
        self.reactor.at(Instant::now(), Self::client_ready, id.0);
        Ok(())
    }

    fn greet(&mut self, id: ClientId, pid: u32, frame: &Frame) -> io::Result<()> {
        let version: String = frame.decode()?;
        let caller = if version == VERSION {
            let Hello { service, node, run, .. } = frame.decode()?;
            self.find_node(node.as_deref()).map(|node| Caller { id, service, node, pid, run })
        } else {
            let cause = format!("the fabric is verbsim {VERSION}, and this is {version}");
            Err(Refusal::new(Errno::PROTO, cause))
        };
        self.send(id, &caller.as_ref().map(drop), &[]);
        let caller = caller.map_err(io::Error::other)?;
        if let Some(client) = self.clients.get_mut(&id) {
            client.role = Role::Known(caller);
        }
        Ok(())
    }
}
