//! Traps that a port raises itself. Each goes to the port's MasterSMLID until it is repressed.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use verbsim_wire::mad::general::{NOTICE, Notice};
use verbsim_wire::mad::sa::CapabilityNotice;
use verbsim_wire::mad::smp::{DATA_SIZE, DirectedRoute, trap};
use verbsim_wire::mad::{Class, Mad, Method};
use verbsim_wire::{Lid, layout};

use crate::Fabric;
use crate::mad::{Address, Arrival, Timer};
use crate::topology::{NodeId, PortId};

const REPEAT: Duration = Duration::from_millis(500);
const URGENT: u8 = 1;
const SECURITY: u8 = 2;
const INFORMATIONAL: u8 = 4;

layout! {
    struct LinkState[54] {
        lid: Lid = 0, 16;
    }

    struct BadKey[54] {
        lid: Lid = 16, 16;
        directed_lid: Lid = 32, 16;
        method: u8 = 48, 8;
        attribute: u16 = 64, 16;
        modifier: u32 = 80, 32;
        key: u64 = 112, 64;
        is_directed: bool = 184, 1;
        is_truncated: bool = 185, 1;
        hop_count: u8 = 186, 6;
        return_path: [u8; 30] = 192, 240;
    }
}

#[derive(Default)]
pub(super) struct Traps {
    /// A port has one trap of each number outstanding; a newer one takes its place.
    pending: FxHashMap<(PortId, u16), (Mad, Instant)>,
    /// The upper half of a trap's transaction id is zero, which is no agent's.
    last_tid: u32,
}

impl Fabric {
    pub(crate) fn raise_link_trap(&mut self, node: NodeId) {
        let port = PortId { node, port: 0 };
        let details = LinkState { lid: self.port(port).info.lid };
        self.raise(port, URGENT, trap::LINK_STATE, details.to_bytes());
    }

    pub fn raise_capability_trap(&mut self, port: PortId) {
        let info = &self.port(port).info;
        let details = CapabilityNotice { lid: info.lid, capabilities: info.capabilities };
        self.raise(port, INFORMATIONAL, trap::CAPABILITIES, details.to_bytes());
    }

    pub(super) fn raise_mkey_trap(&mut self, Arrival { entry, from, mad }: &Arrival) {
        let mut details = BadKey {
            lid: from.lid,
            method: mad.method().0,
            attribute: mad.attribute(),
            modifier: mad.modifier(),
            key: mad.key(),
            ..BadKey::default()
        };
        if mad.class() == Class::SUBNET_DIRECTED {
            let route = DirectedRoute::decode(mad.bytes());
            details.is_directed = true;
            details.directed_lid = route.source;
            details.hop_count = route.hop_count;
            details.is_truncated = usize::from(route.hop_count) >= details.return_path.len();
            details.return_path = route.return_path.as_chunks().0[0];
        }
        self.raise(self.end_port(*entry), SECURITY, trap::BAD_MKEY, details.to_bytes());
    }

    fn raise(&mut self, port: PortId, kind: u8, number: u16, details: [u8; 54]) {
        let info = self.port(port).info;
        if info.sm_lid.0 == 0 {
            return;
        }
        let notice = Notice {
            generic: true,
            kind,
            producer: self.topology.node(port.node).kind as u32,
            trap: number,
            issuer_lid: info.lid,
            details,
            ..Notice::default()
        };
        let mut mad = Mad::new(Class::SUBNET, 1, Method::TRAP, NOTICE)
            .with_data(&notice.to_bytes()[..DATA_SIZE]);
        self.agents.traps.last_tid = self.agents.traps.last_tid.wrapping_add(1);
        mad.set_tid(self.agents.traps.last_tid.into());
        self.forget_trap(port, number);
        self.agents.traps.pending.insert((port, number), (mad, self.now));
        self.mad.timers.insert((self.now, Timer::Trap(port, number)));
    }

    fn forget_trap(&mut self, port: PortId, number: u16) {
        if let Some((_, due)) = self.agents.traps.pending.remove(&(port, number)) {
            self.mad.timers.remove(&(due, Timer::Trap(port, number)));
        }
    }

    pub(crate) fn send_trap(&mut self, port: PortId, number: u16) {
        let sm_lid = self.port(port).info.sm_lid;
        let Some((mad, due)) = self.agents.traps.pending.get_mut(&(port, number)) else { return };
        *due = self.now + REPEAT;
        self.mad.timers.insert((*due, Timer::Trap(port, number)));
        let mad = mad.clone();
        self.transmit(port, Address::smi(sm_lid), mad);
    }

    pub(super) fn repress_trap(&mut self, request: &Arrival) {
        let port = self.end_port(request.entry);
        let is_repressed = |number: &u16| {
            let pending = self.agents.traps.pending.get(&(port, *number));
            pending.is_some_and(|(trap, _)| trap.tid() == request.mad.tid())
        };
        let numbers = [trap::LINK_STATE, trap::CAPABILITIES, trap::BAD_MKEY];
        if let Some(number) = numbers.into_iter().find(is_repressed)
            && request.mad.class().is_subnet()
            && self.check_mkey(request).is_some()
        {
            self.forget_trap(port, number);
        }
    }
}
