//! Reliable connections by service id, for protocols such as SRP that use no IP addresses.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use verbsim_wire::mad::cm::reason;
use verbsim_wire::{Gid, Pkey, QpState, QpType};

use super::{
    Address, ChannelId, Command, Event, IbAddress, Id, Parameters, PortSpace, QpAttributes, Reply,
    Request, Response,
};
use crate::message::Refusal;
use crate::{Connection, Service};

/// Callers tell ids apart by [`Id`], so every one has the same `uid`.
const UID: u64 = 1;
const ROUTE_TIMEOUT_MS: u32 = 2000;

/// The channel that a descriptor of its socket stands for.
pub fn channel_of(socket: BorrowedFd) -> io::Result<ChannelId> {
    Ok(ChannelId(rustix::fs::fstat(socket)?.st_ino))
}

/// Removes the bytes that a [`Response`] counts, without waiting for any that are missing.
pub fn take_signals(socket: BorrowedFd, count: u16) {
    if count > 0 {
        let _ = recv(socket, &mut vec![0; count.into()][..], RecvFlags::DONTWAIT);
    }
}

/// An event channel. Its descriptor is readable while an event waits; dropping it ends its ids.
///
/// The passive side calls [`listen`](Self::listen), and on `ConnectRequest` takes a queue pair
/// through [`qp_attributes`](Self::qp_attributes) to RTS and calls [`accept`](Self::accept).
/// The active side calls [`resolve`](Self::resolve), [`connect`](Self::connect) on
/// `RouteResolved`, and on `ConnectResponse` readies its queue pair and calls
/// [`confirm`](Self::confirm).
#[derive(Debug)]
pub struct Channel {
    connection: Connection,
    socket: OwnedFd,
    id: ChannelId,
}

impl Channel {
    /// Opens a channel on the node that the environment names.
    pub fn open() -> io::Result<Self> {
        let mut connection = Connection::open(Service::Ucma)?;
        let (response, mut fds) = connection.call::<_, Response>(&Request::Open, &[])?;
        response.result.map_err(failure)?;
        let socket = fds.pop().ok_or_else(unexpected)?;
        Ok(Self { id: channel_of(socket.as_fd())?, connection, socket })
    }

    /// A refusal becomes an error of its errno's kind that holds the [`Refusal`].
    pub fn call(&mut self, command: Command) -> io::Result<Reply> {
        let request = Request::Call(self.id, command);
        let (response, _) = self.connection.call::<_, Response>(&request, &[])?;
        take_signals(self.socket.as_fd(), response.signals[0]);
        response.result.map_err(failure)
    }

    /// Listens on the port with this GID, or on every port if it is zero.
    pub fn listen(&mut self, gid: Gid, service_id: u64) -> io::Result<Id> {
        self.create(|id| {
            let address = address(gid, Pkey::DEFAULT, service_id);
            [Command::Bind(id, address), Command::Listen { id, backlog: 0 }]
        })
    }

    /// Looks for the path to a service. `AddressResolved` follows, then `RouteResolved` or
    /// `RouteError`. A zero `source` takes the first active port.
    pub fn resolve(&mut self, source: Gid, to: Gid, pkey: Pkey, service_id: u64) -> io::Result<Id> {
        let (source, destination) = (Some(address(source, pkey, 0)), address(to, pkey, service_id));
        self.create(|id| {
            [
                Command::ResolveAddress { id, source, destination },
                Command::ResolveRoute { id, timeout_ms: ROUTE_TIMEOUT_MS },
            ]
        })
    }

    pub fn connect(&mut self, id: Id, parameters: Parameters) -> io::Result<()> {
        self.call(Command::Connect(id, parameters)).map(drop)
    }

    pub fn accept(&mut self, id: Id, parameters: Parameters) -> io::Result<()> {
        self.call(Command::Accept { id, uid: UID, parameters: Some(parameters) }).map(drop)
    }

    /// Completes the active side's connection. No event follows.
    pub fn confirm(&mut self, id: Id) -> io::Result<()> {
        self.call(Command::Accept { id, uid: UID, parameters: None }).map(drop)
    }

    pub fn reject(&mut self, id: Id, private_data: &[u8]) -> io::Result<()> {
        let private_data = private_data.to_vec();
        self.call(Command::Reject { id, reason: reason::CONSUMER, private_data }).map(drop)
    }

    /// Asks the peer to disconnect, or answers its `Disconnected`.
    pub fn disconnect(&mut self, id: Id) -> io::Result<()> {
        self.call(Command::Disconnect(id)).map(drop)
    }

    /// Ends an id in any state, and tells the peer.
    pub fn destroy(&mut self, id: Id) -> io::Result<()> {
        self.call(Command::Destroy(id)).map(drop)
    }

    pub fn qp_attributes(&mut self, id: Id, state: QpState) -> io::Result<QpAttributes> {
        match self.call(Command::QpAttributes(id, state))? {
            Reply::QpAttributes(attributes) => Ok(attributes),
            _ => Err(unexpected()),
        }
    }

    /// The next event, if one comes within `timeout`.
    pub fn event(&mut self, timeout: std::time::Duration) -> io::Result<Option<Event>> {
        let timeout = Timespec::try_from(timeout).ok();
        match poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], timeout.as_ref()) {
            Ok(0) | Err(Errno::INTR) => return Ok(None),
            result => result?,
        };
        match self.call(Command::GetEvent) {
            Ok(Reply::Event(event)) => Ok(Some(event)),
            Ok(_) => Err(unexpected()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn create(&mut self, steps: impl FnOnce(Id) -> [Command; 2]) -> io::Result<Id> {
        let create = Command::Create { uid: UID, space: PortSpace::Service, qp_type: QpType::Rc };
        let Reply::Number(number) = self.call(create)? else { return Err(unexpected()) };
        for step in steps(Id(number)) {
            if let Err(error) = self.call(step) {
                self.destroy(Id(number))?;
                return Err(error);
            }
        }
        Ok(Id(number))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn address(gid: Gid, pkey: Pkey, service_id: u64) -> Address {
    Address::Ib(IbAddress { gid, pkey, service_id, mask: u64::MAX })
}

fn failure(refusal: Refusal) -> io::Error {
    io::Error::new(refusal.os_error().kind(), refusal)
}

fn unexpected() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the connection manager's reply is of another kind")
}
