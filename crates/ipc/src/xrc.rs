//! XRC domains that the processes of a node share through a file.
//!
//! Only its owner can deliver into a shared receive queue. So each process that has queues in a
//! domain keeps a stand-in for another's target queue pair, and the initiator sends to that.

use serde::{Deserialize, Serialize};
use verbsim_wire::{Mtu, Qpn};

use crate::cm::AddressVector;
use crate::resource::Number;
use crate::route::Destination;

/// An adapter of the caller's node, and the device and inode of the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Domain {
    pub device: u8,
    pub file: (u64, u64),
}

/// What a stand-in copies from a target that is ready to receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub address: AddressVector,
    pub pkey_index: u16,
    pub access: u32,
    pub mtu: Mtu,
    pub initiator: Qpn,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Open {
        domain: Domain,
        create: bool,
        exclusive: bool,
    },
    Close(Domain),
    AddSrq(Domain, Number),
    /// The caller has made or changed a target.
    Target(Domain, Qpn, Option<Terms>),
    /// The target must last as long as the caller's queue pair `handle`. Gives [`Reply::Terms`].
    Hold {
        domain: Domain,
        target: Qpn,
        handle: Qpn,
    },
    /// Answers [`Notice::StandIn`], with `None` if the caller could make none.
    StandsIn {
        domain: Domain,
        target: Qpn,
        stand_in: Option<Qpn>,
    },
    /// Which queue pair takes the requests for this shared receive queue?
    Find(Destination, Number),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Terms(Option<Terms>),
    Found(Qpn),
    /// A stand-in is being made. [`Notice::Retry`] follows.
    Pending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    StandIn { domain: Domain, target: Qpn, terms: Terms },
    Dismiss { device: u8, stand_in: Qpn },
    Retry,
}
