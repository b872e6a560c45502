//! Work completions. Codes and bits have their values in verbs.

use bitflags::bitflags;
use verbsim_wire::{Lid, Qpn};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Status {
    #[default]
    Success = 0,
    LocalLength = 1,
    LocalOperation = 2,
    LocalProtection = 4,
    Flushed = 5,
    WindowBind = 6,
    BadResponse = 7,
    LocalAccess = 8,
    RemoteInvalidRequest = 9,
    RemoteAccess = 10,
    RemoteOperation = 11,
    RetryExceeded = 12,
    RnrRetryExceeded = 13,
    Fatal = 19,
}

impl Status {
    /// The name in C, without `IBV_WC_`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Success => "SUCCESS",
            Self::LocalLength => "LOC_LEN_ERR",
            Self::LocalOperation => "LOC_QP_OP_ERR",
            Self::LocalProtection => "LOC_PROT_ERR",
            Self::Flushed => "WR_FLUSH_ERR",
            Self::WindowBind => "MW_BIND_ERR",
            Self::BadResponse => "BAD_RESP_ERR",
            Self::LocalAccess => "LOC_ACCESS_ERR",
            Self::RemoteInvalidRequest => "REM_INV_REQ_ERR",
            Self::RemoteAccess => "REM_ACCESS_ERR",
            Self::RemoteOperation => "REM_OP_ERR",
            Self::RetryExceeded => "RETRY_EXC_ERR",
            Self::RnrRetryExceeded => "RNR_RETRY_EXC_ERR",
            Self::Fatal => "FATAL_ERR",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum CompletionOpcode {
    #[default]
    Send = 0,
    Write,
    Read,
    CompareSwap,
    FetchAdd,
    BindWindow,
    LocalInvalidate,
    Tso,
    AtomicWrite = 9,
    Receive = 128,
    ReceiveWrite,
}

impl CompletionOpcode {
    #[inline]
    pub fn is_receive(self) -> bool {
        self as u8 >= Self::Receive as u8
    }
}

bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct CompletionFlags: u8 {
        const GRH = 1;
        const IMMEDIATE = 1 << 1;
        const IP_CSUM_OK = 1 << 2;
        const INVALIDATED = 1 << 3;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Completion {
    pub id: u64,
    /// The device's clock, if the completion queue asks for it. Filled by the host.
    pub timestamp: u64,
    pub length: u32,
    /// The immediate data as it lay in memory, the key that was invalidated, or a flow's tag.
    pub immediate: u32,
    pub qpn: Qpn,
    pub source_qpn: Qpn,
    /// For a send: the position in its queue up to which polling this makes room.
    pub position: u32,
    pub source_lid: Lid,
    pub pkey_index: u16,
    /// The VLAN tag that was stripped from a frame.
    pub vlan: u16,
    pub status: Status,
    pub opcode: CompletionOpcode,
    pub flags: CompletionFlags,
    pub service_level: u8,
    pub path_bits: u8,
    pub solicited: bool,
}
