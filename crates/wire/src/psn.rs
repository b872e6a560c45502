//! Packet sequence numbers and all arithmetic on them.

use std::fmt;

use serde::{Deserialize, Serialize};

const MASK: u32 = 0xff_ffff;

/// A packet sequence number: 24 bits that wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Psn(u32);

impl Psn {
    /// Half of the number space: the most packets that may be unacknowledged.
    pub const WINDOW: u32 = 1 << 23;

    #[inline]
    pub const fn new(value: u32) -> Self {
        Self(value & MASK)
    }

    #[inline]
    pub const fn get(self) -> u32 {
        self.0
    }

    #[inline]
    pub const fn plus(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_add(packets))
    }

    #[inline]
    pub const fn previous(self) -> Self {
        Self::new(self.0.wrapping_sub(1))
    }

    /// How many steps lead from `earlier` to this number.
    #[inline]
    pub const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & MASK
    }

    /// Whether this number lies in the half of the space that precedes `other`.
    #[inline]
    pub const fn is_before(self, other: Self) -> bool {
        self.since(other) >= Self::WINDOW
    }
}

impl fmt::Display for Psn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#08x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_and_distance_hold_across_the_wrap() {
        let last = Psn::new(MASK);
        let next = last.plus(3);
        assert_eq!((next.get(), next.since(last)), (2, 3));
        assert!(last.is_before(next) && !next.is_before(last) && !next.is_before(next));
        assert_eq!(Psn::new(0).previous(), last);
    }
}
