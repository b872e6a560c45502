//! Raw packet queue pairs: whole Ethernet frames, steered by flows.

mod flow;
mod receive;
mod rss;
mod send;
mod view;

use verbsim_ether::{MAX_TSO_HEADER, Rss};
use verbsim_transport::SendQueue;
use verbsim_wire::{QpType, Qpn};

pub use flow::{CounterKind, Counters, Flow, FlowActions};
pub(crate) use receive::Arrival;
pub use rss::{IndirectionTable, MAX_TABLE_SIZE, WqState};

use crate::arena::Arena;
use crate::error::{at_most, require, unused};
use crate::{Capacity, Context, Engine, Error, Id, Qp, QpInit, Result, Sge};

/// The part of a TSO header that fits in a send descriptor's fixed part. The rest displaces
/// scatter entries.
const FREE_HEADER: u32 = 18;

/// What a raw packet queue pair has beyond a [`QpInit`].
#[derive(Clone, Debug, Default)]
pub struct RawInit {
    pub max_tso_header: Option<u16>,
    pub strip_vlan: bool,
    /// Makes it a queue pair with no queues, whose frames go to the table's work queues.
    pub rss: Option<(Rss, Id<IndirectionTable>)>,
}

#[derive(Default)]
pub(crate) struct Raw {
    init: RawInit,
    sender: send::Sender,
}

/// The process's objects and knowledge of the network.
#[derive(Default)]
pub(crate) struct Ether {
    flows: Arena<Flow>,
    counters: Arena<Counters>,
    tables: Arena<IndirectionTable>,
    views: view::Views,
}

impl Engine {
    /// As [`Self::create_qp`].
    pub fn create_raw_qp(
        &mut self,
        mut init: QpInit,
        raw: RawInit,
    ) -> Result<(Id<Qp>, Qpn, Capacity)> {
        let pd = init.pd.ok_or_else(|| Error::Invalid("pd is missing".into()))?;
        let context = self.core.pds.get(pd)?.context;
        let limits = &self.device(context)?.limits;
        let is_raw = init.kind == QpType::RawPacket;
        require(is_raw, "TSO, RSS and VLAN stripping are for raw packet queue pairs alone")?;
        let header = u32::from(raw.max_tso_header.unwrap_or(0));
        if raw.max_tso_header.is_some() {
            if limits.max_tso == 0 {
                return Err(Error::Unsupported("TCP segmentation offload"));
            }
            at_most("max_tso_header", header, MAX_TSO_HEADER as u32)?;
            let displaced = header.saturating_sub(FREE_HEADER).div_ceil(size_of::<Sge>() as u32);
            let most = limits.max_sge.saturating_sub(displaced);
            at_most("max_send_sge beside this max_tso_header", init.capacity.max_send_sge, most)?;
        }
        if let Some((_, table)) = raw.rss {
            let is_near = self.core.ether.tables.get(table)?.context == context;
            require(is_near, "the indirection table belongs to another device context")?;
            let has_queues = init.capacity.max_send_wr != 0 || init.capacity.max_recv_wr != 0;
            require(
                !has_queues && init.srq.is_none(),
                "an RSS queue pair has no queues of its own",
            )?;
            (init.send_cq, init.recv_cq) = (None, None);
        } else {
            require(init.send_cq.and(init.recv_cq).is_some(), "send_cq or recv_cq is missing")?;
        }
        let (id, qpn, size) = self.create_qp(init)?;
        let qp = &mut self.qps[id];
        qp.machine.sends =
            SendQueue::new(size.max_send_wr, size.max_send_sge, size.max_inline + header);
        qp.binding.raw = Some(Box::new(Raw { init: raw, ..Raw::default() }));
        Ok((id, qpn, size))
    }

    /// Refuses to destroy a queue pair or work queue to which frames are still led.
    pub(crate) fn check_unsteered(&self, id: Id<Qp>) -> Result<()> {
        if self.qps.get(id)?.binding.kind != QpType::RawPacket {
            return Ok(());
        }
        let Ether { flows, tables, .. } = &self.core.ether;
        unused("queue pair", flows.select(|flow| flow.qp == id).len() as u32, "flows")?;
        let tables = tables.select(|table| table.queues.contains(&id));
        unused("work queue", tables.len() as u32, "indirection tables")
    }

    /// Destroys the flows, counters and tables of a context that is being closed.
    pub(crate) fn close_raw(&mut self, context: Id<Context>) -> Result<()> {
        for flow in
            self.core.ether.flows.select(|flow| self.qps[flow.qp].binding.context == context)
        {
            self.destroy_flow(flow)?;
        }
        let Ether { counters, tables, .. } = &mut self.core.ether;
        for id in counters.select(|counters| counters.context == context) {
            counters.remove(id)?;
        }
        for id in tables.select(|table| table.context == context) {
            tables.remove(id)?;
        }
        Ok(())
    }

    fn require_raw(&self, context: Id<Context>) -> Result<()> {
        let is_able = self.device(context)?.limits.raw_packet;
        if is_able { Ok(()) } else { Err(Error::Unsupported("raw packet queue pairs")) }
    }
}
