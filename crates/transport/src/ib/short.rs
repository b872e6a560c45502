//! The commonest message in few instructions: an RC SEND of one packet, when nothing is amiss.
//!
//! Each function leaves the queue pair as the full machine would, or declines and changes nothing.

use verbsim_wire::packet::{Extra, Packet, Service};
use verbsim_wire::{MigrationState, QpState, QpType};

use super::{Owed, QueuePair};
use crate::{Completion, CompletionOpcode, Opcode, ReceiveQueue, SendFlags, SendRequest};
use crate::{Sge, Source};

impl QueuePair {
    /// Whether this is an RC queue pair that is under way, with nothing left to send.
    #[inline(always)]
    pub fn is_flowing(&self) -> bool {
        let state = self.state();
        self.context.kind == QpType::Rc
            && (state == QpState::Rts || (state == QpState::Rtr && self.responder.is_established()))
            && !self.has_unsent()
    }

    /// [`crate::SendQueue::push`] and [`Self::transmit`], if `link` takes the packet. The caller
    /// has checked the room and the sizes.
    #[inline(always)]
    pub fn send_short(
        &mut self,
        request: &SendRequest,
        list: &[Sge],
        inlined: usize,
        link: impl FnOnce(&Packet, Source) -> bool,
    ) -> bool {
        let extra = match request.opcode {
            Opcode::Send => Extra::None,
            Opcode::SendImmediate => Extra::Immediate(request.immediate),
            _ => return false,
        };
        let (qp, length) = (&self.context, Sge::total(list) + inlined as u64);
        if self.state() != QpState::Rts
            || !self.is_flowing()
            || !qp.tuning.lazy_acks
            || !self.requester.is_open(qp)
            || request.flags.contains(SendFlags::FENCE)
            || length > qp.attr.mtu.bytes().into()
        {
            return false;
        }
        let packet = Packet {
            service: Service::Rc,
            length: length as u32,
            solicited: request.flags.contains(SendFlags::SOLICITED),
            ack_request: request.flags.contains(SendFlags::SIGNALED),
            acknowledged: self.responder.answers.plain_ack(),
            extra,
            ..qp.packet(self.sq_psn())
        };
        let source = match inlined {
            0 => Source::Local { list, offset: 0 },
            _ => Source::Bytes(self.sends.next_inline(inlined)),
        };
        if !link(&packet, source) {
            return false;
        }
        if packet.acknowledged.is_some() {
            self.responder.answers.ack_sent();
        }
        let entry = self.sends.push(request, list, inlined);
        (entry.psn, entry.packets) = (packet.psn, 1);
        self.requester.sent_one();
        true
    }

    /// [`Self::receive`] for a packet that is a whole RC SEND, if `store` copies its payload to the
    /// one entry of the next receive. The caller has passed any riding acknowledgement to
    /// [`Self::acknowledge`], and queues the completion.
    #[inline(always)]
    pub fn receive_short(
        &mut self,
        packet: &Packet,
        shared: Option<&mut ReceiveQueue>,
        store: impl FnOnce(Sge) -> bool,
    ) -> Option<Completion> {
        let qp = &self.context;
        if !self.is_flowing()
            || qp.attr.migration != MigrationState::Migrated
            || !self.responder.awaits_message(packet.psn)
            || self.owed() == Owed::Now
            || packet.length > qp.attr.mtu.bytes()
            || matches!(packet.extra, Extra::Invalidate(_))
        {
            return None;
        }
        let queue = shared.or(self.receives.as_mut())?;
        let id = queue.take_single(
            #[inline(always)]
            |entry| packet.length <= entry.length && store(entry),
        )?;
        self.responder.took_message(packet);
        Some(qp.arrival(id, packet, CompletionOpcode::Receive, packet.length))
    }
}
