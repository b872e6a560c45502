//! Taking packets from peers' lanes.

use verbsim_shm::Readable;
use verbsim_shm::channel::{Inbound, MAX_RUN};
use verbsim_shm::ring::Words;
use verbsim_shm::table::Counter;
use verbsim_transport::{Delivery, Owed};
use verbsim_wire::packet::{Packet, Service};
use zerocopy::IntoBytes;

use super::cell::{self, Label};
use super::direct::is_nudge;
use super::frames;
use super::pace::Pace;
use crate::arena::Arena;
use crate::engine::Core;
use crate::{Engine, Qp};

/// The most packets taken from one peer at a time, so that the program and other peers get a turn.
const BUDGET: u32 = 32;
/// A run this long is given back at once, so that the sender can fill it while the next is copied.
const LONG_RUN: usize = 2048;

pub(crate) struct Inlet {
    pub peer: usize,
    pub inbound: Inbound,
    pace: Pace,
}

impl Inlet {
    pub fn new(peer: usize, inbound: Inbound) -> Self {
        Self { peer, inbound, pace: Pace::default() }
    }

    /// Takes up to `most` packets, and counts them.
    fn take(&mut self, qps: &mut Arena<Qp>, core: &mut Core, most: u32) -> u32 {
        let mut taken = 0;
        while taken < most
            && let Some(words) = self.inbound.peek()
        {
            let bulk = if let Some((arrival, length)) = frames::decode(&words) {
                let delivery = core.receive_frame(qps, arrival, self.inbound.bulk(length));
                (delivery == Delivery::Done).then_some(length)
            } else if let Some(cell) = cell::decode_whole_send(&words) {
                self.present(qps, core, &words, cell)
            } else {
                self.present_any(qps, core, &words)
            };
            let Some(bulk) = bulk else {
                core.agenda.stalled = true;
                core.helper.keep_awake();
                break;
            };
            self.pop(bulk);
            taken += 1;
            if bulk >= LONG_RUN {
                self.release(core);
            }
        }
        if taken > 0 {
            self.release(core);
        } else {
            self.pace = Pace::default();
        }
        taken
    }

    #[inline(never)]
    fn present_any(&self, qps: &mut Arena<Qp>, core: &mut Core, words: &Words) -> Option<usize> {
        self.present(qps, core, words, cell::decode(words))
    }

    /// Gives a packet to its queue pair. Gives its count of bulk bytes, unless it must stay.
    #[inline(always)]
    fn present(
        &self,
        qps: &mut Arena<Qp>,
        core: &mut Core,
        words: &Words,
        (mut packet, label): (Packet, Label),
    ) -> Option<usize> {
        let (payload, bulk) = match cell::inline_range(&packet) {
            Some(range) => (Readable::from(&words.as_bytes()[range]), 0),
            None => (self.inbound.bulk(packet.length as usize), packet.length as usize),
        };
        if let Some(qp) = qps.at_mut(label.slot())
            && label == Label::new(label.slot(), qp.binding.qpn)
            && bulk <= MAX_RUN
        {
            packet.origin.path_bits &= qp.binding.path_mask;
            if is_nudge(&packet) {
                qp.catch_up(core);
            } else if qp.deliver(core, &packet, payload) == Delivery::Again {
                return None;
            }
        }
        Some(bulk)
    }

    #[inline(always)]
    fn pop(&mut self, bulk: usize) {
        self.inbound.pop(bulk);
        self.pace.took_one();
        match self.pace.is_streaming() {
            true => self.inbound.look_ahead(bulk, self.pace.backlog),
            false => self.inbound.prepare_for_one(),
        }
    }

    #[inline]
    fn release(&self, core: &mut Core) {
        if self.inbound.release() {
            core.links.will_tell(self.peer);
        }
    }
}

impl Qp {
    /// Gives a packet from any link to the machine, and sends what cannot wait.
    #[inline(always)]
    pub(crate) fn deliver(
        &mut self,
        core: &mut Core,
        packet: &Packet,
        payload: Readable,
    ) -> Delivery {
        let request = !packet.operation.is_response() && packet.service != Service::Ud;
        if request && packet.psn != self.machine.rq_psn() {
            self.catch_up(core);
        }
        self.drive(
            core,
            payload,
            #[inline(always)]
            |machine, adapter| {
                if !adapter.binding.pkey.admits(packet.pkey) {
                    adapter.count(Counter::BadPkeys);
                    return Delivery::Done;
                }
                let delivery = machine.receive(packet, adapter);
                if machine.owed() == Owed::Now && !adapter.binding.blocked {
                    machine.respond(adapter);
                }
                if machine.has_unsent() && !adapter.binding.blocked {
                    machine.transmit(adapter);
                }
                delivery
            },
        )
    }
}

impl Engine {
    #[inline]
    pub(crate) fn adopt_inlets(&mut self) {
        if !self.core.links.new_inlets.is_empty() {
            self.inlets.append(&mut self.core.links.new_inlets);
        }
    }

    /// Gives the number of packets taken from all peers.
    #[inline]
    pub(crate) fn take_packets(&mut self) -> u32 {
        self.adopt_inlets();
        self.core.agenda.stalled = false;
        let (mut taken, mut streaming) = (0, false);
        for inlet in &mut self.inlets {
            let core = &mut self.core;
            let replied = &mut core.links.peers[inlet.peer].replied;
            let most = inlet.pace.allowance(&inlet.inbound, replied, core.agenda.idle_polls);
            if most > 0 {
                taken += inlet.take(&mut self.qps, core, most.min(BUDGET));
                streaming |= inlet.pace.is_streaming();
            }
        }
        if streaming {
            // No request is coming for an acknowledgement to ride on.
            self.serve_urgent();
        }
        taken
    }
}
