//! The width and speed of a link.

use std::fmt;

/// The discriminant is the width's bit in PortInfo and its code in verbs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Width {
    X1 = 1,
    #[default]
    X4 = 2,
    X8 = 4,
    X12 = 8,
    X2 = 16,
}

impl Width {
    pub const ALL: [Self; 5] = [Self::X1, Self::X2, Self::X4, Self::X8, Self::X12];

    pub fn lanes(self) -> u32 {
        match self {
            Self::X1 => 1,
            Self::X2 => 2,
            Self::X4 => 4,
            Self::X8 => 8,
            Self::X12 => 12,
        }
    }
}

/// The speed of one lane. The discriminant is its code in verbs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Speed {
    Sdr = 1,
    Ddr = 2,
    Qdr = 4,
    Fdr10 = 8,
    Fdr = 16,
    #[default]
    Edr = 32,
    Hdr = 64,
    Ndr = 128,
    Xdr = 256,
}

/// Each speed, its name, and its nominal megabits per second.
const SPEEDS: [(Speed, &str, u32); 9] = [
    (Speed::Sdr, "SDR", 2_500),
    (Speed::Ddr, "DDR", 5_000),
    (Speed::Qdr, "QDR", 10_000),
    (Speed::Fdr10, "FDR10", 10_000),
    (Speed::Fdr, "FDR", 14_000),
    (Speed::Edr, "EDR", 25_000),
    (Speed::Hdr, "HDR", 50_000),
    (Speed::Ndr, "NDR", 100_000),
    (Speed::Xdr, "XDR", 200_000),
];

impl Speed {
    pub fn from_name(name: &str) -> Option<Self> {
        SPEEDS.iter().find(|row| row.1.eq_ignore_ascii_case(name)).map(|row| row.0)
    }

    pub fn name(self) -> &'static str {
        SPEEDS[(self as u32).ilog2() as usize].1
    }

    pub fn lane_mbps(self) -> u32 {
        SPEEDS[(self as u32).ilog2() as usize].2
    }
}

/// The default is 4x EDR.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rate {
    pub width: Width,
    pub speed: Speed,
}

impl Rate {
    pub fn mbps(self) -> u32 {
        self.width.lanes() * self.speed.lane_mbps()
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width.lanes(), self.speed.name())
    }
}
