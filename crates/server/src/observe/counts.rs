//! A port's counters, under their names in sysfs.

use verbsim_fabric::counters::{ErrorCounter, TrafficCounter};
use verbsim_fabric::topology::PortId;
use verbsim_inspect::view::{Count, HARDWARE_COUNTERS, PROTOCOL_STATISTICS};
use verbsim_ipc::adapter::Link;
use verbsim_shm::table::Counter;

use crate::Server;
use crate::nodes::Interface;

const TRAFFIC: [(&str, TrafficCounter); 8] = [
    ("port_xmit_data", TrafficCounter::XmitData),
    ("port_rcv_data", TrafficCounter::RcvData),
    ("port_xmit_packets", TrafficCounter::XmitPackets),
    ("port_rcv_packets", TrafficCounter::RcvPackets),
    ("unicast_xmit_packets", TrafficCounter::UnicastXmitPackets),
    ("unicast_rcv_packets", TrafficCounter::UnicastRcvPackets),
    ("multicast_xmit_packets", TrafficCounter::MulticastXmitPackets),
    ("multicast_rcv_packets", TrafficCounter::MulticastRcvPackets),
];

/// Those with no counter behind them are events of the physical layer, which never happen here.
const ERRORS: [(&str, Option<ErrorCounter>); 13] = [
    ("link_downed", Some(ErrorCounter::LinkDowned)),
    ("port_rcv_errors", Some(ErrorCounter::RcvErrors)),
    ("port_rcv_switch_relay_errors", Some(ErrorCounter::RcvSwitchRelayErrors)),
    ("port_xmit_discards", Some(ErrorCounter::XmitDiscards)),
    ("port_xmit_constraint_errors", Some(ErrorCounter::XmitConstraintErrors)),
    ("port_rcv_constraint_errors", Some(ErrorCounter::RcvConstraintErrors)),
    ("VL15_dropped", Some(ErrorCounter::Vl15Dropped)),
    ("symbol_error", None),
    ("link_error_recovery", None),
    ("port_rcv_remote_physical_errors", None),
    ("local_link_integrity_errors", None),
    ("excessive_buffer_overrun_errors", None),
    ("port_xmit_wait", None),
];

/// In the order of their attribute ids.
const CM_MESSAGES: [&str; 11] =
    ["req", "mra", "rej", "rep", "rtu", "dreq", "drep", "sidr_req", "sidr_rep", "lap", "apr"];

impl Server {
    pub(super) fn counts(&self, interface: &Interface) -> Vec<Count> {
        let id = interface.id;
        let port = self.fabric.port(id);
        let standard = |(name, value)| Count { group: "counters", name, value };
        let hardware = |(name, value)| Count { group: HARDWARE_COUNTERS, name, value };
        let traffic = TRAFFIC.map(|(name, counter)| (name, port.traffic(counter)));
        let packets = [
            ("sent_pkts", port.traffic(TrafficCounter::XmitPackets)),
            ("rcvd_pkts", port.traffic(TrafficCounter::RcvPackets)),
        ];
        let adapter = Counter::ALL.iter().map(|&it| (it.name(), self.adapter_counter(id, it)));
        let counts = traffic.into_iter().chain(self.link_errors(id)).map(standard);
        let protocol = self.protocol_statistics(id);
        let of_device = |(name, value)| Count { group: PROTOCOL_STATISTICS, name, value };
        counts
            .chain(packets.into_iter().chain(adapter).chain(protocol.clone()).map(hardware))
            .chain(protocol.into_iter().map(of_device))
            .chain(self.cm_counts(interface))
            .collect()
    }

    fn cm_counts(&self, interface: &Interface) -> impl Iterator<Item = Count> {
        let counters = self.cm.counters(interface.node, interface.port);
        let groups = [
            ("cm_tx_msgs", counters.sent),
            ("cm_tx_retries", counters.retries),
            ("cm_rx_msgs", counters.received),
            ("cm_rx_duplicates", counters.duplicates),
        ];
        groups.into_iter().filter(|_| self.options.link() != Link::Iwarp).flat_map(
            |(group, values)| {
                CM_MESSAGES.into_iter().zip(values).map(move |(name, value)| Count {
                    group,
                    name,
                    value,
                })
            },
        )
    }

    /// The counts of things that went wrong, without those that are zero.
    pub(super) fn errors(&self, id: PortId) -> Vec<(String, u64)> {
        use Counter::{Atomics, Reads, Receives, Sends, Writes};
        let adapter = Counter::ALL.iter();
        let adapter =
            adapter.filter(|it| !matches!(it, Sends | Receives | Writes | Reads | Atomics));
        let adapter = adapter.map(|&it| (it.name(), self.adapter_counter(id, it)));
        let all = self.link_errors(id).into_iter().chain(adapter);
        all.filter(|(_, count)| *count != 0).map(|(name, count)| (name.into(), count)).collect()
    }

    fn link_errors(&self, id: PortId) -> [(&'static str, u64); ERRORS.len()] {
        let port = self.fabric.port(id);
        ERRORS.map(|(name, counter)| (name, counter.map_or(0, |it| port.errors(it).into())))
    }
}
