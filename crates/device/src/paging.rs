//! Advice about regions with on-demand paging. Every copy faults its pages in by itself, so advice
//! only moves that cost earlier.

use crate::error::require;
use crate::{Access, Engine, Error, Id, Pd, Result, Sge};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advice {
    Prefetch,
    PrefetchForWriting,
    /// Only the pages that are present, which need nothing.
    PrefetchPresent,
}

impl Engine {
    /// Only a caller that `waits` hears of pages that cannot be made present.
    pub fn advise(&self, pd: Id<Pd>, advice: Advice, list: &[Sge], waits: bool) -> Result<()> {
        let core = &self.core;
        if !core.device(core.pds.get(pd)?.device).limits.on_demand_paging {
            return Err(Error::Unsupported("on-demand paging"));
        }
        let writing = advice == Advice::PrefetchForWriting;
        for &Sge { address, length, lkey } in list {
            let key = core.keys.named(lkey).filter(|key| key.value == lkey && key.pd == pd);
            let Some(key) = key.filter(|key| key.access.contains(Access::ON_DEMAND)) else {
                return Err(Error::Invalid(format!(
                    "key {lkey:#x} is no on-demand region of this protection domain"
                )));
            };
            let allowed = !writing || key.access.contains(Access::LOCAL_WRITE);
            require(allowed, "prefetching for writing needs IBV_ACCESS_LOCAL_WRITE")?;
            let (offset, length) = (address.wrapping_sub(key.iova), length.into());
            let unmapped = || Error::Unmapped { address, length };
            let part = key.memory.as_ref().and_then(|memory| memory.part(offset, length));
            let part = part.ok_or_else(unmapped)?;
            if advice != Advice::PrefetchPresent && part.populate(writing).is_err() && waits {
                return Err(unmapped());
            }
        }
        Ok(())
    }
}
