//! The verbs objects that a fabric counts and lists.

use serde::{Deserialize, Serialize};
use verbsim_wire::{Lkey, QpType, Rkey};

/// An object's number, unique among those of its kind on its device: the `pdn`, `cqn`, `mrn`,
/// `srqn` or `ctxn` of `rdma res`, and a queue pair's QPN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Number(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    Context,
    Pd,
    Cq,
    Mr,
    Mw,
    Srq,
    Qp,
    Ah,
    DeviceMemory,
}

/// What is fixed about an object. A QP's changing state is in its process's shared table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Resource {
    Context,
    Pd {
        context: Number,
    },
    Cq {
        context: Number,
        entries: u32,
    },
    Mr {
        pd: Number,
        lkey: Lkey,
        rkey: Rkey,
        iova: u64,
        length: u64,
    },
    Mw {
        pd: Number,
    },
    /// `cq` is set for an XRC SRQ.
    Srq {
        pd: Number,
        cq: Option<Number>,
    },
    /// `slot` indexes the QP records of the owner's shared table.
    Qp {
        kind: QpType,
        slot: u32,
        pd: Option<Number>,
        send_cq: Option<Number>,
        recv_cq: Option<Number>,
        srq: Option<Number>,
    },
    Ah {
        pd: Number,
    },
    DeviceMemory {
        length: u64,
    },
}

impl Resource {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Context => Kind::Context,
            Self::Pd { .. } => Kind::Pd,
            Self::Cq { .. } => Kind::Cq,
            Self::Mr { .. } => Kind::Mr,
            Self::Mw { .. } => Kind::Mw,
            Self::Srq { .. } => Kind::Srq,
            Self::Qp { .. } => Kind::Qp,
            Self::Ah { .. } => Kind::Ah,
            Self::DeviceMemory { .. } => Kind::DeviceMemory,
        }
    }
}
