//! Memory windows (section 10.6.7). They are never published, so the owner executes each access.

use verbsim_ipc::resource::{Kind, Resource};
use verbsim_shm::table::key_index;
use verbsim_transport::MemoryError;

use crate::error::require;
use crate::keys::{Accessor, Keys, Role};
use crate::{Access, Bind, Engine, Error, Id, Key, Pd, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WindowType {
    One = 1,
    Two = 2,
}

impl Keys {
    pub fn bind(&mut self, who: Accessor, bind: &Bind) -> std::result::Result<(), MemoryError> {
        let (key, access) = (bind.window.0, bind.access);
        let broken = |rule| Err(MemoryError::Window { key, rule });
        let Some(window @ &Key { role: Role::Window { kind, .. }, .. }) = self.named(key) else {
            return broken("is not a window");
        };
        if Some(window.pd) != who.pd {
            return Err(MemoryError::OtherDomain { key });
        }
        let value = window.value & !0xff | bind.rkey.0 & 0xff;
        match kind {
            WindowType::Two if window.memory.is_some() => {
                return broken("is a type 2 window that is still bound; invalidate it first");
            }
            WindowType::Two if bind.length == 0 => {
                return broken("is a type 2 window, which cannot be empty");
            }
            WindowType::One if access.contains(Access::ZERO_BASED) => {
                return broken("is a type 1 window, which cannot be zero-based");
            }
            _ => {}
        }
        let mut bound = None;
        if bind.length > 0 {
            let mut needed = Access::MW_BIND;
            needed.set(
                Access::LOCAL_WRITE,
                access.intersects(Access::REMOTE_WRITE | Access::REMOTE_ATOMIC),
            );
            self.open(who, bind.region, bind.address, bind.length, needed)?;
            bound = self.id_at(key_index(bind.region) as u32);
        }
        let memory = bound.and_then(|id| {
            let region = &self[id];
            region.memory.as_ref()?.part(bind.address - region.iova, bind.length)
        });
        self.unbind(key);
        self.count_window(bound, 1);
        if let Some(window) = self.at_mut(key_index(key) as u32) {
            let qp = (kind == WindowType::Two).then_some(who.qp);
            window.iova = if access.contains(Access::ZERO_BASED) { 0 } else { bind.address };
            (window.value, window.access, window.memory) = (value, access & Access::REMOTE, memory);
            window.role = Role::Window { kind, region: bound, qp };
        }
        Ok(())
    }

    /// `remotely` is for a SEND with invalidate, which must come through the window's queue pair.
    pub fn invalidate(
        &mut self,
        who: Accessor,
        key: u32,
        remotely: bool,
    ) -> std::result::Result<(), MemoryError> {
        let window =
            self.named(key).filter(|k| k.value == key).ok_or(MemoryError::UnknownKey { key })?;
        let Role::Window { kind: WindowType::Two, qp, .. } = window.role else {
            return Err(MemoryError::Window {
                key,
                rule: "is not a type 2 window, so it cannot be invalidated",
            });
        };
        if Some(window.pd) != who.pd {
            return Err(MemoryError::OtherDomain { key });
        }
        if remotely && qp.is_some_and(|qp| qp != who.qp) {
            return Err(MemoryError::OtherQueuePair { key });
        }
        self.unbind(key);
        Ok(())
    }

    fn unbind(&mut self, key: u32) {
        if let Some(Key { memory, role: Role::Window { region, qp, .. }, .. }) =
            self.at_mut(key_index(key) as u32)
        {
            (*memory, *qp) = (None, None);
            let region = region.take();
            self.count_window(region, -1);
        }
    }

    fn count_window(&mut self, region: Option<Id<Key>>, change: i32) {
        if let Some(region) = region
            && let Role::Region { windows } = &mut self[region].role
        {
            *windows = windows.saturating_add_signed(change);
        }
    }
}

impl Engine {
    /// Gives the window and its first key. Either type is bound by a send request.
    pub fn allocate_window(&mut self, pd: Id<Pd>, kind: WindowType) -> Result<(Id<Key>, u32)> {
        let core = &mut self.core;
        let Pd { device, number, .. } = *core.pds.get(pd)?;
        if core.device(device).limits.max_mw == 0 {
            return Err(Error::Unsupported("memory windows"));
        }
        let (id, value) = core.keys.vacancy()?;
        let number = core.fabric.create(device, Resource::Mw { pd: number })?;
        let (access, role) = (Access::empty(), Role::Window { kind, region: None, qp: None });
        core.keys.insert(id, Key { value, pd, access, iova: 0, memory: None, number, role });
        core.pds[pd].users += 1;
        Ok((id, value))
    }

    pub fn free_window(&mut self, id: Id<Key>) -> Result<()> {
        let window = self.core.keys.get(id)?;
        require(window.is_window(), "the key is a region's")?;
        let value = window.value;
        self.core.keys.unbind(value);
        self.core.release_key(id, Kind::Mw)
    }
}
