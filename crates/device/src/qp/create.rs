//! Creating and destroying queue pairs.

use std::sync::atomic::Ordering::{Relaxed, Release};

use verbsim_ipc::adapter::{Limits, Link, PortRef};
use verbsim_ipc::resource::{Kind, Number, Resource};
use verbsim_shm::table::{MAX_QPS, QpRecord};
use verbsim_transport::{QueuePair, ReceiveQueue, SendQueue};
use verbsim_wire::{Pkey, Psn, QpState, QpType, Qpn};

use super::Binding;
use crate::engine::Core;
use crate::error::{at_most, require, unused};
use crate::link::Connection;
use crate::timers::Watch;
use crate::{AttrMask, Context, Cq, Engine, Error, Id, Pd, Qp, QpAttr, Result, Srq, Subject, Xrcd};

/// `struct ibv_qp_cap`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacity {
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_inline: u32,
}

/// What a type of queue pair has no use for is ignored.
#[derive(Clone, Copy, Debug)]
pub struct QpInit {
    pub kind: QpType,
    pub pd: Option<Id<Pd>>,
    pub xrcd: Option<Id<Xrcd>>,
    pub send_cq: Option<Id<Cq>>,
    pub recv_cq: Option<Id<Cq>>,
    pub srq: Option<Id<Srq>>,
    pub capacity: Capacity,
    pub signal_all: bool,
    pub cookie: u64,
}

impl QpInit {
    /// A queue pair that has its own receive queue and one completion queue.
    pub fn new(kind: QpType, pd: Id<Pd>, cq: Id<Cq>, capacity: Capacity) -> Self {
        let (pd, send_cq, recv_cq) = (Some(pd), Some(cq), Some(cq));
        Self {
            kind,
            pd,
            xrcd: None,
            send_cq,
            recv_cq,
            srq: None,
            capacity,
            signal_all: false,
            cookie: 0,
        }
    }

    /// Drops what the type ignores, and checks the rest.
    fn settle(mut self, limits: &Limits) -> Result<Self> {
        let (sends, receives) = match self.kind {
            QpType::Rc | QpType::Uc | QpType::Ud => (true, true),
            QpType::RawPacket if limits.raw_packet => {
                (self.send_cq.is_some(), self.recv_cq.is_some())
            }
            QpType::XrcInitiator if limits.xrc => (true, false),
            QpType::XrcTarget if limits.xrc => (false, false),
            _ => return Err(Error::Unsupported("queue pairs of this type")),
        };
        let size = &mut self.capacity;
        if sends {
            require(self.send_cq.is_some(), "send_cq is missing")?;
            at_most("max_send_wr", size.max_send_wr, limits.max_qp_wr)?;
            at_most("max_send_sge", size.max_send_sge, limits.max_sge)?;
            at_most("max_inline_data", size.max_inline, limits.max_inline)?;
            (self.xrcd, size.max_send_sge) = (None, size.max_send_sge.max(1));
        } else {
            (self.pd, self.send_cq, *size) = (None, None, Capacity::default());
        }
        if !receives {
            (self.recv_cq, self.srq) = (None, None);
        }
        require(!receives || self.recv_cq.is_some(), "recv_cq is missing")?;
        if receives && self.srq.is_none() {
            at_most("max_recv_wr", size.max_recv_wr, limits.max_qp_wr)?;
            at_most("max_recv_sge", size.max_recv_sge, limits.max_sge)?;
            size.max_recv_sge = size.max_recv_sge.max(1);
        } else {
            (size.max_recv_wr, size.max_recv_sge) = (0, 0);
        }
        Ok(self)
    }
}

/// Wipes what a slot's last queue pair left in its record.
fn clear(record: &QpRecord) {
    let QpRecord { state, migration, port, remote_qpn, remote_process, live, .. } = record;
    for word in [state, migration, port, remote_qpn, remote_process, &live.sq_psn, &live.rq_psn] {
        word.store(0, Relaxed);
    }
    for tally in [&live.messages, &live.bytes] {
        tally.add(tally.get().wrapping_neg());
    }
}

impl Core {
    /// The number of a completion queue, which must belong to `context`.
    pub fn cq_of(&self, context: Id<Context>, cq: Id<Cq>) -> Result<Number> {
        let cq = self.cqs.get(cq)?;
        require(cq.context == context, "the completion queue belongs to another device context")?;
        Ok(cq.number)
    }

    fn srq_of(&self, context: Id<Context>, srq: Id<Srq>) -> Result<Number> {
        let srq = self.srqs.get(srq)?;
        require(
            srq.context == context,
            "the shared receive queue belongs to another device context",
        )?;
        require(srq.xrc.is_none(), "only XRC requests can use an XRC shared receive queue")?;
        Ok(srq.number)
    }

    fn count_uses(&mut self, init: &QpInit, change: i32) {
        if self.strict.on {
            self.count_demand(init, change.into());
        }
        let add = |users: &mut u32| *users = users.saturating_add_signed(change);
        init.pd.inspect(|&pd| add(&mut self.pds[pd].users));
        init.xrcd.inspect(|&xrcd| add(&mut self.xrcds[xrcd].qps));
        init.srq.inspect(|&srq| add(&mut self.srqs[srq].users));
        for cq in [init.send_cq, init.recv_cq].into_iter().flatten() {
            add(&mut self.cqs[cq].users);
        }
    }
}

impl Engine {
    /// Also gives its number and its real capacity.
    pub fn create_qp(&mut self, init: QpInit) -> Result<(Id<Qp>, Qpn, Capacity)> {
        let core = &mut self.core;
        let context = match (init.kind, init.xrcd, init.pd) {
            (QpType::XrcTarget, Some(xrcd), _) => core.xrcds.get(xrcd)?.context,
            (QpType::XrcTarget, ..) => return Err(Error::Invalid("xrcd is missing".into())),
            (_, _, Some(pd)) => core.pds.get(pd)?.context,
            _ => return Err(Error::Invalid("pd is missing".into())),
        };
        let device = core.contexts[context].device;
        core.prepare_wire(device, init.kind)?;
        let limits = &core.device(device).limits;
        let init = init.settle(limits)?;
        let tuning = core.tuning(device);
        let QpInit { kind, pd, xrcd, send_cq, recv_cq, srq, capacity, cookie, .. } = init;
        let id = self.qps.vacancy();
        at_most("the count of queue pairs in this process", id.slot + 1, MAX_QPS as u32)?;
        let resource = Resource::Qp {
            kind,
            slot: id.slot,
            pd: pd.map(|pd| core.pds[pd].number),
            send_cq: send_cq.map(|cq| core.cq_of(context, cq)).transpose()?,
            recv_cq: recv_cq.map(|cq| core.cq_of(context, cq)).transpose()?,
            srq: srq.map(|srq| core.srq_of(context, srq)).transpose()?,
        };
        let record = core.table.qp(id.slot);
        clear(record);
        record.kind.store(kind as u32, Relaxed);
        record.device.store(device.into(), Relaxed);
        record.pd.store(pd.map_or(u32::MAX, |pd| pd.slot), Relaxed);
        let qpn = Qpn(core.fabric.create(device, resource)?.0);
        record.qpn.store(qpn.0, Release);
        let sends =
            SendQueue::new(capacity.max_send_wr, capacity.max_send_sge, capacity.max_inline);
        let receives = (recv_cq.is_some() && srq.is_none())
            .then(|| ReceiveQueue::new(capacity.max_recv_wr, capacity.max_recv_sge));
        let binding = Binding {
            id,
            qpn,
            kind,
            cookie,
            context,
            port: PortRef { device, port: 0 },
            counters: core.table.counters(device, 0),
            pkey: Pkey::DEFAULT,
            path_mask: 0,
            pd,
            recv_cq,
            srq,
            send_cq,
            xrcd,
            is_copy: cookie == crate::xrc::STAND_IN,
            record,
            connection: Connection::default(),
            raw: None,
            iwarp: core.device(device).link == Link::Iwarp,
            socket: None,
            rnr: None,
            blocked: false,
            migrated: false,
            receiving: false,
            waiting: None,
            listed: 0,
            published: (QpState::Reset, Psn::default()),
        };
        let machine = QueuePair::new(qpn, kind, sends, receives, tuning);
        let (watch, groups) = (Watch::default(), Vec::new());
        self.qps
            .insert(id, Qp { machine, stream: None, binding, init, watch, openings: 1, groups });
        core.count_uses(&init, 1);
        core.qpns.insert((device, qpn), id);
        self.start_idle(id)?;
        self.share_target(id);
        Ok((id, qpn, capacity))
    }

    /// Its completions and its events that have not been taken go with it.
    pub fn destroy_qp(&mut self, id: Id<Qp>) -> Result<()> {
        self.check_unsteered(id)?;
        let qp = self.qps.get_mut(id)?;
        unused("queue pair", qp.groups.len() as u32, "multicast attachments")?;
        qp.openings -= 1;
        if qp.openings == 0 { self.discard_qp(id) } else { Ok(()) }
    }

    /// A stand-in for an XRC target may be dismissed before or during this.
    pub(crate) fn discard_qp(&mut self, id: Id<Qp>) -> Result<()> {
        let Ok(qp) = self.qps.get(id) else { return Ok(()) };
        for (gid, lid) in qp.groups.clone() {
            self.detach_multicast(id, gid, lid)?;
        }
        // A target that other processes have opened lives on as it is.
        self.qps[id].binding.is_copy = true;
        self.modify_qp(id, &QpAttr::default(), AttrMask::STATE)?;
        let Ok(Qp { binding, init, .. }) = self.qps.remove(id) else { return Ok(()) };
        let core = &mut self.core;
        binding.record.qpn.store(0, Release);
        core.withdraw(binding.context, Subject::Qp(binding.cookie));
        core.count_uses(&init, -1);
        core.qpns.remove(&(binding.port.device, binding.qpn));
        core.fabric.destroy(binding.port.device, Kind::Qp, Number(binding.qpn.0));
        Ok(())
    }
}
