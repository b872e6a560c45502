//! WRITEs and READs that the requester executes itself, on the strength of the peer's table.
//!
//! Whatever is doubtful is left to the peer, whose responder then finds the right error.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use verbsim_shm::remote::MAX_PIECES;
use verbsim_shm::table::{KeyRecord, QpRecord};
use verbsim_shm::{Readable, Writable};
use verbsim_transport::{SendEntry, SendQueue};
use verbsim_wire::packet::{Operation, Packet};
use verbsim_wire::{MigrationState, Pkey, Psn, QpState, QpType};

use super::Peer;
use crate::adapter::Adapter;
use crate::{Access, Engine, Opcode, Rung};

/// A batch stops growing at this many bytes.
const BATCH_BYTES: u64 = 1 << 20;
/// No copy that is running takes this long.
const COPY_PATIENCE: Duration = Duration::from_secs(5);

/// Where a request's range lies in the peer, if `key` lets the peer's queue pair have it.
#[inline]
fn locate(key: &KeyRecord, far: &QpRecord, entry: &SendEntry, needed: Access) -> Option<u64> {
    let (address, rkey) = entry.request.remote();
    if rkey.0 == 0 || key.key.load(Acquire) != rkey.0 {
        return None;
    }
    let offset = address.checked_sub(key.iova.load(Relaxed))?;
    let allowed = key.pd.load(Relaxed) == far.pd.load(Relaxed)
        && key.access.load(Relaxed) & needed.bits() != 0
        && offset.checked_add(entry.length)? <= key.length.load(Relaxed);
    allowed.then(|| key.address.load(Relaxed).wrapping_add(offset))
}

/// The pieces of consecutive requests that one system call moves.
#[derive(Default)]
struct Batch<'a> {
    writes: SmallVec<[(Readable<'a>, u64); MAX_PIECES]>,
    reads: SmallVec<[(Writable<'a>, u64); MAX_PIECES]>,
}

impl Batch<'_> {
    /// The kernel copies a piece in any order, and programs poll on a message's last bytes.
    fn split_tail(&mut self) {
        if let Some((local, address)) = self.writes.last_mut()
            && *address % 8 + local.len() as u64 > 8
        {
            let mut tail = *local;
            let length = (address.wrapping_add(local.len() as u64 - 1) % 8 + 1) as usize;
            *local = tail.take(local.len() - length);
            let address = address.wrapping_add(local.len() as u64);
            self.writes.push((tail, address));
        }
    }
}

impl Adapter<'_> {
    /// Whether the far responder would take a request with this PSN.
    fn is_open(&self, peer: &Peer, far: &QpRecord, psn: Psn, needed: Access) -> bool {
        let binding = &*self.binding;
        QpState::from_code(far.state.load(Acquire)).is_some_and(QpState::receives)
            && peer.remote.reaches(&peer.table)
            && self.core.is_mutual(binding, far)
            && far.live.rq_psn.load(Acquire) == psn.get()
            && far.access.load(Relaxed) & needed.bits() != 0
            && far.mtu.load(Relaxed) == binding.connection.mtu as u32
            && far.migration.load(Relaxed) == MigrationState::Migrated as u32
            && binding.pkey.admits(Pkey(far.pkey.load(Relaxed) as u16))
            && (needed == Access::REMOTE_WRITE || far.max_responder_reads.load(Relaxed) > 0)
    }

    /// Executes the requests from `first` on that share its opcode and key, and counts them.
    fn copy(
        &self,
        peer: &Peer,
        far: &QpRecord,
        queue: &SendQueue,
        first: u32,
        needed: Access,
    ) -> u32 {
        let model = &queue.entry(first).request;
        let (key, who) = (peer.table.key(model.remote().1.0), self.binding.accessor());
        let local =
            if model.opcode == Opcode::Read { Access::LOCAL_WRITE } else { Access::empty() };
        let (mut batch, mut bytes, mut end) = (Batch::default(), 0, first);
        while end != queue.end() && bytes < BATCH_BYTES {
            let (entry, list) = (queue.entry(end), queue.list(end));
            let alike = entry.request.opcode == model.opcode
                && entry.request.remote().1 == model.remote().1;
            let pieces = (batch.writes.len(), batch.reads.len());
            let fits =
                pieces.0 + pieces.1 + list.len() + 2 <= MAX_PIECES && entry.length <= 1 << 30;
            let Some(mut address) = locate(key, far, entry, needed).filter(|_| alike && fits)
            else {
                break;
            };
            if let inline @ [_, ..] = queue.inline(end) {
                batch.writes.push((inline.into(), address));
            }
            let walked = self.core.keys.walk(who, list, (0, usize::MAX), local, |piece| {
                match model.opcode {
                    Opcode::Read => batch.reads.push((piece, address)),
                    _ => batch.writes.push((piece.readable(), address)),
                }
                address = address.wrapping_add(piece.readable().len() as u64);
                Ok(())
            });
            if walked.is_err() {
                batch.writes.truncate(pieces.0);
                batch.reads.truncate(pieces.1);
                break;
            }
            if entry.length > 0 {
                batch.split_tail();
            }
            (bytes, end) = (bytes + entry.length, end.wrapping_add(1));
        }
        let mut copied = match model.opcode {
            _ if bytes == 0 => 0,
            Opcode::Read => peer.remote.read(peer.mem(), &batch.reads),
            _ => peer.remote.write(peer.mem(), &batch.writes),
        } as u64;
        let whole = |&index: &u32| {
            copied
                .checked_sub(queue.entry(first.wrapping_add(index)).length)
                .map(|left| copied = left)
                .is_some()
        };
        (0..end.wrapping_sub(first)).take_while(whole).count() as u32
    }

    pub(crate) fn copy_directly(&mut self, queue: &SendQueue, first: u32, psn: Psn) -> u32 {
        let plain = matches!(self.binding.kind, QpType::Rc | QpType::Uc);
        let Some(hop) =
            self.core.hop(self.binding, false).filter(|_| plain && self.core.links.shortcuts)
        else {
            return 0;
        };
        let (peer, request) = (&self.core.links.peers[hop.peer], &queue.entry(first).request);
        if peer.remote.rung() == Rung::Ring {
            return 0;
        }
        let reads = request.opcode == Opcode::Read;
        let needed = if reads { Access::REMOTE_READ } else { Access::REMOTE_WRITE };
        let far = peer.table.qp(hop.label.slot());
        peer.outbound.begin_copy(request.remote().1.0, hop.label.slot());
        let count = if self.is_open(peer, far, psn, needed) {
            self.copy(peer, far, queue, first, needed)
        } else {
            0
        };
        let lengths = (0..count).map(|index| queue.entry(first.wrapping_add(index)).length);
        let mtu = self.binding.connection.mtu;
        let (packets, bytes) =
            lengths.fold((0, 0), |sum, n| (sum.0 + mtu.packets(n as u32), sum.1 + n));
        if count > 0 {
            far.live.rq_psn.store(psn.plus(packets).get(), Release);
        }
        peer.outbound.end_copy();
        let (sent, returned) =
            ((packets, bytes), (count * u32::from(self.binding.kind.is_reliable()), 0));
        let (sent, returned) = if reads { (returned, sent) } else { (sent, returned) };
        hop.flow.sent_packets.add(sent.0.into());
        hop.flow.sent_bytes.add(sent.1);
        hop.flow.returned_packets.add(returned.0.into());
        hop.flow.returned_bytes.add(returned.1);
        if count > 0 && !self.binding.connection.introduced {
            // A queue pair in RTR raises an event at its first packet, so it must hear of this one.
            let in_rtr = far.state.load(Relaxed) == QpState::Rtr as u32;
            self.binding.connection.introduced =
                !in_rtr || self.core.links.push(hop, &nudge(), |_| Ok(())).is_ok();
        }
        count
    }
}

/// A packet that only makes its queue pair look at its record. No machine solicits with an ACK.
pub(super) fn nudge() -> Packet {
    Packet { operation: Operation::Acknowledge, solicited: true, ..Packet::default() }
}

#[inline]
pub(super) fn is_nudge(packet: &Packet) -> bool {
    packet.operation == Operation::Acknowledge && packet.solicited
}

impl Engine {
    /// Waits for the direct copies whose key and slot match. False if one does not end.
    pub(crate) fn await_copies(&mut self, matches: impl Fn(u32, u32) -> bool) -> bool {
        // A peer that this side has not met yet may be copying already.
        self.take_notices();
        self.adopt_inlets();
        let start = Instant::now();
        self.inlets.iter().all(|inlet| {
            let peer = &self.core.links.peers[inlet.peer];
            while inlet.inbound.copying().is_some_and(|(key, slot)| matches(key, slot))
                && peer.remote.reaches(&peer.table)
            {
                if start.elapsed() > COPY_PATIENCE {
                    return false;
                }
                std::thread::yield_now();
            }
            true
        })
    }
}
