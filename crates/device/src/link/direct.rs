//! WRITEs and READs that the requester executes itself, on the strength of the peer's table.
//!
//! Whatever is doubtful is left to the peer, whose responder then finds the right error.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use smallvec::SmallVec;
use verbsim_shm::remote::{MAX_PIECES, Remote};
use verbsim_shm::table::{KeyRecord, QpRecord};
use verbsim_shm::{Readable, Writable};
use verbsim_transport::{SendEntry, SendQueue, Source};
use verbsim_wire::packet::{Operation, Packet};
use verbsim_wire::{MigrationState, Pkey, Psn, QpState, QpType};

use super::Peer;
use crate::adapter::Adapter;
use crate::engine::Core;
use crate::keys::{Accessor, Keys};
use crate::qp::Binding;
use crate::{Access, Engine, Memory, Opcode, Rung};

/// A batch stops growing at this many bytes.
const BATCH_BYTES: u64 = 1 << 20;
const MANY: usize = 16;
const SMALL: u64 = 256;
/// The kernel copies less than 2 GiB in one call.
const MAX_LENGTH: u64 = 1 << 30;
/// No copy that is running takes this long.
const COPY_PATIENCE: Duration = Duration::from_secs(5);
/// After this long, a peer that a signal has stopped holds up the other connections no more.
const STOP_PATIENCE: Duration = Duration::from_millis(20);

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

/// Plain requests at the head of an idle send queue that share an opcode and a key.
struct Run<'a> {
    queue: &'a SendQueue,
    first: u32,
    needed: Access,
    keys: &'a Keys,
    who: Accessor,
    key: &'a KeyRecord,
    far: &'a QpRecord,
}

impl Run<'_> {
    #[inline]
    fn reads(&self) -> bool {
        self.needed == Access::REMOTE_READ
    }

    /// Each request that the peer allows: its position, its length and its address in the peer.
    #[inline]
    fn requests(&self) -> impl Iterator<Item = (u32, u64, u64)> {
        let (queue, opcode) = (self.queue, self.queue.entry(self.first).request.opcode);
        let rkey = queue.entry(self.first).request.remote().1;
        (0..queue.end().wrapping_sub(self.first)).map_while(move |index| {
            let position = self.first.wrapping_add(index);
            let entry = queue.entry(position);
            let alike = entry.request.opcode == opcode && entry.request.remote().1 == rkey;
            let address = locate(self.key, self.far, entry, self.needed);
            Some((position, entry.length, address.filter(|_| alike && entry.length <= MAX_LENGTH)?))
        })
    }

    /// Copies through a mapping of the peer's pages from `start` on. Counts the requests done.
    #[inline]
    fn copy_mapped(&self, pages: &Memory, start: u64) -> u32 {
        let copy = |(position, length, address): &(u32, u64, u64)| {
            let Some(far) = pages.view(address.wrapping_sub(start), *length) else { return false };
            let list = self.queue.list(*position);
            let source = match self.queue.inline(*position) {
                [] => Source::Local { list, offset: 0 },
                bytes => Source::Bytes(bytes),
            };
            match self.reads() {
                true => self.keys.scatter(self.who, list, 0, far.readable()).is_ok(),
                false => self.keys.gather(self.who, source, *length as u32, far).is_ok(),
            }
        };
        self.requests().take_while(copy).count() as u32
    }

    /// The kernel pins a page for each piece, so waking the peer's helper is quicker for these.
    fn is_many_and_small(&self) -> bool {
        let small = self.requests().take(MANY).take_while(|&(_, length, _)| length <= SMALL);
        !self.reads() && small.count() == MANY
    }

    /// Copies with one system call. Counts the requests done.
    #[inline(never)]
    fn copy_by_call(&self, remote: Remote, mem: Option<BorrowedFd>) -> u32 {
        let mut writes = SmallVec::<[(Readable, u64); MAX_PIECES]>::new();
        let mut reads = SmallVec::<[(Writable, u64); MAX_PIECES]>::new();
        let local = if self.reads() { Access::LOCAL_WRITE } else { Access::empty() };
        let (mut bytes, mut count) = (0, 0);
        for (position, length, mut address) in self.requests() {
            let list = self.queue.list(position);
            let fits = writes.len() + reads.len() + list.len() + 2 <= MAX_PIECES;
            let walk = |each: &mut dyn FnMut(_)| {
                self.keys.walk(self.who, list, (0, usize::MAX), local, |piece| {
                    each(piece);
                    Ok(())
                })
            };
            if !fits || bytes >= BATCH_BYTES || walk(&mut drop).is_err() {
                break;
            }
            if let inline @ [_, ..] = self.queue.inline(position) {
                writes.push((inline.into(), address));
            }
            let _ = walk(&mut |piece: Writable| {
                match self.reads() {
                    true => reads.push((piece, address)),
                    false => writes.push((piece.readable(), address)),
                }
                address = address.wrapping_add(piece.readable().len() as u64);
            });
            let tail = writes.last_mut().and_then(split_tail);
            writes.extend(tail);
            (bytes, count) = (bytes + length, count + 1);
        }
        let mut copied = match self.reads() {
            _ if bytes == 0 => 0,
            true => remote.read(mem, &reads),
            false => remote.write(mem, &writes),
        } as u64;
        let whole = |&index: &u32| {
            let left = copied.checked_sub(self.queue.entry(self.first.wrapping_add(index)).length);
            left.inspect(|left| copied = *left).is_some()
        };
        (0..count).take_while(whole).count() as u32
    }
}

/// The kernel copies a piece in any order, and programs poll on a message's last bytes. So the last
/// word becomes a piece of its own.
fn split_tail<'a>((local, address): &mut (Readable<'a>, u64)) -> Option<(Readable<'a>, u64)> {
    let last_word = address.wrapping_add(local.len() as u64 - 1) & !7;
    let before = last_word.checked_sub(*address).filter(|&before| before > 0)?;
    let mut tail = *local;
    *local = tail.take(before as usize);
    Some((tail, last_word))
}

impl Binding {
    /// Whether the far responder would take a request with this PSN.
    #[inline]
    fn finds_open(&self, far: &QpRecord, psn: Psn, needed: Access) -> bool {
        QpState::from_code(far.state.load(Acquire)).is_some_and(QpState::receives)
            && far.live.rq_psn.load(Acquire) == psn.get()
            && far.access.load(Relaxed) & needed.bits() != 0
            && far.mtu.load(Relaxed) == self.connection.mtu as u32
            && far.migration.load(Relaxed) == MigrationState::Migrated as u32
            && self.pkey.admits(Pkey(far.pkey.load(Relaxed) as u16))
            && (needed == Access::REMOTE_WRITE || far.max_responder_reads.load(Relaxed) > 0)
    }
}

impl Adapter<'_> {
    #[inline(never)]
    pub(crate) fn copy_directly(&mut self, queue: &SendQueue, first: u32, psn: Psn) -> u32 {
        let plain =
            matches!(self.binding.kind, QpType::Rc | QpType::Uc) && self.core.links.shortcuts;
        let Some(hop) = plain.then(|| self.core.hop(self.binding, false)).flatten() else {
            return 0;
        };
        let peer = &self.core.links.peers[hop.peer];
        if peer.remote.rung() == Rung::Ring {
            return 0;
        }
        let request = &queue.entry(first).request;
        let (reads, rkey) = (request.opcode == Opcode::Read, request.remote().1.0);
        let needed = if reads { Access::REMOTE_READ } else { Access::REMOTE_WRITE };
        peer.outbound.begin_copy(rkey, hop.label.slot());
        let mutual = self.core.is_mutual(self.binding, peer.table.qp(hop.label.slot()));
        let (Core { links, keys, .. }, binding) = (&mut *self.core, &mut *self.binding);
        let Peer { table, remote, outbound, pages, mem, .. } = &mut links.peers[hop.peer];
        let (key, far) = (table.key(rkey), table.qp(hop.label.slot()));
        let run = Run { queue, first, needed, keys, who: binding.accessor(), key, far };
        let mut count = 0;
        if mutual && remote.reaches(table) && binding.finds_open(far, psn, needed) {
            count = pages.of(table, key).map_or(0, |(pages, start)| run.copy_mapped(pages, start));
            if count == 0 && !run.is_many_and_small() {
                count = run.copy_by_call(*remote, mem.as_ref().map(AsFd::as_fd));
            }
        }
        let lengths = (0..count).map(|index| queue.entry(first.wrapping_add(index)).length);
        let mtu = binding.connection.mtu;
        let (packets, bytes) =
            lengths.fold((0, 0), |sum, n| (sum.0 + mtu.packets(n as u32), sum.1 + n));
        if count > 0 {
            far.live.rq_psn.store(psn.plus(packets).get(), Release);
        }
        outbound.end_copy();
        let (data, headers) =
            ((packets, bytes), (count * u32::from(binding.kind.is_reliable()), 0));
        let (sent, returned) = if reads { (headers, data) } else { (data, headers) };
        hop.flow.sent_packets.add(sent.0.into());
        hop.flow.sent_bytes.add(sent.1);
        hop.flow.returned_packets.add(returned.0.into());
        hop.flow.returned_bytes.add(returned.1);
        if count > 0 && !binding.connection.introduced {
            // A queue pair in RTR raises an event at its first packet, so it must hear of this one.
            let in_rtr = far.state.load(Relaxed) == QpState::Rtr as u32;
            binding.connection.introduced =
                !in_rtr || links.push(hop, &nudge(), |_| Ok(())).is_ok();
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

fn is_stopped(pid: u32) -> bool {
    let mut status = [0; 128];
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let file = rustix::fs::open(format!("/proc/{pid}/stat"), flags, Mode::empty());
    let length = file.and_then(|file| rustix::io::read(file, &mut status)).unwrap_or(0);
    status[..length].rsplit(|byte| *byte == b')').next().is_some_and(|it| it.starts_with(b" T"))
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
                let waited = start.elapsed();
                if waited > COPY_PATIENCE || (waited > STOP_PATIENCE && is_stopped(peer.info.pid)) {
                    return false;
                }
                std::thread::yield_now();
            }
            true
        })
    }
}
