//! Subnet management packets and their attributes (chapter 14).

use super::{Mad, get_bits, set_bits};
use crate::{Guid, Lid, layout};

/// The length of an SMP's attribute.
pub const DATA_SIZE: usize = 64;
/// The most hops in a directed route.
pub const MAX_HOPS: u8 = 63;

pub mod attribute {
    pub const NODE_DESCRIPTION: u16 = 0x0010;
    pub const NODE_INFO: u16 = 0x0011;
    pub const SWITCH_INFO: u16 = 0x0012;
    pub const GUID_INFO: u16 = 0x0014;
    pub const PORT_INFO: u16 = 0x0015;
    pub const PKEY_TABLE: u16 = 0x0016;
    pub const SL_TO_VL: u16 = 0x0017;
    pub const VL_ARBITRATION: u16 = 0x0018;
    pub const LINEAR_FORWARDING: u16 = 0x0019;
    pub const MULTICAST_FORWARDING: u16 = 0x001b;
    pub const SM_INFO: u16 = 0x0020;
    pub const LED_INFO: u16 = 0x0031;
    pub const PORT_INFO_EXTENDED: u16 = 0x0033;
    /// Mellanox's own, and the only place where FDR10 differs from QDR.
    pub const VENDOR_PORT_INFO: u16 = 0xff90;
}

/// Bits of [`PortInfo::capabilities`].
pub mod capability {
    pub const IS_SM: u32 = 1 << 1;
    pub const TRAPS: u32 = 1 << 3;
    pub const SL_MAPPING: u32 = 1 << 6;
    pub const LED_INFO: u32 = 1 << 9;
    pub const SYSTEM_IMAGE_GUID: u32 = 1 << 11;
    pub const EXTENDED_SPEEDS: u32 = 1 << 14;
    pub const MASK2: u32 = 1 << 15;
    pub const CONNECTION_MANAGEMENT: u32 = 1 << 16;
    pub const DEVICE_MANAGEMENT: u32 = 1 << 19;
    pub const CAPABILITY_NOTICE: u32 = 1 << 22;
    pub const CLIENT_REREGISTER: u32 = 1 << 25;
    /// Linux's meaning of the bit on an Ethernet port.
    pub const IP_BASED_GIDS: u32 = 1 << 26;
    pub const MULTICAST_TOP: u32 = 1 << 30;
}

/// Bits of [`PortInfo::capabilities2`].
pub mod capability2 {
    pub const PORT_INFO_EXTENDED: u16 = 1 << 1;
    pub const WIDTH_2X: u16 = 1 << 4;
    pub const HDR: u16 = 1 << 5;
    pub const NDR: u16 = 1 << 10;
    pub const EXTENDED_SPEEDS2: u16 = 1 << 11;
    pub const XDR: u16 = 1 << 12;
}

pub mod trap {
    pub const GID_IN_SERVICE: u16 = 64;
    pub const GID_OUT_OF_SERVICE: u16 = 65;
    pub const GROUP_CREATED: u16 = 66;
    pub const GROUP_DELETED: u16 = 67;
    pub const LINK_STATE: u16 = 128;
    pub const CAPABILITIES: u16 = 144;
    pub const BAD_MKEY: u16 = 256;
}

layout! {
    /// The fields of a directed-route SMP. Offsets count from the start of the MAD.
    pub struct DirectedRoute[256] {
        returning: bool = 32, 1;
        hop_pointer: u8 = 48, 8;
        hop_count: u8 = 56, 8;
        source: Lid = 256, 16;
        destination: Lid = 272, 16;
        initial_path: [u8; 64] = 1024, 512;
        return_path: [u8; 64] = 1536, 512;
    }

    pub struct NodeInfo[40] {
        base_version: u8 = 0, 8;
        class_version: u8 = 8, 8;
        /// 1 adapter, 2 switch, 3 router.
        kind: u8 = 16, 8;
        ports: u8 = 24, 8;
        system_image_guid: Guid = 32, 64;
        node_guid: Guid = 96, 64;
        port_guid: Guid = 160, 64;
        partition_capacity: u16 = 224, 16;
        device_id: u16 = 240, 16;
        revision: u32 = 256, 32;
        local_port: u8 = 288, 8;
        vendor_id: u32 = 296, 24;
    }

    pub struct SwitchInfo[20] {
        linear_capacity: u16 = 0, 16;
        random_capacity: u16 = 16, 16;
        multicast_capacity: u16 = 32, 16;
        linear_top: Lid = 48, 16;
        default_port: u8 = 64, 8;
        default_multicast_primary: u8 = 72, 8;
        default_multicast_other: u8 = 80, 8;
        life_time: u8 = 88, 5;
        port_state_change: bool = 93, 1;
        optimized_sl_to_vl: u8 = 94, 2;
        lids_per_port: u16 = 96, 16;
        partition_capacity: u16 = 112, 16;
        enforces_inbound: bool = 128, 1;
        enforces_outbound: bool = 129, 1;
        enhanced_port0: bool = 132, 1;
        multicast_top: Lid = 144, 16;
    }

    pub struct PortInfo[64] {
        mkey: u64 = 0, 64;
        gid_prefix: u64 = 64, 64;
        lid: Lid = 128, 16;
        sm_lid: Lid = 144, 16;
        capabilities: u32 = 160, 32;
        diagnostic_code: u16 = 192, 16;
        mkey_lease: u16 = 208, 16;
        local_port: u8 = 224, 8;
        width_enabled: u8 = 232, 8;
        width_supported: u8 = 240, 8;
        width_active: u8 = 248, 8;
        speed_supported: u8 = 256, 4;
        state: u8 = 260, 4;
        physical_state: u8 = 264, 4;
        link_down_default: u8 = 268, 4;
        mkey_protection: u8 = 272, 2;
        lmc: u8 = 277, 3;
        speed_active: u8 = 280, 4;
        speed_enabled: u8 = 284, 4;
        neighbor_mtu: u8 = 288, 4;
        sm_sl: u8 = 292, 4;
        vl_capacity: u8 = 296, 4;
        init_type: u8 = 300, 4;
        vl_high_limit: u8 = 304, 8;
        arbitration_high_capacity: u8 = 312, 8;
        arbitration_low_capacity: u8 = 320, 8;
        init_type_reply: u8 = 328, 4;
        mtu_capacity: u8 = 332, 4;
        vl_stall_count: u8 = 336, 3;
        head_of_queue_life: u8 = 339, 5;
        operational_vls: u8 = 344, 4;
        enforce_inbound: bool = 348, 1;
        enforce_outbound: bool = 349, 1;
        mkey_violations: u16 = 352, 16;
        pkey_violations: u16 = 368, 16;
        qkey_violations: u16 = 384, 16;
        guid_capacity: u8 = 400, 8;
        client_reregister: bool = 408, 1;
        subnet_timeout: u8 = 411, 5;
        response_time: u8 = 419, 5;
        physical_error_threshold: u8 = 424, 4;
        overrun_threshold: u8 = 428, 4;
        max_credit_hint: u16 = 432, 16;
        speed2_active: u8 = 449, 2;
        speed2_supported: u8 = 451, 2;
        speed2_enabled: u8 = 453, 3;
        round_trip_latency: u32 = 456, 24;
        capabilities2: u16 = 480, 16;
        extended_speed_active: u8 = 496, 4;
        extended_speed_supported: u8 = 500, 4;
        extended_speed_enabled: u8 = 507, 5;
    }

    pub struct SmInfo[21] {
        guid: Guid = 0, 64;
        key: u64 = 64, 64;
        activity: u32 = 128, 32;
        priority: u8 = 160, 4;
        /// 0 not active, 1 discovering, 2 standby, 3 master.
        state: u8 = 164, 4;
    }

    /// Bit 0 of each speed is FDR10.
    pub struct VendorPortInfo[16] {
        speed_supported: u8 = 56, 8;
        speed_enabled: u8 = 88, 8;
        speed_active: u8 = 120, 8;
    }
}

impl Mad {
    /// The M_Key of an SMP, or the key of another class that has one after the common header.
    pub fn key(&self) -> u64 {
        get_bits(self.bytes(), 192, 64)
    }

    pub fn set_key(&mut self, key: u64) {
        set_bits(self.bytes_mut(), 192, 64, key);
    }
}
