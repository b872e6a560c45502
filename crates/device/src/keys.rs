//! The table of memory keys, and every check of an access against it.

use std::ops::{Deref, DerefMut};

use verbsim_ipc::resource::Number;
use verbsim_ipc::route::ProcessId;
use verbsim_shm::table::{MAX_KEYS, key_index};
use verbsim_shm::{Readable, Writable};
use verbsim_transport::MemoryError;

use crate::arena::{Arena, Object};
use crate::error::at_most;
use crate::sharing::SharedPages;
use crate::{Access, Id, Memory, Pd, Qp, Result, Sge, WindowType};

/// A memory region or a memory window.
pub struct Key {
    /// A region's local and remote key are the same.
    pub(crate) value: u32,
    pub(crate) pd: Id<Pd>,
    pub(crate) access: Access,
    pub(crate) iova: u64,
    /// `None` for a window that is not bound.
    pub(crate) memory: Option<Memory>,
    pub(crate) number: Number,
    pub(crate) role: Role,
}

impl Object for Key {
    const NAME: &'static str = "memory region or window";
}

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Region {
        windows: u32,
    },
    /// Only the queue pair that bound a type 2 window may use it.
    Window {
        kind: WindowType,
        region: Option<Id<Key>>,
        qp: Option<Id<Qp>>,
    },
}

impl Key {
    pub(crate) fn is_window(&self) -> bool {
        matches!(self.role, Role::Window { .. })
    }
}

/// Who asks for an access.
#[derive(Clone, Copy)]
pub(crate) struct Accessor {
    pub pd: Option<Id<Pd>>,
    pub qp: Id<Qp>,
}

pub(crate) struct Keys {
    arena: Arena<Key>,
    /// The low byte of each slot's last key.
    tags: Vec<u8>,
    /// Keeps one process's keys from being valid in the next, as they would not be on hardware.
    salt: u32,
    pub shared: Option<SharedPages>,
}

impl Deref for Keys {
    type Target = Arena<Key>;

    fn deref(&self) -> &Arena<Key> {
        &self.arena
    }
}

impl DerefMut for Keys {
    fn deref_mut(&mut self) -> &mut Arena<Key> {
        &mut self.arena
    }
}

impl Keys {
    pub fn new(process: ProcessId) -> Self {
        Self {
            arena: Arena::default(),
            tags: Vec::new(),
            salt: (process.0 % 31 + 1) << 26,
            shared: None,
        }
    }

    /// The name and the value of the next key.
    pub fn vacancy(&mut self) -> Result<(Id<Key>, u32)> {
        let id = self.arena.vacancy();
        at_most("the count of regions and windows in this process", id.slot + 1, MAX_KEYS as u32)?;
        let slot = id.slot as usize;
        self.tags.resize(self.tags.len().max(slot + 1), 0);
        self.tags[slot] = self.tags[slot].wrapping_add(1);
        Ok((id, self.salt | id.slot << 8 | u32::from(self.tags[slot])))
    }

    pub fn retire(&mut self, id: Id<Key>) -> Result<Key> {
        let key = self.arena.remove(id)?;
        self.tags[id.slot as usize] = key.value as u8;
        Ok(key)
    }

    /// The region or window that `key` names, whatever its low byte.
    #[inline]
    pub fn named(&self, key: u32) -> Option<&Key> {
        self.arena.at(key_index(key) as u32)
    }

    /// The memory at `address`, if `key` lets `who` have it.
    #[inline(always)]
    pub fn open(
        &self,
        who: Accessor,
        key: u32,
        address: u64,
        length: u64,
        needed: Access,
    ) -> std::result::Result<Writable<'_>, MemoryError> {
        let Some(entry @ Key { memory: Some(memory), .. }) =
            self.named(key).filter(|k| k.value == key)
        else {
            return Err(MemoryError::UnknownKey { key });
        };
        if Some(entry.pd) != who.pd {
            return Err(MemoryError::OtherDomain { key });
        }
        if let Role::Window { qp, .. } = entry.role {
            if !needed.intersects(Access::REMOTE) {
                return Err(MemoryError::Window {
                    key,
                    rule: "is a window, which has no local key",
                });
            }
            if qp.is_some_and(|qp| qp != who.qp) {
                return Err(MemoryError::OtherQueuePair { key });
            }
        }
        if !entry.access.contains(needed) {
            return Err(MemoryError::Forbidden { key, needed });
        }
        memory.view(address.wrapping_sub(entry.iova), length).ok_or_else(|| {
            let (start, end) = (entry.iova, entry.iova.saturating_add(memory.length()));
            MemoryError::OutOfBounds { key, start, end, address, length }
        })
    }

    /// Calls `each` with the pieces that make up `length` bytes of a list, from `offset` on.
    #[inline(always)]
    pub fn walk<'a>(
        &'a self,
        who: Accessor,
        list: &[Sge],
        (mut offset, mut length): (u32, usize),
        needed: Access,
        mut each: impl FnMut(Writable<'a>) -> std::result::Result<(), MemoryError>,
    ) -> std::result::Result<(), MemoryError> {
        for entry in list {
            if length == 0 {
                break;
            }
            if offset >= entry.length {
                offset -= entry.length;
                continue;
            }
            let size = length.min((entry.length - offset) as usize);
            let address = entry.address.wrapping_add(offset.into());
            each(self.open(who, entry.lkey, address, size as u64, needed)?)?;
            (offset, length) = (0, length - size);
        }
        Ok(())
    }

    /// Copies all of `from` into a list, which has room for it.
    #[inline(always)]
    pub fn scatter(
        &self,
        who: Accessor,
        list: &[Sge],
        offset: u32,
        mut from: Readable,
    ) -> std::result::Result<(), MemoryError> {
        self.walk(
            who,
            list,
            (offset, from.len()),
            Access::LOCAL_WRITE,
            #[inline(always)]
            |mut piece| {
                let whole = piece.readable();
                piece.put(from.take(whole.len())).map_err(|_| unmapped(whole))
            },
        )
    }
}

pub(crate) fn unmapped(range: Readable) -> MemoryError {
    MemoryError::Unmapped { address: range.address() }
}
