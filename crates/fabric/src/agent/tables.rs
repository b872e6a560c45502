//! The attributes that are blocks of a table.

use verbsim_ipc::adapter::PortEvent;
use verbsim_wire::mad::Status;
use verbsim_wire::{Guid, Lid, Pkey};

use super::fill;
use super::subnet::{Access, Outcome};
use crate::Fabric;
use crate::port::{ARBITRATION_ENTRIES, GUIDS};
use crate::switch::{LINEAR_BLOCK, MULTICAST_BLOCK, MULTICAST_LIDS};
use crate::topology::PortId;

/// Service level N on lane N modulo 8.
const DEFAULT_SL_TO_VL: [u8; 8] = [0x01, 0x23, 0x45, 0x67, 0x01, 0x23, 0x45, 0x67];

fn require(is_valid: bool) -> Outcome {
    if is_valid { Ok(()) } else { Err(Status::INVALID_FIELD) }
}

impl Fabric {
    /// The SLtoVLMappingTable for packets that enter a node by `input` and leave by `exit`.
    pub(crate) fn sl_to_vl(&self, input: u8, exit: PortId) -> [u8; 8] {
        let input = if self.is_switch(exit.node) { input } else { 0 };
        self.agents.sl_to_vl.get(&(input, exit)).copied().unwrap_or(DEFAULT_SL_TO_VL)
    }

    /// The entries of a port's low-priority or high-priority VLArbitrationTable.
    pub(crate) fn arbitration(&self, id: PortId, high: bool) -> [u8; 2 * ARBITRATION_ENTRIES] {
        let extra = self.port(id).extra.as_ref();
        extra.map(|extra| extra.arbitration[usize::from(high)]).unwrap_or_default()
    }

    /// The port that a modifier names on a switch. An adapter ignores the number.
    fn table_port(&self, entry: PortId, number: u32) -> Result<PortId, Status> {
        if self.is_switch(entry.node) { self.named_port(entry, number) } else { Ok(entry) }
    }

    pub(super) fn access_pkeys(&mut self, access: Access) -> Outcome {
        let id = self.table_port(access.entry, access.modifier >> 16)?;
        let first = (access.modifier & 0xffff) as usize * Pkey::PER_BLOCK;
        let capacity = usize::from(self.pkey_capacity(id));
        require(first < capacity)?;
        let entries = access.data.as_chunks_mut().0;
        if access.is_set {
            let mut table = self.port(id).pkeys().to_vec();
            table.resize(capacity, Pkey(0));
            for (pkey, entry) in table[first..].iter_mut().zip(&*entries) {
                *pkey = Pkey(u16::from_be_bytes(*entry));
            }
            let used = table.iter().rposition(|pkey| pkey.0 != 0).map_or(0, |last| last + 1);
            if table[..used] != *self.port(id).pkeys() {
                self.port_mut(id).extra().pkeys = Some(table[..used].to_vec());
                self.routes_changed = true;
                self.announce(id, PortEvent::PkeyChange);
            }
        }
        let table = self.port(id).pkeys();
        for (entry, index) in entries.iter_mut().zip(first..) {
            *entry = table.get(index).map_or(0, |pkey| pkey.0).to_be_bytes();
        }
        Ok(())
    }

    pub(super) fn access_guids(&mut self, access: Access) -> Outcome {
        require(access.modifier == 0)?;
        let id = self.end_port(access.entry);
        let entries = access.data.as_chunks_mut().0;
        for (index, entry) in entries.iter_mut().enumerate().take(GUIDS) {
            let guid = Guid(u64::from_be_bytes(*entry));
            // The first GUID is the manufacturer's, and cannot be set.
            if access.is_set && index > 0 && guid != self.guid(id, index) {
                let old =
                    std::mem::replace(&mut self.port_mut(id).extra().aliases[index - 1], guid);
                if old != self.guid(id, 0) && self.guids.get(&old) == Some(&id) {
                    self.guids.remove(&old);
                    // An alias that is being moved is on two ports for a while.
                    let has_it = |&it: &PortId| (1..GUIDS).any(|n| self.guid(it, n) == old);
                    let heir = if old.0 == 0 { None } else { self.end_ports().find(has_it) };
                    self.guids.extend(heir.map(|heir| (old, heir)));
                }
                self.guids.entry(guid).or_insert(id);
                self.routes_changed = true;
                self.announce(id, PortEvent::GidChange);
            }
            *entry = self.guid(id, index).0.to_be_bytes();
        }
        Ok(())
    }

    pub(super) fn access_sl_to_vl(&mut self, access: Access) -> Outcome {
        let exit = self.table_port(access.entry, access.modifier & 0xff)?;
        let input = match self.is_switch(exit.node) {
            true => self.named_port(exit, access.modifier >> 8)?.port,
            false => 0,
        };
        let wanted = access.data.as_chunks().0[0];
        if access.is_set && wanted != self.sl_to_vl(input, exit) {
            self.agents.sl_to_vl.insert((input, exit), wanted);
            self.routes_changed = true;
        }
        fill(access.data, &self.sl_to_vl(input, exit));
        Ok(())
    }

    pub(super) fn access_arbitration(&mut self, access: Access) -> Outcome {
        let id = self.table_port(access.entry, access.modifier & 0xffff)?;
        // Blocks 2 and 4 would hold entries 32 and up.
        require(matches!(access.modifier >> 16, 1 | 3))?;
        let high = access.modifier >> 16 == 3;
        if access.is_set {
            self.port_mut(id).extra().arbitration[usize::from(high)] = access.data.as_chunks().0[0];
        }
        fill(access.data, &self.arbitration(id, high));
        Ok(())
    }

    pub(super) fn access_linear_table(&mut self, access: Access) -> Outcome {
        let switch = self.switch_mut(access.entry.node).ok_or(Status::UNSUPPORTED_ATTRIBUTE)?;
        let block = access.modifier as usize;
        require(block <= usize::from(Lid::LAST_UNICAST.0) / LINEAR_BLOCK)?;
        let present = switch.linear_block(block);
        if !access.is_set {
            fill(access.data, &present);
        } else if present != *access.data {
            switch.set_linear_block(block, access.data);
            self.routes_changed = true;
        }
        Ok(())
    }

    pub(super) fn access_multicast_table(&mut self, access: Access) -> Outcome {
        let last_port = self.topology.node(access.entry.node).port_count();
        let switch = self.switch_mut(access.entry.node).ok_or(Status::UNSUPPORTED_ATTRIBUTE)?;
        let (block, position) =
            ((access.modifier & 0x1ff) as u16, (access.modifier >> 28) as usize);
        require(
            block < MULTICAST_LIDS / MULTICAST_BLOCK && position <= usize::from(last_port / 16),
        )?;
        let present = switch.multicast_block(block, position);
        if !access.is_set {
            fill(access.data, &present);
        } else if present != *access.data {
            switch.set_multicast_block(block, position, access.data);
            self.routes_changed = true;
        }
        Ok(())
    }
}
