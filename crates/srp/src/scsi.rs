//! The SCSI commands of a disk, and sense data.

use std::fmt;

use verbsim_wire::mad::{get_bits, set_bits};

pub const BLOCK_BYTES: u64 = 512;
pub const GOOD: u8 = 0;
pub const CHECK_CONDITION: u8 = 2;

/// A command descriptor block. `limit` is its allocation length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cdb {
    TestUnitReady,
    RequestSense {
        limit: u32,
    },
    Inquiry {
        page: Option<u8>,
        limit: u32,
    },
    ModeSense {
        page: u8,
        limit: u32,
    },
    ReportLuns {
        limit: u32,
    },
    ReadCapacity10,
    ReadCapacity16 {
        limit: u32,
    },
    Read(Extent),
    /// With `durable`, the FUA bit, the blocks are on the medium before the command ends.
    Write {
        extent: Extent,
        durable: bool,
    },
    SynchronizeCache(Extent),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub first: u64,
    pub blocks: u32,
}

impl Extent {
    pub fn bytes(self) -> u64 {
        u64::from(self.blocks) * BLOCK_BYTES
    }
}

impl Cdb {
    pub fn decode(cdb: &[u8; 16]) -> Result<Self, Sense> {
        let field = |byte: usize, bytes: usize| get_bits(cdb, 8 * byte, 8 * bytes);
        let limit = |byte, bytes| field(byte, bytes) as u32;
        // The top bits of the operation code give the length of the block, and so its layout.
        let extent = match cdb[0] >> 5 {
            0 => Extent {
                first: field(1, 3) & 0x1f_ffff,
                blocks: u32::from(cdb[4].wrapping_sub(1)) + 1,
            },
            4 => Extent { first: field(2, 8), blocks: limit(10, 4) },
            5 => Extent { first: field(2, 4), blocks: limit(6, 4) },
            _ => Extent { first: field(2, 4), blocks: limit(7, 2) },
        };
        Ok(match cdb[0] {
            0x00 => Self::TestUnitReady,
            0x03 => Self::RequestSense { limit: limit(4, 1) },
            0x12 if cdb[1] & 1 == 0 && cdb[2] != 0 => return Err(Sense::INVALID_FIELD),
            0x12 => Self::Inquiry { page: (cdb[1] & 1 != 0).then_some(cdb[2]), limit: limit(3, 2) },
            0x1a => Self::ModeSense { page: cdb[2] & 0x3f, limit: limit(4, 1) },
            0xa0 => Self::ReportLuns { limit: limit(6, 4) },
            0x25 => Self::ReadCapacity10,
            0x9e if cdb[1] & 0x1f == 0x10 => Self::ReadCapacity16 { limit: limit(10, 4) },
            0x9e => return Err(Sense::INVALID_FIELD),
            0x08 | 0x28 | 0x88 | 0xa8 => Self::Read(extent),
            0x0a => Self::Write { extent, durable: false },
            0x2a | 0x8a | 0xaa => Self::Write { extent, durable: cdb[1] & 8 != 0 },
            0x35 | 0x91 => Self::SynchronizeCache(extent),
            _ => return Err(Sense::INVALID_OPCODE),
        })
    }

    /// Always the longest form of the command.
    pub fn to_bytes(self) -> [u8; 16] {
        let mut cdb = [0; 16];
        let (start, numbers): ([u8; 3], &[(usize, usize, u64)]) = match self {
            Self::TestUnitReady => ([0x00, 0, 0], &[]),
            Self::RequestSense { limit } => ([0x03, 0, 0], &[(4, 1, limit.into())]),
            Self::Inquiry { page, limit } => {
                ([0x12, page.is_some().into(), page.unwrap_or(0)], &[(3, 2, limit.into())])
            }
            Self::ModeSense { page, limit } => ([0x1a, 0, page], &[(4, 1, limit.into())]),
            Self::ReportLuns { limit } => ([0xa0, 0, 0], &[(6, 4, limit.into())]),
            Self::ReadCapacity10 => ([0x25, 0, 0], &[]),
            Self::ReadCapacity16 { limit } => ([0x9e, 0x10, 0], &[(10, 4, limit.into())]),
            Self::Read(extent) => ([0x88, 0, 0], &extent_fields(extent)),
            Self::Write { extent, durable } => {
                ([0x8a, u8::from(durable) << 3, 0], &extent_fields(extent))
            }
            Self::SynchronizeCache(extent) => ([0x91, 0, 0], &extent_fields(extent)),
        };
        cdb[..3].copy_from_slice(&start);
        for &(byte, bytes, value) in numbers {
            set_bits(&mut cdb, 8 * byte, 8 * bytes, value);
        }
        cdb
    }
}

fn extent_fields(extent: Extent) -> [(usize, usize, u64); 2] {
    [(2, 8, extent.first), (10, 4, extent.blocks.into())]
}

/// A sense key, and an additional sense code with its qualifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sense {
    pub key: u8,
    pub code: u16,
}

impl Sense {
    pub const NONE: Self = Self { key: 0, code: 0 };
    pub const WRITE_ERROR: Self = Self { key: 3, code: 0x0c00 };
    pub const READ_ERROR: Self = Self { key: 3, code: 0x1100 };
    pub const INVALID_UNIT: Self = Self { key: 5, code: 0x0e03 };
    pub const INVALID_OPCODE: Self = Self { key: 5, code: 0x2000 };
    pub const OUT_OF_RANGE: Self = Self { key: 5, code: 0x2100 };
    pub const INVALID_FIELD: Self = Self { key: 5, code: 0x2400 };
    pub const NO_SUCH_LUN: Self = Self { key: 5, code: 0x2500 };
    pub const WRITE_PROTECTED: Self = Self { key: 7, code: 0x2700 };
    pub const NO_SPACE: Self = Self { key: 7, code: 0x2707 };

    /// The fixed format.
    pub fn to_bytes(self) -> [u8; 18] {
        let [code, qualifier] = self.code.to_be_bytes();
        [0x70, 0, self.key, 0, 0, 0, 0, 10, 0, 0, 0, 0, code, qualifier, 0, 0, 0, 0]
    }

    /// Reads the fixed format or the descriptor format.
    pub fn decode(bytes: &[u8]) -> Self {
        let (key, code) = if get_bits(bytes, 1, 7) >= 0x72 { (12, 16) } else { (20, 96) };
        Self { key: get_bits(bytes, key, 4) as u8, code: get_bits(bytes, code, 16) as u16 }
    }
}

impl fmt::Display for Sense {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let meaning = match *self {
            Self::WRITE_ERROR => "write error",
            Self::READ_ERROR => "unrecovered read error",
            Self::INVALID_UNIT => "invalid field in command information unit",
            Self::INVALID_OPCODE => "invalid command operation code",
            Self::OUT_OF_RANGE => "logical block address out of range",
            Self::INVALID_FIELD => "invalid field in CDB",
            Self::NO_SUCH_LUN => "logical unit not supported",
            Self::WRITE_PROTECTED => "write protected",
            Self::NO_SPACE => "space allocation failed",
            _ => "check condition",
        };
        let [code, qualifier] = self.code.to_be_bytes();
        write!(f, "{meaning} (sense key {:#x}, ASC {code:#04x}, ASCQ {qualifier:#04x})", self.key)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_length_of_read_has_its_own_layout() {
        let read = |start: &[u8]| {
            let mut cdb = [0; 16];
            cdb[..start.len()].copy_from_slice(start);
            Cdb::decode(&cdb).unwrap()
        };
        let expected = Cdb::Read(Extent { first: 0x1_0203, blocks: 256 });
        assert_eq!(read(&[0x08, 1, 2, 3, 0]), expected);
        assert_eq!(read(&[0x28, 0, 0, 1, 2, 3, 0, 1, 0]), expected);
        assert_eq!(read(&[0xa8, 0, 0, 1, 2, 3, 0, 0, 1, 0]), expected);
        assert_eq!(read(&[0x88, 0, 0, 0, 0, 0, 0, 1, 2, 3, 0, 0, 1, 0]), expected);
    }

    #[test]
    fn both_formats_of_sense_data_are_read() {
        assert_eq!(Sense::decode(&Sense::NO_SPACE.to_bytes()), Sense::NO_SPACE);
        assert_eq!(Sense::decode(&[0x72, 5, 0x21, 0]), Sense::OUT_OF_RANGE);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn whatever_decodes_survives_a_round_trip(bytes: [u8; 16]) {
            if let Ok(cdb) = Cdb::decode(&bytes) {
                prop_assert_eq!(Cdb::decode(&cdb.to_bytes()), Ok(cdb));
            }
        }
    }
}
