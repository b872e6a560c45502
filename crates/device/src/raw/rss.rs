//! Work queues and indirection tables.
//!
//! A work queue is a raw packet queue pair that never sends, and is named, posted to and destroyed
//! as one.

use verbsim_wire::{QpState, QpType, Qpn};

use super::RawInit;
use crate::arena::Object;
use crate::error::{at_most, require, unused};
use crate::{AttrMask, Capacity, Context, Cq, Engine, Id, Pd, Qp, QpAttr, QpInit, Result};

pub const MAX_TABLE_SIZE: u32 = 1 << 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WqState {
    Reset,
    Ready,
    Error,
}

pub struct IndirectionTable {
    pub(super) context: Id<Context>,
    /// Their count is a power of two.
    pub(super) queues: Vec<Id<Qp>>,
}

impl Object for IndirectionTable {
    const NAME: &'static str = "indirection table";
}

impl Engine {
    /// Only the receive half of `capacity` counts. Also gives its number and real capacity.
    pub fn create_wq(
        &mut self,
        pd: Id<Pd>,
        cq: Id<Cq>,
        capacity: Capacity,
        cookie: u64,
    ) -> Result<(Id<Qp>, Qpn, Capacity)> {
        let init = QpInit { cookie, ..QpInit::new(QpType::RawPacket, pd, cq, capacity) };
        self.create_raw_qp(init, RawInit::default())
    }

    pub fn wq_state(&self, id: Id<Qp>) -> Result<WqState> {
        Ok(match self.qps.get(id)?.machine.state() {
            QpState::Reset => WqState::Reset,
            QpState::Error => WqState::Error,
            _ => WqState::Ready,
        })
    }

    pub fn move_wq(&mut self, id: Id<Qp>, to: WqState) -> Result<()> {
        let path: &[_] = match (self.wq_state(id)?, to) {
            (WqState::Ready, WqState::Ready) => &[],
            (from, WqState::Ready) => {
                require(from == WqState::Reset, "a work queue in error must be reset first")?;
                &[QpState::Init, QpState::Rtr]
            }
            (_, WqState::Reset) => &[QpState::Reset],
            (_, WqState::Error) => &[QpState::Error],
        };
        path.iter().try_for_each(|&state| {
            let mut attr = QpAttr { state, ..QpAttr::default() };
            attr.path.port = 1;
            let port = if state == QpState::Init { AttrMask::PORT } else { AttrMask::empty() };
            self.modify_qp(id, &attr, AttrMask::STATE | port)
        })
    }

    pub fn set_vlan_stripping(&mut self, id: Id<Qp>, strip: bool) -> Result<()> {
        self.qps.get_mut(id)?.binding.raw.get_or_insert_default().init.strip_vlan = strip;
        Ok(())
    }

    pub fn create_table(
        &mut self,
        context: Id<Context>,
        queues: Vec<Id<Qp>>,
    ) -> Result<Id<IndirectionTable>> {
        self.require_raw(context)?;
        at_most("the size of the indirection table", queues.len() as u64, MAX_TABLE_SIZE)?;
        require(queues.len().is_power_of_two(), "an indirection table's size is a power of two")?;
        for &queue in &queues {
            let is_near = self.qps.get(queue)?.binding.context == context;
            require(is_near, "a work queue belongs to another device context")?;
        }
        Ok(self.core.ether.tables.add(IndirectionTable { context, queues }))
    }

    pub fn destroy_table(&mut self, id: Id<IndirectionTable>) -> Result<()> {
        let table = |qp: &Qp| Some(qp.binding.raw.as_ref()?.init.rss.as_ref()?.1);
        let users = self.qps.select(|qp| table(qp) == Some(id));
        unused(IndirectionTable::NAME, users.len() as u32, "queue pairs")?;
        self.core.ether.tables.remove(id).map(drop)
    }
}
