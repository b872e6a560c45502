//! Early retransmission on a link that loses packets at random.
//!
//! When a NAK, or the packet that it asks for, is lost too, only a timeout would restart the
//! transfer. At a loss of a few percent that happens thousands of times a gigabyte. Like the adaptive
//! retransmission of adapters, a stalled requester therefore sends again a few times early. These
//! tries do not count against `retry_cnt`, and do not move the timeout.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use verbsim_fault::Effect;
use verbsim_transport::Owed;
use verbsim_wire::Psn;

use crate::Engine;
use crate::progress::List;

/// The wait before the first early try. Each further one waits twice as long.
const FIRST_WAIT: Duration = Duration::from_micros(300);
const TRIES: u32 = 4;
const PERIOD: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(super) struct Probes {
    /// By the queue pair's slot.
    stalls: FxHashMap<u32, Stall>,
    next: Option<Instant>,
}

struct Stall {
    psn: Psn,
    since: Instant,
    tries: u32,
}

impl Engine {
    /// Gives the time by which it should be called again.
    pub(super) fn probe_stalls(&mut self, now: Instant) -> Option<Instant> {
        let active = &self.core.faults.active;
        let random =
            active.iter().any(|it| it.loses_packets() && it.trigger.fault.probability < 1.0);
        let slow =
            active.iter().any(|it| matches!(it.effect(), Effect::Delay(_) | Effect::Rate(_)));
        if !random || slow || self.core.agenda.count(List::Timed) == 0 {
            return None;
        }
        if let Some(next) = self.core.faults.probes.next.filter(|next| now < *next) {
            return Some(next);
        }
        let (mut stalls, mut pending) =
            (std::mem::take(&mut self.core.faults.probes.stalls), false);
        self.work_through(List::Timed, |qp, core| {
            let (psn, attr) = (qp.machine.unacknowledged(), qp.machine.attr());
            let retries = qp.binding.kind.is_reliable() && attr.retry_count > 0;
            if qp.machine.is_waiting() && retries && attr.path.timeout > 0 {
                let fresh = || Stall { psn, since: now, tries: 0 };
                let stall = stalls.entry(qp.binding.id.slot).or_insert_with(fresh);
                if stall.psn != psn {
                    *stall = fresh();
                }
                let far = core.links.far_end(&qp.binding.connection);
                if far.is_some_and(|(peer, _)| peer.is_behind(peer.mark())) {
                    stall.since = now;
                } else if stall.tries < TRIES
                    && now >= stall.since + FIRST_WAIT * (1 << stall.tries)
                {
                    (stall.since, stall.tries) = (now, stall.tries + 1);
                    qp.machine.resend();
                }
                pending |= stall.tries < TRIES;
            }
            qp.serve(core, Owed::Now);
        });
        let next = pending.then_some(now + PERIOD);
        self.core.faults.probes = Probes { stalls, next };
        next
    }
}
