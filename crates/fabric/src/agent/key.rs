//! The keys that guard congestion control and baseboard management. Both work alike.

use std::time::{Duration, Instant};

use verbsim_wire::layout;
use verbsim_wire::mad::{Mad, Method};

use super::fill;

layout! {
    /// CongestionKeyInfo and BKeyInfo.
    struct KeyInfo[14] {
        key: u64 = 0, 64;
        protects_reads: bool = 64, 1;
        lease: u16 = 80, 16;
        violations: u16 = 96, 16;
    }
}

#[derive(Default)]
pub(super) struct Guard {
    info: KeyInfo,
    lease_ends: Option<Instant>,
}

impl Guard {
    /// Whether to serve a request. One that is refused gets no response.
    pub fn admits(&mut self, mad: &Mad, now: Instant) -> bool {
        if self.lease_ends.take_if(|ends| *ends <= now).is_some() {
            self.info.protects_reads = false;
        }
        if self.info.key == 0 || self.info.key == mad.key() {
            self.lease_ends = None;
            return true;
        }
        if mad.method() == Method::GET && !self.info.protects_reads {
            return true;
        }
        self.info.violations = self.info.violations.saturating_add(1);
        if self.info.lease != 0 {
            self.lease_ends.get_or_insert(now + Duration::from_secs(self.info.lease.into()));
        }
        false
    }

    /// Serves a Get or Set of the key's own attribute.
    pub fn access(&mut self, mad: &mut Mad) {
        if mad.method() == Method::SET {
            self.info = KeyInfo::decode(mad.data());
        }
        fill(mad.data_mut(), &self.info.to_bytes());
    }
}
