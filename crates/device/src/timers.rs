//! Telling queue pairs the time.
//!
//! An adapter answers whatever its program is doing. Here the peer's process answers, so the time
//! that it spends stopped or unscheduled does not count against a request.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use verbsim_shm::Readable;
use verbsim_transport::Owed;
use verbsim_wire::Psn;

use crate::engine::Core;
use crate::progress::List;
use crate::{Engine, Qp};

/// The least time between ticks, and what each waiting queue pair adds to it.
const TICK: Duration = Duration::from_micros(50);
const TICK_PER_QP: Duration = Duration::from_nanos(500);

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Notices a request that has been waiting from one tick to the next.
#[derive(Default)]
pub(crate) struct Watch {
    unacknowledged: Option<Psn>,
    roused_peer: bool,
    /// The peer's mark when the timer started.
    sent: u32,
}

impl Qp {
    fn tick(&mut self, core: &mut Core, now: Duration) {
        if self.watch.unacknowledged == Some(self.machine.unacknowledged()) {
            self.take_advice(core);
        }
        let mark = self.machine.is_waiting().then(|| self.machine.unacknowledged());
        if mark != self.watch.unacknowledged {
            self.watch = Watch { unacknowledged: mark, roused_peer: false, sent: self.watch.sent };
        } else if let Some((peer, _)) =
            core.links.far_end(&self.binding.connection).filter(|_| mark.is_some())
        {
            // The peer's program has been polling, and may have stopped without saying so.
            if !std::mem::replace(&mut self.watch.roused_peer, true) {
                peer.rouse();
            }
            // The answer may also be waiting on this side, behind a packet that has no receive.
            let unheard = peer.is_behind(self.watch.sent) || core.agenda.stalled;
            if unheard && self.machine.deadline().is_some_and(|deadline| deadline <= now) {
                self.machine.be_patient();
            }
        }
        if (self.machine.deadline().is_none() || self.binding.blocked)
            && let Some((peer, _)) = core.links.far_end(&self.binding.connection)
        {
            self.watch.sent = peer.mark();
        }
        self.drive(core, Readable::default(), |machine, adapter| machine.tick(now, adapter));
        self.serve(core, Owed::Now);
    }
}

impl Engine {
    /// Gives the time by which it should be called again, if any timer is running.
    pub(crate) fn tick(&mut self) -> Option<Instant> {
        let due =
            [self.tick_strict(), self.tick_faults(), self.tick_qps(), self.core.release_events()];
        due.into_iter().flatten().min()
    }

    fn tick_qps(&mut self) -> Option<Instant> {
        let waiting = self.core.agenda.count(List::Timed) as u32;
        if waiting == 0 {
            return None;
        }
        let (origin, now) = (*ORIGIN, Instant::now());
        if let Some(next) = self.core.agenda.next_tick.filter(|next| now < *next) {
            return Some(next);
        }
        let soon = now + TICK + TICK_PER_QP * waiting;
        self.core.agenda.next_tick = Some(soon);
        let mut earliest: Option<Instant> = None;
        self.work_through(List::Timed, |qp, core| {
            qp.tick(core, now - origin);
            if qp.machine.is_waiting() {
                let unstarted = qp.machine.attr().path.timeout != 0
                    || (!qp.watch.roused_peer && qp.has_peer(core));
                let deadline =
                    qp.machine.deadline().filter(|_| qp.watch.roused_peer || !qp.has_peer(core));
                let due = deadline.map(|deadline| origin + deadline).or(unstarted.then_some(soon));
                earliest = earliest.into_iter().chain(due).min();
            }
        });
        earliest
    }
}

impl Qp {
    fn has_peer(&self, core: &Core) -> bool {
        core.links.far_end(&self.binding.connection).is_some()
    }
}
