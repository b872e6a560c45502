//! A switch's forwarding tables.

use std::collections::BTreeMap;

use verbsim_wire::Lid;
use verbsim_wire::mad::smp::SwitchInfo;

use crate::port::SWITCH_PKEYS;
use crate::topology::Node;

/// The entry of a linear forwarding table that forwards nowhere.
pub const NO_PORT: u8 = 0xff;
/// How many multicast LIDs a switch can forward, counting from the first.
pub const MULTICAST_LIDS: u16 = 4096;
/// The LIDs in one block of the linear table.
pub const LINEAR_BLOCK: usize = 64;
/// The LIDs in one block of the multicast table.
pub const MULTICAST_BLOCK: u16 = 32;

/// One bit for each port, in the groups of 16 that MADs carry.
type PortMask = [u16; 16];

pub struct Switch {
    pub(crate) info: SwitchInfo,
    /// As long as its highest block in use.
    pub(crate) linear: Vec<u8>,
    pub(crate) multicast: BTreeMap<Lid, PortMask>,
}

impl Switch {
    pub(crate) fn new(node: &Node) -> Self {
        let info = SwitchInfo {
            linear_capacity: Lid::FIRST_MULTICAST.0,
            multicast_capacity: MULTICAST_LIDS,
            partition_capacity: SWITCH_PKEYS,
            enforces_inbound: true,
            enforces_outbound: true,
            enhanced_port0: node.enhanced_port0,
            ..SwitchInfo::default()
        };
        Self { info, linear: Vec::new(), multicast: BTreeMap::new() }
    }

    /// The port through which packets for a unicast LID leave.
    pub fn route(&self, lid: Lid) -> Option<u8> {
        let port = *self.linear.get(usize::from(lid.0))?;
        (port != NO_PORT && lid <= self.info.linear_top).then_some(port)
    }

    /// The ports through which packets for a multicast LID leave.
    pub(crate) fn multicast_ports(&self, lid: Lid) -> impl Iterator<Item = u8> {
        let top = self.info.multicast_top;
        let mask = self.multicast.get(&lid).filter(|_| top.0 == 0 || lid <= top);
        mask.into_iter().flat_map(|mask| {
            (0..NO_PORT).filter(|port| mask[usize::from(port / 16)] >> (port % 16) & 1 != 0)
        })
    }

    /// A block of the LinearForwardingTable attribute.
    pub fn linear_block(&self, block: usize) -> [u8; LINEAR_BLOCK] {
        let entries = self.linear.as_chunks().0.get(block);
        entries.copied().unwrap_or([NO_PORT; LINEAR_BLOCK])
    }

    pub(crate) fn set_linear_block(&mut self, block: usize, entries: &[u8]) {
        let end = (block + 1) * LINEAR_BLOCK;
        if self.linear.len() < end {
            // A manager sets the top first, so the table is allocated once and at its final size.
            let top = usize::from(self.info.linear_top.0) + 1;
            let length = end.max(top.next_multiple_of(LINEAR_BLOCK));
            self.linear.reserve_exact(length - self.linear.len());
            self.linear.resize(length, NO_PORT);
        }
        self.linear[end - LINEAR_BLOCK..end].copy_from_slice(entries);
    }

    /// A block of the MulticastForwardingTable attribute, for ports `16 * position` and up.
    pub(crate) fn multicast_block(&self, block: u16, position: usize) -> [u8; 64] {
        let mut bytes = [0; 64];
        for (entry, lid) in bytes.as_chunks_mut().0.iter_mut().zip(block_lids(block)) {
            *entry = self.multicast.get(&lid).map_or(0, |mask| mask[position]).to_be_bytes();
        }
        bytes
    }

    pub(crate) fn set_multicast_block(&mut self, block: u16, position: usize, bytes: &[u8]) {
        for (entry, lid) in bytes.as_chunks().0.iter().zip(block_lids(block)) {
            let mask = self.multicast.entry(lid).or_default();
            mask[position] = u16::from_be_bytes(*entry);
            if *mask == PortMask::default() {
                self.multicast.remove(&lid);
            }
        }
    }

    /// Returns whether the port is new to the group.
    pub(crate) fn add_multicast_port(&mut self, lid: Lid, port: u8) -> bool {
        let group = &mut self.multicast.entry(lid).or_default()[usize::from(port / 16)];
        let before = std::mem::replace(group, *group | 1 << (port % 16));
        self.info.multicast_top = self.info.multicast_top.max(lid);
        before != *group
    }
}

fn block_lids(block: u16) -> impl Iterator<Item = Lid> {
    let first = Lid::FIRST_MULTICAST.0 + block * MULTICAST_BLOCK;
    (first..first + MULTICAST_BLOCK).map(Lid)
}
