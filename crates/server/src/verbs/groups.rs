//! Which queue pairs are attached to which multicast groups.

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use verbsim_fabric::topology::{NodeId, PortId};
use verbsim_ipc::adapter::{Link, PortRef};
use verbsim_ipc::message::Refusal;
use verbsim_ipc::route::ProcessId;
use verbsim_wire::{Gid, Lid, Qpn};

use crate::Server;

/// Ethernet ignores the LID.
type Group = (Gid, Lid);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    pub process: ProcessId,
    pub qpn: Qpn,
    pub port: PortId,
}

#[derive(Default)]
pub(super) struct Groups {
    members: FxHashMap<Group, Vec<Member>>,
    joined: FxHashMap<(ProcessId, Qpn), Vec<Group>>,
    /// How many groups have a member on each adapter.
    counts: FxHashMap<NodeId, u32>,
}

impl Groups {
    fn on_adapter(&self, group: Group, adapter: NodeId) -> usize {
        self.members.get(&group).into_iter().flatten().filter(|it| it.port.node == adapter).count()
    }

    fn remove(&mut self, group: Group, process: ProcessId, qpn: Qpn) {
        let Some(members) = self.members.get_mut(&group) else { return };
        let Some(at) = members.iter().position(|it| (it.process, it.qpn) == (process, qpn)) else {
            return;
        };
        let adapter = members.remove(at).port.node;
        if members.is_empty() {
            self.members.remove(&group);
        }
        if self.on_adapter(group, adapter) == 0 {
            self.counts.entry(adapter).and_modify(|count| *count -= 1);
        }
    }
}

impl Server {
    /// The queue pairs that hear a multicast address.
    pub(crate) fn group_members(&self, gid: Gid, lid: Lid) -> &[Member] {
        self.verbs.groups.members.get(&self.group((gid, lid))).map_or(&[], Vec::as_slice)
    }

    fn group(&self, (gid, lid): Group) -> Group {
        (gid, if self.options.link() == Link::Ib { lid } else { Lid(0) })
    }

    pub(super) fn join_group(
        &mut self,
        process: ProcessId,
        port: PortRef,
        qpn: Qpn,
        group: Group,
    ) -> Result<(), Refusal> {
        let group = self.group(group);
        let owner = self.verbs.process(process).filter(|it| it.qps.contains_key(&qpn));
        let unknown = || Refusal::new(Errno::INVAL, format!("this process has no QP {qpn}"));
        let node = owner.ok_or_else(unknown)?.caller.node;
        let member = Member { process, qpn, port: self.port_id(node, port)? };
        let limits = &self.nodes.devices(node)[usize::from(port.device)].limits;
        let groups = &mut self.verbs.groups;
        if groups.joined.get(&(process, qpn)).is_some_and(|joined| joined.contains(&group)) {
            return Ok(());
        }
        let fellows = groups.on_adapter(group, member.port.node);
        let count = groups.counts.entry(member.port.node).or_default();
        let full = |name, limit| {
            Err(Refusal::new(Errno::NOMEM, format!("the device has reached its {name}, {limit}")))
        };
        if fellows == 0 && *count >= limits.max_mcast_groups {
            return full("max_mcast_grp", limits.max_mcast_groups);
        }
        if fellows >= limits.max_mcast_qp_attach as usize {
            return full("max_mcast_qp_attach", limits.max_mcast_qp_attach);
        }
        *count += u32::from(fellows == 0);
        groups.members.entry(group).or_default().push(member);
        groups.joined.entry((process, qpn)).or_default().push(group);
        self.verbs.board.advance();
        Ok(())
    }

    pub(super) fn leave_group(
        &mut self,
        process: ProcessId,
        qpn: Qpn,
        group: Group,
    ) -> Result<(), Refusal> {
        let group = self.group(group);
        let groups = &mut self.verbs.groups;
        let joined = groups.joined.get_mut(&(process, qpn)).filter(|it| it.contains(&group));
        let stranger =
            || Refusal::new(Errno::INVAL, format!("QP {qpn} is not attached to {}", group.0));
        joined.ok_or_else(stranger)?.retain(|it| *it != group);
        groups.remove(group, process, qpn);
        self.verbs.board.advance();
        Ok(())
    }

    pub(super) fn leave_all_groups(&mut self, process: ProcessId, qpn: Qpn) {
        for group in self.verbs.groups.joined.remove(&(process, qpn)).unwrap_or_default() {
            self.verbs.groups.remove(group, process, qpn);
            self.verbs.board.advance();
        }
    }
}
