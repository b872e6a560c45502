//! Whether a track's WRITEs and READs go by a system call or by the ring.
//!
//! The call needs nothing of the target, and so always works. The ring is several times quicker, if
//! a thread of the target is there to take it. So a burst starts with calls. If it lasts, probes
//! ask whether the target answers at once; if it does, the ring is used for as long as it gets
//! through more work than the calls did. A try that did not pay is followed by a rest.

use std::time::Duration;

use verbsim_shm::table::Tallies;

/// A call costs about what copying so many bytes does.
const REQUEST_WORK: u64 = 8 << 10;
/// A longer pause after a call ends a burst. A long call empties the caches, so a quarter of its
/// own time is allowed on top.
const PAUSE: Duration = Duration::from_micros(20);
/// How long a burst must last before it probes.
const PATIENCE: Duration = Duration::from_micros(50);
/// Each rest in a row is four times as long as the last, within these bounds.
const RESTS: [Duration; 2] = [Duration::from_micros(200), Duration::from_millis(200)];
/// The most calls of a rest that go by with no look at the clock.
const UNTIMED_CALLS: u32 = 16;
/// So many probes in a row must each be taken this soon. A thread that shares its processor takes
/// the first, which wakes it, and not the rest.
const PROBES: u32 = 4;
const PROMPT: Duration = Duration::from_micros(150);
/// How far the ring may fall behind the calls' pace. It also bounds the age of the latest sign that
/// the target is running, so that one stopped between two bursts holds up neither.
const SLACK: Duration = Duration::from_micros(200);

/// A time, and the work that a lane had completed by then.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    pub at: Duration,
    work: u64,
}

impl Mark {
    pub fn new(at: Duration, tallies: &Tallies) -> Self {
        let totals = &tallies.totals;
        let work = totals.messages.get().wrapping_mul(REQUEST_WORK);
        Self { at, work: work.wrapping_add(totals.bytes.get()) }
    }

    #[inline]
    fn since(self, earlier: Self) -> (Duration, u64) {
        (self.at.saturating_sub(earlier.at), self.work.wrapping_sub(earlier.work))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Call,
    /// A call, and a probe beside it.
    Probe,
    Ring,
}

enum Phase {
    /// With the count of probes, and when the last was sent, which is after its call.
    Calling { probes: u32, probed: Option<Duration> },
    /// Times are in nanoseconds: what the calls took for a unit of work, how far the ring is ahead
    /// of that pace up to [`SLACK`], and how far in all.
    Ringing { cost: f64, lead: f64, gain: f64 },
    /// With the calls to go before the next look at the clock.
    Resting { until: Duration, untimed: u32 },
}

const CALLING: Phase = Phase::Calling { probes: 0, probed: None };

pub struct Choice {
    phase: Phase,
    /// The start of the burst, or in the ring the latest choice.
    since: Mark,
    /// When the latest call began, and when it ended.
    last_call: [Duration; 2],
    /// The length of the latest rest, or zero if the ring has paid since.
    rest: Duration,
}

impl Default for Choice {
    fn default() -> Self {
        let (since, last_call, rest) = Default::default();
        Self { phase: CALLING, since, last_call, rest }
    }
}

impl Choice {
    /// Whether the next request is a call that needs neither [`Self::next`] nor [`Self::called`].
    #[inline(always)]
    pub fn rests(&mut self) -> bool {
        let Phase::Resting { untimed: untimed @ 1.., .. } = &mut self.phase else { return false };
        *untimed -= 1;
        true
    }

    /// Chooses for a send queue that is idle. `is_drained` tells whether the target has taken all
    /// that the track was given.
    #[inline]
    pub fn next(&mut self, now: Mark, is_drained: impl FnOnce() -> bool) -> Way {
        if self.is_ringing() {
            return if self.goes_on_ringing(now) { Way::Ring } else { Way::Call };
        }
        let (elapsed, work) = now.since(self.since);
        let [began, ended] = self.last_call;
        self.last_call = [now.at; 2];
        match &mut self.phase {
            Phase::Resting { until, untimed } if now.at < *until => {
                // Calls may be long, so a short rest is watched more closely.
                *untimed = UNTIMED_CALLS.min(self.rest.div_duration_f32(RESTS[0]) as u32);
            }
            Phase::Resting { .. } => (self.phase, self.since) = (CALLING, now),
            _ if now.at.saturating_sub(ended) > PAUSE + ended.saturating_sub(began) / 4 => {
                (self.phase, self.since) = (CALLING, now);
            }
            _ if elapsed < PATIENCE || work == 0 => {}
            Phase::Calling { probes, probed } if *probes > 0 && !is_drained() => {
                if probed.is_some_and(|probed| now.at - probed > PROMPT) {
                    self.start_over(now, false);
                }
            }
            Phase::Calling { probes: PROBES, .. } => {
                let (cost, lead) = (nanos(elapsed) / work as f64, nanos(SLACK) / 4.0);
                (self.phase, self.since) = (Phase::Ringing { cost, lead, gain: 0.0 }, now);
                return Way::Ring;
            }
            Phase::Calling { probes, probed } => {
                (*probes, *probed) = (*probes + 1, None);
                return Way::Probe;
            }
            Phase::Ringing { .. } => {}
        }
        Way::Call
    }

    #[inline(always)]
    pub fn is_ringing(&self) -> bool {
        matches!(self.phase, Phase::Ringing { .. })
    }

    /// [`Self::next`] for a burst that is on the ring. False if it has now left that.
    #[inline]
    pub fn goes_on_ringing(&mut self, now: Mark) -> bool {
        let (elapsed, work) = now.since(self.since);
        let Phase::Ringing { cost, lead, gain } = &mut self.phase else { return false };
        let saved = work as f64 * *cost - nanos(elapsed);
        (*lead, *gain) = ((*lead + saved).min(nanos(SLACK)), *gain + saved);
        let (goes_on, has_paid) = (*lead >= 0.0 && elapsed < SLACK, *gain > 0.0);
        match goes_on {
            true => self.since = now,
            false => self.start_over(now, has_paid),
        }
        goes_on
    }

    /// A call has just ended, and its probe is sent.
    pub fn called(&mut self, now: Duration) {
        self.last_call[1] = now;
        if let Phase::Calling { probes: 1.., probed } = &mut self.phase {
            probed.get_or_insert(now);
        }
    }

    fn start_over(&mut self, now: Mark, has_paid: bool) {
        if has_paid {
            (self.phase, self.since, self.rest) = (CALLING, now, Duration::ZERO);
        } else {
            self.rest = (self.rest * 4).clamp(RESTS[0], RESTS[1]);
            self.phase = Phase::Resting { until: now.at + self.rest, untimed: 0 };
        }
    }
}

/// It does without the 128 bits of `as_nanos`, which are slow to convert.
#[inline]
fn nanos(time: Duration) -> f64 {
    time.as_secs() as f64 * 1e9 + f64::from(time.subsec_nanos())
}

#[cfg(test)]
mod tests {
    use super::*;

    const CALL: Duration = Duration::from_micros(2);

    #[derive(Default)]
    struct Stream {
        choice: Choice,
        now: Mark,
    }

    impl Stream {
        /// Makes requests one at a time, and counts the probes and those that took the ring. That
        /// takes `by_ring` for each, or with `None` has nobody at its end.
        fn run(&mut self, requests: u32, by_ring: Option<Duration>) -> (u32, u32) {
            let (mut probes, mut rung) = (0, 0);
            for _ in 0..requests {
                let way = match self.choice.rests() {
                    true => Way::Call,
                    false => self.choice.next(self.now, || by_ring.is_some()),
                };
                self.now.work += REQUEST_WORK;
                if way == Way::Ring {
                    self.now.at += by_ring.expect("the target is stopped");
                    rung += 1;
                } else {
                    self.now.at += CALL;
                    self.choice.called(self.now.at);
                    probes += u32::from(way == Way::Probe);
                }
            }
            (probes, rung)
        }
    }

    #[test]
    fn a_long_burst_takes_a_ring_that_is_quicker_and_a_short_one_wakes_nobody() {
        assert!(Stream::default().run(10_000, Some(CALL / 4)).1 > 9_950);
        assert_eq!(Stream::default().run(20, Some(CALL / 4)), (0, 0));
    }

    #[test]
    fn a_burst_of_long_calls_finds_the_ring() {
        let (mut choice, mut now) = (Choice::default(), Mark::default());
        let mut way = Way::Call;
        for _ in 0..=2 * PROBES + 1 {
            // The target takes a probe during the next call.
            way = choice.next(now, || way != Way::Probe);
            (now.at, now.work) = (now.at + PROMPT * 10, now.work + (8 << 20));
            choice.called(now.at);
            now.at += PAUSE * 2;
        }
        assert_eq!(way, Way::Ring);
    }

    #[test]
    fn a_slow_ring_is_tried_ever_more_rarely() {
        assert!(Stream::default().run(1_000_000, Some(CALL * 1000)).1 < 20);
    }

    #[test]
    fn short_bursts_return_to_a_ring_that_has_become_quick() {
        let mut stream = Stream::default();
        stream.run(1_000_000, None);
        stream.now.at += RESTS[1];
        assert!(stream.run(1000, Some(CALL / 4)).1 > 900);
    }

    #[test]
    fn a_target_that_stops_between_two_bursts_holds_up_nothing() {
        let mut stream = Stream::default();
        stream.run(10_000, Some(CALL / 4));
        stream.now.at += SLACK;
        let (probes, rung) = stream.run(1_000_000, None);
        assert!(probes < 20 && rung == 0);
    }
}
