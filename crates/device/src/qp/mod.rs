//! Queue pairs: a transport machine, and its ties to the rest of the device.

mod create;
mod modify;
mod multicast;
mod post;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use verbsim_ipc::adapter::PortRef;
use verbsim_shm::Readable;
use verbsim_shm::table::{PortCounters, QpRecord, Table};
use verbsim_transport::iwarp::Stream;
use verbsim_transport::{Owed, QueuePair};
use verbsim_wire::{Gid, Lid, Pkey, Psn, QpState, QpType, Qpn};

pub use create::{Capacity, QpInit};
pub use post::Poster;
pub(crate) use post::push_receive;

use crate::adapter::Adapter;
use crate::arena::Object;
use crate::diagnosis::RnrWatch;
use crate::engine::Core;
use crate::keys::Accessor;
use crate::link::Connection;
use crate::progress::List;
use crate::raw::Raw;
use crate::timers::Watch;
use crate::wire::Socket;
use crate::{Context, Cq, Id, Pd, Srq, Xrcd};

pub struct Qp {
    pub(crate) machine: QueuePair,
    /// On a connected iWARP queue pair, what drives the queues instead.
    pub(crate) stream: Option<Box<Stream>>,
    pub(crate) binding: Binding,
    pub(crate) init: QpInit,
    pub(crate) watch: Watch,
    /// More than one only for an XRC target.
    pub(crate) openings: u32,
    groups: Vec<(Gid, Lid)>,
}

impl Object for Qp {
    const NAME: &'static str = "queue pair";
}

/// What the adapter knows of a queue pair while the machine is borrowed.
pub(crate) struct Binding {
    pub id: Id<Qp>,
    pub qpn: Qpn,
    pub kind: QpType,
    pub cookie: u64,
    pub context: Id<Context>,
    /// The port is 0 until the queue pair has one.
    pub port: PortRef,
    pub counters: &'static PortCounters,
    pub pkey: Pkey,
    /// The bits of a LID that the port's LMC leaves free.
    pub path_mask: u8,
    /// An XRC target has the next three of the shared receive queue that it is using.
    pub pd: Option<Id<Pd>>,
    pub recv_cq: Option<Id<Cq>>,
    pub srq: Option<Id<Srq>>,
    pub send_cq: Option<Id<Cq>>,
    pub xrcd: Option<Id<Xrcd>>,
    /// It stands in for another process's XRC target, or is a handle on one.
    pub is_copy: bool,
    pub record: &'static QpRecord,
    pub connection: Connection,
    pub raw: Option<Box<Raw>>,
    pub iwarp: bool,
    pub socket: Option<Box<Socket>>,
    pub rnr: Option<Box<RnrWatch>>,
    /// The link had no room for a packet.
    pub blocked: bool,
    /// The machine has changed its path.
    pub migrated: bool,
    /// A receive has been used since the last message that found none.
    pub receiving: bool,
    /// When the message that waits for a receive came, and the count of idle polls then.
    pub waiting: Option<(Instant, u64)>,
    /// A bit for each [`List`] that the queue pair is on.
    pub listed: u8,
    /// What the record was last given.
    published: (QpState, Psn),
}

impl Binding {
    pub fn set_port(&mut self, table: &'static Table, port: u8) {
        (self.port.port, self.counters) = (port, table.counters(self.port.device, port));
    }

    #[inline]
    pub fn accessor(&self) -> Accessor {
        Accessor { pd: self.pd, qp: self.id }
    }
}

impl Qp {
    /// Lets the machine act, and then follows up on what changed.
    #[inline(always)]
    pub(crate) fn drive<R>(
        &mut self,
        core: &mut Core,
        incoming: Readable,
        act: impl FnOnce(&mut QueuePair, &mut Adapter) -> R,
    ) -> R {
        let result =
            act(&mut self.machine, &mut Adapter { core, binding: &mut self.binding, incoming });
        self.settle(core);
        result
    }

    /// Sends whatever may be sent: requests, and the answers that are at least this urgent.
    #[inline]
    pub(crate) fn serve(&mut self, core: &mut Core, urgency: Owed) {
        if self.stream.is_some() {
            return self.serve_stream(core);
        }
        self.binding.blocked = false;
        self.drive(core, Readable::default(), |machine, adapter| {
            if machine.has_unsent() {
                machine.transmit(adapter);
            }
            if machine.owed() >= urgency {
                machine.respond(adapter);
            }
        });
    }

    #[inline(always)]
    fn settle(&mut self, core: &mut Core) {
        if self.binding.migrated {
            self.rebind(core);
        }
        let (state, binding) = (self.machine.state(), &mut self.binding);
        if state != binding.published.0 {
            binding.record.state.store(state as u32, Release);
            binding.published.0 = state;
        }
        binding.record.live.sq_psn.store(self.machine.sq_psn().get(), Relaxed);
        if self.machine.is_waiting() {
            core.enlist(binding, List::Timed);
        }
        self.settle_responder(core);
    }

    #[inline(always)]
    pub(crate) fn settle_responder(&mut self, core: &mut Core) {
        let (rq_psn, binding) = (self.machine.rq_psn(), &mut self.binding);
        if rq_psn != binding.published.1 {
            binding.record.live.rq_psn.store(rq_psn.get(), Release);
            binding.published.1 = rq_psn;
        }
        match self.machine.owed() {
            Owed::Soon | Owed::Now => core.enlist(binding, List::Urgent),
            _ if binding.blocked => core.enlist(binding, List::Urgent),
            Owed::Later => core.enlist(binding, List::Lazy),
            Owed::Nothing => {}
        }
    }

    /// The next PSN expected, counting what the peer has executed directly.
    #[inline]
    pub(crate) fn shared_rq_psn(&self) -> Psn {
        Psn::new(self.binding.record.live.rq_psn.load(Acquire))
    }

    /// Tells the machine of the requests that the peer has executed directly.
    pub(crate) fn catch_up(&mut self, core: &mut Core) {
        let psn = self.shared_rq_psn();
        if psn != self.machine.rq_psn() {
            // The peer may be further on already, so this value must not be stored back.
            self.binding.published.1 = psn;
            self.drive(core, Readable::default(), |machine, adapter| machine.skip_to(psn, adapter));
        }
    }
}
