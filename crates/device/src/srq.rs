//! Shared receive queues.

use verbsim_ipc::resource::{Kind, Number, Resource};
use verbsim_transport::{Receive, ReceiveQueue};

use crate::arena::Object;
use crate::engine::Core;
use crate::error::{at_most, require, unused};
use crate::qp::push_receive;
use crate::{Context, Cq, Engine, Error, EventKind, Id, Pd, Result, Sge, Subject, Xrcd};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SrqAttr {
    pub max_wr: u32,
    pub max_sge: u32,
    /// An event comes when fewer receives than this are left. It is then 0 again.
    pub limit: u32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct SrqInit {
    pub max_wr: u32,
    pub max_sge: u32,
    pub cookie: u64,
    pub xrc: Option<(Id<Xrcd>, Id<Cq>)>,
}

pub struct Srq {
    pub(crate) context: Id<Context>,
    pub(crate) pd: Id<Pd>,
    pub(crate) number: Number,
    pub(crate) users: u32,
    pub(crate) xrc: Option<(Id<Xrcd>, Id<Cq>)>,
    pub(crate) queue: ReceiveQueue,
    limit: u32,
    cookie: u64,
}

impl Object for Srq {
    const NAME: &'static str = "shared receive queue";
}

impl Srq {
    /// Whether taking a receive would raise the limit's event.
    #[inline(always)]
    pub(crate) fn is_near_limit(&self) -> bool {
        self.queue.posted() <= self.limit
    }
}

impl Core {
    #[inline]
    pub fn take_shared(&mut self, id: Id<Srq>, receive: &mut Receive) -> bool {
        let Ok(srq) = self.srqs.get_mut(id) else { return false };
        let taken = srq.queue.take(receive);
        if taken && srq.queue.posted() < srq.limit {
            srq.limit = 0;
            let (context, subject) = (srq.context, Subject::Srq(srq.cookie));
            self.raise(context, EventKind::SrqLimitReached, subject);
        }
        taken
    }

    fn check_srq_depth(&self, device: u8, max_wr: u32) -> Result<()> {
        require(max_wr > 0, "a shared receive queue needs a max_wr of at least 1")?;
        at_most("max_wr", max_wr, self.device(device).limits.max_srq_wr)
    }
}

impl Engine {
    /// Also gives its number, by which XRC requests name it.
    pub fn create_srq(&mut self, pd: Id<Pd>, init: SrqInit) -> Result<(Id<Srq>, Number)> {
        let core = &mut self.core;
        let Pd { context, device, number, .. } = *core.pds.get(pd)?;
        let limits = &core.device(device).limits;
        if limits.max_srq == 0 {
            return Err(Error::Unsupported("shared receive queues"));
        }
        core.check_srq_depth(device, init.max_wr)?;
        at_most("max_sge", init.max_sge, limits.max_srq_sge)?;
        let SrqInit { xrc, cookie, .. } = init;
        let cq =
            xrc.map(|(xrcd, cq)| core.xrcds.get(xrcd).and(core.cq_of(context, cq))).transpose()?;
        let number = core.fabric.create(device, Resource::Srq { pd: number, cq })?;
        let queue = ReceiveQueue::new(init.max_wr, init.max_sge.max(1));
        let id = core.srqs.add(Srq { context, pd, number, users: 0, xrc, queue, limit: 0, cookie });
        core.pds[pd].users += 1;
        if let Some((xrcd, cq)) = xrc {
            core.xrcds[xrcd].srqs.insert(number.0, id);
            core.cqs[cq].users += 1;
            core.tell_xrc(xrcd, |domain| verbsim_ipc::xrc::Request::AddSrq(domain, number));
        }
        Ok((id, number))
    }

    pub fn query_srq(&self, id: Id<Srq>) -> Result<SrqAttr> {
        let Srq { queue, limit, .. } = self.core.srqs.get(id)?;
        Ok(SrqAttr { max_wr: queue.depth(), max_sge: queue.max_sge(), limit: *limit })
    }

    pub fn modify_srq(
        &mut self,
        id: Id<Srq>,
        max_wr: Option<u32>,
        limit: Option<u32>,
    ) -> Result<()> {
        let srq = self.core.srqs.get(id)?;
        let depth = max_wr.unwrap_or(srq.queue.depth());
        self.core.check_srq_depth(self.core.pds[srq.pd].device, depth)?;
        at_most("the count of posted receives", srq.queue.posted(), depth)?;
        at_most("srq_limit", limit.unwrap_or(srq.limit), depth)?;
        let srq = &mut self.core.srqs[id];
        srq.limit = limit.unwrap_or(srq.limit);
        if depth != srq.queue.depth() {
            srq.queue.resize(depth);
        }
        Ok(())
    }

    pub fn destroy_srq(&mut self, id: Id<Srq>) -> Result<()> {
        let core = &mut self.core;
        unused(Srq::NAME, core.srqs.get(id)?.users, "queue pairs")?;
        let srq = core.srqs.remove(id)?;
        core.withdraw(srq.context, Subject::Srq(srq.cookie));
        core.pds[srq.pd].users -= 1;
        if let Some((xrcd, cq)) = srq.xrc {
            core.xrcds[xrcd].srqs.remove(&srq.number.0);
            core.cqs[cq].users -= 1;
        }
        core.fabric.destroy(core.pds[srq.pd].device, Kind::Srq, srq.number);
        Ok(())
    }

    #[inline(always)]
    pub fn post_srq_receive(&mut self, id: Id<Srq>, request: u64, list: &[Sge]) -> Result<()> {
        if self.core.is_watched() {
            self.watch_receive(None, request, list)?;
        }
        push_receive(&mut self.core.srqs.get_mut(id)?.queue, request, list)?;
        self.receive_posted();
        Ok(())
    }
}
