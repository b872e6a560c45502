//! Ethernet links: no manager and no LIDs. Ports are found by GID, and switches learn their routes.

use std::collections::VecDeque;
use std::net::IpAddr;

use rustc_hash::FxHashMap;
use verbsim_ipc::adapter::{GidEntry, GidType, Link, PortState};
use verbsim_wire::{Gid, Guid, Mtu};

use crate::Fabric;
use crate::topology::PortId;

/// The network interface behind an Ethernet port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interface {
    pub mac: [u8; 6],
    pub ip: IpAddr,
    pub index: u32,
}

impl Interface {
    /// The link-local address, then the IP address. An iWARP port has only its MAC address.
    pub(crate) fn gid_entry(&self, link: Link, index: usize) -> Option<GidEntry> {
        let [a, b, c, d, e, f] = self.mac;
        let (gid, kind) = match (link, index) {
            (Link::Iwarp, 0) => {
                (Gid::new(u64::from_be_bytes([a, b, c, d, e, f, 0, 0]), Guid(0)), GidType::Ib)
            }
            (Link::Roce, 0) => {
                let eui64 = Guid(u64::from_be_bytes([a ^ 2, b, c, 0xff, 0xfe, d, e, f]));
                (Gid::new(Gid::DEFAULT_PREFIX, eui64), GidType::RoceV2)
            }
            (Link::Roce, 1) => (self.ip.into(), GidType::RoceV2),
            _ => return None,
        };
        Some(GidEntry { gid, kind, interface: self.index })
    }
}

impl Fabric {
    /// Gives an Ethernet port its addresses. It has no GIDs until then.
    pub fn set_interface(&mut self, id: PortId, interface: Interface) {
        self.interfaces.insert(id, interface);
        let first = interface.gid_entry(self.link, 0).map(|entry| entry.gid);
        for gid in first.into_iter().chain([interface.ip.into()]) {
            self.ethernet_gids.insert(gid, id);
        }
    }

    /// Lowers an Ethernet port's MTU to what a real interface carries.
    pub fn set_active_mtu(&mut self, id: PortId, mtu: Mtu) {
        self.port_mut(id).info.neighbor_mtu = mtu as u8;
    }

    pub fn interface(&self, id: PortId) -> Option<&Interface> {
        self.interfaces.get(&id)
    }

    /// The exits of a shortest path over links that are up.
    pub(crate) fn shortest_path(&self, from: PortId, to: PortId) -> Option<Vec<PortId>> {
        if from == to {
            return Some(Vec::new());
        }
        // The search starts at the destination, so that each switch learns its way there.
        let mut exits = FxHashMap::default();
        let mut frontier = VecDeque::from([to]);
        while let Some(entry) = frontier.pop_front() {
            let is_up = self.port(entry).state() == PortState::Active;
            let Some(exit) = self.peer(entry).filter(|_| is_up) else { continue };
            if exit == from {
                let next = |&exit: &PortId| exits.get(&self.peer(exit)?.node).copied();
                return Some(std::iter::successors(Some(from), next).collect());
            }
            if self.is_switch(exit.node) && !exits.contains_key(&exit.node) {
                exits.insert(exit.node, exit);
                let cables = self.topology.node(exit.node).cables();
                frontier.extend(cables.map(|(port, _)| PortId { port, ..exit }));
            }
        }
        None
    }
}
