//! The fabric that `--hosts` asks for.

use verbsim_wire::Guid;

use super::{
    Host, MAX_HOST_ADAPTERS, MAX_LIDS, MAX_PORTS, Node, NodeId, NodeKind, PortId, Rate, Topology,
    VENDOR_ID,
};

/// The smallest switch, and the most adapter ports that go on a single one.
const SWITCH_PORTS: std::ops::RangeInclusive<usize> = 8..=128;
const LEAST_LEAF_PORTS: usize = 32;
const SPINES: usize = 4;
/// What is left of the LIDs once the largest tree's switches have theirs.
const MAX_ADAPTER_PORTS: usize = MAX_LIDS - MAX_PORTS as usize - SPINES;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ShapeError {
    #[error("a fabric needs at least one host, with one device of one port")]
    Empty,
    #[error("a host can have {MAX_HOST_ADAPTERS} devices, not {0}")]
    Devices(u8),
    #[error("a device can have {MAX_PORTS} ports, not {0}")]
    Ports(u8),
    #[error("the hosts have {0} ports, but a subnet has LIDs for only {MAX_ADAPTER_PORTS}")]
    Lids(usize),
}

impl Topology {
    /// Hosts `node0`, `node1`… with every port on one switch, or on a two-level tree if they do
    /// not fit. The adapters come first, in the order of their hosts.
    pub fn generate(hosts: usize, devices: u8, ports: u8) -> Result<Self, ShapeError> {
        let total = hosts.saturating_mul(usize::from(devices) * usize::from(ports));
        match total {
            0 => return Err(ShapeError::Empty),
            _ if usize::from(devices) > MAX_HOST_ADAPTERS => {
                return Err(ShapeError::Devices(devices));
            }
            _ if ports > MAX_PORTS => return Err(ShapeError::Ports(ports)),
            _ if total > MAX_ADAPTER_PORTS => return Err(ShapeError::Lids(total)),
            _ => {}
        }
        let mut topology = Self::default();
        let mut ends = Vec::with_capacity(total);
        for host in 0..hosts {
            let name = format!("node{host}");
            let mut adapters = Vec::new();
            for device in 0..devices {
                let guid = guid(NodeKind::Adapter, host << 8 | usize::from(device));
                let description = format!("{name} vsim{device}");
                let node = topology.add(Node::new(NodeKind::Adapter, guid, description, ports));
                ends.extend((1..=ports).map(|port| PortId { node, port }));
                adapters.push(node);
            }
            topology.hosts.push(Host { name, adapters });
        }
        if total <= *SWITCH_PORTS.end() {
            topology.add_switch("switch0".into(), total.max(*SWITCH_PORTS.start()), &ends);
        } else {
            topology.add_tree(&ends);
        }
        Ok(topology)
    }

    fn add_tree(&mut self, ends: &[PortId]) {
        let down = ends.len().div_ceil(MAX_PORTS.into()).max(LEAST_LEAF_PORTS);
        let leaves: Vec<NodeId> = (ends.chunks(down).enumerate())
            .map(|(index, ends)| self.add_switch(format!("leaf{index}"), down + SPINES, ends))
            .collect();
        for spine in 0..SPINES {
            let port = (down + 1 + spine) as u8;
            let uplinks: Vec<_> = leaves.iter().map(|&node| PortId { node, port }).collect();
            self.add_switch(format!("spine{spine}"), uplinks.len(), &uplinks);
        }
    }

    fn add_switch(&mut self, name: String, ports: usize, peers: &[PortId]) -> NodeId {
        let guid = guid(NodeKind::Switch, self.nodes.len());
        let node = self.add(Node::new(NodeKind::Switch, guid, name, ports as u8));
        for (&peer, port) in peers.iter().zip(1..) {
            self.connect(PortId { node, port }, peer, Rate::default());
        }
        node
    }
}

/// A GUID of our own vendor, with the low byte left for port numbers.
pub(super) fn guid(kind: NodeKind, serial: usize) -> Guid {
    Guid(u64::from(VENDOR_ID) << 40 | (kind as u64) << 36 | (serial as u64) << 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_hosts_share_one_switch() {
        let topology = Topology::generate(2, 1, 1).unwrap();
        assert_eq!(topology.count(NodeKind::Switch), 1);
        assert_eq!(topology.links().count(), 2);
        assert_eq!(topology.find_host("node1"), Some(1));
        assert_eq!(topology.find_host(&topology.nodes[1].ports[1].guid.to_string()), Some(1));
    }

    #[test]
    fn the_largest_tree_has_a_lid_for_everything() {
        let topology = Topology::generate(MAX_ADAPTER_PORTS, 1, 1).unwrap();
        assert!(topology.nodes.len() <= MAX_LIDS);
        assert!(topology.nodes.iter().all(|node| node.cables().next().is_some()));
        let too_many = MAX_ADAPTER_PORTS + 1;
        assert_eq!(Topology::generate(too_many, 1, 1), Err(ShapeError::Lids(too_many)));
    }
}
