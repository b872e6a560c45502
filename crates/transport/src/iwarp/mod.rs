//! The iWARP transport: RDMAP (RFC 5040) over DDP (RFC 5041), on a reliable stream.
//!
//! A [`Stream`] drives the queues of a [`QueuePair`] in place of the InfiniBand machine. TCP does
//! the acknowledging, so a SEND or WRITE is complete once the socket has it, and any error ends
//! the connection.

mod inbound;
mod outbound;
mod rules;
#[cfg(test)]
mod tests;

use verbsim_wire::iwarp::{Cause, Header, Terminate, Terms};
use verbsim_wire::{QpState, Qpn};

pub use rules::{Unsupported, check_request, check_transition};

use self::inbound::Inbound;
use self::outbound::Outbound;
use crate::{
    Access, AttrMask, Delivery, Event, Failure, Host, Opcode, Path, QpAttr, QueuePair, Source,
    Unsent,
};

/// The layer below DDP, which frames segments and carries them in order.
pub trait LowerLayer {
    /// Queues a segment with `length` bytes of `source` as its payload.
    fn send_segment(&mut self, header: &Header, source: Source, length: u32) -> Result<(), Unsent>;
}

/// What is fixed for the life of a stream.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub qpn: Qpn,
    pub port: u8,
    pub terms: Terms,
    /// The longest segment, with its headers.
    pub max_segment: u32,
    pub max_message: u32,
    /// What the buffer of a READ must permit. The standard places a response as it does a WRITE.
    pub sink_access: Access,
}

/// Why a stream is over. Its queue pair is in the error state by then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ended {
    /// What to tell the peer, unless the peer ended it.
    pub terminate: Option<Terminate>,
}

#[derive(Debug)]
pub struct Stream {
    settings: Settings,
    outbound: Outbound,
    inbound: Inbound,
}

impl Stream {
    /// Takes a queue pair to RTS.
    pub fn open(settings: Settings, qp: &mut QueuePair, host: &mut impl Host) -> Self {
        let narrow = |depth| u8::try_from(depth).unwrap_or(u8::MAX);
        let attr = QpAttr {
            state: QpState::Rts,
            access: Access::REMOTE_READ | Access::REMOTE_WRITE,
            path: Path { port: settings.port, ..Path::default() },
            max_rd_atomic: narrow(settings.terms.depths.ord),
            max_dest_rd_atomic: narrow(settings.terms.depths.ird),
            ..QpAttr::default()
        };
        let mask = AttrMask::STATE | AttrMask::MAX_QP_RD_ATOMIC | AttrMask::MAX_DEST_RD_ATOMIC;
        qp.modify(&attr, mask | AttrMask::ACCESS_FLAGS | AttrMask::PORT, host);
        let outbound = Outbound::new(&settings.terms, qp.sends.oldest());
        Self { settings, outbound, inbound: Inbound::new(&settings.terms) }
    }

    /// Queues as many segments as the protocol and the lower layer allow.
    #[inline]
    pub fn transmit(
        &mut self,
        qp: &mut QueuePair,
        host: &mut (impl Host + LowerLayer),
    ) -> Result<(), Ended> {
        match self.outbound.transmit(&self.settings, &qp.sends, host) {
            Ok(()) => Ok(()),
            Err(outbound::Error::Request(failure)) => {
                self.fail_request(qp, &failure, host);
                Err(Ended {
                    terminate: Some(Terminate { cause: Cause::LOCAL_FAILURE, culprit: None }),
                })
            }
            Err(outbound::Error::Response(failure, header)) => {
                Err(self.refuse(qp, &failure, Some((header, header.size() as u16)), host))
            }
        }
    }

    /// Has the next transmission start with an empty WRITE, if the peer has sent nothing yet.
    pub fn greet_again(&mut self) {
        self.outbound.greet_again();
    }

    /// Takes the news that the socket has every segment queued so far. Says whether that completed
    /// a request, so that there may be more to transmit.
    #[inline]
    pub fn written(&mut self, qp: &mut QueuePair, host: &mut impl Host) -> bool {
        self.outbound.written(self.settings.qpn, &mut qp.sends, host)
    }

    /// Takes a segment. The host holds `payload` for [`Host::store`].
    #[inline]
    pub fn receive(
        &mut self,
        qp: &mut QueuePair,
        header: &Header,
        payload: &[u8],
        host: &mut impl Host,
    ) -> Result<Delivery, Ended> {
        self.outbound.peer_spoke();
        let length = payload.len() as u32;
        let result = match *header {
            Header::Terminate => return Err(self.terminated(qp, Terminate::parse(payload), host)),
            Header::Write { to, .. } => inbound::write(qp, to, length, host),
            Header::Send { .. } => {
                match self.inbound.send(self.settings.qpn, qp, header, length, host) {
                    Ok(delivery) => return Ok(delivery),
                    Err(failure) => Err(failure),
                }
            }
            Header::ReadRequest { msn, request } => {
                (self.inbound.read_request(qp, msn, &request, host))
                    .and_then(|()| self.outbound.owe(&self.settings, msn, request))
            }
            Header::ReadResponse { to, last } => {
                let qpn = self.settings.qpn;
                let result =
                    self.outbound.take_response(qpn, &mut qp.sends, to, length, last, host);
                if let Err(failure @ (Failure::Local(_) | Failure::BadResponse)) = result {
                    self.fail_request(qp, &failure, host);
                    return Err(explain(&failure, Some((*header, culprit_size(header, length)))));
                }
                result
            }
        };
        result.map(|()| Delivery::Done).map_err(|failure| {
            self.refuse(qp, &failure, Some((*header, culprit_size(header, length))), host)
        })
    }

    /// Ends the stream because its bytes make no segment.
    #[cold]
    pub fn garbled(&mut self, qp: &mut QueuePair, cause: Cause, host: &mut impl Host) -> Ended {
        self.refuse(qp, &Failure::Stream(cause), None, host)
    }

    /// Flushes every request, as when either end disconnects.
    pub fn close(&mut self, qp: &mut QueuePair, host: &mut impl Host) {
        self.inbound.flush(self.settings.qpn, host);
        qp.enter_error(host);
    }

    #[cold]
    fn fail_request(&mut self, qp: &mut QueuePair, failure: &Failure, host: &mut impl Host) {
        host.failed(failure, Some(qp.sends.entry(qp.sends.oldest())), None);
        qp.sends.finish(self.settings.qpn, failure.status(), host);
        self.close(qp, host);
    }

    #[cold]
    fn refuse(
        &mut self,
        qp: &mut QueuePair,
        failure: &Failure,
        culprit: Option<(Header, u16)>,
        host: &mut impl Host,
    ) -> Ended {
        self.inbound.report(self.settings.qpn, failure, host);
        self.close(qp, host);
        explain(failure, culprit)
    }

    /// Only a READ can still carry the peer's verdict: other requests have usually completed.
    #[cold]
    fn terminated(
        &mut self,
        qp: &mut QueuePair,
        message: Terminate,
        host: &mut impl Host,
    ) -> Ended {
        let failure = Failure::Terminated(message.cause);
        let oldest = (!qp.sends.is_empty()).then(|| qp.sends.entry(qp.sends.oldest()));
        let reading = oldest.is_some_and(|entry| entry.request.opcode == Opcode::Read);
        let blames_read = match message.culprit {
            Some((Header::ReadRequest { msn, .. }, _)) => msn == self.outbound.oldest_read(),
            Some(_) => false,
            None => message.cause.is_protection(),
        };
        if reading && blames_read {
            self.fail_request(qp, &failure, host);
        } else {
            host.failed(&failure, None, None);
            host.raise(if message.cause.is_protection() {
                Event::AccessError
            } else {
                Event::Fatal
            });
            self.close(qp, host);
        }
        Ended { terminate: None }
    }
}

fn culprit_size(header: &Header, payload: u32) -> u16 {
    (header.size() + payload as usize) as u16
}

fn explain(failure: &Failure, culprit: Option<(Header, u16)>) -> Ended {
    let cause = rules::cause(failure, culprit.as_ref().map(|(header, _)| header));
    Ended { terminate: Some(Terminate { cause, culprit }) }
}
