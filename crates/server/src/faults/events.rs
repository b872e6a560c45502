//! The faults that are single events: flaps, partitions and fatal errors.

use std::time::Instant;

use verbsim_fault::Effect;
use verbsim_ipc::adapter::PortRef;
use verbsim_ipc::message::Notice;

use crate::Server;

impl Server {
    /// The time of an event that waits for no traffic has come.
    pub(super) fn event_due(&mut self, id: u64) {
        let Some(entry) = self.faults.entries.get_mut(&(id as u32)) else { return };
        if matches!(entry.fault.effect, Effect::Flap(_) | Effect::Partition(_)) {
            (entry.matched, entry.struck) = (1, 1);
        }
        let nodes = entry.node.map_or(0..self.nodes.count(), |node| node..node + 1);
        for node in nodes {
            self.happen(id as u32, node, None);
        }
    }

    /// Applies an event to a node. `port` is that of the traffic that set it off, if any did.
    pub(super) fn happen(&mut self, id: u32, node: usize, port: Option<PortRef>) {
        let processes = self.processes_on(node);
        let Some(entry) = self.faults.entries.get_mut(&id) else { return };
        let (effect, mut lasts) = (entry.fault.effect.clone(), entry.fault.duration);
        match effect {
            Effect::Flap(down) if entry.happened.insert(node) => {
                for (number, interface) in (1..).zip(self.nodes.interfaces(node)) {
                    let chosen = match entry.fault.port {
                        Some(only) => only == number,
                        None => port.is_none_or(|port| port == interface.port),
                    };
                    if chosen && self.fabric.set_cable(interface.id, false) {
                        entry.unplugged.push(interface.id);
                    }
                }
                lasts = Some(down);
            }
            Effect::Partition(_) if entry.happened.is_empty() => {
                entry.happened.extend(0..self.nodes.count());
                entry.severs = true;
                self.install_partitions();
            }
            // With no process to fail yet, these wait for the first packet.
            Effect::DeviceFatal if !processes.is_empty() && entry.happened.insert(node) => {
                if port.is_none() {
                    (entry.matched, entry.struck) = (entry.matched + 1, entry.struck + 1);
                }
                let notice = Notice::DeviceFatal(port.map(|port| port.device));
                processes.into_iter().for_each(|process| self.notify(process, &notice, &[]));
            }
            Effect::QpFatal => {
                processes.into_iter().for_each(|it| self.notify(it, &Notice::FaultDue(id), &[]));
            }
            _ => return,
        }
        if let Some(lasts) = lasts {
            self.reactor.at(Instant::now() + lasts, Self::event_over, id.into());
        }
        self.announce_faults();
        self.advance_fabric();
    }

    /// Undoes what can be undone.
    pub(super) fn event_over(&mut self, id: u64) {
        let Some(entry) = self.faults.entries.get_mut(&(id as u32)) else { return };
        for port in entry.unplugged.drain(..) {
            self.fabric.set_cable(port, true);
        }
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
