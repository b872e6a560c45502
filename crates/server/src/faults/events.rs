//! The faults that are single events: flaps, partitions and fatal errors.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use verbsim_fabric::Fabric;
use verbsim_fabric::topology::PortId;
use verbsim_fault::Effect;
use verbsim_ipc::adapter::PortRef;
use verbsim_ipc::message::Notice;

use crate::Server;

/// The cables that flaps hold out, each by its lesser end, with each flap's id and when it ends.
#[derive(Default)]
pub(crate) struct Flaps(BTreeMap<PortId, Vec<(u32, Instant)>>);

impl Flaps {
    /// A cable that was pulled by hand is left alone, so that no flap plugs it in.
    fn hold(&mut self, fabric: &mut Fabric, port: PortId, id: u32, until: Instant) {
        let Some(cable) = lesser_end(fabric, port) else { return };
        if self.0.contains_key(&cable) || !fabric.port(cable).is_unplugged() {
            self.0.entry(cable).or_default().push((id, until));
            fabric.set_cable(port, false);
        }
    }

    /// Plugs in the cables whose last flap is over.
    fn release(&mut self, fabric: &mut Fabric, is_over: impl Fn(u32, Instant) -> bool) {
        self.0.retain(|&cable, holds| {
            holds.retain(|&(id, until)| !is_over(id, until));
            if holds.is_empty() {
                fabric.set_cable(cable, true);
            }
            !holds.is_empty()
        });
    }

    /// Gives up a cable that has been pulled or plugged in by hand.
    pub fn forget(&mut self, fabric: &Fabric, port: PortId) {
        if let Some(cable) = lesser_end(fabric, port) {
            self.0.remove(&cable);
        }
    }
}

fn lesser_end(fabric: &Fabric, port: PortId) -> Option<PortId> {
    Some(port.min(fabric.peer(port)?))
}

impl Server {
    /// The time of an event that waits for no traffic has come.
    pub(super) fn event_due(&mut self, id: u64) {
        let Some(entry) = self.faults.entries.get_mut(&(id as u32)) else { return };
        if matches!(entry.fault.effect, Effect::Flap(_) | Effect::Partition(_)) {
            (entry.matched, entry.struck) = (1, 1);
        }
        let nodes = entry.node.map_or(0..self.nodes.count(), |node| node..node + 1);
        self.happen(id as u32, nodes, None);
    }

    /// Applies an event to nodes, with one sweep for them all. `port` is that of the traffic that
    /// set it off, if any did.
    pub(super) fn happen(&mut self, id: u32, nodes: Range<usize>, port: Option<PortRef>) {
        let Some(entry) = self.faults.entries.get(&id) else { return };
        let lasts = match entry.fault.effect {
            Effect::Flap(down) => Some(down),
            _ => entry.fault.duration,
        };
        let (until, mut happened) = (lasts.map(|lasts| Instant::now() + lasts), false);
        for node in nodes {
            happened |= self.happen_on(id, node, port, until);
        }
        if happened {
            if let Some(until) = until {
                self.reactor.at(until, Self::event_over, id.into());
            }
            self.announce_faults();
            self.advance_fabric();
        }
    }

    /// Returns false if the event has nothing to do on the node.
    fn happen_on(
        &mut self,
        id: u32,
        node: usize,
        port: Option<PortRef>,
        until: Option<Instant>,
    ) -> bool {
        let Some(entry) = self.faults.entries.get_mut(&id) else { return false };
        match (&entry.fault.effect, until) {
            (Effect::Flap(_), Some(until)) if entry.happened.insert(node) => {
                for (number, interface) in (1usize..).zip(self.nodes.interfaces(node)) {
                    let chosen = match entry.fault.port {
                        Some(only) => usize::from(only) == number,
                        None => port.is_none_or(|port| port == interface.port),
                    };
                    if chosen {
                        self.faults.flaps.hold(&mut self.fabric, interface.id, id, until);
                    }
                }
            }
            (Effect::Partition(_), _) if entry.happened.is_empty() => {
                entry.happened.extend(0..self.nodes.count());
                entry.severs = true;
                self.install_partitions();
            }
            // With no process to fail yet, these wait for the first packet.
            (Effect::DeviceFatal, _)
                if self.verbs.on_node(node).next().is_some() && entry.happened.insert(node) =>
            {
                if port.is_none() {
                    (entry.matched, entry.struck) = (entry.matched + 1, entry.struck + 1);
                }
                self.notify_node(node, &Notice::DeviceFatal(port.map(|port| port.device)));
            }
            (Effect::QpFatal, _) => self.notify_node(node, &Notice::FaultDue(id)),
            _ => return false,
        }
        true
    }

    /// A flap that traffic sets off ends at a different time on each node.
    fn event_over(&mut self, id: u64) {
        let now = Instant::now();
        self.undo_event(id as u32, |until| until <= now);
    }

    /// Undoes what can be undone. `is_due` chooses a flap's cables by when they were to go back in.
    pub(super) fn undo_event(&mut self, id: u32, is_due: impl Fn(Instant) -> bool) {
        let Some(entry) = self.faults.entries.get_mut(&id) else { return };
        self.faults.flaps.release(&mut self.fabric, |flap, until| flap == id && is_due(until));
        if std::mem::take(&mut entry.severs) {
            self.install_partitions();
        }
        self.advance_fabric();
    }

    fn install_partitions(&mut self) {
        let topology = self.fabric.topology();
        let adapters =
            |name: &String| &topology.hosts[topology.find_host(name).unwrap_or(0)].adapters;
        let standing = self.faults.entries.values().filter(|entry| entry.severs);
        let sides = standing.filter_map(|entry| match &entry.fault.effect {
            Effect::Partition(side) => Some(side.iter().flat_map(adapters).copied().collect()),
            _ => None,
        });
        let sides = sides.collect();
        self.fabric.set_severed(sides);
    }
}
