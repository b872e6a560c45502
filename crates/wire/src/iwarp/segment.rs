//! The DDP and RDMAP headers at the start of a segment.

use super::Cause;
use crate::Rkey;
use crate::cursor::{Reader, Writer};

const TAGGED: u8 = 0x80;
const LAST: u8 = 0x40;
const DDP_VERSION: u8 = 1;
const RDMAP_VERSION: u8 = 1;

mod opcode {
    pub const WRITE: u8 = 0;
    pub const READ_REQUEST: u8 = 1;
    pub const READ_RESPONSE: u8 = 2;
    pub const SEND: u8 = 3;
    pub const SEND_INVALIDATE: u8 = 4;
    pub const SEND_SOLICITED: u8 = 5;
    pub const SEND_SOLICITED_INVALIDATE: u8 = 6;
    pub const TERMINATE: u8 = 7;
}

mod queue {
    pub const SEND: u32 = 0;
    pub const READ_REQUEST: u32 = 1;
    pub const TERMINATE: u32 = 2;
}

/// A place in a tagged buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tagged {
    pub stag: Rkey,
    pub offset: u64,
}

impl Tagged {
    #[inline]
    pub fn plus(self, bytes: u32) -> Self {
        Self { offset: self.offset.wrapping_add(bytes.into()), ..self }
    }

    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        Some(Self { stag: Rkey(reader.u32()?), offset: reader.u64()? })
    }

    fn write(self, writer: &mut Writer<'_>) {
        writer.u32(self.stag.0).u64(self.offset);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadRequest {
    pub sink: Tagged,
    pub length: u32,
    pub source: Tagged,
}

/// What a segment is. Each untagged queue numbers its messages (`msn`) from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    Write {
        to: Tagged,
        last: bool,
    },
    ReadResponse {
        to: Tagged,
        last: bool,
    },
    Send {
        msn: u32,
        offset: u32,
        solicited: bool,
        invalidate: Option<Rkey>,
        last: bool,
    },
    ReadRequest {
        msn: u32,
        request: ReadRequest,
    },
    /// Its payload is a [`Terminate`](super::Terminate).
    Terminate,
}

impl Header {
    pub(super) const TAGGED_SIZE: usize = 14;
    pub(super) const UNTAGGED_SIZE: usize = 18;
    pub(super) const READ_REQUEST_SIZE: usize = 46;

    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Self::Write { .. } | Self::ReadResponse { .. } => Self::TAGGED_SIZE,
            Self::Send { .. } | Self::Terminate => Self::UNTAGGED_SIZE,
            Self::ReadRequest { .. } => Self::READ_REQUEST_SIZE,
        }
    }

    /// Writes the header to the first [`size`](Self::size) bytes of `segment`.
    #[inline]
    pub fn write(&self, segment: &mut [u8]) {
        let control = |tagged: u8, last: bool, opcode: u8| {
            [tagged | if last { LAST } else { 0 } | DDP_VERSION, RDMAP_VERSION << 6 | opcode]
        };
        let mut out = Writer::new(segment);
        match *self {
            Self::Write { to, last } => to.write(out.bytes(&control(TAGGED, last, opcode::WRITE))),
            Self::ReadResponse { to, last } => {
                to.write(out.bytes(&control(TAGGED, last, opcode::READ_RESPONSE)));
            }
            Self::Send { msn, offset, solicited, invalidate, last } => {
                let opcode =
                    opcode::SEND + u8::from(invalidate.is_some()) + 2 * u8::from(solicited);
                out.bytes(&control(0, last, opcode)).u32(invalidate.unwrap_or_default().0);
                out.u32(queue::SEND).u32(msn).u32(offset);
            }
            Self::ReadRequest { msn, request } => {
                out.bytes(&control(0, true, opcode::READ_REQUEST)).u32(0);
                request.sink.write(out.u32(queue::READ_REQUEST).u32(msn).u32(0));
                request.source.write(out.u32(request.length));
            }
            Self::Terminate => {
                out.bytes(&control(0, true, opcode::TERMINATE)).u32(0);
                out.u32(queue::TERMINATE).u32(1).u32(0);
            }
        }
    }

    /// Splits a segment into header and payload, or says why the stream must end.
    #[inline]
    pub fn parse(segment: &[u8]) -> Result<(Self, &[u8]), Cause> {
        let mut reader = Reader::new(segment);
        let [ddp, rdmap] = reader.array().ok_or(Cause::MALFORMED)?;
        let (tagged, last, opcode) = (ddp & TAGGED != 0, ddp & LAST != 0, rdmap & 0x0f);
        if ddp & 3 != DDP_VERSION {
            return Err(if tagged { Cause::TAGGED_VERSION } else { Cause::UNTAGGED_VERSION });
        }
        if rdmap >> 6 != RDMAP_VERSION {
            return Err(Cause::RDMAP_VERSION);
        }
        let header = if tagged {
            let to = Tagged::read(&mut reader).ok_or(Cause::MALFORMED)?;
            match opcode {
                opcode::WRITE => Self::Write { to, last },
                opcode::READ_RESPONSE => Self::ReadResponse { to, last },
                _ => return Err(Cause::UNEXPECTED_OPCODE),
            }
        } else {
            Self::parse_untagged(&mut reader, opcode, last)?
        };
        Ok((header, reader.rest()))
    }

    fn parse_untagged(reader: &mut Reader<'_>, opcode: u8, last: bool) -> Result<Self, Cause> {
        let mut word = || reader.u32().ok_or(Cause::MALFORMED);
        let (stag, queue, msn, offset) = (Rkey(word()?), word()?, word()?, word()?);
        match (opcode, queue) {
            (opcode::SEND..=opcode::SEND_SOLICITED_INVALIDATE, queue::SEND) => {
                let invalidates =
                    matches!(opcode, opcode::SEND_INVALIDATE | opcode::SEND_SOLICITED_INVALIDATE);
                let solicited = opcode >= opcode::SEND_SOLICITED;
                Ok(Self::Send {
                    msn,
                    offset,
                    solicited,
                    invalidate: invalidates.then_some(stag),
                    last,
                })
            }
            (opcode::READ_REQUEST, queue::READ_REQUEST) if offset != 0 => {
                Err(Cause::INVALID_OFFSET)
            }
            (opcode::READ_REQUEST, queue::READ_REQUEST) => {
                let fields = (Tagged::read(reader), reader.u32(), Tagged::read(reader));
                match fields {
                    (Some(sink), Some(length), Some(source))
                        if last && reader.rest().is_empty() =>
                    {
                        Ok(Self::ReadRequest { msn, request: ReadRequest { sink, length, source } })
                    }
                    _ => Err(Cause::MALFORMED),
                }
            }
            (opcode::TERMINATE, queue::TERMINATE) => Ok(Self::Terminate),
            (opcode::READ_REQUEST | opcode::SEND..=opcode::TERMINATE, _) => {
                Err(Cause::INVALID_QUEUE)
            }
            _ => Err(Cause::UNEXPECTED_OPCODE),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn bytes(header: Header) -> Vec<u8> {
        let mut segment = vec![0; header.size()];
        header.write(&mut segment);
        segment
    }

    #[test]
    fn headers_have_the_layout_of_rfc_5040() {
        let to = Tagged { stag: Rkey(0x0102_0304), offset: 0x0a0b };
        let write = [0xc1, 0x40, 1, 2, 3, 4, 0, 0, 0, 0, 0, 0, 0xa, 0xb];
        assert_eq!(bytes(Header::Write { to, last: true }), write);
        let invalidate = Some(Rkey(9));
        let send = Header::Send { msn: 2, offset: 3, solicited: true, invalidate, last: false };
        assert_eq!(bytes(send), [0x01, 0x46, 0, 0, 0, 9, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 3]);
    }

    #[test]
    fn each_broken_field_has_its_cause() {
        let send =
            Header::Send { msn: 1, offset: 0, solicited: false, invalidate: None, last: true };
        let cases = [
            (0, 0x42, Cause::UNTAGGED_VERSION),
            (0, 0xc0, Cause::TAGGED_VERSION),
            (0, 0xc1, Cause::UNEXPECTED_OPCODE),
            (1, 0x83, Cause::RDMAP_VERSION),
            (1, 0x48, Cause::UNEXPECTED_OPCODE),
            (9, 1, Cause::INVALID_QUEUE),
        ];
        for (index, value, cause) in cases {
            let mut segment = bytes(send);
            segment[index] = value;
            assert_eq!(Header::parse(&segment), Err(cause));
        }
        assert_eq!(Header::parse(&bytes(send)[..17]), Err(Cause::MALFORMED));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn whatever_parses_survives_a_round_trip(
            flags in 0u8..4, opcode in 0u8..9, queue in 0u8..3, mut segment: [u8; 46], cut in 0usize..92,
        ) {
            segment[..2].copy_from_slice(&[flags << 6 | 1, 0x40 | opcode]);
            segment[6..10].copy_from_slice(&[0, 0, 0, queue]);
            segment[14..18].fill(0);
            if let Ok((header, payload)) = Header::parse(&segment[..cut.min(46)]) {
                prop_assert_eq!(header.size() + payload.len(), cut.min(46));
                let again = bytes(header);
                prop_assert_eq!(Header::parse(&again), Ok((header, &[][..])));
            }
        }
    }
}
