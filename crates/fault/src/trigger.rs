//! Decides which packets, calls or MADs a fault strikes.

use std::collections::HashMap;
use std::time::Instant;

use verbsim_wire::Qpn;

use crate::spec::{Fault, Operation, Start};

/// A packet, call or MAD that a fault may strike.
#[derive(Clone, Copy, Debug, Default)]
pub struct Subject {
    /// Names a sequence whose order does not depend on scheduling, such as one queue pair's
    /// requests. Each has its own random numbers, so that others do not disturb its decisions.
    pub stream: u64,
    pub qp: Option<Qpn>,
    pub operation: Option<Operation>,
}

/// A fault and what it has seen so far.
#[derive(Clone, Debug)]
pub struct Trigger {
    pub fault: Fault,
    seed: u64,
    /// Unknown until the count has been reached.
    start: Option<Instant>,
    seen: u64,
    strikes: u64,
    draws: HashMap<u64, u64>,
}

/// The finalizer of SplitMix64: nearby inputs give unrelated outputs.
pub fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

impl Trigger {
    /// `seed` should differ between faults, or they would all strike the same packets.
    pub fn new(fault: Fault, seed: u64, added: Instant) -> Self {
        let start = match fault.start {
            Start::AtOnce => Some(added),
            Start::Time(delay) => Some(added + delay),
            Start::Count(_) => None,
        };
        Self { fault, seed, start, seen: 0, strikes: 0, draws: HashMap::new() }
    }

    /// How many subjects it has matched, and how many of those it struck.
    pub fn counts(&self) -> (u64, u64) {
        (self.seen, self.strikes)
    }

    /// Whether it can never strike again.
    pub fn is_spent(&self, now: Instant) -> bool {
        let over = self.start.zip(self.fault.duration).is_some_and(|(at, span)| now >= at + span);
        over || self.fault.limit.is_some_and(|limit| self.strikes >= limit)
    }

    /// Counts `subject` if it matches, and says whether the fault strikes it.
    pub fn strikes(&mut self, subject: Subject, now: Instant) -> bool {
        let Fault { qp, operation, start, probability, .. } = self.fault;
        if qp.is_some() && qp != subject.qp || operation.is_some() && operation != subject.operation
        {
            return false;
        }
        if start == Start::Count(self.seen) {
            self.start = Some(now);
        }
        self.seen += 1;
        if self.start.is_none_or(|start| now < start) || self.is_spent(now) {
            return false;
        }
        let strikes = probability >= 1.0 || self.draw(subject.stream) < probability;
        self.strikes += u64::from(strikes);
        strikes
    }

    /// The stream's next number, from 0 up to 1.
    fn draw(&mut self, stream: u64) -> f64 {
        let drawn = self.draws.entry(stream).or_default();
        *drawn += 1;
        (mix(mix(self.seed ^ mix(stream)) ^ *drawn) >> 11) as f64 / (1u64 << 53) as f64
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Which of `count` packets of one stream, a millisecond apart, are struck.
    fn struck(spec: &str, seed: u64, count: u64, other_traffic: bool) -> Vec<u64> {
        let added = Instant::now();
        let mut trigger = Trigger::new(crate::parse(spec).unwrap().remove(0), seed, added);
        let subject = Subject { stream: 1, qp: Some(Qpn(5)), operation: Some(Operation::Send) };
        let strikes = |&index: &u64| {
            let now = added + Duration::from_millis(index);
            if other_traffic {
                trigger.strikes(Subject { stream: 2, ..subject }, now);
            }
            trigger.strikes(subject, now)
        };
        (0..count).filter(strikes).collect()
    }

    #[test]
    fn a_seed_fixes_the_decisions_whatever_other_streams_do() {
        let first = struck("drop=5%", 7, 20_000, false);
        assert!((900..1100).contains(&first.len()), "{}", first.len());
        assert_eq!(first, struck("drop=5%", 7, 20_000, true));
        assert_ne!(first, struck("drop=5%", 8, 20_000, false));
    }

    #[test]
    fn counts_and_times_bound_a_fault() {
        for (spec, expected) in [
            ("drop,nth=3", &[2][..]),
            ("drop,after=6", &[6, 7]),
            ("drop,after=2,count=3", &[2, 3, 4]),
            ("drop,after=3ms,for=2ms", &[3, 4]),
            ("drop,after=1,for=2ms", &[1, 2]),
            ("drop,qp=5,op=send,count=1", &[0]),
            ("drop,qp=6", &[]),
            ("drop,op=ack", &[]),
            ("drop=0%", &[]),
        ] {
            assert_eq!(struck(spec, 0, 8, false), expected, "{spec}");
        }
    }
}
