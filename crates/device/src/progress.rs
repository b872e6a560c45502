//! Making progress: on the program's own calls where it can, and else on the helper thread.

use std::mem;
use std::time::Instant;

use verbsim_shm::Readable;
use verbsim_transport::{Event, Host, Owed};
use verbsim_wire::QpState;

use crate::engine::Core;
use crate::qp::Binding;
use crate::{Engine, Id, Qp};

/// After so many polls in a row that find nothing, there is time for what can wait.
const IDLE_PERIOD: u32 = 64;
/// The most rounds of traffic to itself that a process's call works through.
const LOOPBACK_ROUNDS: u32 = 64;

/// The lists of queue pairs that need attention. An idle queue pair is on none.
#[derive(Clone, Copy)]
pub(crate) enum List {
    /// At the next poll: it owes an answer that was asked for, or waits for room.
    Urgent,
    /// When there is nothing else to do: it owes an acknowledgement.
    Lazy,
    /// At each tick: it awaits an answer.
    Timed,
}

#[derive(Default)]
pub(crate) struct Agenda {
    lists: [Vec<Id<Qp>>; 3],
    /// Holds a list while it is worked through, so that no list is ever allocated twice.
    spare: Vec<Id<Qp>>,
    pub armed_cqs: u32,
    /// A completion queue has overrun, and its queue pairs have yet to fail.
    pub overrun: bool,
    /// A packet is waiting for a receive.
    pub stalled: bool,
    /// Whether the program has polled since the helper last looked, and how often since it last
    /// armed a completion queue.
    pub polled: bool,
    pub polls_since_arming: u32,
    /// The polls that found nothing: in a row, and ever.
    pub idle_polls: u32,
    pub all_idle_polls: u64,
    pub next_tick: Option<Instant>,
}

impl Agenda {
    #[inline]
    pub fn count(&self, list: List) -> usize {
        self.lists[list as usize].len()
    }
}

impl Core {
    #[inline(always)]
    pub fn enlist(&mut self, binding: &mut Binding, list: List) {
        if binding.listed & 1 << list as u8 == 0 {
            binding.listed |= 1 << list as u8;
            self.agenda.lists[list as usize].push(binding.id);
        }
        self.helper.keep_awake();
    }
}

impl Engine {
    /// Takes each queue pair off a list and visits it. Driving it puts it back if it belongs.
    #[inline]
    pub(crate) fn work_through(&mut self, list: List, mut visit: impl FnMut(&mut Qp, &mut Core)) {
        let agenda = &mut self.core.agenda;
        if agenda.count(list) == 0 {
            return;
        }
        let mut ids = mem::replace(&mut agenda.lists[list as usize], mem::take(&mut agenda.spare));
        for id in ids.drain(..) {
            if let Ok(qp) = self.qps.get_mut(id) {
                qp.binding.listed &= !(1 << list as u8);
                visit(qp, &mut self.core);
            }
        }
        self.core.agenda.spare = ids;
    }

    #[inline(always)]
    pub(crate) fn serve_urgent(&mut self) {
        if self.core.agenda.count(List::Urgent) > 0 {
            self.serve_each_urgent();
        }
    }

    #[inline(never)]
    fn serve_each_urgent(&mut self) {
        self.work_through(List::Urgent, |qp, core| qp.serve(core, Owed::Soon));
    }

    pub(crate) fn serve_lazy(&mut self) {
        self.work_through(List::Lazy, |qp, core| qp.serve(core, Owed::Later));
    }

    /// One round of sending and receiving. Gives the number of packets taken.
    ///
    /// The acknowledgements of this round wait for the next, and so can ride on the program's reply.
    #[inline(always)]
    pub(crate) fn progress(&mut self) -> u32 {
        self.serve_urgent();
        self.take_packets()
    }

    /// Takes what has arrived, however much a poll would have left for later.
    pub(crate) fn drain(&mut self) {
        for _ in 0..LOOPBACK_ROUNDS {
            if self.progress() + self.take_from_sockets() == 0 {
                break;
            }
        }
    }

    /// Ends a call that may have sent or completed something.
    #[inline(always)]
    pub(crate) fn finish(&mut self) {
        self.core.links.tell();
        if self.core.links.loopback || self.core.agenda.overrun {
            self.finish_slowly();
        }
        self.core.flush_datagrams();
    }

    fn finish_slowly(&mut self) {
        for _ in 0..LOOPBACK_ROUNDS {
            if mem::take(&mut self.core.agenda.overrun) {
                self.fail_overrun_qps();
            }
            if !mem::take(&mut self.core.links.loopback) {
                return;
            }
            self.core.links.loopback = self.progress() > 0;
            self.core.links.tell();
        }
        self.core.helper.rouse();
    }

    #[cold]
    fn fail_overrun_qps(&mut self) {
        for qp in self.qps.values_mut() {
            let cqs = [qp.init.send_cq, qp.init.recv_cq];
            let broken = cqs.into_iter().flatten().any(|cq| self.core.cqs[cq].overrun);
            if broken && !matches!(qp.machine.state(), QpState::Reset | QpState::Error) {
                qp.drive(&mut self.core, Readable::default(), |machine, adapter| {
                    adapter.raise(Event::Fatal);
                    machine.enter_error(adapter);
                });
            }
        }
    }

    /// The program looks for a completion and has none. Gives the count of polls in a row that
    /// have found nothing.
    #[inline(never)]
    pub(crate) fn poll(&mut self) -> u32 {
        let taken = self.progress() + self.take_from_sockets();
        let agenda = &mut self.core.agenda;
        agenda.polled = true;
        agenda.polls_since_arming = agenda.polls_since_arming.saturating_add(1);
        if taken > 0 {
            agenda.idle_polls = 0;
        } else {
            agenda.idle_polls = agenda.idle_polls.wrapping_add(1);
            agenda.all_idle_polls += 1;
        }
        if (taken == 0 && agenda.idle_polls.is_multiple_of(IDLE_PERIOD))
            || self.core.helper.take_chores()
        {
            self.serve_lazy();
            self.tick();
        }
        self.finish();
        self.core.agenda.idle_polls
    }

    /// The program has armed a completion queue, and may sleep without another call.
    pub(crate) fn prepare_to_sleep(&mut self) {
        self.core.agenda.polls_since_arming = 0;
        if self.core.table.bell.0.arm() {
            self.core.helper.look_twice();
        }
        self.catch_up();
        self.core.heed_sockets(false);
    }

    #[inline(always)]
    pub(crate) fn receive_posted(&mut self) {
        if self.core.agenda.stalled && self.core.agenda.armed_cqs > 0 {
            self.catch_up();
        }
    }

    #[cold]
    fn catch_up(&mut self) {
        self.drain();
        self.serve_urgent();
        self.finish();
    }
}
