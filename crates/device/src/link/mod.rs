//! The shared-memory link: how packets get from a queue pair to the process of another.

mod cell;
mod connected;
mod datagram;
mod direct;
mod frames;
mod grh;
mod inlet;
mod pace;
mod peer;
mod short;

use rustc_hash::FxHashMap;
use slab::Slab;
use verbsim_ipc::adapter::Limits;
use verbsim_ipc::route::ProcessId;
use verbsim_transport::Tuning;
use verbsim_wire::Psn;

pub(crate) use connected::Connection;
pub(crate) use datagram::address;
pub(crate) use inlet::Inlet;
pub(crate) use peer::{Hop, Peer};

use crate::Rung;

/// Forces a rung of the copy ladder: `vm`, `mem` or `ring`.
const COPY_VARIABLE: &str = "VERBSIM_COPY";

pub(crate) fn tuning(limits: &Limits) -> Tuning {
    // A segment is small enough for the two sides to copy at once, and the ring bounds the window.
    Tuning {
        segment: 64 << 10,
        window: Psn::WINDOW,
        lazy_acks: true,
        max_message: limits.max_message,
    }
}

pub(crate) struct Links {
    peers: Slab<Peer>,
    by_process: FxHashMap<ProcessId, usize>,
    /// The inlets of peers that were met while the engine's own were borrowed.
    new_inlets: Vec<Inlet>,
    datagram_routes: datagram::Routes,
    /// Peers that have ended, and whose packets have not all been taken.
    pub departing: Vec<ProcessId>,
    /// Counts the peers that have gone. A route is good while this and the board's epoch stand.
    departures: u64,
    /// The peer that has been sent something and not yet told.
    untold: Option<usize>,
    /// This process has sent itself something.
    pub loopback: bool,
    best_rung: Rung,
    /// Whether a requester may copy directly, and read acknowledgements from its peer's table.
    pub shortcuts: bool,
    /// Whether a message that finds no receive may wait a moment for one.
    pub patient: bool,
}

impl Links {
    pub fn new() -> Self {
        let forced = std::env::var(COPY_VARIABLE).ok().and_then(|name| Rung::from_name(&name));
        Self {
            peers: Slab::new(),
            by_process: FxHashMap::default(),
            new_inlets: Vec::new(),
            datagram_routes: datagram::Routes::default(),
            departing: Vec::new(),
            departures: 0,
            untold: None,
            loopback: false,
            best_rung: forced.unwrap_or(Rung::Vm),
            shortcuts: true,
            patient: true,
        }
    }
}
