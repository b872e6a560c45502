//! Device management: how an I/O unit describes its controllers and services (section 16.3).

use super::{get_bits, set_bits};
use crate::{Guid, layout};

pub const VERSION: u8 = 1;
/// How many service entries one MAD holds.
pub const ENTRIES_PER_MAD: usize = 4;

pub mod attribute {
    pub const IO_UNIT_INFO: u16 = 0x0010;
    /// The modifier is the slot, from 1.
    pub const CONTROLLER_PROFILE: u16 = 0x0011;
    /// The modifier is an [`EntryRange`](super::EntryRange).
    pub const SERVICE_ENTRIES: u16 = 0x0012;
}

pub mod status {
    use crate::mad::Status;

    pub const NO_CONTROLLER: Status = Status(0x100);
}

/// What a slot of an I/O unit holds.
pub mod slot {
    pub const EMPTY: u8 = 0;
    pub const PRESENT: u8 = 1;
    pub const ABSENT: u8 = 0xf;
}

layout! {
    pub struct IoUnitInfo[132] {
        change_id: u16 = 0, 16;
        slots: u8 = 16, 8;
        nibbles: [u8; 128] = 32, 1024;
    }

    pub struct ControllerProfile[128] {
        guid: Guid = 0, 64;
        vendor_id: u32 = 64, 24;
        device_id: u32 = 96, 32;
        device_version: u16 = 128, 16;
        subsystem_vendor_id: u32 = 160, 24;
        subsystem_id: u32 = 192, 32;
        io_class: u16 = 224, 16;
        io_subclass: u16 = 240, 16;
        protocol: u16 = 256, 16;
        protocol_version: u16 = 272, 16;
        send_depth: u16 = 320, 16;
        read_depth: u8 = 344, 8;
        send_size: u32 = 352, 32;
        rdma_size: u32 = 384, 32;
        operations: u8 = 416, 8;
        services: u8 = 432, 8;
        name: [u8; 64] = 512, 512;
    }

    pub struct ServiceEntry[48] {
        name: [u8; 40] = 0, 320;
        id: u64 = 320, 64;
    }

    /// The entries from `first` to `last` of the controller in `slot`.
    pub struct EntryRange[4] {
        slot: u16 = 0, 16;
        last: u8 = 16, 8;
        first: u8 = 24, 8;
    }
}

impl IoUnitInfo {
    /// Slots count from 1.
    pub fn slot(&self, number: u8) -> u8 {
        get_bits(&self.nibbles, 4 * usize::from(number.wrapping_sub(1)), 4) as u8
    }

    pub fn set_slot(&mut self, number: u8, state: u8) {
        set_bits(&mut self.nibbles, 4 * usize::from(number.wrapping_sub(1)), 4, state.into());
    }
}
