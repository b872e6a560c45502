//! Flows, and the counters of what they match.

use verbsim_ether::{Field, Pattern, Role, Rule};
use verbsim_ipc::ether::{self, RuleId};
use verbsim_ipc::message::Request;
use verbsim_wire::{Gid, QpType};

use crate::arena::Object;
use crate::error::{at_most, require, unused};
use crate::{Context, Engine, Error, Id, Qp, Result};

const MAX_COUNTER_INDEX: u32 = 1023;

/// What happens to a frame that matches.
#[derive(Clone, Copy, Debug, Default)]
pub struct FlowActions {
    pub drop: bool,
    pub tag: u32,
    pub counters: Option<Id<Counters>>,
}

pub struct Flow {
    pub(super) qp: Id<Qp>,
    pub(super) port: u8,
    pub(super) actions: FlowActions,
    /// The multicast group for which it stands, if the program did not make it itself.
    group: Option<Gid>,
}

impl Object for Flow {
    const NAME: &'static str = "flow";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CounterKind {
    Packets,
    Bytes,
}

pub struct Counters {
    pub(super) context: Id<Context>,
    pub(super) packets: u64,
    pub(super) bytes: u64,
    /// What is added to which index of a reading.
    points: Vec<(CounterKind, u32)>,
}

impl Object for Counters {
    const NAME: &'static str = "set of counters";
}

impl Engine {
    pub fn create_flow(
        &mut self,
        qp: Id<Qp>,
        port: u8,
        rule: Rule,
        actions: FlowActions,
    ) -> Result<Id<Flow>> {
        self.add_flow(Flow { qp, port, actions, group: None }, rule)
    }

    fn add_flow(&mut self, flow: Flow, rule: Rule) -> Result<Id<Flow>> {
        let binding = &self.qps.get(flow.qp)?.binding;
        self.require_raw(binding.context)?;
        require(binding.kind == QpType::RawPacket, "only a raw packet queue pair can have a flow")?;
        let port = self.core.port_ref(binding.port.device, flow.port)?;
        let is_own = [0, port.port].contains(&binding.port.port);
        require(is_own, "the flow's port is not the queue pair's")?;
        if let Some(counters) = flow.actions.counters {
            let is_near = self.core.ether.counters.get(counters)?.context == binding.context;
            require(is_near, "the counters belong to another device context")?;
        }
        let id = self.core.ether.flows.vacancy();
        let request =
            ether::Request::AddRule { port, qpn: binding.qpn, id: RuleId(id.to_bits()), rule };
        self.core.fabric.call(&Request::Ether(request))?;
        Ok(self.core.ether.flows.insert(id, flow))
    }

    pub fn destroy_flow(&mut self, id: Id<Flow>) -> Result<()> {
        self.core.ether.flows.get(id)?;
        // As with any destruction, this must work after the fabric has gone.
        let _ = self
            .core
            .fabric
            .call(&Request::Ether(ether::Request::RemoveRule(RuleId(id.to_bits()))));
        self.drain();
        self.finish();
        self.core.ether.flows.remove(id).map(drop)
    }

    /// For a raw packet queue pair, a group is the MAC address in the last bytes of its GID.
    pub(crate) fn attach_mac(&mut self, qp: Id<Qp>, gid: Gid) -> Result<()> {
        let (mut pattern, mac) = (Pattern::default(), &gid.0[10..]);
        let is_group = mac[0] & 1 != 0 && pattern.demand(Field::DestinationMac, mac, &[0xff; 6]);
        require(is_group, "the last six bytes of the GID are not a multicast MAC address")?;
        if self.group_flow(qp, gid).is_some() {
            return Ok(());
        }
        let port = self.qps.get(qp)?.binding.port.port.max(1);
        let flow = Flow { qp, port, actions: FlowActions::default(), group: Some(gid) };
        self.add_flow(flow, Rule { role: Role::Normal, priority: 0, pattern, passes_on: false })
            .map(drop)
    }

    pub(crate) fn group_flow(&self, qp: Id<Qp>, gid: Gid) -> Option<Id<Flow>> {
        self.core.ether.flows.select(|flow| (flow.qp, flow.group) == (qp, Some(gid))).pop()
    }

    pub fn create_counters(&mut self, context: Id<Context>) -> Result<Id<Counters>> {
        self.require_raw(context)?;
        Ok(self.core.ether.counters.add(Counters {
            context,
            packets: 0,
            bytes: 0,
            points: Vec::new(),
        }))
    }

    fn check_unbound(&self, id: Id<Counters>) -> Result<()> {
        let flows = self.core.ether.flows.select(|flow| flow.actions.counters == Some(id));
        unused(Counters::NAME, flows.len() as u32, "flows")
    }

    pub fn attach_counter(
        &mut self,
        id: Id<Counters>,
        kind: CounterKind,
        index: u32,
    ) -> Result<()> {
        self.check_unbound(id)?;
        at_most("the counter's index", index, MAX_COUNTER_INDEX)?;
        self.core.ether.counters.get_mut(id)?.points.push((kind, index));
        Ok(())
    }

    pub fn read_counters(&mut self, id: Id<Counters>, values: &mut [u64]) -> Result<()> {
        self.drain();
        self.finish();
        let counters = self.core.ether.counters.get(id)?;
        values.fill(0);
        for &(kind, index) in &counters.points {
            let (index, room) = (index as usize, values.len());
            let short =
                || Error::Invalid(format!("ncounters is {room}, and a counter has index {index}"));
            *values.get_mut(index).ok_or_else(short)? += match kind {
                CounterKind::Packets => counters.packets,
                CounterKind::Bytes => counters.bytes,
            };
        }
        Ok(())
    }

    pub fn destroy_counters(&mut self, id: Id<Counters>) -> Result<()> {
        self.check_unbound(id)?;
        self.core.ether.counters.remove(id).map(drop)
    }
}
