//! Another process, or this one, with which packets are exchanged.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use verbsim_ipc::hidden::Hidden;
use verbsim_ipc::message::{Reply, Request};
use verbsim_ipc::route::{self, ProcessId, Target};
use verbsim_shm::channel::{self, Outbound};
use verbsim_shm::remote::Remote;
use verbsim_shm::table::{Flow, Table};
use verbsim_shm::{Shared, Writable};
use verbsim_transport::{MemoryError, Unsent};
use verbsim_wire::packet::Packet;
use zerocopy::IntoBytes;

use super::cell::{self, Label};
use super::{Inlet, Links};
use crate::engine::Core;
use crate::events::signal;
use crate::sharing::PeerPages;
use crate::{Error, Result, Rung};

/// A peer that takes nothing for this long loses unreliable packets instead of holding them up.
const CLOGGED: Duration = Duration::from_secs(1);

pub(crate) struct Peer {
    pub info: route::Peer,
    pub table: Shared<Table>,
    pub remote: Remote,
    pub(super) outbound: Outbound,
    pub(super) pages: PeerPages,
    doorbell: Hidden,
    /// Kept only if it is the way into the peer's memory.
    pub(super) mem: Option<Hidden>,
    is_self: bool,
    /// It has been sent a request since its inlet last looked.
    pub(super) replied: bool,
    /// What the peer had taken when its lane was found full, and when that was.
    full: Option<(u32, Instant)>,
}

/// One queue pair of a peer, and the counters of the path to it.
#[derive(Clone, Copy)]
pub(crate) struct Hop {
    pub(super) peer: usize,
    pub(super) label: Label,
    pub(super) flow: &'static Flow,
}

impl Peer {
    /// Wakes its helper thread, whether or not that asked for it.
    #[cold]
    pub fn rouse(&self) {
        signal(&self.doorbell);
    }

    /// A mark of how much it has been sent.
    pub fn mark(&self) -> u32 {
        self.outbound.pushed()
    }

    /// Whether it has yet to look at some of what it was sent before `mark`.
    pub fn is_behind(&self, mark: u32) -> bool {
        mark.wrapping_sub(self.outbound.taken()).cast_signed() > 0
    }

    /// For a lane that has just been found full.
    #[cold]
    pub(super) fn is_clogged(&mut self) -> bool {
        let taken = self.outbound.taken();
        let full =
            self.full.filter(|full| full.0 == taken).unwrap_or_else(|| (taken, Instant::now()));
        self.full = Some(full);
        full.1.elapsed() > CLOGGED
    }
}

impl Links {
    /// Sends a packet whose payload `fill` writes. The peer is told by [`Self::tell`].
    #[inline(always)]
    pub(super) fn push(
        &mut self,
        hop: Hop,
        packet: &Packet,
        fill: impl FnOnce(Writable) -> std::result::Result<(), MemoryError>,
    ) -> std::result::Result<(), Unsent> {
        self.will_tell(hop.peer);
        let Peer { outbound, replied, .. } = &mut self.peers[hop.peer];
        *replied |= !packet.operation.is_response();
        let mut words = cell::encode(packet, hop.label);
        // The first arm's constant length leaves a short message few instructions.
        if let Some(range) = cell::inline_range(packet) {
            if outbound.reserve(0).is_some() {
                fill((&mut words.as_mut_bytes()[range]).into()).map_err(Unsent::Memory)?;
                outbound.push(&words, 0);
                return Ok(());
            }
        } else if let Some(run) = outbound.reserve(packet.length as usize) {
            fill(run).map_err(Unsent::Memory)?;
            outbound.push(&words, packet.length as usize);
            return Ok(());
        }
        outbound.ask_for_room();
        Err(Unsent::Full)
    }

    #[inline(always)]
    pub(super) fn will_tell(&mut self, peer: usize) {
        if self.untold.is_some_and(|untold| untold != peer) {
            self.tell_another();
        }
        self.untold = Some(peer);
    }

    #[cold]
    fn tell_another(&mut self) {
        self.tell();
    }

    /// Rings the doorbell of the last peer that was sent something, if it is asleep.
    #[inline(always)]
    pub fn tell(&mut self) {
        if let Some(peer) = self.untold.take().and_then(|peer| self.peers.get(peer)) {
            if peer.is_self {
                self.loopback = true;
            } else if peer.table.bell.0.claim() {
                peer.rouse();
            }
        }
    }

    pub fn index_of(&self, process: ProcessId) -> Option<usize> {
        self.by_process.get(&process).copied()
    }

    pub fn forget(&mut self, index: usize) {
        let peer = self.peers.remove(index);
        self.by_process.remove(&peer.info.process);
        self.departures += 1;
    }
}

impl Core {
    /// Moves whenever a [`Hop`] may have gone bad.
    #[inline]
    pub(crate) fn epoch(&self) -> u64 {
        self.board.epoch().wrapping_add(self.links.departures)
    }

    /// Takes in a peer that the fabric introduces. Both sides may ask at once, so it may be known.
    pub fn meet(&mut self, info: route::Peer, fds: Vec<OwnedFd>) -> Result<usize> {
        if let Some(index) = self.links.index_of(info.process) {
            return Ok(index);
        }
        let mut fds = fds.into_iter();
        let (Some(lanes), Some(table), Some(doorbell), mem) =
            (fds.next(), fds.next(), fds.next(), fds.next())
        else {
            return Err(Error::FabricGone);
        };
        let (me, links) = (self.me.process, &mut self.links);
        let no_memory = Error::system("cannot map a peer's shared memory");
        let (outbound, inbound) =
            channel::open(lanes, me > info.process, me < info.process).map_err(&no_memory)?;
        let table =
            Shared::<Table>::open_guarded(table, Table::PEERS_WRITE_FROM).map_err(no_memory)?;
        let remote = Remote::probe(&table, mem.as_ref().map(AsFd::as_fd), links.best_rung);
        let mem = mem.filter(|_| remote.rung() == Rung::Mem).map(Hidden::new);
        let (process, doorbell) = (info.process, Hidden::new(doorbell));
        let peer = Peer {
            info,
            table,
            remote,
            outbound,
            doorbell,
            mem,
            is_self: process == me,
            replied: false,
            full: None,
            pages: PeerPages::default(),
        };
        let index = links.peers.insert(peer);
        links.by_process.insert(process, index);
        links.new_inlets.push(Inlet::new(index, inbound));
        // The peer may have sent already, and rung before this side had a lane to look at.
        links.loopback = true;
        Ok(index)
    }

    pub(crate) fn peer_of(&mut self, process: ProcessId) -> Result<usize> {
        match self.links.index_of(process) {
            Some(index) => Ok(index),
            None => match self.fabric.exchange(&Request::Connect(process), &[])? {
                (Reply::Peer(info), fds) => self.meet(info, fds),
                _ => Err(Error::FabricGone),
            },
        }
    }

    pub(super) fn hop_to(&mut self, target: &Target) -> Result<Hop> {
        let peer = self.peer_of(target.process)?;
        Ok(Hop {
            peer,
            label: Label::new(target.slot, target.qpn),
            flow: self.table.flow(target.flow),
        })
    }
}
