//! What the daemon should scan, and when.

use std::time::{Duration, Instant};

use super::scan::Named;

/// With more ports than this to probe, one scan of everything is less work.
const MAX_PENDING: usize = 5;

#[derive(Debug, PartialEq, Eq)]
pub enum Work {
    Everything,
    Only(Vec<Named>),
}

#[derive(Default)]
pub struct Schedule {
    rescan: Option<Instant>,
    /// The ports that traps named, and those whose logins failed, each with when it is due.
    ports: Vec<(Instant, Named)>,
}

impl Schedule {
    pub fn rescan_by(&mut self, when: Instant) {
        self.rescan = self.rescan.into_iter().chain([when]).min();
    }

    pub fn probe_by(&mut self, when: Instant, port: Named) {
        match self.ports.iter_mut().find(|(_, other)| *other == port) {
            Some((due, _)) => *due = when.min(*due),
            None => self.ports.push((when, port)),
        }
    }

    /// `None` if nothing is planned.
    pub fn time_left(&self, now: Instant) -> Option<Duration> {
        let first = self.ports.iter().map(|(due, _)| *due).chain(self.rescan).min();
        first.map(|due| due.saturating_duration_since(now))
    }

    pub fn take(&mut self, now: Instant) -> Option<Work> {
        let due: Vec<_> =
            self.ports.extract_if(.., |(due, _)| *due <= now).map(|(_, port)| port).collect();
        if due.len() > MAX_PENDING || self.rescan.is_some_and(|due| due <= now) {
            *self = Self::default();
            return Some(Work::Everything);
        }
        (!due.is_empty()).then_some(Work::Only(due))
    }
}

#[cfg(test)]
mod tests {
    use verbsim_wire::Lid;

    use super::*;

    #[test]
    fn more_than_five_pending_ports_become_a_rescan() {
        let (mut schedule, now) = (Schedule::default(), Instant::now());
        let ports = |count| (1..=count).map(|lid| Named::Lid(Lid(lid)));
        ports(5).chain(ports(5)).for_each(|port| schedule.probe_by(now, port));
        assert_eq!(schedule.take(now), Some(Work::Only(ports(5).collect())));
        ports(6).for_each(|port| schedule.probe_by(now, port));
        assert_eq!(schedule.take(now), Some(Work::Everything));
        assert_eq!(schedule.time_left(now), None);
    }

    #[test]
    fn a_retry_waits_for_its_time_and_a_rescan_replaces_it() {
        let (mut schedule, now, second) =
            (Schedule::default(), Instant::now(), Duration::from_secs(1));
        let port = Named::Lid(Lid(1));
        schedule.rescan_by(now + 9 * second);
        schedule.probe_by(now + second, port);
        assert_eq!((schedule.take(now), schedule.time_left(now)), (None, Some(second)));
        assert_eq!(schedule.take(now + second), Some(Work::Only(vec![port])));
        schedule.probe_by(now + 20 * second, port);
        assert_eq!(schedule.take(now + 9 * second), Some(Work::Everything));
        assert_eq!(schedule.time_left(now), None);
    }
}
