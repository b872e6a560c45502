//! The header of the reliable multi-packet protocol (section 13.6.2).

use super::Mad;
use crate::layout;

/// Where the RMPP header ends and its payload, which includes the class's header, begins.
pub const PAYLOAD_OFFSET: usize = 36;
pub const VERSION: u8 = 1;

pub const DATA: u8 = 1;
pub const ACK: u8 = 2;
pub const STOP: u8 = 3;
pub const ABORT: u8 = 4;

/// Why a transfer is stopped or aborted.
pub mod status {
    pub const RESOURCES_EXHAUSTED: u8 = 1;
    pub const TOO_LONG: u8 = 118;
    pub const BAD_SEGMENT: u8 = 120;
    pub const BAD_TYPE: u8 = 121;
    pub const WINDOW_TOO_SMALL: u8 = 122;
    pub const SEGMENT_TOO_BIG: u8 = 123;
    pub const BAD_STATUS: u8 = 124;
    pub const BAD_VERSION: u8 = 125;
}

layout! {
    /// Offsets count from the start of the MAD.
    pub struct Header[36] {
        version: u8 = 192, 8;
        kind: u8 = 200, 8;
        response_time: u8 = 208, 5;
        last: bool = 213, 1;
        first: bool = 214, 1;
        active: bool = 215, 1;
        status: u8 = 216, 8;
        segment: u32 = 224, 32;
        /// PayloadLength in DATA, and NewWindowLast in ACK.
        length_or_window: u32 = 256, 32;
    }
}

impl Mad {
    /// Whether this is an RMPP packet or message.
    pub fn is_rmpp(&self) -> bool {
        self.class().has_rmpp() && self.bytes().get(26).is_some_and(|flags| flags & 1 != 0)
    }

    /// Makes this an RMPP message that carries `data`, of any length, after the class's headers.
    pub fn with_rmpp_data(mut self, data: &[u8]) -> Self {
        self.resize(self.class().data_offset());
        Header { version: VERSION, kind: DATA, active: true, ..Header::default() }
            .encode(self.bytes_mut());
        self.extend(data);
        self
    }
}
