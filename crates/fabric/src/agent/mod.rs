//! The management agents that every InfiniBand port has.

mod baseboard;
mod congestion;
mod key;
mod performance;
mod port_info;
mod subnet;
mod tables;
mod trap;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use verbsim_ipc::adapter::Link;
use verbsim_wire::mad::smp::attribute;
use verbsim_wire::mad::{Class, Method, Status};

use crate::Fabric;
use crate::counters::ErrorCounter;
use crate::mad::{AgentId, Arrival, RegisterError, Registration};
use crate::topology::PortId;

/// The most requests that may wait for the agents. Further ones are dropped and counted.
pub const QUEUE_LIMIT: usize = 4096;

/// Each agent's class and class version.
const CLASSES: [(Class, u8); 5] = [
    (Class::SUBNET, 1),
    (Class::SUBNET_DIRECTED, 1),
    (Class::PERFORMANCE, 1),
    (Class::CONGESTION, 2),
    (Class::BASEBOARD, 1),
];

/// Where the agents of one queue pair live.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Placement {
    /// They answer before any client sees the MAD.
    #[default]
    Firmware,
    /// They register for their methods like any client, which no other client then can.
    Host,
}

/// The settings of an adapter's agents. Those of a switch are always in firmware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentSettings {
    pub qp0: Placement,
    pub qp1: Placement,
    pub baseboard: bool,
}

impl AgentSettings {
    /// Where the agent of a class lives, if there is one.
    fn placement(self, class: Class) -> Option<Placement> {
        match class {
            Class::SUBNET | Class::SUBNET_DIRECTED => Some(self.qp0),
            Class::PERFORMANCE | Class::CONGESTION => Some(self.qp1),
            Class::BASEBOARD if self.baseboard => Some(self.qp1),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Agents {
    /// The settings of the ports that are not in `placed`, with everything in firmware.
    common: AgentSettings,
    /// `None` settings are those of a port whose agents were stopped.
    placed: FxHashMap<PortId, (Option<AgentSettings>, Vec<AgentId>)>,
    queue: VecDeque<Arrival>,
    /// The link to retrain once the response to the present request has left.
    retrain: Option<PortId>,
    /// By input port and exit. Only tables that a manager has set are here.
    sl_to_vl: FxHashMap<(u8, PortId), [u8; 8]>,
    traps: trap::Traps,
    keys: FxHashMap<(PortId, Class), key::Guard>,
    congestion: congestion::Settings,
}

impl Agents {
    pub fn has_requests(&self) -> bool {
        !self.queue.is_empty()
    }
}

impl Fabric {
    pub(crate) fn start_agents(&mut self, settings: AgentSettings) {
        self.agents.common.baseboard = settings.baseboard;
        if settings == self.agents.common {
            return;
        }
        let adapters: Vec<_> = self.end_ports().filter(|port| port.port != 0).collect();
        for port in adapters {
            // Only the built-in manager's port can refuse, and its agents stay in firmware.
            self.place_agents(port, settings).ok();
        }
    }

    /// Replaces a port's agents. Those on the host register together: if one cannot, the others
    /// are undone and the port keeps the agents that it had.
    pub fn place_agents(
        &mut self,
        port: PortId,
        settings: AgentSettings,
    ) -> Result<(), RegisterError> {
        let before = self.agent_settings(port);
        self.stop_agents(port);
        self.register_agents(port, settings).inspect_err(|_| {
            if let Some(before) = before {
                // Its methods were freed a moment ago.
                self.register_agents(port, before).ok();
            }
        })
    }

    /// Unregisters a port's agents, and then finishes the requests that they had accepted.
    pub fn stop_agents(&mut self, port: PortId) {
        let stopped = self.agents.placed.insert(port, (None, Vec::new()));
        for agent in stopped.into_iter().flat_map(|(_, agents)| agents) {
            self.unregister(agent);
        }
        let queue = std::mem::take(&mut self.agents.queue);
        let (own, others) = queue.into_iter().partition(|it| self.end_port(it.entry) == port);
        self.agents.queue = others;
        VecDeque::into_iter(own).for_each(|request| self.serve(request));
    }

    fn register_agents(
        &mut self,
        port: PortId,
        settings: AgentSettings,
    ) -> Result<(), RegisterError> {
        let mut agents = Vec::new();
        for (class, version) in CLASSES {
            if settings.placement(class) != Some(Placement::Host) {
                continue;
            }
            let third = if class == Class::BASEBOARD { Method::SEND } else { Method::TRAP_REPRESS };
            let wanted =
                Registration::new(Some(port), class, version, &[Method::GET, Method::SET, third]);
            match self.register_agent(None, wanted) {
                Ok(agent) => agents.push(agent),
                Err(error) => {
                    agents.into_iter().for_each(|agent| self.unregister(agent));
                    return Err(error);
                }
            }
        }
        self.agents.placed.insert(port, (Some(settings), agents));
        Ok(())
    }

    fn agent_settings(&self, port: PortId) -> Option<AgentSettings> {
        self.agents.placed.get(&port).map_or(Some(self.agents.common), |(settings, _)| *settings)
    }

    /// Whether an agent in firmware takes this MAD before the host sees it.
    pub(crate) fn firmware_takes(&self, Arrival { entry, mad, .. }: &Arrival) -> bool {
        let is_for_a_manager = match mad.method() {
            Method::TRAP_REPRESS => !mad.class().is_subnet(),
            Method::TRAP | Method::REPORT => true,
            _ => {
                mad.is_response()
                    || (mad.class().is_subnet() && mad.attribute() == attribute::SM_INFO)
            }
        };
        let placement = || self.agent_settings(self.end_port(*entry))?.placement(mad.class());
        !is_for_a_manager && self.link == Link::Ib && placement() == Some(Placement::Firmware)
    }

    pub(crate) fn queue_request(&mut self, request: Arrival) {
        if self.agents.queue.len() < QUEUE_LIMIT {
            self.agents.queue.push_back(request);
        } else if request.mad.class().is_subnet() {
            self.count_error(request.entry, ErrorCounter::Vl15Dropped);
        } else {
            self.count_error(request.entry, ErrorCounter::RcvErrors);
        }
    }

    /// Whether the next [`Fabric::advance`] will read or reset traffic counters, so that the owner
    /// should first [`Fabric::count`] what it has not yet.
    pub fn wants_counters(&self) -> bool {
        self.agents.queue.iter().any(|request| request.mad.class() == Class::PERFORMANCE)
    }

    pub(crate) fn run_agents(&mut self) {
        while let Some(request) = self.agents.queue.pop_front() {
            self.serve(request);
        }
    }

    fn serve(&mut self, mut request: Arrival) {
        let class = request.mad.class();
        let status = match request.mad.method() {
            Method::TRAP_REPRESS => return self.repress_trap(&request),
            Method::SEND if class == Class::BASEBOARD => {
                return self.refuse_baseboard_send(request);
            }
            // Section 13.4.6: a Send has no response, even one that reports an error.
            Method::SEND => None,
            _ if !CLASSES.contains(&(class, request.mad.class_version())) => {
                Some(Status::BAD_VERSION)
            }
            Method::GET | Method::SET => match class {
                Class::PERFORMANCE => Some(self.serve_performance(&mut request)),
                Class::CONGESTION => self.serve_congestion(&mut request),
                Class::BASEBOARD => self.serve_baseboard(&mut request),
                _ => self.serve_subnet(&mut request),
            },
            _ => Some(Status::UNSUPPORTED_METHOD),
        };
        if let Some(status) = status {
            self.respond(request, status);
        }
        if let Some(port) = self.agents.retrain.take() {
            self.retrain(port);
        }
    }
}

/// Replaces the attribute in `data` with `bytes`.
fn fill(data: &mut [u8], bytes: &[u8]) {
    data.fill(0);
    verbsim_wire::mad::copy_prefix(data, bytes);
}
