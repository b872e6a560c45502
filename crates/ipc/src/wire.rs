//! What a fabric and a process tell each other about real sockets.

use serde::{Deserialize, Serialize};
use verbsim_wire::Qpn;
use verbsim_wire::iwarp::Terms;

use crate::capture::Transcript;

/// A TCP connection of the fabric. No number is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StreamId(pub u64);

/// An iWARP connection that has finished its MPA exchange. The socket comes with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handover {
    pub stream: StreamId,
    pub device: u8,
    pub qpn: Qpn,
    pub terms: Terms,
    /// The size of a TCP segment, which a frame should not exceed.
    pub mss: u32,
    pub transcript: Transcript,
}

/// A process has let go of a connection, which the fabric now closes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handback {
    pub stream: StreamId,
    /// The peer reset it. Only the first to ask a socket learns that.
    pub reset: bool,
    pub transcript: Transcript,
    /// The end of the last frame, and any Terminate, that the socket had no room for.
    pub unsent: Vec<u8>,
}
