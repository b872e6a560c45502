//! Taking packets from peers' lanes.

use std::time::{Duration, Instant};

use verbsim_shm::Readable;
use verbsim_shm::channel::{Inbound, MAX_RUN};
use verbsim_shm::table::Counter;
use verbsim_transport::{Delivery, Owed};
use verbsim_wire::packet::{Packet, Service};
use zerocopy::IntoBytes;

use super::cell::{self, Label};
use super::direct::is_nudge;
use super::frames;
use crate::arena::Arena;
use crate::engine::Core;
use crate::{Engine, Qp};

/// The most packets taken from one peer at a time, so that the program and other peers get a turn.
const BUDGET: u32 = 32;
/// A run this long is given back at once, so that the sender can fill it while the next is copied.
const LONG_RUN: usize = 2048;
/// So many packets make a stream, unless there are more idle polls between two than the gap.
const STREAM: u32 = 16;
const STREAM_GAP: u32 = 48;
const HEAD_START: Duration = Duration::from_nanos(2000);

pub(crate) struct Inlet {
    pub peer: usize,
    pub inbound: Inbound,
    /// How many packets have come in close succession with no request sent back.
    streak: u32,
    /// When this side last caught up with such a stream.
    caught_up: Option<Instant>,
}

impl Inlet {
    pub fn new(peer: usize, inbound: Inbound) -> Self {
        Self { peer, inbound, streak: 0, caught_up: None }
    }

    /// Each look at the cell that a sender is about to write takes the line away and stalls it. So
    /// in a one-way stream the sender is left to get ahead.
    #[inline]
    fn has_packets(&mut self, core: &mut Core) -> bool {
        let Some(since) = self.caught_up.take() else { return self.inbound.is_ready() };
        while !core.links.peers[self.peer].replied && since.elapsed() < HEAD_START {
            std::hint::spin_loop();
        }
        self.inbound.fetch_next();
        let ready = self.inbound.is_ready();
        self.streak *= u32::from(ready);
        ready
    }

    /// Gives the number of packets taken.
    fn take(&mut self, qps: &mut Arena<Qp>, core: &mut Core) -> u32 {
        let peer = &mut core.links.peers[self.peer];
        if std::mem::take(&mut peer.replied) || core.agenda.idle_polls > STREAM_GAP {
            self.streak = 0;
        }
        let (streaming, mut taken) = (self.streak >= STREAM, 0);
        while taken < BUDGET
            && let Some(words) = self.inbound.peek()
        {
            if let Some((arrival, length)) = frames::decode(&words) {
                if core.receive_frame(qps, arrival, self.inbound.bulk(length)) == Delivery::Again {
                    core.agenda.stalled = true;
                    break;
                }
                self.inbound.pop(length);
                if streaming {
                    self.inbound.look_ahead(length);
                }
                taken += 1;
                continue;
            }
            let (mut packet, label) = cell::decode(&words);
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
                    core.agenda.stalled = true;
                    break;
                }
            }
            self.inbound.pop(bulk);
            if streaming {
                self.inbound.look_ahead(bulk);
            }
            taken += 1;
            if bulk >= LONG_RUN {
                self.release(core);
            }
        }
        if taken > 0 {
            self.streak = self.streak.saturating_add(taken);
            self.caught_up = (streaming && taken < BUDGET).then(Instant::now);
            self.release(core);
        }
        taken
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
        self.drive(core, payload, |machine, adapter| {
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
        })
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
        let mut taken = 0;
        for inlet in &mut self.inlets {
            if inlet.has_packets(&mut self.core) {
                taken += inlet.take(&mut self.qps, &mut self.core);
            }
        }
        taken
    }
}
