//! Leading a client to the node that it names, from its own node's address.

use std::iter;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::io::{Errno, Result};
use rustix::net;

use super::record::{Protocol, Record, Span};
use super::socket::{self, Socket, local_address, with_port};
use super::{Node, diag, door, kernel, spares};

/// Where a destination really is.
struct Target {
    port: u16,
    /// Which of its node's addresses the destination is. The answer comes over the same rail.
    rail: u32,
    /// If it is in another network namespace: that namespace, and a new socket there.
    abroad: Option<(u64, OwnedFd)>,
}

impl Target {
    fn here(port: u16) -> Self {
        Self { port, rail: 0, abroad: None }
    }
}

/// How to send one datagram.
pub struct Delivery {
    pub to: SocketAddr,
    /// The source address to ask for, since the socket is bound to none.
    pub source: Option<Ipv4Addr>,
    /// The socket to send from instead.
    pub through: Option<OwnedFd>,
}

/// Readies a socket for `connect`, and gives the address to connect it to. If the node that `to`
/// names has no server, the kernel refuses that address.
pub fn connect(
    node: &Node,
    protocol: Protocol,
    socket: &mut impl Socket,
    to: SocketAddr,
) -> Result<SocketAddr> {
    if !node.fabric.contains(to.ip()) {
        return Ok(with_port(to, on_machine(node, protocol, to)));
    }
    let local = local_address(&*socket)?;
    let is_new = protocol == Protocol::Udp || local.port() == 0 || is_unconnected(socket);
    if !is_new || local.is_ipv6() != to.is_ipv6() {
        // Programs call `connect` again to learn how the first call ended.
        return Ok(to);
    }
    let Some(target) = on_node(node, protocol, to, None) else {
        if protocol == Protocol::Tcp {
            return Ok(with_port(to, 0));
        }
        take_source(node, protocol, socket, local, Target::here(0))?;
        return Ok(with_port(to, vacant_port(to)));
    };
    let real = with_port(to, target.port);
    take_source(node, protocol, socket, local, target)?;
    Ok(real)
}

/// Whether a TCP socket that has a port was only bound to it.
fn is_unconnected(socket: &impl Socket) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let mut state = [PollFd::new(socket, PollFlags::OUT)];
    let _ = poll(&mut state, Some(&Timespec::default()));
    // A socket that has never tried is hung up and writable. One that failed has an error too.
    state[0].revents() == PollFlags::HUP | PollFlags::OUT && net::getpeername(socket).is_err()
}

/// Binds the socket to the node's address, unless the program has chosen one.
fn take_source(
    node: &Node,
    protocol: Protocol,
    socket: &mut impl Socket,
    local: SocketAddr,
    target: Target,
) -> Result<()> {
    let is_wildcard = local.ip().to_canonical().is_unspecified();
    let own = like(local, node.own.address(target.rail));
    let source = if is_wildcard { SocketAddr::new(own, local.port()) } else { local };
    let port = node.seen_port(protocol, local);
    let network = target.abroad.as_ref().map(|(network, _)| *network);
    match target.abroad {
        Some((_, fresh)) => socket::renew(socket, fresh)?,
        None if !is_wildcard => return Ok(()),
        None if local.port() == 0 => {}
        None => socket::renew(socket, socket::open(protocol, local.is_ipv6())?)?,
    }
    if source.port() == 0 && protocol == Protocol::Tcp {
        socket.choose_port_late();
    }
    net::bind(&*socket, &source).or_else(|_| net::bind(&*socket, &SocketAddr::new(own, 0)))?;
    if protocol == Protocol::Udp {
        let real = local_address(&*socket)?.port();
        let port = if real == local.port() { port } else { real };
        let _ = node.enter(protocol, socket, port, network.unwrap_or_else(kernel::network));
    }
    Ok(())
}

/// Readies a UDP socket for `sendto`.
pub fn send(node: &Node, socket: &impl Socket, to: SocketAddr) -> Result<Delivery> {
    if is_for_many(node, to) {
        return Ok(Delivery { to, source: None, through: None });
    }
    if !node.fabric.contains(to.ip()) {
        let to = with_port(to, on_machine(node, Protocol::Udp, to));
        return Ok(Delivery { to, source: None, through: None });
    }
    let mut local = local_address(socket)?;
    if local.port() == 0 {
        // Another thread may have got there first.
        let _ = super::bind::bind(node, Protocol::Udp, socket, local);
        local = local_address(socket)?;
    }
    let is_wildcard = local.ip().to_canonical().is_unspecified();
    let from =
        if is_wildcard { SocketAddr::new(node.own.first.into(), local.port()) } else { local };
    let target = on_node(node, Protocol::Udp, to, Some(from))
        .unwrap_or_else(|| Target::here(vacant_port(to)));
    let (to, own) = (with_port(to, target.port), node.own.address(target.rail));
    let Some((network, through)) = target.abroad else {
        return Ok(Delivery { to, source: is_wildcard.then_some(own), through: None });
    };
    let port = node.seen_port(Protocol::Udp, local);
    let mut ports = iter::once(port).chain(spares(node.own.first, port));
    let bind = |real: &u16| net::bind(&through, &SocketAddr::new(like(to, own), *real)).is_ok();
    let real = ports.find(bind).ok_or(Errno::ADDRINUSE)?;
    if real != port {
        // No socket stays behind this record. It tells the receiver which port the datagram is from.
        let scope = socket::scope(socket, own.into());
        let sender =
            Record { node: node.own, scope, port, real, network, inode: 0, holder: (0, 0) };
        let _ = node.table(Protocol::Udp).add(sender);
    }
    Ok(Delivery { to, source: None, through: Some(through) })
}

/// The other real ports on which nodes expect what is sent to a multicast or broadcast address.
pub fn copies(node: &Node, to: SocketAddr) -> Vec<u16> {
    if !is_for_many(node, to) {
        return Vec::new();
    }
    let records = node.table(Protocol::Udp).read(to.port()).into_iter();
    let moved = records.filter(|it| it.port == to.port() && it.real != it.port);
    let mut ports: Vec<_> =
        moved.filter(|it| super::is_alive(Protocol::Udp, it)).map(|it| it.real).collect();
    ports.sort_unstable();
    ports.dedup();
    ports
}

pub(super) fn is_for_many(node: &Node, to: SocketAddr) -> bool {
    let (address, last) = (to.ip().to_canonical(), node.fabric.address(node.fabric.count - 1));
    let broadcasts = [Ipv4Addr::BROADCAST, Ipv4Addr::new(127, 255, 255, 255), last];
    address.is_multicast() || broadcasts.iter().any(|it| address == *it)
}

/// Finds the server at a node's address.
fn on_node(
    node: &Node,
    protocol: Protocol,
    to: SocketAddr,
    from: Option<SocketAddr>,
) -> Option<Target> {
    let mut records = node.table(protocol).read(to.port());
    records.retain(|it| it.port == to.port() && it.scope.covers(to.ip()));
    let known = records.iter().map(|it| it.node).find(|span| span.contains(to.ip()));
    let named = known.or_else(|| records.first().and_then(|_| node.node_at(to.ip())));
    records.retain(|it| Some(it.node) == named);
    let is_recorded = |inode, real| records.iter().any(|it| (it.inode, it.real) == (inode, real));
    for record in records.iter().filter(|record| record.inode != 0) {
        let (real, rail) = (with_port(to, record.real), record.node.index_of(to.ip()).unwrap_or(0));
        // The inode is proof enough that the socket is in this namespace, and is quicker to learn.
        if diag::receiver(protocol, real, from).is_some_and(|it| is_recorded(it, record.real)) {
            return Some(Target { port: record.real, rail, abroad: None });
        }
        let (inode, abroad) = if record.is_in(kernel::network()) {
            (kernel::receiver(protocol, real, from), None)
        } else {
            let answer = door::ask(&node.place.directory, record.network, protocol, real, from);
            answer.map(|(inode, fresh)| (inode, (record.network, fresh))).unzip()
        };
        if inode.is_some_and(|inode| is_recorded(inode, record.real)) {
            return Some(Target { port: record.real, rail, abroad });
        }
    }
    let row = receiving_row(protocol, to, from)?;
    let is_moved_here = || node.seen_port(protocol, row.local) != to.port();
    let is_there = match row.local.ip() == to.ip().to_canonical() {
        true => !is_moved_here(),
        false => {
            node.owner(protocol, &row).is_some_and(|owner| Some(owner) == node.node_at(to.ip()))
        }
    };
    is_there.then(|| Target::here(to.port()))
}

fn receiving_row(
    protocol: Protocol,
    to: SocketAddr,
    from: Option<SocketAddr>,
) -> Option<kernel::Row> {
    let inode = kernel::receiver(protocol, to, from)?;
    kernel::bound(protocol, to.port()).into_iter().find(|row| row.inode == inode)
}

/// The real port for `localhost` or an address of the machine: that of this node's server, or else
/// of another node's, or else the port itself.
fn on_machine(node: &Node, protocol: Protocol, to: SocketAddr) -> u16 {
    let address = kernel::or_loopback(to.ip());
    let mut records = node.table(protocol).read(to.port());
    records
        .retain(|it| it.port == to.port() && it.node != Span::OUTSIDE && it.scope.covers(address));
    if records.iter().all(|it| it.real == it.port)
        || node.is_foreign(address)
        || !kernel::is_local(to)
    {
        return to.port();
    }
    records.sort_by_key(|it| (it.node != node.own, it.node.first));
    let is_receiving = |record: &&Record| {
        let found = kernel::receiver(protocol, SocketAddr::new(address, record.real), None);
        records
            .iter()
            .any(|it| Some(it.inode) == found && (it.node, it.real) == (record.node, record.real))
    };
    let Some(record) = records.iter().find(is_receiving) else { return to.port() };
    let bypasses_libc = || {
        let row = receiving_row(protocol, SocketAddr::new(address, to.port()), None);
        row.is_some_and(|row| node.owner(protocol, &row) == Some(node.own))
    };
    if record.node != node.own && bypasses_libc() { to.port() } else { record.real }
}

/// A real UDP port at which nobody receives, and where the node's server will be if it comes.
fn vacant_port(to: SocketAddr) -> u16 {
    let IpAddr::V4(address) = to.ip().to_canonical() else { return to.port() };
    let is_vacant =
        |port: &u16| kernel::receiver(Protocol::Udp, with_port(to, *port), None).is_none();
    iter::once(to.port()).chain(spares(address, to.port())).find(is_vacant).unwrap_or(0)
}

/// An address in the family of `other`.
fn like(other: SocketAddr, address: Ipv4Addr) -> IpAddr {
    if other.is_ipv4() { address.into() } else { address.to_ipv6_mapped().into() }
}
