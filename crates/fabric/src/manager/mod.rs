//! The built-in subnet manager. It lives in a switch, as an embedded one does.
//!
//! It hears of changes by trap and answers SMInfo, but a sweep reads and writes the ports' state
//! directly: that is what brings a large fabric up in a fraction of a second.

mod multicast;
mod routing;

use std::collections::{BTreeMap, VecDeque};

use rustc_hash::FxHashMap;
use verbsim_ipc::adapter::PortState;
use verbsim_wire::mad::general::{NOTICE, Notice};
use verbsim_wire::mad::sa::GidNotice;
use verbsim_wire::mad::smp::{DATA_SIZE, SmInfo, attribute, capability, trap};
use verbsim_wire::mad::{Class, Method, Status, copy_prefix};
use verbsim_wire::{Gid, Lid};

use crate::Fabric;
use crate::mad::{Delivery, Mailbox, Registration, Timer};
use crate::topology::{NodeId, PortId};

/// The highest, so that another manager stands by.
const PRIORITY: u8 = 15;
const MASTER: u8 = 3;
/// Managers heed only those that share their SM_Key, and the administrator trusts only requests
/// that have it. This is the default of OpenSM and of saquery.
pub(crate) const SM_KEY: u64 = 1;
/// The most notices kept for the administrator. The oldest are dropped.
const MAX_NOTICES: usize = 1 << 16;

pub(crate) struct Manager {
    port: PortId,
    mailbox: Mailbox,
    /// The end ports that the last sweep reached, each with its own port towards the manager.
    uplinks: FxHashMap<PortId, PortId>,
    groups: BTreeMap<Lid, Vec<PortId>>,
    notices: VecDeque<Notice>,
    is_sweep_due: bool,
}

impl Manager {
    fn note(&mut self, notice: Notice) {
        if self.notices.len() == MAX_NOTICES {
            self.notices.pop_front();
        }
        self.notices.push_back(notice);
    }
}

impl Fabric {
    /// Where the built-in manager runs, if it does.
    pub fn manager_port(&self) -> Option<PortId> {
        self.manager.as_ref().map(|manager| manager.port)
    }

    /// The built-in manager's SMInfo.
    pub(crate) fn sm_info(&self) -> Option<SmInfo> {
        Some(SmInfo {
            guid: self.topology.port(self.manager_port()?).guid,
            key: 0,
            // A standby takes over from a master whose count stands still.
            activity: self.now.saturating_duration_since(self.started).as_millis() as u32,
            priority: PRIORITY,
            state: MASTER,
        })
    }

    /// Whether the built-in manager's last sweep reached this port's node, or on an adapter the
    /// port itself.
    pub fn is_in_service(&self, id: PortId) -> bool {
        self.manager.as_ref().is_some_and(|it| it.uplinks.contains_key(&self.end_port(id)))
    }

    /// What the administrator should report to its subscribers: the traps that the manager
    /// received, and ports that came into service or left it.
    pub(crate) fn next_notice(&mut self) -> Option<Notice> {
        self.manager.as_mut()?.notices.pop_front()
    }

    pub(crate) fn start_manager(&mut self) {
        let Some(port) = self.choose_manager_port() else { return };
        let mailbox = self.open_mailbox();
        for class in [Class::SUBNET, Class::SUBNET_DIRECTED] {
            let methods = [Method::GET, Method::SET, Method::TRAP];
            // Nothing else has registered yet, so nothing can be in the way.
            self.register(mailbox, Registration::new(Some(port), class, 1, &methods)).ok();
        }
        self.set_capabilities(port, capability::IS_SM, true);
        self.manager = Some(Manager {
            port,
            mailbox,
            uplinks: FxHashMap::default(),
            groups: BTreeMap::new(),
            notices: VecDeque::new(),
            is_sweep_due: false,
        });
        self.sweep();
    }

    /// The switch next to the first host that has one, or failing that any cabled end port.
    fn choose_manager_port(&self) -> Option<PortId> {
        let adapters = self.topology.hosts.iter().flat_map(|host| &host.adapters);
        let peers = adapters.flat_map(|&node| self.topology.node(node).cables());
        let switch = peers.map(|(_, cable)| self.end_port(cable.peer)).find(|end| end.port == 0);
        let is_cabled = |&end: &PortId| end.port == 0 || self.peer(end).is_some();
        switch.or_else(|| self.end_ports().find(is_cabled))
    }

    pub(crate) fn run_manager(&mut self) {
        let Some(mailbox) = self.manager.as_ref().map(|manager| manager.mailbox) else { return };
        while let Some(mut request) = self.receive(mailbox) {
            match (request.mad.method(), request.mad.attribute(), self.sm_info()) {
                (Method::TRAP, NOTICE, _) => self.receive_trap(request),
                (Method::TRAP, ..) => {}
                (Method::GET, attribute::SM_INFO, Some(info)) => {
                    copy_prefix(request.mad.data_mut(), &SmInfo { key: SM_KEY, ..info }.to_bytes());
                    self.respond_to(request, Status::OK);
                }
                // It never hands over, stands by or stops.
                _ => self.respond_to(request, Status::INVALID_FIELD),
            }
        }
    }

    fn receive_trap(&mut self, mut request: Delivery) {
        let mut notice = Notice::decode(&request.mad.data()[..DATA_SIZE]);
        if let Some(issuer) = self.port_of_lid(notice.issuer_lid) {
            notice.issuer_gid = self.gid(issuer, 0).unwrap_or(Gid::ZERO);
            request.mad.set_key(self.port(issuer).info.mkey);
        }
        if notice.generic && notice.trap == trap::LINK_STATE {
            self.sweep_soon();
        }
        self.respond_to(request, Status::OK);
        if let Some(manager) = &mut self.manager {
            manager.note(notice);
        }
    }

    pub(crate) fn sweep_soon(&mut self) {
        if self.manager.as_mut().is_some_and(|it| !std::mem::replace(&mut it.is_sweep_due, true)) {
            self.mad.timers.insert((self.now, Timer::Sweep));
        }
    }

    pub(crate) fn sweep(&mut self) {
        let Some(mut manager) = self.manager.take() else { return };
        manager.is_sweep_due = false;
        let before = std::mem::replace(&mut manager.uplinks, self.discover(manager.port));
        let mut reached: Vec<PortId> = manager.uplinks.keys().copied().collect();
        // Adapters come first, so that the first host has LID 1.
        reached.sort_unstable_by_key(|&end| (end.port == 0, end));
        self.assign_lids(&reached);
        self.route(&reached);
        let sm_lid = self.port(manager.port).info.lid;
        for &end in &reached {
            self.port_mut(end).info.sm_lid = sm_lid;
            self.activate(end);
        }
        if !before.is_empty() {
            let arrived = reached.iter().filter(|end| !before.contains_key(end));
            let left = before.keys().filter(|end| !manager.uplinks.contains_key(end));
            let notices: Vec<_> = (arrived.map(|end| (end, trap::GID_IN_SERVICE)))
                .chain(left.map(|end| (end, trap::GID_OUT_OF_SERVICE)))
                .filter_map(|(&end, number)| {
                    Some(self.gid_notice(manager.port, number, self.gid(end, 0)?))
                })
                .collect();
            notices.into_iter().for_each(|notice| manager.note(notice));
        }
        self.route_all_groups(&manager);
        self.routes_changed = true;
        self.manager = Some(manager);
    }

    /// The notice, from the manager at `issuer`, of trap 64, 65, 66 or 67 about `gid`.
    pub(crate) fn gid_notice(&self, issuer: PortId, number: u16, gid: Gid) -> Notice {
        Notice {
            generic: true,
            kind: 3,
            producer: 4,
            trap: number,
            issuer_lid: self.port(issuer).info.lid,
            issuer_gid: self.gid(issuer, 0).unwrap_or(Gid::ZERO),
            details: GidNotice { gid }.to_bytes(),
            ..Notice::default()
        }
    }

    /// The links of a node that are up: the port, and its peer.
    fn live_links(&self, node: NodeId) -> impl Iterator<Item = (PortId, PortId)> {
        let links = self.topology.node(node).cables();
        let links = links.map(move |(port, cable)| (PortId { node, port }, cable.peer));
        links.filter(|&(own, _)| self.port(own).state() != PortState::Down)
    }

    fn discover(&self, start: PortId) -> FxHashMap<PortId, PortId> {
        let mut uplinks = FxHashMap::from_iter([(start, start)]);
        let mut frontier = VecDeque::from([start]);
        while let Some(end) = frontier.pop_front() {
            for (_, entry) in
                self.live_links(end.node).filter(|(own, _)| end.port == 0 || *own == end)
            {
                let next = self.end_port(entry);
                uplinks.entry(next).or_insert_with(|| {
                    frontier.extend((next.port == 0).then_some(next));
                    entry
                });
            }
        }
        uplinks
    }

    /// A port keeps the LID it has, or else takes the one in the topology file if that is free.
    fn assign_lids(&mut self, reached: &[PortId]) {
        let mut lacking = Vec::new();
        for &end in reached {
            if self.port_of_lid(self.port(end).info.lid) != Some(end) {
                lacking.push(end);
            }
        }

        lacking.retain(|&end| {
            let lid = self.topology.port(end).lid;
            let is_free = lid.is_unicast() && self.port_of_lid(lid).is_none();
            if is_free {
                self.set_lid(end, lid, 0);
            }
            !is_free
        });
        let mut candidates = (1..=Lid::LAST_UNICAST.0).map(Lid);
        for end in lacking {
            if let Some(lid) = candidates.find(|&lid| self.port_of_lid(lid).is_none()) {
                self.set_lid(end, lid, 0);
            }
        }
    }

    fn activate(&mut self, end: PortId) {
        let mut last = end.port;
        if let Some(switch) = self.switch_mut(end.node) {
            switch.info.port_state_change = false;
            last = self.topology.node(end.node).port_count();
        }
        for id in (end.port..=last).map(|port| PortId { port, ..end }) {
            if self.port(id).state() != PortState::Down {
                self.set_state(id, PortState::Active);
            }
        }
    }
}
