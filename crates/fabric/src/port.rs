//! One port's attributes and tables.

use std::time::Instant;

use verbsim_ipc::adapter::{self, GidEntry, GidType, Link, PortEvent, PortState};
use verbsim_wire::mad::smp::{NodeInfo, PortInfo, capability};
use verbsim_wire::{Gid, Guid, Lid, Mtu, Pkey};

use crate::Fabric;
use crate::counters::{ErrorCounts, TRAFFIC_COUNTERS, TrafficCounts};
use crate::link::{self, physical};
use crate::topology::{Node, PortId, Rate};

/// The entries in an adapter port's P_Key table.
pub const ADAPTER_PKEYS: u16 = 128;
/// The entries in the P_Key table of each port of a switch.
pub const SWITCH_PKEYS: u16 = 32;
/// The entries in an InfiniBand port's GID table.
pub const GUIDS: usize = 8;
/// The entries in each of the two VL arbitration tables.
pub(crate) const ARBITRATION_ENTRIES: usize = 8;
/// The code for VL 0 to 7.
const EIGHT_VLS: u8 = 4;

pub struct Port {
    pub(crate) info: PortInfo,
    /// Meaningful while the link is up.
    pub(crate) rate: Rate,
    pub(crate) fdr10_enabled: bool,
    pub(crate) unplugged: bool,
    pub(crate) traffic: TrafficCounts,
    pub(crate) extra: Option<Box<Extra>>,
}

/// What most ports of a large fabric never need.
#[derive(Default)]
pub(crate) struct Extra {
    /// Without its trailing zeros. `None` is the default table.
    pub pkeys: Option<Vec<Pkey>>,
    /// GUIDs 1 and up.
    pub aliases: [Guid; GUIDS - 1],
    pub arbitration: [[u8; 2 * ARBITRATION_ENTRIES]; 2],
    pub errors: ErrorCounts,
    /// The traffic counters' values when the plain and the extended ones were last reset.
    pub reset_at: [[u64; TRAFFIC_COUNTERS]; 2],
    pub mkey_lease_ends: Option<Instant>,
    pub led: bool,
}

impl Port {
    pub(crate) fn new(node: &Node, number: u8, link: Link) -> Self {
        let mut info = PortInfo {
            state: PortState::Down as u8,
            physical_state: physical::POLLING,
            link_down_default: physical::POLLING,
            neighbor_mtu: Mtu::B4096 as u8,
            mtu_capacity: Mtu::B4096 as u8,
            vl_capacity: EIGHT_VLS,
            operational_vls: EIGHT_VLS,
            arbitration_high_capacity: ARBITRATION_ENTRIES as u8,
            arbitration_low_capacity: ARBITRATION_ENTRIES as u8,
            ..PortInfo::default()
        };
        let cable = node.ports[usize::from(number)].cable.map(|cable| cable.rate);
        let fastest = || node.cables().map(|(_, it)| it.rate).max_by_key(|rate| rate.mbps());
        let rate = cable.or_else(fastest).unwrap_or_default();
        link::support(&mut info, rate);
        if link != Link::Ib {
            info.capabilities = capability::CONNECTION_MANAGEMENT | capability::IP_BASED_GIDS;
        } else if number == 0 || !node.is_switch() {
            info.gid_prefix = Gid::DEFAULT_PREFIX;
            info.guid_capacity = GUIDS as u8;
            info.subnet_timeout = 18;
            info.response_time = 16;
            (info.capabilities, info.capabilities2) = capabilities(node);
        }
        if number == 0 {
            let state = if node.enhanced_port0 { PortState::Init } else { PortState::Active };
            (info.state, info.physical_state) = (state as u8, physical::LINK_UP);
        }
        let traffic = TrafficCounts::default();
        Self { info, rate, fdr10_enabled: true, unplugged: false, traffic, extra: None }
    }

    /// The PortInfo attribute, M_Key included, with `local_port` zero.
    pub fn info(&self) -> &PortInfo {
        &self.info
    }

    /// Whether its cable has been pulled out, at either end.
    pub fn is_unplugged(&self) -> bool {
        self.unplugged
    }

    pub fn state(&self) -> PortState {
        match self.info.state {
            2 => PortState::Init,
            3 => PortState::Armed,
            4 => PortState::Active,
            _ => PortState::Down,
        }
    }

    /// The P_Key table up to its last entry in use.
    pub fn pkeys(&self) -> &[Pkey] {
        self.extra.as_ref().and_then(|extra| extra.pkeys.as_deref()).unwrap_or(&[Pkey::DEFAULT])
    }

    /// The index of the entry that admits packets with `pkey`, a full member for preference.
    pub fn pkey_index(&self, pkey: Pkey) -> Option<usize> {
        let find = |full| {
            self.pkeys().iter().position(|own| own.admits(pkey) && own.is_full_member() == full)
        };
        find(true).or_else(|| find(false))
    }

    pub(crate) fn has_lid(&self, lid: Lid) -> bool {
        self.info.lid.0 != 0 && (self.info.lid.0 ^ lid.0) >> self.info.lmc == 0
    }

    pub(crate) fn extra(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }
}

fn capabilities(node: &Node) -> (u32, u16) {
    use capability::*;
    let common = TRAPS | SL_MAPPING | LED_INFO | SYSTEM_IMAGE_GUID | CAPABILITY_NOTICE;
    let own =
        if node.is_switch() { MULTICAST_TOP } else { CONNECTION_MANAGEMENT | CLIENT_REREGISTER };
    let mask2 = node.cables().fold(0, |mask, (_, cable)| mask | link::capabilities2(cable.rate));
    (common | own | EXTENDED_SPEEDS | if mask2 == 0 { 0 } else { MASK2 }, mask2)
}

impl Fabric {
    /// A port's attributes as verbs and sysfs show them.
    pub fn port_info(&self, id: PortId) -> adapter::PortInfo {
        let port = self.port(id);
        let info = &port.info;
        let mtu = |code: u8| Mtu::from_code(code.into()).unwrap_or_default();
        let mut pkeys = port.pkeys().to_vec();
        pkeys.resize(self.pkey_capacity(id).into(), Pkey(0));
        adapter::PortInfo {
            state: port.state(),
            physical_state: info.physical_state,
            lid: info.lid,
            lmc: info.lmc,
            sm_lid: info.sm_lid,
            sm_sl: info.sm_sl,
            max_mtu: mtu(info.mtu_capacity),
            active_mtu: mtu(info.neighbor_mtu),
            capabilities: info.capabilities,
            capabilities2: info.capabilities2,
            width: port.rate.width as u8,
            speed: port.rate.speed as u32,
            max_vl: info.vl_capacity,
            subnet_timeout: info.subnet_timeout,
            bad_pkeys: info.pkey_violations.into(),
            bad_qkeys: info.qkey_violations.into(),
            gids: (0..GUIDS).map(|index| self.gid_entry(id, index)).collect(),
            pkeys,
        }
    }

    /// The NodeInfo that an SMP arriving at `id` would read.
    pub fn node_info(&self, id: PortId) -> NodeInfo {
        let node = self.topology.node(id.node);
        NodeInfo {
            base_version: 1,
            class_version: 1,
            kind: node.kind as u8,
            ports: node.port_count(),
            system_image_guid: node.system_image_guid,
            node_guid: node.guid,
            port_guid: self.topology.port(self.end_port(id)).guid,
            partition_capacity: self.pkey_capacity(id),
            device_id: node.device_id,
            revision: 0,
            local_port: id.port,
            vendor_id: node.vendor_id,
        }
    }

    pub(crate) fn pkey_capacity(&self, id: PortId) -> u16 {
        match self.link {
            Link::Ib if self.is_switch(id.node) => SWITCH_PKEYS,
            Link::Ib => ADAPTER_PKEYS,
            _ => 1,
        }
    }

    /// An entry of the port's GUID table, or zero.
    pub fn guid(&self, id: PortId, index: usize) -> Guid {
        let Some(alias) = index.checked_sub(1) else { return self.topology.port(id).guid };
        let extra = self.port(id).extra.as_ref();
        extra.and_then(|extra| extra.aliases.get(alias).copied()).unwrap_or_default()
    }

    pub fn gid(&self, id: PortId, index: usize) -> Option<Gid> {
        self.gid_entry(id, index).map(|entry| entry.gid)
    }

    pub fn gid_index(&self, id: PortId, gid: Gid) -> Option<usize> {
        // Section 4.1.1: a port also answers to its GUIDs under the default prefix.
        let gid = match self.link {
            Link::Ib if gid.prefix() == Gid::DEFAULT_PREFIX => {
                Gid::new(self.port(id).info.gid_prefix, gid.guid())
            }
            _ => gid,
        };
        (0..GUIDS).find(|&index| self.gid(id, index) == Some(gid))
    }

    fn gid_entry(&self, id: PortId, index: usize) -> Option<GidEntry> {
        if self.link != Link::Ib {
            return self.interface(id)?.gid_entry(self.link, index);
        }
        let guid = Some(self.guid(id, index)).filter(|guid| guid.0 != 0)?;
        let gid = Gid::new(self.port(id).info.gid_prefix, guid);
        Some(GidEntry { gid, kind: GidType::Ib, interface: 0 })
    }

    /// Sets or clears bits of an end port's CapabilityMask, and tells the manager with trap 144.
    pub fn set_capabilities(&mut self, id: PortId, bits: u32, on: bool) {
        let mask = &mut self.port_mut(id).info.capabilities;
        let before = std::mem::replace(mask, if on { *mask | bits } else { *mask & !bits });
        if before != *mask {
            self.raise_capability_trap(id);
        }
    }

    /// Counts a packet that QP 1 of this port dropped for its Q_Key.
    pub(crate) fn count_qkey_violation(&mut self, id: PortId) {
        let count = &mut self.port_mut(id).info.qkey_violations;
        *count = count.saturating_add(1);
    }

    pub(crate) fn set_lid(&mut self, id: PortId, lid: Lid, lmc: u8) {
        let info = &mut self.port_mut(id).info;
        if (info.lid, info.lmc) == (lid, lmc) {
            return;
        }
        (info.lid, info.lmc) = (lid, lmc);
        let first = usize::from(lid.0 >> lmc << lmc);
        let end = first + (1 << lmc);
        self.lids.resize(self.lids.len().max(end), None);
        self.lids[first..end].fill(Some(id));
        self.routes_changed = true;
        self.announce(id, PortEvent::LidChange);
    }

    pub(crate) fn set_state(&mut self, id: PortId, state: PortState) {
        let before = self.port(id).state();
        self.port_mut(id).info.state = state as u8;
        self.routes_changed |= before != state;
        match (before, state) {
            (PortState::Active, PortState::Active) => {}
            (PortState::Active, _) => self.announce(id, PortEvent::Error),
            (_, PortState::Active) => self.announce(id, PortEvent::Active),
            _ => {}
        }
    }
}
