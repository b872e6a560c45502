//! TCP and UDP ports that belong to a node.
//!
//! All nodes share the machine's real ports. A socket gets the port that it asks for if that is
//! free, so that programs outside the fabric can reach it, and otherwise a spare one. A table says
//! whose each socket is. Clients look their destination up there and connect to the real socket,
//! from their own node's address, so the data itself goes over plain loopback.

pub mod bind;
mod diag;
pub mod door;
pub mod kernel;
mod record;
pub mod route;
mod socket;
mod table;

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::Path;

use verbsim_ipc::Membership;
use verbsim_ipc::hosts::{Host, Lookup};

pub use self::record::Protocol;
use self::record::{Record, Scope, Span};
pub use self::socket::{Socket, local_address, protocol_of};
use self::table::Table;
use crate::{environment, find_host, host};

/// Above those that Linux hands out by default, so that a port number here is a sign of a move.
pub const SPARE_PORTS: RangeInclusive<u16> = 61000..=65535;
/// The addresses of 127/8 from here on are those of fabrics, not names for the machine itself.
const FIRST_FABRIC_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 16, 0, 0);

/// Gives a new fabric's nodes ports of their own. Without this they use the machine's as they are.
pub fn enable(fabric: &Path) -> io::Result<()> {
    crate::make_shared(&Table::root(fabric))
}

pub fn is_enabled(fabric: &Path) -> bool {
    Table::root(fabric).exists()
}

/// A node, as far as its sockets go.
#[derive(Clone, Debug)]
pub struct Node {
    place: Membership,
    own: Span,
    /// The addresses of all nodes.
    fabric: Span,
}

impl Node {
    /// `None` if the fabric's nodes have no ports of their own.
    pub fn find(place: &Membership) -> io::Result<Option<Self>> {
        if !Table::root(&place.directory).try_exists()? {
            return Ok(None);
        }
        let host = host(place)?;
        Ok(host.as_ref().and_then(|host| {
            let first = host.interfaces.first()?;
            let (start, count) = (first.address & first.netmask(), !first.netmask().to_bits() + 1);
            let fabric = Span { first: start, count };
            Some(Self { place: place.clone(), own: span(host)?, fabric })
        }))
    }

    /// The same node, by another path to its fabric.
    pub fn reached_through(&self, place: Membership) -> Self {
        Self { place, ..*self }
    }

    /// The port that programs know for an end of a socket, which the kernel calls `real`.
    pub fn seen_port(&self, protocol: Protocol, real: SocketAddr) -> u16 {
        if !SPARE_PORTS.contains(&real.port()) {
            return real.port();
        }
        let is_on_node = self.fabric.contains(real.ip());
        let records = self.table(protocol).read(real.port()).into_iter().filter(|record| {
            record.real == real.port()
                && record.scope.covers(real.ip())
                && if is_on_node { record.node.contains(real.ip()) } else { kernel::is_local(real) }
        });
        let best = records.min_by_key(|record| record.node != self.own);
        best.map_or(real.port(), |record| record.port)
    }

    /// Whether a TCP server of this node listens on the port, at any address.
    pub fn listens(&self, port: u16) -> bool {
        let (table, network) = (self.table(Protocol::Tcp), kernel::network());
        let is_listening = |record: &Record| {
            let to = SocketAddr::new(kernel::or_loopback(record.scope.address), record.real);
            if record.is_in(network) {
                return kernel::bound(Protocol::Tcp, record.real)
                    .iter()
                    .any(|it| it.inode == record.inode);
            }
            door::ask(&self.place.directory, record.network, Protocol::Tcp, to, None).is_some()
        };
        let records = table.read(port);
        records.iter().filter(|it| it.node == self.own && it.port == port).any(is_listening)
            || kernel::bound(Protocol::Tcp, port)
                .iter()
                .any(|row| self.owner(Protocol::Tcp, row).is_some_and(|it| it == self.own))
    }

    fn table(&self, protocol: Protocol) -> Table {
        Table::new(&self.place.directory, protocol)
    }

    /// The node that has an address now. Only the fabric knows of one that was added later.
    fn node_at(&self, address: IpAddr) -> Option<Span> {
        let IpAddr::V4(address) = address.to_canonical() else { return None };
        span(&find_host(&self.place, Lookup::Address(address)).ok()??)
    }

    /// Whether the address is one of another fabric, whose ports are not ours to arrange.
    fn is_foreign(&self, address: IpAddr) -> bool {
        let IpAddr::V4(v4) = address.to_canonical() else { return false };
        v4.is_loopback() && v4 >= FIRST_FABRIC_ADDRESS && !self.fabric.contains(address)
    }

    /// Enters a socket that has just been bound, and drops the dead that had its real port.
    fn enter(
        &self,
        protocol: Protocol,
        socket: &impl Socket,
        port: u16,
        network: u64,
    ) -> io::Result<()> {
        let (table, local) = (self.table(protocol), local_address(socket)?);
        let record = Record {
            node: self.own,
            scope: socket::scope(socket, local.ip()),
            port,
            real: local.port(),
            network,
            inode: socket::inode(socket)?,
            holder: socket.holder(),
        };
        let mut earlier = table.read(record.real);
        if earlier.iter().any(|it| it.inode == record.inode) {
            return Ok(());
        }
        table.add(record)?;
        earlier.retain(|it| it.real == record.real && it.is_in(network));
        if !earlier.is_empty() && network == kernel::network() {
            earlier
                .into_iter()
                .filter(|it| !is_alive(protocol, it))
                .for_each(|it| table.remove(it));
        }
        Ok(())
    }

    /// The node that has this socket under the same port number, if any has.
    ///
    /// A socket that the table lacks is from outside, or from a program that bypasses libc. The
    /// search for its process is slow, so the answer goes into the table.
    fn owner(&self, protocol: Protocol, row: &kernel::Row) -> Option<Span> {
        let (table, port) = (self.table(protocol), row.local.port());
        let known = table.read(port).into_iter().find(|record| record.inode == row.inode);
        if let Some(record) = known {
            return (record.port == port && record.node != Span::OUTSIDE).then_some(record.node);
        }
        if self.own.contains(row.local.ip()) {
            return Some(self.own);
        }
        let member = kernel::holders(row.inode).find_map(|it| Some((self.node_of(it.0)?, it)));
        let (node, holder) = member.unwrap_or((Span::OUTSIDE, (0, 0)));
        let (scope, network): (Scope, _) = (row.scope(), kernel::network());
        // Its process may have bound it through us a moment ago, and be about to enter it.
        if !SPARE_PORTS.contains(&port) {
            let _ = table.add(Record {
                node,
                scope,
                port,
                real: port,
                network,
                inode: row.inode,
                holder,
            });
        }
        member.map(|(node, _)| node)
    }

    fn node_of(&self, pid: u32) -> Option<Span> {
        let block = std::fs::read(format!("/proc/{pid}/environ")).ok()?;
        let place = environment::place(&block).filter(|it| it.directory == self.place.directory)?;
        span(&host(&place).ok()??)
    }
}

fn span(host: &Host) -> Option<Span> {
    let ports = host.interfaces.iter().filter(|interface| interface.vlan.is_none());
    Some(Span { first: host.interfaces.first()?.address, count: ports.count() as u32 })
}

/// For a socket of this network namespace. The kernel lists no TCP socket that is only bound.
fn is_alive(protocol: Protocol, record: &Record) -> bool {
    kernel::holds(record.holder, record.inode)
        || kernel::bound(protocol, record.real).iter().any(|row| row.inode == record.inode)
}

/// The ports to try when a node's is taken. They are always the same, so that a server which comes
/// back, or comes late, is where a connected UDP socket expects it.
fn spares(node: Ipv4Addr, port: u16) -> impl Iterator<Item = u16> {
    let mixed =
        (u64::from(node.to_bits()) << 16 | u64::from(port)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let start = (mixed >> 32) as usize % SPARE_PORTS.len();
    SPARE_PORTS.cycle().skip(start).take(SPARE_PORTS.len()).filter(move |&spare| spare != port)
}
