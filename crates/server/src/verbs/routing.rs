//! Finding the queue pair behind an address, and passing datagrams to and from QP 1.

use std::time::Instant;

use verbsim_fabric::mad::Address;
use verbsim_fabric::topology::PortId;
use verbsim_fabric::{Heading, Path};
use verbsim_ipc::adapter::{Link, PortEvent};
use verbsim_ipc::message::{Notice, Refusal};
use verbsim_ipc::route::{Datagram, Destination, NoRoute, ProcessId, Route, Target};
use verbsim_wire::{Gid, Qpn};

use super::qpn::Owner;
use super::{Process, QueuePair};
use crate::Server;

/// Datagrams are unreliable, so a process that is this many bytes behind gets no more.
const DATAGRAM_BACKLOG: usize = 1 << 20;

impl Server {
    /// The process that has a queue pair on one of a node's devices.
    pub(crate) fn find_qp(
        &self,
        node: usize,
        device: u8,
        qpn: Qpn,
    ) -> Result<(&Process, QueuePair), NoRoute> {
        let name = || self.nodes.name(node).to_owned();
        let process = match self.verbs.blocks.owner(node, qpn) {
            Some(Owner::Ended { pid }) => return Err(NoRoute::PeerGone { node: name(), qpn, pid }),
            Some(Owner::Live(id)) => self.verbs.process(id),
            None if self.verbs.on_node(node).next().is_none() => {
                return Err(NoRoute::IdleNode { node: name(), qpn });
            }
            None => None,
        };
        let found = process.and_then(|process| Some((process, *process.qps.get(&qpn)?)));
        found
            .filter(|(_, qp)| qp.device == device)
            .ok_or_else(|| NoRoute::UnknownQp { node: name(), qpn })
    }

    pub(super) fn resolve(
        &mut self,
        node: usize,
        id: ProcessId,
        to: Destination,
    ) -> Result<Route, Refusal> {
        let from = self.port_id(node, to.from)?;
        let heading = Heading::from(to);
        let is_multicast = match self.options.link() {
            Link::Ib => to.lid.is_multicast(),
            _ => to.gid.is_some_and(Gid::is_multicast),
        };
        if is_multicast {
            return Ok(Route::Local(self.multicast_targets(id, from, heading)));
        }
        if to.qpn == Qpn::GSI {
            return Ok(Route::Management);
        }
        let target =
            self.fabric.resolve(from, heading).and_then(|path| self.target(id, path, to.qpn));
        Ok(self.wire_route(id, from, to.gid, target))
    }

    fn multicast_targets(&mut self, id: ProcessId, from: PortId, heading: Heading) -> Vec<Target> {
        let members = self.group_members(heading.gid.unwrap_or(Gid::ZERO), heading.lid).to_vec();
        let mut ports: Vec<_> = members.iter().map(|member| member.port).collect();
        ports.sort();
        ports.dedup();
        let mut targets = Vec::new();
        for mut path in self.fabric.resolve_multicast(from, heading, &ports) {
            let port = path.destination;
            for member in members.iter().filter(|member| member.port == port) {
                // A packet crosses the links once, however many queue pairs wait at the port.
                let exits = std::mem::take(&mut path.exits);
                targets.extend(self.target(id, Path { exits, ..path }, member.qpn));
            }
        }
        targets
    }

    fn target(&mut self, sender: ProcessId, path: Path, qpn: Qpn) -> Result<Target, NoRoute> {
        let Some(interface) = self.nodes.by_port(path.destination) else {
            return Err(NoRoute::UnknownQp { node: self.fabric.describe(path.destination), qpn });
        };
        let (node, port) = (interface.node, interface.port);
        let found = self.find_qp(node, port.device, qpn).map(|(process, qp)| (process.id, qp.slot));
        let (process, slot) = found.inspect_err(|_| _ = self.verbs.missed.insert(node))?;
        if let Some(qp) = self.verbs.processes.get_mut(&process).and_then(|it| it.qps.get_mut(&qpn))
        {
            qp.sought = true;
        }
        let flow =
            self.verbs.processes.get_mut(&sender).map_or(0, |sender| sender.flows.index(path));
        Ok(Target { process, slot, qpn, port, flow })
    }

    pub(super) fn send_to_management(
        &mut self,
        node: usize,
        datagram: Datagram,
    ) -> Result<(), Refusal> {
        let port = self.port_id(node, datagram.port)?;
        let to = Address {
            gid: datagram.remote_gid,
            qpn: datagram.remote_qpn,
            qkey: datagram.qkey,
            service_level: datagram.service_level,
            pkey: datagram.pkey,
            ..Address::gsi(datagram.remote_lid)
        };
        self.fabric.send_datagram(port, datagram.qpn, to, &datagram.payload, Instant::now());
        Ok(())
    }

    pub(crate) fn deliver_datagram(
        &mut self,
        port: PortId,
        qpn: Qpn,
        from: Address,
        payload: Vec<u8>,
    ) {
        let Some(interface) = self.nodes.by_port(port) else { return };
        let Ok((process, _)) = self.find_qp(interface.node, interface.port.device, qpn) else {
            return;
        };
        if self.backlog(process.notices) < DATAGRAM_BACKLOG {
            let datagram = Datagram {
                port: interface.port,
                qpn,
                remote_lid: from.lid,
                remote_gid: from.gid,
                remote_qpn: from.qpn,
                service_level: from.service_level,
                pkey: from.pkey,
                qkey: from.qkey,
                payload,
            };
            self.notify(process.id, &Notice::Receive(datagram), &[]);
        }
    }

    /// Tells each process on the port's node.
    pub(crate) fn announce(&mut self, port: PortId, event: PortEvent) {
        let Some(interface) = self.nodes.by_port(port) else { return };
        self.verbs.board.advance();
        self.notify_node(interface.node, &Notice::Port(interface.port, event));
    }
}
