//! The UDP port of each RoCE port, under `--wire`.
//!
//! Every process of a node has its own socket on port 4791, and the kernel steers each datagram to
//! one of them by its destination QPN. The fabric's socket gets the rest: MADs, and strays.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Instant;

use rustc_hash::FxHashMap;
use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use verbsim_fabric::mad::{Address, Sent};
use verbsim_fabric::topology::PortId;
use verbsim_ipc::adapter::PortState;
use verbsim_ipc::route::ProcessId;
use verbsim_shm::socket::{self, Incoming};
use verbsim_shm::table::Counter;
use verbsim_wire::ip::Flow;
use verbsim_wire::mad::{GSI_QKEY, Mad};
use verbsim_wire::packet::Service;
use verbsim_wire::{Gid, Lid, Qpn, bth, roce};

use crate::reactor::Interest;
use crate::verbs::BLOCK_BITS;
use crate::{Server, StartError};

/// The kernel lowers this to `net.core.rmem_max` and `wmem_max`.
const BUFFER: usize = 4 << 20;
/// Room for the largest packet.
const SLOT: usize = 4096 + roce::MAX_OVERHEAD;

#[derive(Default)]
pub(crate) struct Udp {
    ports: FxHashMap<PortId, Port>,
}

struct Port {
    address: SocketAddrV4,
    own: OwnedFd,
    /// The kernel numbers a port's sockets in order, and renumbers them when one closes. So none
    /// ever does: a dead process's goes to the next.
    lent: Vec<(OwnedFd, Option<ProcessId>)>,
}

fn new_socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::INET, SocketType::DGRAM, flags, None)?;
    // The ICRC covers the IP identification, which is 0 only with don't-fragment.
    sockopt::set_ip_mtu_discover(&socket, Ipv4PathMtuDiscovery::DO)?;
    sockopt::set_socket_recv_buffer_size(&socket, BUFFER)?;
    sockopt::set_socket_send_buffer_size(&socket, BUFFER)?;
    socket::report_ip_fields(socket.as_fd())?;
    Ok(socket)
}

impl Port {
    fn bind(address: SocketAddrV4) -> io::Result<Self> {
        let own = new_socket()?;
        // Sharing is allowed only after the bind, which therefore fails if anyone has the port.
        net::bind(&own, &address)?;
        sockopt::set_socket_reuseport(&own, true)?;
        Ok(Self { address, own, lent: Vec::new() })
    }

    fn lend(&mut self, process: ProcessId) -> io::Result<OwnedFd> {
        if let Some((socket, holder)) = self.lent.iter_mut().find(|(_, holder)| holder.is_none()) {
            while net::recv(&*socket, &mut [0; 1], RecvFlags::empty()).is_ok() {}
            *holder = Some(process);
            return socket.try_clone();
        }
        let socket = new_socket()?;
        sockopt::set_socket_reuseport(&socket, true)?;
        // A network card would also merge datagrams for different processes. Loopback does not.
        if self.address.ip().is_loopback() {
            let _ = socket::accept_runs(socket.as_fd());
        }
        net::bind(&socket, &self.address)?;
        let copy = socket.try_clone();
        self.lent.push((socket, Some(process)));
        copy
    }
}

impl Server {
    pub(crate) fn bind_udp_ports(&mut self) -> Result<(), StartError> {
        for (index, interface) in (0..).zip(self.nodes.all_interfaces()) {
            let address = SocketAddrV4::new(interface.address, roce::PORT);
            let port = Port::bind(address).map_err(|error| StartError::Udp(address, error))?;
            self.reactor.watch(&port.own, Interest::READABLE, Self::receive_datagrams, index)?;
            self.udp.ports.insert(interface.id, port);
        }
        Ok(())
    }

    /// The socket on which a process sends and receives at a port, and that port's address.
    pub(crate) fn lend_socket(
        &mut self,
        process: ProcessId,
        id: PortId,
    ) -> io::Result<(OwnedFd, SocketAddrV4)> {
        let port = self.udp.ports.get_mut(&id).ok_or(rustix::io::Errno::NOTSUP)?;
        let lent = (port.lend(process)?, port.address);
        self.steer(id).map(|()| lent)
    }

    /// Follows a change in the blocks of QPNs that a process has, or its end.
    pub(crate) fn steer_for(&mut self, process: ProcessId, node: usize) {
        let ended = self.verbs.process(process).is_none();
        for interface in self.nodes.interfaces(node) {
            let Some(port) = self.udp.ports.get_mut(&interface.id) else { return };
            let Some((_, holder)) = port.lent.iter_mut().find(|it| it.1 == Some(process)) else {
                continue;
            };
            holder.take_if(|_| ended);
            let _ = self.steer(interface.id);
        }
    }

    fn steer(&self, id: PortId) -> io::Result<()> {
        let port = &self.udp.ports[&id];
        let holders = port.lent.iter().zip(1..);
        let holders = holders
            .filter_map(|((_, holder), index)| Some((self.verbs.process((*holder)?)?, index)));
        let routes = holders
            .flat_map(|(it, index)| it.blocks().iter().map(move |b| (b << BLOCK_BITS, index)));
        let mask = Qpn::MULTICAST.0 >> BLOCK_BITS << BLOCK_BITS;
        socket::steer(port.own.as_fd(), bth::DESTINATION_OFFSET, mask, &routes.collect::<Vec<_>>())
    }

    pub(crate) fn send_mad(&mut self, sent: &Sent) {
        let (packet, to) = (self.mad_packet(sent), sent.to.gid.and_then(Gid::ipv4));
        let is_reachable =
            |to: &Ipv4Addr| self.nodes.by_address(*to).is_some() || self.is_foreign((*to).into());
        let (Some(port), Some(to)) = (self.udp.ports.get(&sent.port), to.filter(is_reachable))
        else {
            return;
        };
        let flow = Flow::new(port.address.into(), (to, roce::PORT).into());
        let datagram = roce::encode(&flow, &packet, sent.mad.bytes());
        self.capture.iter_mut().for_each(|capture| capture.datagram(&flow, 0, &datagram));
        let _ = net::sendto(&port.own, &datagram, SendFlags::empty(), &flow.destination);
    }

    fn receive_datagrams(&mut self, index: u64) {
        let id = self.nodes.all_interfaces()[index as usize].id;
        let (mut buffer, mut arrived) = (vec![0; socket::BATCH * SLOT], Vec::new());
        let _ =
            socket::receive_batch(self.udp.ports[&id].own.as_fd(), &mut buffer, SLOT, &mut arrived);
        for message in &arrived {
            if let Err(counter) = self.take_datagram(id, message, &buffer[message.range.clone()]) {
                self.count_for_adapter(id, counter);
            }
        }
        if arrived.len() == socket::BATCH {
            self.reactor.at(Instant::now(), Self::receive_datagrams, index);
        }
    }

    fn take_datagram(
        &mut self,
        id: PortId,
        message: &Incoming,
        datagram: &[u8],
    ) -> Result<(), Counter> {
        let flow = message.flow(self.udp.ports[&id].address);
        let opened = roce::open(&flow, 0, datagram);
        if self.interface_at(flow.source.ip()).is_none()
            && let Some(capture) = &mut self.capture
        {
            capture.datagram(&flow, opened.as_ref().map_or(0, |it| it.id), datagram);
        }
        let roce::Opened { packet, payload, .. } = opened.map_err(Counter::for_malformed)?;
        let port = self.fabric.port(id);
        let is_management = (packet.service, packet.destination) == (Service::Ud, Qpn::GSI);
        let mad = Mad::from_bytes(payload)
            .filter(|mad| payload.len() == Mad::SIZE && !mad.class().is_subnet());
        let mad = mad
            .filter(|_| is_management && port.state() == PortState::Active)
            .ok_or(Counter::Discarded)?;
        let pkey = port.pkeys()[port.pkey_index(packet.pkey).ok_or(Counter::BadPkeys)?];
        if packet.origin.qkey != GSI_QKEY {
            return Err(Counter::BadQkeys);
        }
        let (gid, qpn) = (Some(flow.source.ip().into()), packet.origin.qpn);
        let from = Address { gid, qpn, pkey, gid_index: 1, ..Address::gsi(Lid(0)) };
        self.fabric.receive_from_wire(id, from, mad, Instant::now());
        Ok(())
    }
}
