//! Flow rules, the learning switch, and frames that come in from the TAP device.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::time::Instant;

use rustc_hash::FxHashSet;
use rustix::io::Errno;
use verbsim_ether::{Egress, Key, Layout, Mac, Rule, Steering, Switch, fits_mtu};
use verbsim_fabric::topology::PortId;
use verbsim_fabric::{Heading, Path};
use verbsim_ipc::adapter::{PortRef, PortState};
use verbsim_ipc::ether::{Lan, MAX_RULES, Request, Sink, Station, SwitchPort};
use verbsim_ipc::hosts::ETHERNET_MTU;
use verbsim_ipc::message::{Notice, Refusal, Reply};
use verbsim_ipc::route::ProcessId;
use verbsim_wire::Lid;
use verbsim_wire::pcapng::Medium;

use super::{Answer, bare, not_attached};
use crate::reactor::Interest;
use crate::{Server, StartError, out_of_descriptors};

/// A process that is this many bytes behind gets no more frames from the TAP device.
const TAP_BACKLOG: usize = 4 << 20;
/// The frames read from the TAP device before other work gets a turn.
const TAP_BURST: usize = 64;

#[derive(Default)]
pub(super) struct Ether {
    /// The ports that have rules.
    ports: BTreeMap<SwitchPort, (PortId, Steering<Sink>)>,
    switch: Switch<SwitchPort>,
    /// Who taught the switch. A port's stations are forgotten when such a process ends.
    senders: FxHashSet<(ProcessId, SwitchPort)>,
    tap: Option<OwnedFd>,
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

    fn learn(&mut self, source: Mac, port: SwitchPort) {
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

    fn is_active(&self, port: PortId) -> bool {
        self.fabric.port(port).state() == PortState::Active
    }

    /// Joins the switch to the device that `--tap` names, if it names one.
    pub(crate) fn attach_tap(&mut self) -> Result<(), StartError> {
        let Some(name) = self.options.tap.clone() else { return Ok(()) };
        let refuse = |cause: String| StartError::Tap { name: name.clone(), cause };
        if self.options.link() != verbsim_ipc::adapter::Link::Roce {
            return Err(refuse("only a fabric with --link roce has an Ethernet switch".into()));
        }
        let tap = verbsim_shm::socket::open_tap(&name).map_err(|error| {
            refuse(match Errno::from_io_error(&error) {
                Some(Errno::NODEV) => "there is no such interface".into(),
                Some(Errno::INVAL) => "it is not a TAP device with one queue".into(),
                Some(Errno::BUSY) => "another program is attached to it".into(),
                Some(Errno::PERM) => "it belongs to another user".into(),
                _ => format!("/dev/net/tun: {error}"),
            })
        })?;
        self.reactor.watch(&tap, Interest::READABLE, Self::read_tap, 0)?;
        self.verbs.ether.tap = Some(tap);
        Ok(())
    }

    fn read_tap(&mut self, _: u64) {
        let mut buffer = [0; 2 * ETHERNET_MTU as usize];
        for _ in 0..TAP_BURST {
            let Some(tap) = &self.verbs.ether.tap else { return };
            let Ok(length) = rustix::io::read(tap, &mut buffer) else { return };
            if let Some(capture) = &mut self.capture {
                capture.record(Medium::Ethernet, &[&buffer[..length]]);
            }
            self.switch_from_tap(&buffer[..length]);
        }
        self.reactor.at(Instant::now(), Self::read_tap, 0);
    }

    fn switch_from_tap(&mut self, frame: &[u8]) {
        let layout = Layout::of(frame);
        let macs = Mac::of(frame).filter(|_| fits_mtu(frame.len(), &layout, ETHERNET_MTU));
        let Some((destination, source)) = macs else { return };
        self.learn(source, SwitchPort::Tap);
        let (key, egress) = (Key::of(frame, &layout), self.verbs.ether.switch.egress(destination));
        let mut sinks: Vec<Sink> = Vec::new();
        for (&port, (id, steering)) in &self.verbs.ether.ports {
            if [Egress::Flood, Egress::Port(port)].contains(&egress) && self.is_active(*id) {
                sinks.extend(steering.steer(&key));
                let (exits, multicast) =
                    (Vec::from_iter(self.fabric.peer(*id)), destination.is_multicast());
                let cable = Path { source: *id, destination: *id, exits, multicast };
                self.fabric.count(&cable, 1, frame.len() as u64);
            }
        }
        for Sink { process, rule, .. } in sinks {
            let notices = self.verbs.process(process).map(|process| process.notices);
            if notices.is_some_and(|notices| self.backlog(notices) < TAP_BACKLOG) {
                self.notify(process, &Notice::Frame(rule, frame.into()), &[]);
            }
        }
    }
}
