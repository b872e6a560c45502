//! Attributes that many classes share (section 13.4.8).

use crate::{Gid, Lid, Pkey, Qpn, layout};

pub const CLASS_PORT_INFO: u16 = 0x0001;
pub const NOTICE: u16 = 0x0002;
pub const INFORM_INFO: u16 = 0x0003;

layout! {
    pub struct ClassPortInfo[72] {
        base_version: u8 = 0, 8;
        class_version: u8 = 8, 8;
        capabilities: u16 = 16, 16;
        capabilities2: u32 = 32, 27;
        response_time: u8 = 59, 5;
        redirect_gid: Gid = 64, 128;
        redirect_lid: Lid = 224, 16;
        redirect_pkey: Pkey = 240, 16;
        redirect_qpn: Qpn = 264, 24;
        redirect_qkey: u32 = 288, 32;
        trap_gid: Gid = 320, 128;
        trap_lid: Lid = 480, 16;
        trap_pkey: Pkey = 496, 16;
        trap_qpn: Qpn = 520, 24;
        trap_qkey: u32 = 544, 32;
    }

    /// An SMP holds the first 64 bytes only, and so no `issuer_gid`.
    pub struct Notice[80] {
        generic: bool = 0, 1;
        /// 0 fatal, 1 urgent, 2 security, 3 subnet management, 4 informational.
        kind: u8 = 1, 7;
        /// 1 adapter, 2 switch, 3 router, 4 class manager.
        producer: u32 = 8, 24;
        trap: u16 = 32, 16;
        issuer_lid: Lid = 48, 16;
        toggle: bool = 64, 1;
        count: u16 = 65, 15;
        details: [u8; 54] = 80, 432;
        issuer_gid: Gid = 512, 128;
    }
}
