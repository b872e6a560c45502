//! What a reliable responder has yet to send: responses in order, and then one acknowledgement.

use std::collections::VecDeque;

use verbsim_wire::Psn;
use verbsim_wire::packet::{Operation, Packet, Remote, Syndrome};

use super::Context;
use crate::{Detail, Failure, Host, Source, Unsent};

/// How urgent a responder's unsent answers are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owed {
    #[default]
    Nothing,
    /// An acknowledgement that was not asked for.
    Later,
    /// One that was, and that may wait a moment for a request to ride on.
    Soon,
    /// A response or a NAK.
    Now,
}

#[derive(Clone, Copy, Debug)]
pub enum Response {
    /// `remote` is what is left to send.
    Read {
        remote: Remote,
        first: bool,
    },
    Atomic(u64),
}

#[derive(Debug, Default)]
pub struct Answers {
    responses: VecDeque<(Psn, Response)>,
    psn: Psn,
    syndrome: Syndrome,
    urgency: Owed,
    /// The count of messages completed.
    pub msn: u32,
}

impl Answers {
    #[inline]
    pub fn owed(&self) -> Owed {
        if self.responses.is_empty() { self.urgency } else { Owed::Now }
    }

    /// How many responses are not yet wholly sent.
    pub fn in_progress(&self) -> usize {
        self.responses.len()
    }

    /// Acknowledges `psn` and all before it. An unsent NAK for the next packet says as much.
    #[inline]
    pub fn ack(&mut self, psn: Psn, requested: bool) {
        if self.urgency == Owed::Now && self.psn == psn.plus(1) {
            return;
        }
        let urgency = if requested { Owed::Soon } else { Owed::Later };
        (self.psn, self.syndrome) = (psn, Syndrome::Ack);
        self.urgency = self.urgency.max(urgency).min(Owed::Soon);
    }

    pub fn nak(&mut self, psn: Psn, syndrome: Syndrome) {
        (self.psn, self.syndrome, self.urgency) = (psn, syndrome, Owed::Now);
    }

    /// Queues the response to a new request. It acknowledges all before it.
    pub fn push(&mut self, psn: Psn, response: Response) {
        self.responses.push_back((psn, response));
        self.urgency = Owed::Nothing;
    }

    /// Queues the response to a repeated request, after which the later ones are repeated too.
    pub fn repeat(&mut self, psn: Psn, response: Response) {
        self.responses.retain(|(queued, _)| queued.is_before(psn));
        self.responses.push_back((psn, response));
    }

    /// The acknowledgement that a request may carry, if nothing has to go before it.
    #[inline]
    pub fn plain_ack(&self) -> Option<Psn> {
        matches!(self.owed(), Owed::Later | Owed::Soon).then_some(self.psn)
    }

    #[inline]
    pub fn ack_sent(&mut self) {
        self.urgency = Owed::Nothing;
    }

    /// If the memory of a READ has gone, a NAK takes the place of all that was left.
    pub fn send(&mut self, qp: &Context, host: &mut impl Host) -> Result<(), Failure> {
        let msn = self.msn & 0xff_ffff;
        while let Some((psn, response)) = self.responses.front_mut() {
            let mut packet = Packet { msn, ..qp.packet(*psn) };
            let source = match *response {
                Response::Atomic(found) => {
                    (packet.operation, packet.operand) = (Operation::AtomicResponse, found);
                    Source::Bytes(&[])
                }
                Response::Read { remote, first } => {
                    packet.operation = Operation::ReadResponse;
                    packet.length = remote.length.min(qp.segment());
                    packet.packets = qp.attr.mtu.packets(packet.length);
                    (packet.first, packet.last) = (first, packet.length == remote.length);
                    Source::Remote { rkey: remote.rkey, address: remote.address }
                }
            };
            match (host.send(&packet, source, &Detail::None), response) {
                (Err(Unsent::Memory(error)), _) => {
                    self.responses.clear();
                    self.nak(packet.psn, Syndrome::Access);
                    return Err(Failure::Remote(error));
                }
                (Err(_), _) => return Ok(()),
                (Ok(()), Response::Read { remote, first }) if !packet.last => {
                    *psn = psn.plus(packet.packets);
                    remote.address = remote.address.wrapping_add(packet.length.into());
                    remote.length -= packet.length;
                    *first = false;
                }
                (Ok(()), _) => drop(self.responses.pop_front()),
            }
        }
        if self.urgency != Owed::Nothing {
            let (operation, syndrome) = (Operation::Acknowledge, self.syndrome);
            let packet = Packet { operation, syndrome, msn, ..qp.packet(self.psn) };
            if host.send(&packet, Source::Bytes(&[]), &Detail::None).is_ok() {
                self.ack_sent();
            }
        }
        Ok(())
    }
}
