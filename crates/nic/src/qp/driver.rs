//! Letting a queue pair's machine act, and following up on what it did.

use verbsim_seeded::SeededQp;
use verbsim_shm::Readable;
use verbsim_shm::table::Counter;
use verbsim_transport::{Delivery, Event, Host, Owed, QueuePair};
use verbsim_wire::packet::{Packet, Service};
use verbsim_wire::{Pkey, Psn, QpState};

use super::{Adapter, Protocol, Qp, intercept, stream};
use crate::agenda::List;
use crate::link::{Bottleneck, Terms};
use crate::{Core, Link, Paths};

/// A queue pair with all that it works on.
pub struct Driver<'a, L> {
    pub qp: &'a mut Qp,
    pub core: &'a mut Core,
    pub link: &'a mut L,
}

impl<L: Link> Driver<'_, L> {
    /// `incoming` is the payload of the packet that the machine is to take, if any.
    #[inline(always)]
    pub(crate) fn act<R>(
        &mut self,
        incoming: Readable,
        act: impl FnOnce(&mut QueuePair, &mut Adapter<L>) -> R,
    ) -> R {
        let Qp { machine, ties, .. } = self.qp;
        let result =
            act(machine, &mut Adapter { core: self.core, link: self.link, ties, incoming });
        self.settle();
        result
    }

    /// Sends whatever may be sent: requests, and the answers that are at least this urgent.
    #[inline]
    pub fn serve(&mut self, urgency: Owed) {
        if let Protocol::Iwarp(Some(_)) = self.qp.ties.protocol {
            return stream::serve(self);
        }
        self.qp.ties.standing.blocked = None;
        self.act(Readable::default(), |machine, adapter| {
            if machine.has_unsent() {
                machine.transmit(adapter);
            }
            if machine.owed() >= urgency {
                machine.respond(adapter);
            }
        });
    }

    /// Whether it stands in line for a ring, and so can send no request before its turn.
    #[inline(always)]
    pub(super) fn awaits_turn(&self) -> bool {
        matches!(self.qp.ties.standing.blocked, Some(Some(Bottleneck::Track(_))))
    }

    /// Goes on with what was under way, and leaves what the schedule has yet to start.
    pub fn resume(&mut self) {
        if self.qp.ties.standing.blocked.is_some() {
            self.serve(Owed::Later);
        }
    }

    /// Serves the queue pair as the first in line. Says whether it sent anything.
    pub(crate) fn take_turn(&mut self, allowance: u32) -> bool {
        let Qp { machine, ties, .. } = self.qp;
        if machine.in_flight() == 0 {
            machine.be_patient();
        }
        (ties.end.has_turn, ties.standing.allowance) = (true, allowance);
        ties.standing.answers_first ^= true;
        if ties.standing.answers_first {
            self.act(Readable::default(), |machine, adapter| machine.respond(adapter));
        }
        self.serve(Owed::Later);
        self.qp.ties.end.has_turn = false;
        self.qp.ties.standing.allowance != allowance
    }

    #[inline(always)]
    fn settle(&mut self) {
        if self.qp.ties.moved | (self.qp.state() != self.qp.publication.state()) {
            self.settle_state();
        }
        let Qp { machine, ties, publication, .. } = self.qp;
        publication.set_sq_psn(machine.sq_psn());
        if machine.is_waiting() {
            self.core.agenda.enlist(ties.end.id, &mut ties.listed, List::Timed);
        }
        if ties.terms.shares_window {
            self.link.paths().in_flight(&ties.end, machine.in_flight());
        }
        self.settle_responder();
    }

    #[cold]
    fn settle_state(&mut self) {
        if self.qp.ties.moved {
            self.rebind();
        }
        let Qp { machine, ties, publication, .. } = self.qp;
        if machine.state() != publication.state() {
            if machine.state() != QpState::Reset {
                // What a life executed in its last moment counts too.
                publication.set_rq_psn(machine.rq_psn());
            }
            ties.end.life = publication.set_state(machine.state(), machine.rq_psn());
        }
    }

    #[inline(always)]
    pub(super) fn settle_responder(&mut self) {
        let (Qp { machine, ties, publication, parking, .. }, agenda) =
            (&mut *self.qp, &mut self.core.agenda);
        publication.set_rq_psn(machine.rq_psn());
        let (owed, blocked) = (machine.owed(), ties.standing.blocked);
        // The schedule's delays are short of the peer's timeout, but this process may be late too.
        let holds =
            |it: &SeededQp| it.holds_arrival() || it.holds_response() || !parking.is_empty();
        let is_held = ties.seeded.as_deref().is_some_and(holds);
        publication.set_owing(is_held || (blocked.is_some() && owed != Owed::Nothing));
        if let Some(at) = blocked {
            return self.wait_for_link(at);
        }
        match owed {
            Owed::Now if ties.seeded.as_ref().is_some_and(|it| it.holds_response()) => {}
            Owed::Soon | Owed::Now => agenda.enlist(ties.end.id, &mut ties.listed, List::Urgent),
            Owed::Later => agenda.enlist(ties.end.id, &mut ties.listed, List::Lazy),
            Owed::Nothing => {}
        }
    }

    #[inline(never)]
    fn wait_for_link(&mut self, at: Option<Bottleneck>) {
        let (Qp { machine, ties, .. }, agenda) = (&mut *self.qp, &mut self.core.agenda);
        match at {
            Some(at) if ties.standing.line.replace(at) != Some(at) => {
                agenda.join_line(ties.end.id, at)
            }
            Some(_) => {}
            None => agenda.enlist(ties.end.id, &mut ties.listed, List::Urgent),
        }
        // An acknowledgement may fit where requests do not, and no window holds an answer back. An
        // unreliable packet leaves the line if the peer has stopped.
        let at_window =
            matches!(at, Some(Bottleneck::Socket(_))) && machine.owed() != Owed::Nothing;
        if machine.owed() == Owed::Soon || at_window || !ties.end.kind.is_reliable() {
            agenda.enlist(ties.end.id, &mut ties.listed, List::Urgent);
        }
    }

    /// Follows the machine's attributes and the port's: finds the peer, and publishes the record.
    pub fn rebind(&mut self) {
        let Qp { machine, ties, publication, .. } = self.qp;
        let attr = *machine.attr();
        ties.moved = false;
        ties.set_port(attr.path.port);
        let (end, paths) = (&mut ties.end, self.link.paths());
        if let Some(port) = paths.port(end.port) {
            end.pkey =
                port.pkeys.get(usize::from(attr.path.pkey_index)).copied().unwrap_or(Pkey(0));
            ties.path_mask = (1 << (port.lmc & 7)) - 1;
            machine.set_port(end.pkey, port.active_mtu);
        }
        (end.remote_qpn, end.vector, end.mtu) = (attr.remote_qpn, attr.path.address, attr.mtu);
        publication.set_attributes(&attr, end.pkey);
        let has_path = end.kind.is_connected() && matches!(ties.protocol, Protocol::InfiniBand);
        if let Some(process) = self.core.schedule.seeded().filter(|_| attr.state != QpState::Reset)
        {
            let new =
                || SeededQp::new(process.clone(), end.qpn, end.kind, ties.srq.is_some()).into();
            ties.seeded
                .get_or_insert_with(new)
                .configure(&attr, has_path.then_some(attr.remote_qpn));
        }
        if attr.state == QpState::Reset {
            paths.disconnect(end);
        } else if has_path && attr.state.receives() {
            paths.connect(end);
        }
        self.retune();
    }

    /// Takes the link's terms. This alone decides whether fast paths are taken.
    pub fn retune(&mut self) {
        let Qp { machine, ties, .. } = self.qp;
        let terms = self.link.terms(&ties.end);
        let (mut tuning, old) = (terms.tuning, machine.tuning());
        // A READ in progress must not be asked for again in larger parts.
        ties.terms_are_stale = machine.is_waiting() && tuning.window > old.window;
        if ties.terms_are_stale {
            tuning.window = old.window;
        }
        tuning.max_message = old.max_message;
        machine.tune(tuning);
        ties.terms = Terms { tuning, ..terms };
        ties.takes_shortcuts = terms.fast && self.core.schedule.takes_shortcuts();
    }

    /// Takes a packet from any link, and sends what cannot wait.
    #[inline(always)]
    pub fn deliver(&mut self, packet: &mut Packet, payload: Readable) {
        let ties = &self.qp.ties;
        if !ties.end.pkey.admits(packet.pkey) {
            return ties.count(Counter::BadPkeys);
        }
        packet.origin.path_bits &= ties.path_mask;
        let queued = !self.qp.parking.is_empty() && !packet.operation.is_response();
        if queued || self.present(packet, payload) == Delivery::Again {
            self.park(packet, payload);
        }
    }

    #[inline(always)]
    fn present(&mut self, packet: &Packet, payload: Readable) -> Delivery {
        let request = !packet.operation.is_response() && packet.service != Service::Ud;
        // A requester that was reset after its direct copies has had no occasion to report them.
        let is_early = request && packet.psn != self.qp.machine.rq_psn();
        if is_early && self.qp.publication.advanced() == Some(packet.psn) {
            self.skip_to(packet.psn);
        }
        self.act(
            payload,
            #[inline(always)]
            |machine, adapter| {
                let intercepts = adapter.core.schedule.intercepts();
                if intercepts && !intercept::admits(adapter, machine, &{ *packet }) {
                    return Delivery::Again;
                }
                let delivery = machine.receive(packet, adapter);
                if machine.owed() == Owed::Now && adapter.ties.standing.blocked.is_none() {
                    machine.respond(adapter);
                }
                if machine.has_unsent() && adapter.ties.standing.blocked.is_none() {
                    machine.transmit(adapter);
                }
                delivery
            },
        )
    }

    #[cold]
    fn park(&mut self, packet: &Packet, payload: Readable) {
        if let Some(psn) = packet.acknowledged.filter(|_| self.qp.state().receives()) {
            self.acknowledge(psn.plus(1));
        }
        if !self.qp.parking.is_empty() {
            self.consult(payload, |schedule, direct, _| schedule.follows(direct, packet));
        }
        self.qp.parking.push(packet, payload);
        self.keep_waiting();
        if self.qp.parking.is_full() {
            self.stop_waiting();
        }
    }

    /// What the schedule holds has a timer. What lacks a receive is tried at each poll.
    fn keep_waiting(&mut self) {
        let Qp { ties, publication, .. } = self.qp;
        if !ties.seeded.as_ref().is_some_and(|it| it.holds_arrival()) {
            publication.set_starved(true);
            self.core.agenda.enlist(ties.end.id, &mut ties.listed, List::Starved);
        }
    }

    /// Lets the seeded schedule act, if there is one.
    #[cold]
    pub(crate) fn consult(
        &mut self,
        incoming: Readable,
        act: impl FnOnce(&mut SeededQp, &mut intercept::Direct<L>, &QueuePair),
    ) {
        let Qp { machine, ties, .. } = self.qp;
        let mut adapter = Adapter { core: self.core, link: self.link, ties, incoming };
        intercept::with_schedule(&mut adapter, |schedule, direct| act(schedule, direct, machine));
    }

    /// Does what the schedule had put off until now.
    pub(crate) fn wake(&mut self) {
        self.consult(Readable::default(), |schedule, direct, _| schedule.tick(direct));
        self.feed();
        self.serve(Owed::Soon);
    }

    /// Does all that the seeded schedule has put off, but start requests: before the queue pair's
    /// life or the process ends.
    pub fn hurry(&mut self) {
        if self.qp.ties.seeded.is_some() {
            self.set_hurried(true);
            self.feed();
            self.set_hurried(false);
            self.consult(Readable::default(), |schedule, direct, _| schedule.finish(direct));
            self.serve(Owed::Later);
        }
    }

    /// Places the bytes that the seeded schedule has put off, before their region goes.
    pub fn place_all(&mut self) {
        self.consult(Readable::default(), |schedule, direct, _| schedule.place_all(direct));
    }

    fn set_hurried(&mut self, hurried: bool) {
        if let Some(schedule) = &mut self.qp.ties.seeded {
            schedule.hurried = hurried;
        }
    }

    /// Presents the parked requests again, until one must go on waiting.
    #[inline(never)]
    pub(crate) fn feed(&mut self) {
        if self.qp.parking.is_empty() {
            return;
        }
        while let Some((packet, bytes)) = self.qp.parking.pop() {
            if self.present(&packet, bytes[..].into()) == Delivery::Again {
                self.qp.parking.put_back((packet, bytes));
                return self.keep_waiting();
            }
        }
        self.qp.publication.set_starved(false);
    }

    /// Gives the parked requests the receives that there are, and refuses the rest.
    pub(crate) fn stop_waiting(&mut self) {
        self.set_hurried(true);
        self.feed();
        while !self.qp.parking.is_empty() {
            self.qp.ties.appetite.in_use = false;
            self.feed();
        }
        self.set_hurried(false);
    }

    /// Completes the requests before `psn`, and sends those that waited for them.
    #[inline(never)]
    fn acknowledge(&mut self, psn: Psn) {
        self.act(Readable::default(), |machine, adapter| {
            machine.acknowledge(psn, adapter);
            if machine.has_unsent() && adapter.ties.standing.blocked.is_none() {
                machine.transmit(adapter);
            }
        });
    }

    /// Takes the peer's word that it has itself executed the requests before `psn`.
    #[inline(never)]
    pub fn skip_to(&mut self, psn: Psn) {
        if self.qp.state().receives() {
            self.qp.publication.adopt(psn);
            self.act(Readable::default(), |machine, adapter| machine.skip_to(psn, adapter));
        }
    }

    /// Completes what the peer's table shows that it has executed. An adapter would have
    /// acknowledged that even if its program had since stopped or ended.
    pub fn take_advice(&mut self) {
        let Qp { machine, ties, .. } = self.qp;
        if machine.is_waiting()
            && ties.end.kind.is_reliable()
            && let Some(psn) = self.link.paths().executed(&ties.end, ties.terms.fast)
        {
            self.acknowledge(psn);
        }
    }

    /// Enters the error state from any but RESET, and flushes every request.
    #[cold]
    pub fn flush(&mut self) {
        if self.qp.state() != QpState::Reset {
            self.act(Readable::default(), |machine, adapter| machine.enter_error(adapter));
            self.serve(Owed::Later);
        }
    }

    /// Breaks a queue pair that is in use, as a fault of the adapter does. False if it was not.
    #[cold]
    pub fn break_down(&mut self) -> bool {
        let in_use = !matches!(self.qp.state(), QpState::Reset | QpState::Error);
        if in_use {
            self.act(Readable::default(), |_, adapter| adapter.raise(Event::Fatal));
            self.flush();
        }
        in_use
    }
}
