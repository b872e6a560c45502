//! Memory regions.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release};

use verbsim_ipc::resource::{Kind, Resource};
use verbsim_wire::{Lkey, Rkey};

use crate::engine::Core;
use crate::error::{at_most, require, unused};
use crate::keys::Role;
use crate::sharing::SharedPages;
use crate::{Access, Engine, Error, Id, Key, Memory, Pd, Result};

impl Core {
    /// Lets peers copy to and from a region directly.
    pub fn publish_key(&mut self, id: Id<Key>) {
        let shared = self.share(id);
        let key = &self.keys[id];
        let Some(memory) = key.memory.as_ref().filter(|_| key.access.intersects(Access::REMOTE))
        else {
            return;
        };
        let record = self.table.key(key.value);
        record.pd.store(key.pd.slot, Relaxed);
        record.access.store(key.access.bits(), Relaxed);
        record.iova.store(key.iova, Relaxed);
        record.length.store(memory.length(), Relaxed);
        record.address.store(memory.address(), Relaxed);
        record.shared_start.store(shared.start, Relaxed);
        record.shared_end.store(shared.end, Relaxed);
        record.key.store(key.value, Release);
    }

    /// Gives the addresses of a region that peers may map. An on-demand region has none, because it
    /// follows the program's mappings as they change.
    fn share(&mut self, id: Id<Key>) -> Range<u64> {
        let Key { value, access, ref memory, .. } = self.keys[id];
        let wanted = access.intersects(Access::REMOTE) && !access.contains(Access::ON_DEMAND);
        let Some(memory) = memory.clone().filter(|_| wanted && self.me.share_pages) else {
            return 0..0;
        };
        if self.keys.shared.is_none() {
            self.keys.shared = SharedPages::new(self.table);
        }
        self.keys.shared.as_mut().map_or(0..0, |pages| pages.share(value, &memory))
    }

    /// Checks a registration, and makes its pages present.
    pub fn admit(&self, device: u8, memory: &Memory, iova: u64, access: Access) -> Result<()> {
        let (limits, length) = (&self.device(device).limits, memory.length());
        require(
            access.contains(Access::LOCAL_WRITE)
                || !access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC),
            "IBV_ACCESS_REMOTE_WRITE and IBV_ACCESS_REMOTE_ATOMIC need IBV_ACCESS_LOCAL_WRITE too",
        )?;
        require(iova.checked_add(length).is_some(), "the region wraps around the address space")?;
        if access.contains(Access::ON_DEMAND) {
            return limits
                .on_demand_paging
                .then_some(())
                .ok_or(Error::Unsupported("on-demand paging"));
        }
        at_most("the region's length", length, limits.max_mr_size)?;
        self.check_memlock(memory, access)?;
        let writable = access.intersects(Access::LOCAL_WRITE | Access::MW_BIND);
        memory.populate(writable).map_err(|_| Error::Unmapped { address: memory.address(), length })
    }
}

impl Engine {
    /// Turns on `--share-pages` for this process's later regions.
    pub fn share_pages(&mut self) {
        self.core.me.share_pages = true;
    }

    /// Gives the region and its key. `iova` is the address by which requests name its first byte.
    pub fn register(
        &mut self,
        pd: Id<Pd>,
        memory: Memory,
        iova: u64,
        access: Access,
    ) -> Result<(Id<Key>, u32)> {
        let core = &mut self.core;
        let Pd { device, number, .. } = *core.pds.get(pd)?;
        let iova = if access.contains(Access::ZERO_BASED) { 0 } else { iova };
        core.admit(device, &memory, iova, access)?;
        let (id, value) = core.keys.vacancy()?;
        let (lkey, rkey, length) = (Lkey(value), Rkey(value), memory.length());
        let number =
            core.fabric.create(device, Resource::Mr { pd: number, lkey, rkey, iova, length })?;
        let (memory, role) = (Some(memory), Role::Region { windows: 0 });
        core.keys.insert(id, Key { value, pd, access, iova, memory, number, role });
        core.pds[pd].users += 1;
        core.publish_key(id);
        core.count_pinned(id);
        Ok((id, value))
    }

    /// When this returns, no peer is copying with the region's key, and none will.
    pub(crate) fn withdraw_key(&mut self, id: Id<Key>) -> Result<()> {
        let Key { value, role: Role::Region { windows }, .. } = *self.core.keys.get(id)? else {
            return Err(Error::Invalid("the key is a window's".into()));
        };
        unused("memory region", windows, "bound windows")?;
        let published = self.core.table.key(value).key.swap(0, Relaxed);
        if !self.await_copies(|key, _| key == value) {
            self.core.table.key(value).key.store(published, Release);
            return Err(Error::Busy(
                "a peer was stopped while it copied to or from the region".into(),
            ));
        }
        if let Some(pages) = &mut self.core.keys.shared {
            pages.unshare(value);
        }
        Ok(())
    }

    pub fn deregister(&mut self, id: Id<Key>) -> Result<()> {
        if self.core.strict.on {
            self.check_unused(id);
        }
        self.withdraw_key(id)?;
        self.core.forget_pinned(id);
        self.core.release_key(id, Kind::Mr)
    }
}

impl Core {
    pub fn release_key(&mut self, id: Id<Key>, kind: Kind) -> Result<()> {
        let key = self.keys.retire(id)?;
        let pd = &mut self.pds[key.pd];
        pd.users -= 1;
        self.fabric.destroy(pd.device, kind, key.number);
        Ok(())
    }
}
