//! Memory on the adapter, which the program reaches only by copies and through regions.

use verbsim_ipc::resource::{Kind, Number, Resource};

use crate::arena::Object;
use crate::error::{at_most, require, unused};
use crate::{Access, Context, Engine, Error, Id, Key, Memory, Pd, Result};

/// Adapters copy to and from their memory in words of this size.
const WORD: u64 = 4;

pub struct DeviceMemory {
    pub(crate) context: Id<Context>,
    number: Number,
    memory: Memory,
}

impl Object for DeviceMemory {
    const NAME: &'static str = "device memory";
}

impl DeviceMemory {
    fn part(&self, offset: u64, length: u64) -> Result<Memory> {
        self.memory.part(offset, length).ok_or_else(|| {
            let size = self.memory.length();
            Error::Invalid(format!(
                "{size} bytes of device memory do not hold {length} at {offset}"
            ))
        })
    }

    fn backs(&self, key: &Key) -> bool {
        let within = |memory: &Memory| {
            self.memory.holds(memory.address().wrapping_sub(self.memory.address()), 1)
        };
        key.memory.as_ref().is_some_and(within)
    }
}

impl Engine {
    pub fn allocate_device_memory(
        &mut self,
        context: Id<Context>,
        length: u64,
    ) -> Result<(Id<DeviceMemory>, Number)> {
        let core = &mut self.core;
        let device = core.contexts.get(context)?.device;
        match core.device(device).limits.device_memory {
            0 => return Err(Error::Unsupported("device memory")),
            limit => at_most("the length of the device memory", length, limit)?,
        }
        require(length > 0, "device memory cannot be empty")?;
        let memory = Memory::allocate(length as usize)
            .map_err(Error::system("cannot allocate the device memory"))?;
        let number = core.fabric.create(device, Resource::DeviceMemory { length })?;
        Ok((core.device_memory.add(DeviceMemory { context, number, memory }), number))
    }

    pub fn free_device_memory(&mut self, id: Id<DeviceMemory>) -> Result<()> {
        let core = &mut self.core;
        let owned = core.device_memory.get(id)?;
        unused(
            DeviceMemory::NAME,
            core.keys.select(|key| owned.backs(key)).len() as u32,
            "regions",
        )?;
        let DeviceMemory { context, number, .. } = core.device_memory.remove(id)?;
        core.fabric.destroy(core.contexts[context].device, Kind::DeviceMemory, number);
        Ok(())
    }

    /// Gives the region and its key.
    pub fn register_device_memory(
        &mut self,
        pd: Id<Pd>,
        id: Id<DeviceMemory>,
        (offset, length): (u64, u64),
        access: Access,
    ) -> Result<(Id<Key>, u32)> {
        require(access.contains(Access::ZERO_BASED), "device memory needs IBV_ACCESS_ZERO_BASED")?;
        let paging = Access::ON_DEMAND | Access::HUGETLB;
        require(!access.intersects(paging), "device memory has no pages")?;
        let owned = self.core.device_memory.get(id)?;
        let same = owned.context == self.core.pds.get(pd)?.context;
        require(same, "the device memory belongs to another device context")?;
        self.register(pd, owned.part(offset, length)?, 0, access)
    }

    fn words(&self, id: Id<DeviceMemory>, offset: u64, length: usize) -> Result<Memory> {
        let aligned = (offset | length as u64).is_multiple_of(WORD);
        require(aligned, "the offset and the length of a copy must be multiples of 4")?;
        self.core.device_memory.get(id)?.part(offset, length as u64)
    }

    pub fn write_device_memory(
        &self,
        id: Id<DeviceMemory>,
        offset: u64,
        from: &[u8],
    ) -> Result<()> {
        self.words(id, offset, from.len())?.write(0, from).map_err(|_| unmapped(from))
    }

    pub fn read_device_memory(
        &self,
        id: Id<DeviceMemory>,
        offset: u64,
        to: &mut [u8],
    ) -> Result<()> {
        self.words(id, offset, to.len())?.read(0, to).map_err(|_| unmapped(to))
    }
}

fn unmapped(bytes: &[u8]) -> Error {
    Error::Unmapped { address: bytes.as_ptr() as u64, length: bytes.len() as u64 }
}
