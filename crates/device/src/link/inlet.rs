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

    /// Takes what its pace allows, and counts the packets.
    #[inline(never)]
    fn take(&mut self, qps: &mut Arena<Qp>, core: &mut Core) -> u32 {
        let replied = &mut core.links.peers[self.peer].replied;
        let most = self.pace.allowance(&self.inbound, replied, core.agenda.idle_polls).min(BUDGET);
        let mut taken = 0;
        while taken < most
            && let Some(words) = self.inbound.peek()
        {
            let Some(bulk) =
                self.present_short(qps, core, &words).or_else(|| self.present(qps, core, &words))
            else {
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
        } else if most > 0 {
            self.pace = Pace::default();
        }
        taken
    }

    /// A packet's payload, and its count of bulk bytes.
    #[inline(always)]
    fn payload<'a>(&'a self, packet: &Packet, words: &'a Words) -> (Readable<'a>, usize) {
        match cell::inline_range(packet) {
            Some(range) => (Readable::from(&words.as_bytes()[range]), 0),
            None => (self.inbound.bulk(packet.length as usize), packet.length as usize),
        }
    }

    /// [`Self::present`] for a short SEND. `None` leaves the cell to that.
    #[inline(always)]
    fn present_short(&self, qps: &mut Arena<Qp>, core: &mut Core, words: &Words) -> Option<usize> {
        let (packet, label) = cell::decode_whole_send(words)?;
        let (payload, bulk) = self.payload(&packet, words);
        labelled(qps, label)?.receive_short(core, &packet, payload).then_some(bulk)
    }

    /// Gives a cell to its queue pair. Gives its count of bulk bytes, unless it must stay.
    #[inline(never)]
    fn present(&self, qps: &mut Arena<Qp>, core: &mut Core, words: &Words) -> Option<usize> {
        if let Some((arrival, length)) = frames::decode(words) {
            let delivery = core.receive_frame(qps, arrival, self.inbound.bulk(length));
            return (delivery == Delivery::Done).then_some(length);
        }
        let (mut packet, label) = cell::decode(words);
        let (payload, bulk) = self.payload(&packet, words);
        if let Some(qp) = labelled(qps, label).filter(|_| bulk <= MAX_RUN) {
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

#[inline(always)]
fn labelled(qps: &mut Arena<Qp>, label: Label) -> Option<&mut Qp> {
    let qp = qps.at_mut(label.slot())?;
    (label == Label::new(label.slot(), qp.binding.qpn)).then_some(qp)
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
    #[inline(always)]
    pub(crate) fn take_packets(&mut self) -> u32 {
        self.adopt_inlets();
        self.core.agenda.stalled = false;
        let (mut taken, mut streaming) = (0, false);
        for inlet in &mut self.inlets {
            if inlet.pace.is_streaming() || inlet.inbound.is_ready() {
                taken += inlet.take(&mut self.qps, &mut self.core);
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
