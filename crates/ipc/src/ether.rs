//! Raw Ethernet. The fabric keeps every port's flow rules and the switch's table, and each sender
//! steers its own frames by a copy of them.

use serde::{Deserialize, Serialize};
use verbsim_ether::{Mac, Rule, Steering, Switch};
use verbsim_wire::Qpn;

use crate::adapter::PortRef;
use crate::route::ProcessId;

/// The most flow rules on one port.
pub const MAX_RULES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    AddRule {
        port: PortRef,
        qpn: Qpn,
        id: RuleId,
        rule: Rule,
    },
    RemoveRule(RuleId),
    /// The reply is a [`Lan`], and carries the TAP device if there is one.
    View(PortRef),
    /// The caller is sending from a port with this source address.
    Learn(PortRef, Mac),
}

/// A process's own number for one of its rules. It never uses one twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RuleId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum SwitchPort {
    /// An adapter's port, by its node.
    Adapter(u32, PortRef),
    Tap,
}

/// Where the frames that match a rule go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sink {
    pub process: ProcessId,
    pub qpn: Qpn,
    pub rule: RuleId,
}

/// A port that has rules.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Station {
    pub port: SwitchPort,
    pub steering: Steering<Sink>,
    /// The sender's flow record for the way from the first switch to here.
    pub downlink: u32,
}

/// The network as one port sees it, until the board's epoch changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lan {
    pub own: SwitchPort,
    /// The sender's flow record for its own cable, unless its port is down.
    pub uplink: Option<u32>,
    pub switch: Switch<SwitchPort>,
    /// Those that can be reached.
    pub stations: Vec<Station>,
}
