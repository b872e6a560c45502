//! Flow rules and the learning switch.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use rustc_hash::FxHashSet;
use rustix::io::Errno;
use verbsim_ether::{Mac, Rule, Steering, Switch};
use verbsim_fabric::topology::PortId;
use verbsim_fabric::{Heading, Path};
use verbsim_ipc::adapter::{PortRef, PortState};
use verbsim_ipc::ether::{Lan, MAX_RULES, Request, Sink, Station, SwitchPort};
use verbsim_ipc::message::{Refusal, Reply};
use verbsim_ipc::route::ProcessId;
use verbsim_wire::Lid;

use super::{Answer, bare, not_attached};
use crate::{Server, out_of_descriptors};

#[derive(Default)]
pub(super) struct Ether {
    /// The ports that have rules.
    pub ports: BTreeMap<SwitchPort, (PortId, Steering<Sink>)>,
    pub switch: Switch<SwitchPort>,
    /// Who taught the switch. A port's stations are forgotten when such a process ends.
    senders: FxHashSet<(ProcessId, SwitchPort)>,
    pub tap: Option<OwnedFd>,
}

impl Server {
    pub(super) fn ether_request(&mut self, node: usize, id: ProcessId, request: Request) -> Answer {
        let at = |port| SwitchPort::Adapter(node as u32, port);
        match request {
            Request::View(port) => return self.view_lan(id, node, port),
            Request::AddRule { port, qpn, id: rule_id, rule } => {
                self.add_rule(node, port, rule, Sink { process: id, qpn, rule: rule_id })?;
            }
            Request::RemoveRule(rule) => {
                self.remove_rules(|sink| (sink.process, sink.rule) == (id, rule));
            }
            Request::Learn(port, source) => {
                self.verbs.ether.senders.insert((id, at(port)));
                self.learn(source, at(port));
            }
        }
        Ok(bare(Reply::Done))
    }

    fn add_rule(
        &mut self,
        node: usize,
        port: PortRef,
        rule: Rule,
        sink: Sink,
    ) -> Result<(), Refusal> {
        let id = self.port_id(node, port)?;
        let entry = self.verbs.ether.ports.entry(SwitchPort::Adapter(node as u32, port));
        let (_, steering) = entry.or_insert_with(|| (id, Steering::default()));
        if steering.rules().len() >= MAX_RULES {
            return Err(Refusal::new(
                Errno::NOMEM,
                format!("the port has {MAX_RULES} flows already"),
            ));
        }
        if steering.rules().iter().any(|(old, to)| (*old, to.qpn) == (rule, sink.qpn)) {
            return Err(Refusal::new(Errno::EXIST, "the queue pair has the same flow already"));
        }
        steering.insert(rule, sink);
        self.verbs.board.advance();
        Ok(())
    }

    fn remove_rules(&mut self, unwanted: impl Fn(&Sink) -> bool) {
        let mut changed = false;
        self.verbs.ether.ports.retain(|_, (_, steering)| {
            let before = steering.rules().len();
            steering.retain(|sink| !unwanted(sink));
            changed |= steering.rules().len() != before;
            !steering.rules().is_empty()
        });
        if changed {
            self.verbs.board.advance();
        }
    }

    pub(super) fn learn(&mut self, source: Mac, port: SwitchPort) {
        if self.verbs.ether.switch.learn(source, port) {
            self.verbs.board.advance();
        }
    }

    pub(super) fn leave_lan(&mut self, id: ProcessId) {
        self.remove_rules(|sink| sink.process == id);
        let Ether { senders, switch, .. } = &mut self.verbs.ether;
        for (_, port) in senders.extract_if(|(process, _)| *process == id) {
            switch.forget(port);
            self.verbs.board.advance();
        }
    }

    fn view_lan(&mut self, id: ProcessId, node: usize, port: PortRef) -> Answer {
        let (from, is_up) = self.port_id(node, port).map(|from| (from, self.is_active(from)))?;
        let ether = &self.verbs.ether;
        let flows = &mut self.verbs.processes.get_mut(&id).ok_or_else(not_attached)?.flows;
        let ports: Vec<_> = ether.ports.values().map(|(id, _)| *id).collect();
        let cable = Path { source: from, destination: from, exits: vec![from], multicast: false };
        let paths = self.fabric.resolve_multicast(from, Heading::to(Lid(0)), &ports);
        let stations = ether.ports.iter().filter_map(|(&port, (id, steering))| {
            let mut path = paths.iter().find(|path| path.destination == *id)?.clone();
            path.exits.retain(|&exit| exit != from);
            if *id == from {
                path.exits.extend(self.fabric.peer(from));
            }
            let downlink = flows.index(Path { multicast: false, ..path });
            Some(Station { port, steering: steering.clone(), downlink })
        });
        let lan = Lan {
            stations: stations.collect(),
            own: SwitchPort::Adapter(node as u32, port),
            uplink: is_up.then(|| flows.index(cable)),
            switch: ether.switch.clone(),
        };
        let tap = ether.tap.iter().map(OwnedFd::try_clone).collect::<Result<_, _>>();
        Ok((Reply::Lan(lan), tap.map_err(|_| out_of_descriptors())?))
    }

    pub(super) fn is_active(&self, port: PortId) -> bool {
        self.fabric.port(port).state() == PortState::Active
    }
}
