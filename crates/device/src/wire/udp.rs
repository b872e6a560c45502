//! RoCEv2: the InfiniBand machine's packets in UDP datagrams.

use std::mem;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;

use rustix::net::sockopt;
use verbsim_ipc::adapter::{Link, PortRef, PortState};
use verbsim_ipc::hidden::Hidden;
use verbsim_ipc::message::Reply;
use verbsim_ipc::wire::{Request, UdpPort, UdpRoute};
use verbsim_shm::socket::{self, Incoming};
use verbsim_shm::table::Counter;
use verbsim_transport::{Delivery, Source, Tuning, Unsent};
use verbsim_wire::ip::Flow;
use verbsim_wire::packet::{Operation, Packet, Service};
use verbsim_wire::{Gid, Lid, Mtu, roce};

use super::UDP;
use super::outbox::Outbox;
use crate::adapter::Adapter;
use crate::engine::Core;
use crate::{AddressVector, Engine, Error, GlobalRoute, Qp, Result, link};

/// Room for the longest datagram or run.
const SLOT: usize = 64 << 10;
const SLOTS: usize = 8;
const DEFAULT_HOP_LIMIT: u8 = 64;

/// This process's socket at one port.
pub struct Port {
    at: PortRef,
    info: UdpPort,
    socket: Hidden,
    /// The size of its receive buffer, and so probably of its peers'.
    capacity: usize,
    outbox: Outbox,
    awaits_room: bool,
    inbox: Inbox,
}

#[derive(Default)]
struct Inbox {
    bytes: Box<[u8]>,
    arrived: Vec<Incoming>,
    /// The message to take next, and the datagram within it.
    next: (usize, u16),
    /// That datagram has been counted and captured, and waits for a receive.
    seen: bool,
}

/// The way that a packet with this address takes from `source` to `destination`.
pub(super) fn flow(source: SocketAddr, destination: SocketAddr, vector: &AddressVector) -> Flow {
    let GlobalRoute { traffic_class, hop_limit, .. } = vector.global.unwrap_or_default();
    let hop_limit = if hop_limit == 0 { DEFAULT_HOP_LIMIT } else { hop_limit };
    Flow { source, destination, traffic_class, hop_limit }
}

impl Core {
    pub(super) fn open_ports(&mut self, device: u8) -> Result<()> {
        for at in (1..=self.device(device).ports).map(|port| PortRef { device, port }) {
            if self.wire.ports.iter().any(|port| port.at == at) {
                continue;
            }
            let (Reply::UdpPort(info), socket) = self.borrow(Request::OpenPort(at))? else {
                return Err(Error::FabricGone);
            };
            let socket = Hidden::new(socket);
            self.watch(&socket, UDP).map_err(Error::system("cannot watch a UDP socket"))?;
            self.wire.ports.push(Port {
                at,
                info,
                capacity: sockopt::socket_recv_buffer_size(&socket).unwrap_or(0),
                socket,
                outbox: Outbox::new(),
                awaits_room: false,
                inbox: Inbox { bytes: vec![0; SLOTS * SLOT].into(), ..Inbox::default() },
            });
        }
        Ok(())
    }

    /// Sends the datagrams that this call has queued.
    #[inline]
    pub(crate) fn flush_datagrams(&mut self) {
        if self.wire.unflushed {
            self.flush_ports();
        }
    }

    fn flush_ports(&mut self) {
        self.wire.unflushed = false;
        for index in 0..self.wire.ports.len() {
            let port = &mut self.wire.ports[index];
            port.outbox.flush(port.socket.as_fd());
            let full = !port.outbox.is_empty();
            if mem::replace(&mut port.awaits_room, full) != full {
                self.wire.await_room(&self.wire.ports[index].socket, UDP, full);
            }
            self.wire.unflushed |= full;
        }
    }
}

impl Qp {
    /// Has the machine make single packets if they go to a socket or to a capture.
    pub(crate) fn tune_for_wire(&mut self, core: &Core) {
        self.binding.connection.vector = self.machine.attr().path.address;
        self.machine.tune(self.best_tuning(core));
    }

    /// What suits the queue pair's link, and the faults on it.
    pub(crate) fn best_tuning(&self, core: &Core) -> Tuning {
        let (binding, mtu) = (&self.binding, self.machine.attr().mtu);
        let shared = core.tuning(binding.port.device);
        let single = Tuning { segment: 0, lazy_acks: false, ..shared };
        match core.wire.ports.iter().find(|port| port.at == binding.port) {
            Some(port) if core.links.far_end(&binding.connection).is_none() => {
                Tuning { window: window(port.capacity, mtu).min(shared.window), ..single }
            }
            _ if core.wire.recorder.is_some() => single,
            _ => shared,
        }
    }
}

/// As many packets as fill half of a receive buffer, where the kernel charges about twice their size.
fn window(capacity: usize, mtu: Mtu) -> u32 {
    1 << (capacity / 2 / (2 * mtu.bytes() as usize + 512)).clamp(8, 256).ilog2()
}

impl Adapter<'_> {
    /// Sends a packet of a connection that has no way through shared memory.
    pub(crate) fn send_far(
        &mut self,
        packet: &Packet,
        source: Source,
    ) -> std::result::Result<(), Unsent> {
        let link::Connection { udp, vector, .. } = self.binding.connection;
        udp.map_or(Ok(()), |route| self.send_udp(route, &vector, packet, source))
    }

    pub(crate) fn send_udp(
        &mut self,
        route: UdpRoute,
        vector: &AddressVector,
        packet: &Packet,
        source: Source,
    ) -> std::result::Result<(), Unsent> {
        let (Core { wire, keys, table, .. }, who) = (&mut *self.core, self.binding.accessor());
        let Some(port) = wire.ports.iter_mut().find(|port| port.at == self.binding.port) else {
            return Ok(());
        };
        if !port.outbox.has_room(packet) {
            port.outbox.flush(port.socket.as_fd());
            if !port.outbox.is_empty() {
                return Err(Unsent::Full);
            }
        }
        let flow = flow(port.info.address.into(), route.to.into(), vector);
        port.outbox.push((&flow, route.to), packet, |to| {
            keys.gather(who, source, packet.length, to.into())
        })?;
        wire.unflushed = true;
        table.flow(route.flow).sent_packets.add(1);
        table.flow(route.flow).sent_bytes.add(packet.length.into());
        Ok(())
    }
}

impl Engine {
    /// Gives the number of datagrams taken.
    pub(super) fn take_datagrams(&mut self, index: usize) -> u32 {
        let port = &mut self.core.wire.ports[index];
        let inbox = &mut port.inbox;
        if inbox.next.0 == inbox.arrived.len() {
            inbox.next = (0, 0);
            let _ = socket::receive_batch(
                port.socket.as_fd(),
                &mut inbox.bytes,
                SLOT,
                &mut inbox.arrived,
            );
            if inbox.arrived.is_empty() {
                return 0;
            }
        }
        let (mut inbox, at, info) = (mem::take(inbox), port.at, port.info.clone());
        let is_up =
            self.core.port(at.device, at.port).is_ok_and(|it| it.state == PortState::Active);
        let mut taken = 0;
        while let Some(message) = inbox.arrived.get(inbox.next.0) {
            let rest =
                &inbox.bytes[message.range.clone()][usize::from(inbox.next.1) * message.segment..];
            let datagram = &rest[..rest.len().min(message.segment)];
            let flow = message.flow(info.address);
            let opened = roce::open(&flow, inbox.next.1, datagram);
            if !mem::replace(&mut inbox.seen, true) && !info.inside.contains(message.from.ip()) {
                let counts = self.core.table.flow(info.outside);
                counts.returned_packets.add(1);
                counts.returned_bytes.add(opened.as_ref().map_or(0, |it| it.payload.len() as u64));
                if let Some(recorder) = &mut self.core.wire.recorder {
                    recorder.capture.datagram(
                        &flow,
                        opened.as_ref().map_or(0, |it| it.id),
                        datagram,
                    );
                }
            }
            let delivery = match opened {
                Ok(opened) if is_up => {
                    self.deliver_datagram(at, (&flow, *message.from.ip()), opened)
                }
                Ok(_) => Err(Counter::Discarded),
                Err(why) => Err(Counter::for_malformed(why)),
            };
            match delivery {
                Ok(Delivery::Done) => {}
                Ok(Delivery::Again) => {
                    self.core.agenda.stalled = true;
                    break;
                }
                Err(counter) => self.core.table.counter(at.device, at.port, counter).add(1),
            }
            let more = datagram.len() < rest.len();
            inbox.next =
                if more { (inbox.next.0, inbox.next.1 + 1) } else { (inbox.next.0 + 1, 0) };
            inbox.seen = false;
            taken += 1;
        }
        self.core.wire.ports[index].inbox = inbox;
        // A program may exit as soon as it has its completion, and nobody would acknowledge then.
        self.serve_urgent();
        taken
    }

    /// An error is the counter of a packet that is dropped.
    fn deliver_datagram(
        &mut self,
        at: PortRef,
        (flow, from): (&Flow, Ipv4Addr),
        roce::Opened { mut packet, payload, .. }: roce::Opened,
    ) -> std::result::Result<Delivery, Counter> {
        let core = &mut self.core;
        let id = core.qpns.get(&(at.device, packet.destination)).ok_or(Counter::Discarded)?;
        let qp = &mut self.qps[*id];
        let peer = qp.binding.connection.vector.global.and_then(|route| route.gid.ipv4());
        if qp.binding.port != at || (packet.service != Service::Ud && peer != Some(from)) {
            return Err(Counter::Discarded);
        }
        if !packet.operation.is_response() {
            core.wire.one_sided = packet.operation != Operation::Send;
        }
        if packet.service != Service::Ud {
            return Ok(qp.deliver(core, &packet, payload.into()));
        }
        let Flow { traffic_class, hop_limit, .. } = *flow;
        let route = GlobalRoute {
            gid: flow.destination.ip().into(),
            traffic_class,
            hop_limit,
            ..Default::default()
        };
        let vector = AddressVector { global: Some(route), ..AddressVector::default() };
        let header =
            link::address(&mut packet, Link::Roce, (Lid(0), Gid::from(flow.source.ip())), &vector);
        let whole = [&header.ok_or(Counter::Discarded)?[..], payload].concat();
        Ok(qp.deliver(core, &packet, whole[..].into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_fits_linuxs_default_buffer_and_is_bounded() {
        assert_eq!(window(2 * 212_992, Mtu::B4096), 16);
        assert_eq!(window(2 * 212_992, Mtu::B1024), 64);
        assert_eq!((window(0, Mtu::B4096), window(1 << 30, Mtu::B256)), (8, 256));
    }
}
