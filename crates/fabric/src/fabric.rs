//! The state of a whole fabric, and the calls that drive it.

use std::collections::VecDeque;
use std::time::Instant;

use rustc_hash::FxHashMap;
use verbsim_ipc::adapter::{Link, PortEvent};
use verbsim_wire::{Gid, Guid, Lid, Qpn};

use crate::agent::{AgentSettings, Agents};
use crate::ethernet::Interface;
use crate::mad::{Address, Layer, Sent};
use crate::manager::Manager;
use crate::port::Port;
use crate::sa::Administrator;
use crate::switch::Switch;
use crate::topology::{NodeId, PortId, Topology};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub link: Link,
    /// Whether the built-in subnet manager runs. Ethernet has none.
    pub manager: bool,
    pub agents: AgentSettings,
}

impl Default for Options {
    fn default() -> Self {
        Self { link: Link::Ib, manager: true, agents: AgentSettings::default() }
    }
}

/// Something that the processes on a fabric must hear of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// Paths that were resolved before now may be wrong. It comes before the port events that
    /// have the same cause.
    RoutesChanged,
    /// For ports of adapters only.
    Port(PortId, PortEvent),
    /// A management agent sent a MAD to a program's UD queue pair.
    Datagram {
        port: PortId,
        qpn: Qpn,
        from: Address,
        payload: Vec<u8>,
    },
    /// See [`Tap`](crate::mad::Tap).
    Carried(Sent),
    ForWire(Sent),
}

/// A fabric's ports, switches and management.
///
/// Its owner calls [`Fabric::advance`] when [`Fabric::deadline`] passes, and then takes every
/// [`Fabric::next_event`] and empties every mailbox.
pub struct Fabric {
    pub(crate) topology: Topology,
    pub(crate) link: Link,
    /// For each node, where its ports begin in `ports` and its place in `switches`.
    places: Vec<Place>,
    ports: Vec<Port>,
    switches: Vec<Switch>,
    /// The port that was last given each LID or GUID. It may have lost it since.
    pub(crate) lids: Vec<Option<PortId>>,
    pub(crate) guids: FxHashMap<Guid, PortId>,
    pub(crate) interfaces: FxHashMap<PortId, Interface>,
    pub(crate) ethernet_gids: FxHashMap<Gid, PortId>,
    pub(crate) mad: Layer,
    pub(crate) agents: Agents,
    pub(crate) manager: Option<Manager>,
    pub(crate) administrator: Option<Box<Administrator>>,
    pub(crate) events: VecDeque<Event>,
    pub(crate) routes_changed: bool,
    /// Each set of adapters is cut off from all the others.
    pub(crate) severed: Vec<Vec<NodeId>>,
    pub(crate) started: Instant,
    pub(crate) now: Instant,
}

struct Place {
    first_port: u32,
    switch: Option<u32>,
}

impl Fabric {
    /// Powers the fabric on. With a manager, or on Ethernet, its ports are Active on return.
    pub fn new(topology: Topology, options: Options, now: Instant) -> Self {
        let mut places = Vec::with_capacity(topology.nodes.len());
        let mut ports = Vec::with_capacity(topology.nodes.iter().map(|it| it.ports.len()).sum());
        let mut switches = Vec::new();
        let mut guids = FxHashMap::default();
        for (id, node) in topology.iter() {
            let switch = node.is_switch().then_some(switches.len() as u32);
            switches.extend(switch.map(|_| Switch::new(node)));
            // An adapter has no port 0, and so its ports begin one place early.
            let first = u8::from(!node.is_switch());
            places.push(Place {
                first_port: (ports.len() as u32).wrapping_sub(first.into()),
                switch,
            });
            for port in first..=node.port_count() {
                ports.push(Port::new(node, port, options.link));
                if port == 0 || !node.is_switch() {
                    guids.insert(node.ports[usize::from(port)].guid, PortId { node: id, port });
                }
            }
        }
        let mut fabric = Self {
            topology,
            link: options.link,
            places,
            ports,
            switches,
            lids: Vec::new(),
            guids,
            interfaces: FxHashMap::default(),
            ethernet_gids: FxHashMap::default(),
            mad: Layer::default(),
            agents: Agents::default(),
            manager: None,
            administrator: None,
            events: VecDeque::new(),
            routes_changed: false,
            severed: Vec::new(),
            started: now,
            now,
        };
        fabric.train_all_links();
        if options.link == Link::Ib {
            if options.manager {
                fabric.start_manager();
                fabric.start_administrator();
            }
            fabric.start_agents(options.agents);
        }
        fabric.events = VecDeque::new();
        fabric.routes_changed = false;
        fabric
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    pub fn link(&self) -> Link {
        self.link
    }

    /// Runs the timers that are due, the ports' agents and the subnet manager.
    pub fn advance(&mut self, now: Instant) {
        self.now = now;
        self.run_timers();
        self.run_agents();
        self.run_manager();
        // A trap may have made a sweep due.
        self.run_timers();
        self.run_administrator();
    }

    /// When there is next something to do or to collect. It may be in the past.
    pub fn deadline(&self) -> Option<Instant> {
        let has_events = self.routes_changed || !self.events.is_empty();
        if has_events || self.agents.has_requests() || self.mad.has_mail() {
            return Some(self.now);
        }
        self.mad.next_timer()
    }

    pub fn next_event(&mut self) -> Option<Event> {
        if std::mem::take(&mut self.routes_changed) {
            return Some(Event::RoutesChanged);
        }
        self.events.pop_front()
    }

    pub(crate) fn announce(&mut self, port: PortId, event: PortEvent) {
        if !self.is_switch(port.node) {
            self.events.push_back(Event::Port(port, event));
        }
    }

    /// Whether the fabric has this port. Calls that take a [`PortId`] require that it does.
    pub fn has_port(&self, id: PortId) -> bool {
        let node = self.topology.nodes.get(id.node.index());
        node.is_some_and(|node| id.port <= node.port_count() && (id.port > 0 || node.is_switch()))
    }

    /// The ports that have addresses: those of adapters and routers, and port 0 of each switch.
    pub fn end_ports(&self) -> impl Iterator<Item = PortId> {
        self.topology.iter().flat_map(|(node, it)| {
            let numbers = if it.is_switch() { 0..=0 } else { 1..=it.port_count() };
            numbers.map(move |port| PortId { node, port })
        })
    }

    /// The port that holds the addresses for `id`: port 0 on a switch, and otherwise `id` itself.
    pub fn end_port(&self, id: PortId) -> PortId {
        if self.is_switch(id.node) { PortId { port: 0, ..id } } else { id }
    }

    /// The other end of a port's cable, whether or not the link is up.
    pub fn peer(&self, id: PortId) -> Option<PortId> {
        self.topology.port(id).cable.map(|cable| cable.peer)
    }

    pub(crate) fn port_of_lid(&self, lid: Lid) -> Option<PortId> {
        let port = (*self.lids.get(usize::from(lid.0))?)?;
        self.port(port).has_lid(lid).then_some(port)
    }

    pub fn port_of_gid(&self, gid: Gid) -> Option<PortId> {
        let found = match self.link {
            Link::Ib => self.guids.get(&gid.guid()),
            _ => self.ethernet_gids.get(&gid),
        };
        found.copied().filter(|&port| self.gid_index(port, gid).is_some())
    }

    /// A port as messages name it.
    pub fn describe(&self, id: PortId) -> String {
        let node = self.topology.node(id.node);
        match node.description.trim() {
            "" => format!("port {} of {}", id.port, node.guid),
            description => format!("port {} of {description:?}", id.port),
        }
    }

    #[inline]
    pub(crate) fn is_switch(&self, node: NodeId) -> bool {
        self.places[node.index()].switch.is_some()
    }

    #[inline]
    pub fn port(&self, id: PortId) -> &Port {
        &self.ports[self.port_index(id)]
    }

    #[inline]
    pub(crate) fn port_mut(&mut self, id: PortId) -> &mut Port {
        let index = self.port_index(id);
        &mut self.ports[index]
    }

    #[inline]
    fn port_index(&self, id: PortId) -> usize {
        debug_assert!(self.has_port(id));
        self.places[id.node.index()].first_port.wrapping_add(id.port.into()) as usize
    }

    #[inline]
    pub fn switch(&self, node: NodeId) -> Option<&Switch> {
        Some(&self.switches[self.places[node.index()].switch? as usize])
    }

    #[inline]
    pub(crate) fn switch_mut(&mut self, node: NodeId) -> Option<&mut Switch> {
        Some(&mut self.switches[self.places[node.index()].switch? as usize])
    }
}
