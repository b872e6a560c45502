//! The MPA Request and Reply frames that turn a TCP connection into an iWARP stream.

use bitflags::bitflags;
use serde::{Deserialize, Serialize};

const MARKERS: u8 = 0x80;
const CRC: u8 = 0x40;
const REJECTED: u8 = 0x20;
const ENHANCED: u8 = 0x10;

const PEER_TO_PEER: u16 = 0x8000;
const DEPTH: u16 = 0x3fff;

/// The end that sends a frame: the initiator a Request, and the responder a Reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Initiator,
    Responder,
}

impl Role {
    fn key(self) -> &'static [u8; 16] {
        match self {
            Self::Initiator => b"MPA ID Req Frame",
            Self::Responder => b"MPA ID Rep Frame",
        }
    }
}

bitflags! {
    /// The empty messages with which an initiator can say that the responder may send.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    pub struct ReadyToReceive: u8 {
        const READ = 1;
        const WRITE = 2;
        const SEND = 4;
    }
}

/// What revision 2 negotiates (RFC 6581, 9).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Enhanced {
    /// How many READs the frame's sender serves at once.
    pub ird: u16,
    /// How many it issues at once.
    pub ord: u16,
    /// Present in the peer-to-peer model, in which either end may speak first.
    pub ready: Option<ReadyToReceive>,
}

impl Enhanced {
    pub(super) const UNSPECIFIED: u16 = DEPTH;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Startup {
    pub role: Role,
    pub revision: u8,
    pub markers: bool,
    pub crc: bool,
    pub rejected: bool,
    pub enhanced: Option<Enhanced>,
    pub private: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StartupError {
    #[error("the peer does not speak MPA")]
    Key,
    #[error("MPA revision {0} is neither 1 nor 2")]
    Revision(u8),
    #[error("an MPA frame cannot hold {0} bytes of private data")]
    PrivateLength(usize),
}

impl Startup {
    const HEADER_SIZE: usize = 20;
    const MAX_PRIVATE: usize = 512;

    pub fn to_bytes(&self) -> Vec<u8> {
        let flags = [
            (self.markers, MARKERS),
            (self.crc, CRC),
            (self.rejected, REJECTED),
            (self.enhanced.is_some(), ENHANCED),
        ];
        let flags = flags.iter().filter(|(set, _)| *set).map(|(_, bit)| bit).sum();
        let mut private = Vec::new();
        if let Some(Enhanced { ird, ord, ready }) = self.enhanced {
            let options = u16::from(ready.unwrap_or_default().bits());
            let model = if ready.is_some() { PEER_TO_PEER } else { 0 };
            private.extend((model | options >> 2 << 14 | ird & DEPTH).to_be_bytes());
            private.extend(((options & 3) << 14 | ord & DEPTH).to_be_bytes());
        }
        private.extend(&self.private);
        let length = (private.len() as u16).to_be_bytes();
        [&self.role.key()[..], &[flags, self.revision], &length, &private].concat()
    }

    /// How many more bytes the frame that starts with `bytes` needs, at least. A reader must take
    /// no more than that, because what follows belongs to the queue pair.
    pub fn missing(role: Role, bytes: &[u8]) -> Result<usize, StartupError> {
        if !bytes.iter().zip(role.key()).all(|(got, wanted)| got == wanted) {
            return Err(StartupError::Key);
        }
        let Some(&[.., revision, high, low]) = bytes.first_chunk::<{ Self::HEADER_SIZE }>() else {
            return Ok(Self::HEADER_SIZE - bytes.len());
        };
        match usize::from(u16::from_be_bytes([high, low])) {
            _ if !matches!(revision, 1 | 2) => Err(StartupError::Revision(revision)),
            length if length > Self::MAX_PRIVATE => Err(StartupError::PrivateLength(length)),
            length => Ok((Self::HEADER_SIZE + length).saturating_sub(bytes.len())),
        }
    }

    /// Parses the frame that `bytes` hold, or returns `None` if some of it is still missing.
    pub fn parse(role: Role, bytes: &[u8]) -> Result<Option<Self>, StartupError> {
        if Self::missing(role, bytes)? > 0 {
            return Ok(None);
        }
        let (flags, revision, mut private) = (bytes[16], bytes[17], &bytes[Self::HEADER_SIZE..]);
        let mut enhanced = None;
        if revision == 2 && flags & ENHANCED != 0 {
            let (&[a, b, c, d], rest) =
                private.split_first_chunk().ok_or(StartupError::PrivateLength(private.len()))?;
            let (ird, ord) = (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
            let options = ReadyToReceive::from_bits_truncate(a >> 4 & 4 | c >> 6);
            let ready = (ird & PEER_TO_PEER != 0).then_some(options);
            enhanced = Some(Enhanced { ird: ird & DEPTH, ord: ord & DEPTH, ready });
            private = rest;
        }
        Ok(Some(Self {
            role,
            revision,
            markers: flags & MARKERS != 0,
            crc: flags & CRC != 0,
            rejected: role == Role::Responder && flags & REJECTED != 0,
            enhanced,
            private: private.to_vec(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_revision_2_request_carries_depths_before_its_private_data() {
        let bytes = b"MPA ID Req Frame\x50\x02\x00\x06\x80\x03\x80\x05hi";
        let request = Startup::parse(Role::Initiator, bytes).unwrap().unwrap();
        let ready = Some(ReadyToReceive::WRITE);
        assert_eq!(request.enhanced, Some(Enhanced { ird: 3, ord: 5, ready }));
        assert!(request.crc && !request.markers && request.private == b"hi");
        assert_eq!(request.to_bytes(), bytes);
        assert_eq!(Startup::missing(Role::Initiator, &bytes[..21]), Ok(5));
    }

    #[test]
    fn other_protocols_are_refused_at_their_first_wrong_byte() {
        let parse = |bytes: &[u8]| Startup::parse(Role::Initiator, bytes).unwrap_err();
        assert_eq!(parse(b"G"), StartupError::Key);
        assert_eq!(parse(b"MPA ID Rep"), StartupError::Key);
        assert_eq!(parse(b"MPA ID Req Frame\0\x03\0\0"), StartupError::Revision(3));
        assert_eq!(parse(b"MPA ID Req Frame\0\x01\x02\x01"), StartupError::PrivateLength(513));
        assert_eq!(parse(b"MPA ID Req Frame\x10\x02\0\x01x"), StartupError::PrivateLength(1));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn whatever_parses_survives_a_round_trip(flags: u8, revision in 0u8..4, private: Vec<u8>) {
            let header = [flags, revision, 0, private.len() as u8];
            let bytes = [&Role::Responder.key()[..], &header, &private].concat();
            if let Ok(frame) = Startup::parse(Role::Responder, &bytes) {
                let again = frame.as_ref().unwrap().to_bytes();
                prop_assert_eq!(Startup::parse(Role::Responder, &again), Ok(frame));
            }
        }
    }
}
