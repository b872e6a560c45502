//! The information units of the SCSI RDMA Protocol, as bytes.

use verbsim_ipc::srp::OLD_IO_CLASS;
use verbsim_wire::{Guid, Rkey, layout};

pub mod opcode {
    pub const LOGIN_REQUEST: u8 = 0x00;
    pub const TASK_MANAGEMENT: u8 = 0x01;
    pub const COMMAND: u8 = 0x02;
    pub const INITIATOR_LOGOUT: u8 = 0x03;
    pub const LOGIN_RESPONSE: u8 = 0xc0;
    pub const RESPONSE: u8 = 0xc1;
    pub const LOGIN_REJECT: u8 = 0xc2;
}

/// The bits of the direct and the indirect buffer format in a login.
pub const BOTH_FORMATS: u16 = 0b110;
const DIRECT: u8 = 1;
const INDIRECT: u8 = 2;

pub fn port_identifier(io_class: u16, extension: u64, guid: Guid) -> [u8; 16] {
    let both = u128::from(extension) << 64 | u128::from(guid.0);
    both.rotate_left(if io_class == OLD_IO_CLASS { 64 } else { 0 }).to_be_bytes()
}

/// Why a target refuses a login.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[repr(u32)]
pub enum Rejection {
    #[error("the target gave no reason")]
    Unspecified = 0x1_0000,
    #[error("the target has no room for another connection")]
    NoResources,
    #[error("the target does not take commands as long as those asked for")]
    UnitTooLong,
    #[error("the port has no target with this id_ext, ioc_guid and io_class")]
    NoSuchTarget,
    #[error("the target does not know a buffer format that was asked for")]
    BufferFormat,
}

impl Rejection {
    pub fn from_code(code: u32) -> Self {
        let all = [Self::NoResources, Self::UnitTooLong, Self::NoSuchTarget, Self::BufferFormat];
        all.into_iter().find(|it| *it as u32 == code).unwrap_or(Self::Unspecified)
    }
}

layout! {
    pub struct LoginRequest[64] {
        opcode: u8 = 0, 8;
        tag: u64 = 64, 64;
        max_command: u32 = 128, 32;
        formats: u16 = 192, 16;
        /// Whether the initiator's other channels to this target stay open.
        multichannel: bool = 215, 1;
        initiator: [u8; 16] = 256, 128;
        target: [u8; 16] = 384, 128;
    }

    pub struct LoginResponse[52] {
        opcode: u8 = 0, 8;
        credits: u32 = 32, 32;
        tag: u64 = 64, 64;
        max_command: u32 = 128, 32;
        max_response: u32 = 160, 32;
        formats: u16 = 192, 16;
    }

    pub struct LoginReject[32] {
        opcode: u8 = 0, 8;
        reason: u32 = 32, 32;
        tag: u64 = 64, 64;
        formats: u16 = 192, 16;
    }

    /// A task management request has its opcode, tag and LUN in the same places.
    pub struct CommandHeader[48] {
        opcode: u8 = 0, 8;
        out_format: u8 = 40, 4;
        in_format: u8 = 44, 4;
        out_count: u8 = 48, 8;
        in_count: u8 = 56, 8;
        tag: u64 = 64, 64;
        lun: u64 = 160, 64;
        task_function: u8 = 240, 8;
        extra_cdb_words: u8 = 248, 6;
        cdb: [u8; 16] = 256, 128;
    }

    /// A piece of the initiator's memory.
    pub struct Segment[16] {
        address: u64 = 0, 64;
        key: u32 = 64, 32;
        length: u32 = 96, 32;
    }

    struct IndirectHeader[20] {
        table: Segment = 0, 128;
        length: u32 = 128, 32;
    }

    /// Response data, and then sense data, follow.
    pub struct ResponseHeader[36] {
        opcode: u8 = 0, 8;
        credits: u32 = 32, 32;
        tag: u64 = 64, 64;
        in_underflow: bool = 146, 1;
        in_overflow: bool = 147, 1;
        out_underflow: bool = 148, 1;
        out_overflow: bool = 149, 1;
        has_sense: bool = 150, 1;
        has_response: bool = 151, 1;
        status: u8 = 152, 8;
        out_residue: u32 = 160, 32;
        in_residue: u32 = 192, 32;
        sense_length: u32 = 224, 32;
        response_length: u32 = 256, 32;
    }
}

impl Segment {
    pub fn rkey(&self) -> Rkey {
        Rkey(self.key)
    }

    pub fn list(bytes: &[u8]) -> Vec<Self> {
        bytes.chunks_exact(Self::SIZE).map(Self::decode).collect()
    }
}

/// Where a command's data is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Buffer {
    /// The segments that the command itself lists.
    pub segments: Vec<Segment>,
    /// For an indirect buffer, the whole list in the initiator's memory.
    pub table: Option<Segment>,
    pub length: u32,
}

impl Buffer {
    pub fn direct(segment: Segment) -> Self {
        Self { segments: vec![segment], table: None, length: segment.length }
    }

    /// The table, if the command does not list all of it.
    pub fn table_to_fetch(&self) -> Option<Segment> {
        self.table.filter(|table| table.length as usize / Segment::SIZE > self.segments.len())
    }

    fn take(bytes: &mut &[u8], format: u8, count: u8) -> Option<Self> {
        match format {
            0 => Some(Self::default()),
            DIRECT => Some(Self::direct(Segment::decode(bytes.split_off(..Segment::SIZE)?))),
            INDIRECT => {
                let header = IndirectHeader::decode(bytes.split_off(..IndirectHeader::SIZE)?);
                let segments =
                    Segment::list(bytes.split_off(..usize::from(count) * Segment::SIZE)?);
                Some(Self { segments, table: Some(header.table), length: header.length })
            }
            _ => None,
        }
    }

    /// Returns the format and the count.
    fn append_to(&self, bytes: &mut Vec<u8>) -> (u8, u8) {
        if let Some(table) = self.table {
            bytes.extend(IndirectHeader { table, length: self.length }.to_bytes());
        }
        bytes.extend(self.segments.iter().flat_map(|segment| segment.to_bytes()));
        match self.table {
            Some(_) => (INDIRECT, self.segments.len() as u8),
            None => (if self.segments.is_empty() { 0 } else { DIRECT }, 0),
        }
    }
}

/// SRP_CMD.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Command {
    pub tag: u64,
    pub lun: u64,
    pub cdb: [u8; 16],
    /// What the target reads, and what it writes.
    pub data_out: Buffer,
    pub data_in: Buffer,
}

impl Command {
    /// How many segments of an indirect buffer fit in a command of `length` bytes.
    pub fn segments_in(length: usize) -> usize {
        length.saturating_sub(Self::length_with(0)) / Segment::SIZE
    }

    pub const fn length_with(segments: usize) -> usize {
        CommandHeader::SIZE + IndirectHeader::SIZE + segments * Segment::SIZE
    }

    pub fn decode(mut bytes: &[u8]) -> Option<Self> {
        let header = CommandHeader::decode(bytes.split_off(..CommandHeader::SIZE)?);
        bytes.split_off(..4 * usize::from(header.extra_cdb_words))?;
        let data_out = Buffer::take(&mut bytes, header.out_format, header.out_count)?;
        let data_in = Buffer::take(&mut bytes, header.in_format, header.in_count)?;
        Some(Self { tag: header.tag, lun: header.lun, cdb: header.cdb, data_out, data_in })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let Self { tag, lun, cdb, .. } = *self;
        let mut header = CommandHeader { opcode: opcode::COMMAND, tag, lun, cdb, ..<_>::default() };
        let mut bytes = vec![0; CommandHeader::SIZE];
        (header.out_format, header.out_count) = self.data_out.append_to(&mut bytes);
        (header.in_format, header.in_count) = self.data_in.append_to(&mut bytes);
        header.encode(&mut bytes);
        bytes
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use verbsim_ipc::srp::IO_CLASS;

    use super::*;

    #[test]
    fn the_old_class_reverses_port_identifiers() {
        let halves = |class| {
            let bytes = port_identifier(class, 1, Guid(2));
            (bytes[7], bytes[15])
        };
        assert_eq!([halves(IO_CLASS), halves(OLD_IO_CLASS)], [(1, 2), (2, 1)]);
    }

    #[test]
    fn a_command_has_the_layout_of_the_standard() {
        let segment = Segment { address: 0x1122, key: 0x33, length: 0x200 };
        let table = Some(Segment { length: 32, ..segment });
        let data_in = Buffer { segments: vec![segment], table, length: 0x400 };
        let command = Command { tag: 7, cdb: [0x28; 16], data_in, ..Command::default() };
        let bytes = command.to_bytes();
        assert_eq!(bytes[..16], [2, 0, 0, 0, 0, 2, 0, 1, 0, 0, 0, 0, 0, 0, 0, 7]);
        assert_eq!(bytes[32..48], [0x28; 16]);
        assert_eq!(bytes[54..68], [0x11, 0x22, 0, 0, 0, 0x33, 0, 0, 0, 32, 0, 0, 4, 0]);
        assert_eq!(bytes.len(), 84);
        assert_eq!(command.data_in.table_to_fetch(), table);
        assert_eq!(Command::decode(&bytes), Some(command));
        assert_eq!(Command::decode(&bytes[..83]), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn whatever_decodes_survives_a_round_trip(mut bytes: [u8; 160], formats in 0..0x33u8) {
            bytes[5..8].copy_from_slice(&[formats, formats % 3, formats % 2]);
            bytes[31] %= 16;
            if let Some(command) = Command::decode(&bytes) {
                prop_assert_eq!(Command::decode(&command.to_bytes()), Some(command));
            }
        }
    }
}
