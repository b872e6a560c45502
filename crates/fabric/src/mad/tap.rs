//! Where MADs leave the model: for a capture to see, or for a real network to carry.

use std::time::Instant;

use verbsim_wire::Qpn;
use verbsim_wire::mad::Mad;

use super::transmit::COUNTED_BYTES;
use super::{Address, Arrival};
use crate::topology::PortId;
use crate::{Event, Fabric};

/// A MAD as a port sends it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sent {
    pub port: PortId,
    pub qpn: Qpn,
    pub to: Address,
    pub mad: Mad,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tap {
    /// Raise [`Event::Carried`] for each MAD that the fabric carries itself.
    pub watch: bool,
    /// Raise [`Event::ForWire`] instead of delivering a MAD to a port of this fabric.
    pub wire_inside: bool,
    /// Raise it instead of dropping one for a GID that no port has.
    pub wire_outside: bool,
}

impl Fabric {
    pub fn set_tap(&mut self, tap: Tap) {
        self.mad.tap = tap;
    }

    /// Takes a MAD that a real network brought to QP 1 of a port.
    pub fn receive_from_wire(&mut self, port: PortId, from: Address, mad: Mad, now: Instant) {
        self.now = now;
        if from.gid.and_then(|gid| self.port_of_gid(gid)).is_none() {
            self.count_link([self.peer(port).unwrap_or(port), port], false, 1, COUNTED_BYTES);
        }
        self.deliver(Arrival { entry: port, from, mad });
    }

    /// Returns the MAD if it is the fabric's to carry.
    pub(super) fn tap(&mut self, sent: Sent) -> Option<Sent> {
        let Tap { watch, wire_inside, wire_outside } = self.mad.tap;
        let inside = sent.to.gid.and_then(|gid| self.port_of_gid(gid));
        match inside {
            Some(_) if wire_inside => _ = self.travel(sent.port, sent.to.heading(), false)?,
            None if wire_outside => {
                let entry = self.cross(sent.port, sent.to.heading(), false).ok()?;
                self.count_link([sent.port, entry], false, 1, COUNTED_BYTES);
            }
            _ => {
                self.events.extend(watch.then(|| Event::Carried(sent.clone())));
                return Some(sent);
            }
        }
        self.events.push_back(Event::ForWire(sent));
        None
    }
}
