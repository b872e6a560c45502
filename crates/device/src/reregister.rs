//! Changing a region in place. It keeps its key.

use verbsim_ipc::message::Request;
use verbsim_ipc::resource::Resource;
use verbsim_wire::{Lkey, Rkey};

use crate::error::require;
use crate::{Access, Engine, Id, Key, Memory, Pd, Result};

/// What is `None` stays as it is.
#[derive(Clone, Debug, Default)]
pub struct Reregistration {
    pub memory: Option<Memory>,
    pub pd: Option<Id<Pd>>,
    pub access: Option<Access>,
}

impl Engine {
    /// Changes nothing if it fails.
    pub fn reregister(&mut self, id: Id<Key>, change: Reregistration) -> Result<()> {
        self.withdraw_key(id)?;
        self.core.forget_pinned(id);
        let result = self.apply(id, change);
        self.core.count_pinned(id);
        self.core.publish_key(id);
        result
    }

    fn apply(&mut self, id: Id<Key>, change: Reregistration) -> Result<()> {
        let core = &mut self.core;
        let old = &core.keys[id];
        let (pd, access) = (change.pd.unwrap_or(old.pd), change.access.unwrap_or(old.access));
        let Pd { context, device, number: pd_number, .. } = *core.pds.get(pd)?;
        let same = context == core.pds[old.pd].context;
        require(same, "the protection domain belongs to another device context")?;
        let iova = match &change.memory {
            _ if access.contains(Access::ZERO_BASED) => 0,
            Some(memory) => memory.address(),
            None => old.iova,
        };
        let memory = change.memory.or_else(|| old.memory.clone()).expect("a region has memory");
        core.admit(device, &memory, iova, access)?;
        let (lkey, rkey, length) = (Lkey(old.value), Rkey(old.value), memory.length());
        let resource = Resource::Mr { pd: pd_number, lkey, rkey, iova, length };
        core.fabric.call(&Request::Update { device, number: old.number, resource })?;
        let key = &mut core.keys[id];
        core.pds[key.pd].users -= 1;
        core.pds[pd].users += 1;
        (key.pd, key.access, key.iova, key.memory) = (pd, access, iova, Some(memory));
        Ok(())
    }
}
