//! The Terminate message, with which one end tells the other why their stream is over.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Header, fpdu};

/// The layer, error type and error code of RFC 5040, 4.8, as they lie on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause(pub u16);

macro_rules! causes {
    ($($name:ident = $code:literal $text:literal),* $(,)?) => {
        impl Cause {
            $(#[doc = $text] pub const $name: Self = Self($code);)*

            fn text(self) -> Option<&'static str> {
                match self.0 {
                    $($code => Some($text),)*
                    _ => None,
                }
            }
        }
    };
}

causes! {
    LOCAL_FAILURE = 0x0000 "a work request failed at the end that terminated",
    INVALID_STAG = 0x0100 "invalid STag",
    OUT_OF_BOUNDS = 0x0101 "base or bounds violation",
    ACCESS_RIGHTS = 0x0102 "access rights violation",
    FOREIGN_STAG = 0x0103 "STag not associated with the stream",
    CANNOT_INVALIDATE = 0x0109 "STag cannot be invalidated",
    RDMAP_VERSION = 0x0205 "invalid RDMAP version",
    UNEXPECTED_OPCODE = 0x0206 "unexpected opcode",
    MALFORMED = 0x0207 "malformed message",
    TAGGED_INVALID_STAG = 0x1100 "invalid STag of a tagged buffer",
    TAGGED_OUT_OF_BOUNDS = 0x1101 "base or bounds violation in a tagged buffer",
    TAGGED_FOREIGN_STAG = 0x1102 "tagged buffer not associated with the stream",
    TAGGED_VERSION = 0x1104 "invalid DDP version of a tagged segment",
    INVALID_QUEUE = 0x1201 "invalid queue number",
    NO_BUFFER = 0x1202 "no buffer is available for the message",
    INVALID_MSN = 0x1203 "message sequence number out of range",
    INVALID_OFFSET = 0x1204 "invalid message offset",
    TOO_LONG = 0x1205 "message too long for its buffer",
    UNTAGGED_VERSION = 0x1206 "invalid DDP version of an untagged segment",
    CRC = 0x2002 "MPA CRC error",
    STARTUP = 0x2004 "invalid MPA Request or Reply frame",
    INSUFFICIENT_IRD = 0x2006 "insufficient IRD resources",
    NO_MATCHING_RTR = 0x2007 "no matching ready-to-receive option",
}

impl Cause {
    /// Whether a key, its bounds or its rights were at fault.
    pub fn is_protection(self) -> bool {
        matches!(self.0 >> 8, 0x01 | 0x11) && self != Self::TAGGED_VERSION
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (layer, kind, code) = (self.0 >> 12, self.0 >> 8 & 0xf, self.0 & 0xff);
        let text = self.text().unwrap_or("unknown cause");
        write!(f, "{text} (layer {layer}, type {kind}, code {code:#04x})")
    }
}

const HAS_LENGTH: u8 = 0x80;
const HAS_DDP_HEADER: u8 = 0x40;
const HAS_RDMAP_HEADER: u8 = 0x20;

/// The payload of a Terminate message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terminate {
    pub cause: Cause,
    /// The header and whole length of the segment at fault.
    pub culprit: Option<(Header, u16)>,
}

impl Terminate {
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = [self.cause.0.to_be_bytes(), [0, 0]].concat();
        if let Some((header, length)) = self.culprit {
            let is_read = matches!(header, Header::ReadRequest { .. });
            bytes[2] = HAS_LENGTH | HAS_DDP_HEADER | if is_read { HAS_RDMAP_HEADER } else { 0 };
            bytes.extend(length.to_be_bytes());
            bytes.resize(6 + header.size(), 0);
            header.write(&mut bytes[6..]);
        }
        bytes
    }

    /// The whole message, in its MPA frame.
    pub fn to_frame(&self, crc: bool) -> Vec<u8> {
        let (header, payload) = (Header::Terminate, self.to_bytes());
        let segment = header.size() + payload.len();
        let mut frame = vec![0; fpdu::size(segment)];
        header.write(&mut frame[fpdu::PREFIX..]);
        frame[fpdu::PREFIX + header.size()..][..payload.len()].copy_from_slice(&payload);
        fpdu::seal(&mut frame, segment, crc);
        frame
    }

    /// The stream ends whatever the message holds, so this takes what it can.
    pub fn parse(payload: &[u8]) -> Self {
        let cause =
            payload.first_chunk().map_or(Cause::MALFORMED, |b| Cause(u16::from_be_bytes(*b)));
        let culprit = match payload {
            [_, _, flags, _, high, low, header @ ..] if flags & HAS_DDP_HEADER != 0 => {
                let length = u16::from_be_bytes([*high, *low]);
                Header::parse(header).ok().map(|(header, _)| (header, length))
            }
            _ => None,
        };
        Self { cause, culprit }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::iwarp::{ReadRequest, Tagged};

    #[test]
    fn a_refused_read_is_quoted_whole() {
        let request = ReadRequest { sink: Tagged::default(), length: 7, source: Tagged::default() };
        let culprit = Some((Header::ReadRequest { msn: 4, request }, 46));
        let terminate = Terminate { cause: Cause::OUT_OF_BOUNDS, culprit };
        let bytes = terminate.to_bytes();
        assert_eq!((&bytes[..6], bytes.len()), (&[0x01, 0x01, 0xe0, 0, 0, 46][..], 52));
        assert_eq!(Terminate::parse(&bytes), terminate);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_payload_gives_a_message_that_round_trips(payload: Vec<u8>) {
            let terminate = Terminate::parse(&payload);
            prop_assert_eq!(Terminate::parse(&terminate.to_bytes()), terminate);
        }
    }
}
