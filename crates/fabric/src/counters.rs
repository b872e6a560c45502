//! Port counters. They are kept at 64 bits, and narrowed when an attribute shows them.

use crate::Fabric;
use crate::path::Path;
use crate::port::Port;
use crate::topology::PortId;

/// In the order of PortCountersExtended. PortCounters has the first four.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrafficCounter {
    /// In units of four bytes.
    XmitData,
    /// In units of four bytes.
    RcvData,
    XmitPackets,
    RcvPackets,
    UnicastXmitPackets,
    UnicastRcvPackets,
    MulticastXmitPackets,
    MulticastRcvPackets,
}

/// The errors that can happen here. The specification's other error counters stay at zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorCounter {
    LinkDowned,
    RcvErrors,
    RcvSwitchRelayErrors,
    XmitDiscards,
    XmitConstraintErrors,
    RcvConstraintErrors,
    Vl15Dropped,
    InactiveDiscards,
    DlidMappingErrors,
    VlMappingErrors,
    LoopingErrors,
}

pub(crate) const TRAFFIC_COUNTERS: usize = TrafficCounter::MulticastRcvPackets as usize + 1;
pub(crate) type ErrorCounts = [u16; ErrorCounter::LoopingErrors as usize + 1];
/// The index in `Extra::reset_at` of PortCounters.
pub(crate) const PLAIN: usize = 0;
/// The index in `Extra::reset_at` of PortCountersExtended.
pub(crate) const EXTENDED: usize = 1;

/// Each pair is what the port sent and what it received.
#[derive(Default)]
pub(crate) struct TrafficCounts {
    bytes: [u64; 2],
    unicast: [u64; 2],
    multicast: [u64; 2],
}

impl Port {
    /// The count since the extended counter was last reset.
    pub fn traffic(&self, counter: TrafficCounter) -> u64 {
        self.traffic_since_reset(EXTENDED, counter as usize)
    }

    /// The count since the last reset, which stops at the counter's greatest value.
    pub fn errors(&self, counter: ErrorCounter) -> u16 {
        use ErrorCounter::*;
        let count = self.extra.as_ref().map_or(0, |extra| extra.errors[counter as usize]);
        match counter {
            LinkDowned | XmitConstraintErrors | RcvConstraintErrors => count.min(0xff),
            _ => count,
        }
    }

    pub(crate) fn traffic_since_reset(&self, view: usize, counter: usize) -> u64 {
        let reset_at = self.extra.as_ref().map_or(0, |extra| extra.reset_at[view][counter]);
        self.total(counter).saturating_sub(reset_at)
    }

    pub(crate) fn reset_traffic(&mut self, view: usize, counter: usize) {
        self.extra().reset_at[view][counter] = self.total(counter);
    }

    fn total(&self, counter: usize) -> u64 {
        let (counts, direction) = (&self.traffic, counter % 2);
        match counter / 2 {
            0 => counts.bytes[direction] / 4,
            1 => counts.unicast[direction].saturating_add(counts.multicast[direction]),
            2 => counts.unicast[direction],
            _ => counts.multicast[direction],
        }
    }
}

impl Fabric {
    /// Adds packets, and their bytes, to the counters of every port on a path.
    pub fn count(&mut self, path: &Path, packets: u64, bytes: u64) {
        if path.exits.is_empty() && path.source == path.destination {
            self.count_link([path.source; 2], path.multicast, packets, bytes);
        }
        for &exit in &path.exits {
            if let Some(entry) = self.peer(exit) {
                self.count_link([exit, entry], path.multicast, packets, bytes);
            }
        }
    }

    pub(crate) fn count_link(
        &mut self,
        ends: [PortId; 2],
        multicast: bool,
        packets: u64,
        bytes: u64,
    ) {
        for (direction, end) in ends.into_iter().enumerate() {
            let counts = &mut self.port_mut(end).traffic;
            counts.bytes[direction] = counts.bytes[direction].saturating_add(bytes);
            let kind = if multicast { &mut counts.multicast } else { &mut counts.unicast };
            kind[direction] = kind[direction].saturating_add(packets);
        }
    }

    /// Counts an error, and the summary counter of which it is a detail.
    pub fn count_error(&mut self, id: PortId, counter: ErrorCounter) {
        use ErrorCounter::*;
        let summary = match counter {
            InactiveDiscards => Some(XmitDiscards),
            DlidMappingErrors | VlMappingErrors | LoopingErrors => Some(RcvSwitchRelayErrors),
            _ => None,
        };
        let errors = &mut self.port_mut(id).extra().errors;
        for counter in summary.into_iter().chain([counter]) {
            errors[counter as usize] = errors[counter as usize].saturating_add(1);
        }
    }
}
