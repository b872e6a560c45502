//! What libibumad reads from, writes to and asks of `/dev/infiniband/umadN`.
//!
//! `U16` and `U32` are big-endian.

#![allow(non_camel_case_types)]

use zerocopy::network_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const IB_USER_MAD_REGISTER_AGENT: u32 = 0xc01c_1b01;
pub const IB_USER_MAD_UNREGISTER_AGENT: u32 = 0x4004_1b02;
pub const IB_USER_MAD_ENABLE_PKEY: u32 = 0x0000_1b03;
pub const IB_USER_MAD_REGISTER_AGENT2: u32 = 0xc028_1b04;

pub const IB_USER_MAD_USER_RMPP: u32 = 1;

/// The length of the header on a file that has not enabled P_Key indexes.
pub const OLD_HEADER_SIZE: usize = std::mem::offset_of!(ib_user_mad_hdr, pkey_index);

/// Comes before each MAD.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ib_user_mad_hdr {
    pub id: u32,
    pub status: u32,
    pub timeout_ms: u32,
    pub retries: u32,
    /// Of this header and the whole message.
    pub length: u32,
    pub qpn: U32,
    pub qkey: U32,
    pub lid: U16,
    pub sl: u8,
    pub path_bits: u8,
    pub grh_present: u8,
    pub gid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub gid: [u8; 16],
    pub flow_label: U32,
    pub pkey_index: u16,
    pub reserved: [u8; 6],
}

#[derive(Clone, Copy, Debug)]
#[repr(C, packed(4))]
pub struct ib_user_mad_reg_req {
    pub id: u32,
    pub method_mask: [u64; 2],
    pub qpn: u8,
    pub mgmt_class: u8,
    pub mgmt_class_version: u8,
    pub oui: [u8; 3],
    pub rmpp_version: u8,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct ib_user_mad_reg_req2 {
    pub id: u32,
    pub qpn: u32,
    pub mgmt_class: u8,
    pub mgmt_class_version: u8,
    pub res: u16,
    pub flags: u32,
    pub method_mask: [u64; 2],
    pub oui: u32,
    pub rmpp_version: u8,
    pub reserved: [u8; 3],
}
