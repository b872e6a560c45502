//! Multicast routes: each group's part of the spanning tree that discovery found.

use verbsim_wire::Lid;

use super::Manager;
use crate::Fabric;
use crate::topology::{NodeId, PortId};

impl Fabric {
    /// Has the built-in manager route a multicast LID among `members`, now and after each sweep.
    /// With no members the group is deleted.
    pub fn set_multicast_members(&mut self, lid: Lid, members: &[PortId]) {
        let Some(mut manager) = self.manager.take() else { return };
        if members.is_empty() {
            manager.groups.remove(&lid);
        } else {
            manager.groups.insert(lid, members.to_vec());
        }
        self.route_group(&manager, lid, members);
        self.routes_changed = true;
        self.manager = Some(manager);
    }

    pub(super) fn route_all_groups(&mut self, manager: &Manager) {
        for (&lid, members) in &manager.groups {
            self.route_group(manager, lid, members);
        }
    }

    fn route_group(&mut self, manager: &Manager, lid: Lid, members: &[PortId]) {
        for node in (0..self.topology.nodes.len() as u32).map(NodeId) {
            if let Some(switch) = self.switch_mut(node) {
                switch.multicast.remove(&lid);
            }
        }
        for &member in members.iter().filter(|member| manager.uplinks.contains_key(member)) {
            self.add_to_group(lid, member);
            let mut end = member;
            while end != manager.port {
                let Some(&up) = manager.uplinks.get(&end) else { break };
                let Some(down) = self.peer(up) else { break };
                self.add_to_group(lid, up);
                if !self.add_to_group(lid, down) {
                    break;
                }
                end = self.end_port(down);
            }
        }
    }

    /// Returns whether the port is a switch's, and new to the group.
    fn add_to_group(&mut self, lid: Lid, id: PortId) -> bool {
        self.switch_mut(id.node).is_some_and(|switch| switch.add_multicast_port(lid, id.port))
    }
}
