//! Where verbs on an RNIC differ from verbs on InfiniBand, and the Terminate cause of each failure.

use verbsim_wire::QpState::{self, Error, Init, Reset, Rtr, Rts, Sqd};
use verbsim_wire::iwarp::{Cause, Header};

use crate::{Failure, Malformed, MemoryError, Opcode};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsupported {
    #[error("iWARP has no {}", .0.name())]
    Opcode(Opcode),
    #[error("a READ on iWARP takes one scatter entry (max_sge_rd), and this has {0}")]
    ReadList(usize),
    #[error("an iWARP queue pair reaches RTS only through rdma_connect or rdma_accept")]
    Unconnected,
    #[error("an iWARP queue pair cannot go from {from} to {to}")]
    Transition { from: QpState, to: QpState },
}

/// Checks a request that is being posted with `listed` scatter entries.
#[inline]
pub fn check_request(opcode: Opcode, listed: usize) -> Result<(), Unsupported> {
    match opcode {
        Opcode::Read if listed > 1 => Err(Unsupported::ReadList(listed)),
        Opcode::Read | Opcode::Write | Opcode::Send | Opcode::SendInvalidate => Ok(()),
        _ if opcode.is_local() => Ok(()),
        _ => Err(Unsupported::Opcode(opcode)),
    }
}

/// Checks a change of state, which needs no attributes. SQD asks to close the connection.
pub fn check_transition(from: QpState, to: QpState) -> Result<(), Unsupported> {
    match (from, to) {
        (_, Reset | Error | Sqd) | (Reset | Init | Rtr, Init | Rtr) | (Rts, Rts) => Ok(()),
        (Reset | Init | Rtr, Rts) => Err(Unsupported::Unconnected),
        _ => Err(Unsupported::Transition { from, to }),
    }
}

/// What to tell the peer whose segment, `culprit`, led to a failure (RFC 5040, 7.2).
pub(super) fn cause(failure: &Failure, culprit: Option<&Header>) -> Cause {
    use MemoryError::*;
    // DDP checks the STag of a tagged segment, and RDMAP that of a READ request.
    let by_layer = |ddp, rdmap| if let Some(Header::Write { .. }) = culprit { ddp } else { rdmap };
    match failure {
        Failure::Stream(cause) => *cause,
        Failure::NoReceive | Failure::Malformed(Malformed::TooManyReads(_)) => Cause::NO_BUFFER,
        Failure::ReceiveTooSmall { .. } => Cause::TOO_LONG,
        Failure::BadResponse => Cause::TAGGED_OUT_OF_BOUNDS,
        Failure::Remote(_) if matches!(culprit, Some(Header::Send { .. })) => {
            Cause::CANNOT_INVALIDATE
        }
        Failure::NotEnabled(_) | Failure::Remote(Forbidden { .. }) => Cause::ACCESS_RIGHTS,
        Failure::Remote(OutOfBounds { .. }) => {
            by_layer(Cause::TAGGED_OUT_OF_BOUNDS, Cause::OUT_OF_BOUNDS)
        }
        Failure::Remote(OtherDomain { .. } | OtherQueuePair { .. }) => {
            by_layer(Cause::TAGGED_FOREIGN_STAG, Cause::FOREIGN_STAG)
        }
        Failure::Remote(_) => by_layer(Cause::TAGGED_INVALID_STAG, Cause::INVALID_STAG),
        _ => Cause::LOCAL_FAILURE,
    }
}
