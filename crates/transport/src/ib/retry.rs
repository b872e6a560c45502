//! A requester's timers and retry counts (sections 9.7.5.2.8 and 9.7.6.1).

use std::time::Duration;

use verbsim_wire::Psn;

use crate::{Failure, QpAttr};

/// The value of `rnr_retry` that means no limit.
const FOR_EVER: u8 = 7;

/// The wait that an RNR NAK's timer code asks for. Code 0 is the longest.
pub fn rnr_delay(code: u8) -> Duration {
    Duration::from_micros(match code & 31 {
        0 => 10 << 16,
        1 => 10,
        even if even % 2 == 0 => 10 << (even / 2),
        odd => 15 << (odd / 2),
    })
}

pub enum Expiry {
    Timeout,
    PauseOver,
}

#[derive(Debug, Default)]
pub struct Retry {
    /// The timer code of the RNR NAK that is being sat out.
    pause: Option<u8>,
    deadline: Option<Duration>,
    retries: u8,
    rnr_retries: u8,
    /// The requester has gone back since it last made progress, so further signs of the same loss
    /// are ignored.
    pub went_back: bool,
}

impl Retry {
    #[inline]
    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.deadline
    }

    /// The peer acknowledged something new.
    #[inline]
    pub fn progress(&mut self) {
        *self = Self::default();
    }

    pub fn extend(&mut self) {
        if !self.is_paused() {
            self.deadline = None;
        }
    }

    /// Uses up one try after a loss.
    pub fn lost(&mut self, attr: &QpAttr, psn: Psn) -> Result<(), Failure> {
        if self.retries >= attr.retry_count {
            return Err(Failure::RetriesExceeded { psn, tries: self.retries + 1 });
        }
        self.retries += 1;
        self.deadline = None;
        self.went_back = true;
        Ok(())
    }

    /// Uses up one try after an RNR NAK, and pauses.
    pub fn not_ready(&mut self, attr: &QpAttr, code: u8) -> Result<(), Failure> {
        if attr.rnr_retry != FOR_EVER {
            if self.rnr_retries >= attr.rnr_retry {
                return Err(Failure::NotReady { tries: self.rnr_retries + 1 });
            }
            self.rnr_retries += 1;
        }
        // The peer is there, so earlier losses are forgiven.
        *self = Self { pause: Some(code), rnr_retries: self.rnr_retries, ..Self::default() };
        Ok(())
    }

    pub fn tick(&mut self, attr: &QpAttr, now: Duration) -> Option<Expiry> {
        let wait = match (self.pause, attr.path.timeout) {
            (Some(code), _) => rnr_delay(code),
            (None, 0) => return None,
            (None, exponent) => Duration::from_nanos(4096 << (exponent & 31)),
        };
        if now < *self.deadline.get_or_insert(now + wait) {
            return None;
        }
        self.deadline = None;
        Some(if self.pause.take().is_some() { Expiry::PauseOver } else { Expiry::Timeout })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rnr_delays_are_those_of_the_specification() {
        let delays = [0, 1, 2, 3, 12, 13, 31].map(|code| rnr_delay(code).as_micros());
        assert_eq!(delays, [655_360, 10, 20, 30, 640, 960, 491_520]);
    }
}
