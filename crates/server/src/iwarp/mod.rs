//! The TCP connections of iWARP devices.
//!
//! The fabric listens, connects and exchanges the MPA frames, as a kernel would. It then lends the
//! socket to the queue pair's process, and closes it when that process hands it back or dies.

mod closing;
mod connection;
mod listener;
mod startup;
mod statistics;

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use verbsim_cm::{StreamCommand, StreamEvent, Token};
use verbsim_ipc::adapter::PortRef;
use verbsim_ipc::capture::Transcript;
use verbsim_ipc::message::Notice;
use verbsim_ipc::route::ProcessId;
use verbsim_ipc::wire::{Handback, StreamId};
use verbsim_wire::ip::Flow;
use verbsim_wire::iwarp::Startup;

use self::connection::{Connection, Phase};
use self::listener::Listener;
use self::startup::Attempt;
use self::statistics::Statistics;
use crate::Server;

/// Often enough that none of the kernel's 32-bit counts can wrap twice in between.
const RECOUNT: Duration = Duration::from_secs(60);
const SOCKET_FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

#[derive(Default)]
pub struct Iwarp {
    connections: FxHashMap<u64, (Connection, Phase)>,
    listeners: FxHashMap<u64, Listener>,
    /// The connection of each id, by node.
    owned: FxHashMap<(usize, Token), u64>,
    /// By node and device.
    statistics: FxHashMap<(usize, u8), Statistics>,
    last_key: u64,
    /// For each node's connection manager.
    events: VecDeque<(usize, Token, StreamEvent)>,
}

fn new_socket() -> Result<OwnedFd, Errno> {
    let socket = net::socket_with(AddressFamily::INET, SocketType::STREAM, SOCKET_FLAGS, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    Ok(socket)
}

impl Server {
    pub(crate) fn stream_command(
        &mut self,
        node: usize,
        id: Token,
        command: StreamCommand,
    ) -> Result<(), Errno> {
        match command {
            StreamCommand::Listen { local, backlog } => {
                self.listen(node, id, local, backlog)
                    .inspect_err(|_| self.stop_listening(node, id))?;
            }
            StreamCommand::Connect { port, local, remote, qpn, terms } => {
                let own = self.nodes.interface(node, port).ok_or(Errno::NODEV)?.address.into();
                self.find_qp(node, port.device, qpn).map_err(|_| Errno::INVAL)?;
                let peer = remote.ip().to_canonical();
                let peer = if self.interface_at(peer).is_some() || self.is_foreign(peer) {
                    peer
                } else {
                    own
                };
                let flow = Flow::new(
                    SocketAddr::new(own, local.port()),
                    SocketAddr::new(peer, remote.port()),
                );
                let depths = startup::depths(&terms);
                let request = Startup::request(depths, terms.private_data);
                self.dial((node, port, id), flow, Attempt { request, depths, qpn })?;
            }
            StreamCommand::Accept { request: key, port, qpn, terms } => {
                self.find_qp(node, port.device, qpn).map_err(|_| Errno::INVAL)?;
                let (it, request) = self.take_request(key)?;
                self.iwarp.owned.insert((node, id), key);
                self.accept_request(Connection { owner: Some(id), ..it }, &request, qpn, terms);
            }
            StreamCommand::Reject { request, private_data } => {
                let (it, request) = self.take_request(request)?;
                self.reject(it, &request, private_data);
            }
            StreamCommand::Disconnect => self.hang_up(node, id),
            StreamCommand::Destroy => {
                self.stop_listening(node, id);
                self.hang_up(node, id);
                self.iwarp.owned.remove(&(node, id));
            }
        }
        Ok(())
    }

    /// Gives the connection managers their news.
    pub(crate) fn advance_iwarp(&mut self) {
        while let Some((node, id, event)) = self.iwarp.events.pop_front() {
            self.with_manager(node, |manager, host| manager.stream_event(host, id, event));
        }
    }

    fn new_connection(
        &mut self,
        socket: TcpStream,
        (node, port, owner): (usize, PortRef, Token),
        flow: Flow,
    ) -> Connection {
        self.iwarp.last_key += 1;
        Connection {
            key: self.iwarp.last_key,
            socket,
            node,
            port,
            owner: Some(owner),
            transcript: Transcript::new(flow, self.interface_at(flow.destination.ip()).is_none()),
            inbox: Vec::new(),
            counted: Default::default(),
            watch: None,
            timer: None,
        }
    }

    fn take_request(&mut self, key: u64) -> Result<(Connection, Startup), Errno> {
        match self.iwarp.connections.remove(&key).ok_or(Errno::INVAL)? {
            (it, Phase::Requested(request)) => Ok((it, request)),
            other => {
                self.iwarp.connections.insert(key, other);
                Err(Errno::INVAL)
            }
        }
    }

    fn hang_up(&mut self, node: usize, id: Token) {
        let key = self.iwarp.owned.get(&(node, id));
        match key.and_then(|key| self.iwarp.connections.remove(key)) {
            Some((it, Phase::Dialing(_))) => {
                self.statistics(&it).attempt_fails += 1;
                self.forget(it);
            }
            Some((it, Phase::AwaitingReply(_))) => self.start_closing(it, Vec::new(), false),
            Some((it, phase)) => {
                if let Phase::Open(process) = phase {
                    self.notify(process, &Notice::CloseStream(StreamId(it.key)), &[]);
                }
                self.keep(it, phase, None);
            }
            None => {}
        }
    }

    fn report(&mut self, it: &Connection, event: StreamEvent) {
        self.iwarp.events.extend(it.owner.map(|owner| (it.node, owner, event)));
    }

    pub(crate) fn take_back(&mut self, process: ProcessId, back: Handback) {
        let lent = |(_, phase): &(_, Phase)| matches!(phase, Phase::Open(to) if *to == process);
        if self.iwarp.connections.get(&back.stream.0).is_some_and(lent)
            && let Some((it, _)) = self.iwarp.connections.remove(&back.stream.0)
        {
            self.report(&it, StreamEvent::Disconnected);
            self.start_closing(
                Connection { transcript: back.transcript, ..it },
                back.unsent,
                false,
            );
        }
    }

    /// Ends the connections of a process that has gone.
    pub(crate) fn abort_streams(&mut self, process: ProcessId) {
        let lent = |_: &u64, (_, phase): &mut (_, Phase)| matches!(phase, Phase::Open(to) if *to == process);
        for (_, (it, _)) in self.iwarp.connections.extract_if(lent).collect::<Vec<_>>() {
            self.report(&it, StreamEvent::Disconnected);
            self.start_closing(it, Vec::new(), true);
        }
    }
}
