//! Why a verb failed. Its errno and its sentence come from one value.

use std::io;

use rustix::io::Errno;
use verbsim_ipc::message::Refusal;
use verbsim_transport::{Opcode, TransitionError};
use verbsim_wire::{QpState, QpType};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the fabric is gone")]
    FabricGone,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{doing}: {cause}")]
    System { doing: &'static str, cause: io::Error },
    #[error("the {0} was destroyed, or belongs to the parent of this forked process")]
    Stale(&'static str),
    #[error("{0}")]
    Invalid(String),
    #[error("{what} is {asked}, and the limit is {limit}")]
    Limit { what: &'static str, asked: u64, limit: u64 },
    #[error("{0}")]
    Busy(String),
    #[error("this device has no {0}")]
    Unsupported(&'static str),
    #[error("not all of the {length} bytes at {address:#x} are mapped for this access")]
    Unmapped { address: u64, length: u64 },
    #[error(transparent)]
    Transition(#[from] TransitionError),
    #[error(transparent)]
    Iwarp(#[from] verbsim_transport::iwarp::Unsupported),
    #[error("the queue pair is in {0}, which takes no such request")]
    NotReady(QpState),
    #[error("a {kind} queue pair cannot do a {}", opcode.name())]
    Opcode { opcode: Opcode, kind: QpType },
    #[error(
        "all {depth} places of the send queue are taken; a place is free only when its own \
         completion or a later one has been polled"
    )]
    SendQueueFull { depth: u32 },
    #[error("the fault {fault} was injected")]
    Injected { fault: String, errno: i32 },
    #[error("it pins {asked} bytes, {held} are pinned already, and RLIMIT_MEMLOCK is {limit}")]
    Memlock { asked: u64, held: u64, limit: u64 },
    #[error("all {depth} places of the receive queue are taken")]
    ReceiveQueueFull { depth: u32 },
}

impl Error {
    pub fn errno(&self) -> i32 {
        let errno = match self {
            Self::Refused(refusal) => return refusal.errno,
            Self::Injected { errno, .. } => return *errno,
            Self::Memlock { .. } => Errno::NOMEM,
            Self::System { cause, .. } => Errno::from_io_error(cause).unwrap_or(Errno::IO),
            Self::FabricGone => Errno::IO,
            Self::Busy(_) => Errno::BUSY,
            Self::Unsupported(_) => Errno::OPNOTSUPP,
            Self::Unmapped { .. } => Errno::FAULT,
            Self::SendQueueFull { .. } | Self::ReceiveQueueFull { .. } => Errno::NOMEM,
            _ => Errno::INVAL,
        };
        errno.raw_os_error()
    }

    pub(crate) fn system<E: Into<io::Error>>(doing: &'static str) -> impl Fn(E) -> Self {
        move |cause| Self::System { doing, cause: cause.into() }
    }
}

#[inline]
pub(crate) fn at_most(
    what: &'static str,
    asked: impl Into<u64>,
    limit: impl Into<u64>,
) -> Result<()> {
    let (asked, limit) = (asked.into(), limit.into());
    if asked <= limit { Ok(()) } else { Err(Error::Limit { what, asked, limit }) }
}

pub(crate) fn require(holds: bool, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Invalid(rule.into())) }
}

/// Refuses to destroy an object that others still use.
pub(crate) fn unused(name: &str, users: u32, kinds: &str) -> Result<()> {
    match users {
        0 => Ok(()),
        _ => Err(Error::Busy(format!("the {name} still has {users} {kinds}; destroy those first"))),
    }
}
