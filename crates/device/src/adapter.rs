//! The engine as a transport machine sees it.

use std::time::{Duration, Instant};

use verbsim_shm::table::Counter;
use verbsim_shm::{Fault, Readable, Writable};
use verbsim_transport::{
    Event, Failure, Host, MemoryError, NoReceive, Note, Place, Receive, SendEntry, SendQueue,
    Source, Unsent,
};
use verbsim_wire::packet::{Operation, Packet, Remote};
use verbsim_wire::{Psn, QpType, Rkey};

use crate::engine::Core;
use crate::keys::{Accessor, Keys, unmapped};
use crate::qp::Binding;
use crate::{Access, Completion, Detail, EventKind, Opcode, SendRequest, Sge, Status, Subject};

pub(crate) struct Adapter<'a> {
    pub core: &'a mut Core,
    pub binding: &'a mut Binding,
    /// The payload of the packet that is being received.
    pub incoming: Readable<'a>,
}

impl Keys {
    /// Copies `length` bytes of `source` to the start of `to`.
    #[inline(always)]
    pub fn gather(
        &self,
        who: Accessor,
        source: Source,
        length: u32,
        mut to: Writable,
    ) -> Result<(), MemoryError> {
        #[inline(always)]
        fn put(to: &mut Writable, from: Readable) -> Result<(), MemoryError> {
            to.put(from).map_err(|_| unmapped(from))
        }
        match source {
            _ if length == 0 => Ok(()),
            Source::Bytes(bytes) => put(&mut to, bytes.into()),
            Source::Local { list, offset } => self.walk(
                who,
                list,
                (offset, length as usize),
                Access::empty(),
                #[inline(always)]
                |piece| put(&mut to, piece.readable()),
            ),
            Source::Remote { rkey, address } => put(
                &mut to,
                self.open(who, rkey.0, address, length.into(), Access::REMOTE_READ)?.readable(),
            ),
        }
    }
}

impl Adapter<'_> {
    #[inline]
    pub fn count(&self, counter: Counter) {
        self.binding.counters.of(counter).add(1);
    }

    /// Sends a packet that no fault has stopped.
    #[inline(always)]
    pub fn send_plainly(
        &mut self,
        packet: &Packet,
        source: Source,
        detail: &Detail,
    ) -> Result<(), Unsent> {
        match self.core.wire.recorder {
            None => self.put_on_link(packet, source, detail),
            Some(_) => self.record_and_send(packet, source, detail),
        }
    }

    #[inline(always)]
    pub fn put_on_link(
        &mut self,
        packet: &Packet,
        source: Source,
        detail: &Detail,
    ) -> Result<(), Unsent> {
        match *detail {
            Detail::Datagram { handle, .. } if self.binding.kind == QpType::Ud => {
                self.send_datagram(packet, source, handle)
            }
            _ => self.send_connected(packet, source),
        }
    }

    /// The keys of a receive belong to the domain of its queue, which may be a shared one.
    #[inline]
    fn receiver(&self) -> Accessor {
        let shared = self.binding.srq.and_then(|srq| self.core.srqs.get(srq).ok());
        Accessor { pd: shared.map(|srq| srq.pd).or(self.binding.pd), qp: self.binding.id }
    }
}

fn swap(word: Writable, new: u64) -> Result<u64, Fault> {
    let mut guess = 0;
    loop {
        match word.compare_swap(guess, new)? {
            found if found == guess => return Ok(found),
            found => guess = found,
        }
    }
}

impl Host for Adapter<'_> {
    #[inline(always)]
    fn send(&mut self, packet: &Packet, source: Source, detail: &Detail) -> Result<(), Unsent> {
        let sent = match self.core.faults.on_packets {
            false => self.send_plainly(packet, source, detail),
            true => self.send_with_faults(packet, source, detail),
        };
        self.binding.blocked |= matches!(sent, Err(Unsent::Full));
        sent
    }

    #[inline]
    fn shortcut(&mut self, queue: &SendQueue, position: u32, psn: Psn) -> u32 {
        self.copy_directly(queue, position, psn)
    }

    #[inline]
    fn send_frames(&mut self, queue: &mut SendQueue) -> Result<bool, Failure> {
        self.send_raw(queue)
    }

    #[inline(always)]
    fn store(&mut self, place: Place) -> Result<(), MemoryError> {
        let (keys, from) = (&self.core.keys, self.incoming);
        match place {
            Place::Receive { list, offset } => keys.scatter(self.receiver(), list, offset, from),
            Place::Local { list, offset } => {
                keys.scatter(self.binding.accessor(), list, offset, from)
            }
            Place::Remote { rkey, address } => {
                let (who, length) = (self.binding.accessor(), from.len() as u64);
                let mut to = keys.open(who, rkey.0, address, length, Access::REMOTE_WRITE)?;
                to.put(from).map_err(|_| MemoryError::Unmapped { address })
            }
        }
    }

    fn store_bytes(&mut self, list: &[Sge], bytes: &[u8]) -> Result<(), MemoryError> {
        self.core.keys.scatter(self.binding.accessor(), list, 0, bytes.into())
    }

    #[inline(always)]
    fn check_local(&self, list: &[Sge], needed: Access) -> Result<(), MemoryError> {
        self.core.keys.walk(self.binding.accessor(), list, (0, usize::MAX), needed, |_| Ok(()))
    }

    #[inline]
    fn check_remote(&self, remote: Remote, needed: Access) -> Result<(), MemoryError> {
        let Remote { address, rkey, length } = remote;
        self.core
            .keys
            .open(self.binding.accessor(), rkey.0, address, length.into(), needed)
            .map(drop)
    }

    fn atomic(&mut self, packet: &Packet) -> Result<u64, MemoryError> {
        let Remote { address, rkey, .. } = packet.remote;
        let word = self.core.keys.open(
            self.binding.accessor(),
            rkey.0,
            address,
            8,
            Access::for_atomic(packet.operation),
        )?;
        let found = match packet.operation {
            Operation::FetchAdd => word.fetch_add(packet.operand),
            Operation::AtomicWrite => swap(word, packet.operand),
            _ => word.compare_swap(packet.compare, packet.operand),
        };
        found.map_err(|_| MemoryError::Unmapped { address })
    }

    fn execute(&mut self, request: &SendRequest) -> Result<(), Failure> {
        let (keys, who) = (&mut self.core.keys, self.binding.accessor());
        match &request.detail {
            Detail::Bind(bind) => keys.bind(who, bind),
            _ => keys.invalidate(who, request.immediate, false),
        }
        .map_err(Failure::Bind)
    }

    fn invalidate(&mut self, rkey: Rkey) -> Result<(), MemoryError> {
        self.core.keys.invalidate(self.binding.accessor(), rkey.0, true)
    }

    fn reach_srq(&mut self, number: u32, psn: Psn, idle: bool) -> bool {
        self.steer(number, psn, idle)
    }

    fn select_srq(&mut self, number: u32) -> bool {
        let binding = &mut *self.binding;
        let Some(id) = binding.xrcd.and_then(|xrcd| self.core.xrc_srq(xrcd, number)) else {
            return false;
        };
        let srq = &self.core.srqs[id];
        (binding.srq, binding.pd, binding.recv_cq) =
            (Some(id), Some(srq.pd), srq.xrc.map(|xrc| xrc.1));
        true
    }

    #[inline]
    fn take_shared(&mut self, receive: &mut Receive) -> bool {
        self.binding.srq.is_some_and(|srq| self.core.take_shared(srq, receive))
    }

    /// Packets arrive here in bursts, when the program polls or is scheduled, so a program that
    /// keeps up with an adapter can fall behind for a moment. It is given that moment.
    fn no_receive(&mut self) -> NoReceive {
        /// So many polls that found nothing show that the program is not about to post.
        const IDLE_POLLS: u64 = 256;
        let (binding, core) = (&mut *self.binding, &*self.core);
        if binding.receiving && core.links.patient {
            let (now, polls) = (Instant::now(), core.agenda.all_idle_polls);
            let (since, polls_then) = *binding.waiting.get_or_insert((now, polls));
            let behind =
                binding.recv_cq.is_some_and(|cq| core.cqs.get(cq).is_ok_and(|cq| !cq.is_empty()));
            let grace = match (behind, binding.kind.is_reliable()) {
                (false, _) => 2,
                (true, true) => 20,
                (true, false) => 250,
            };
            if now - since < Duration::from_millis(grace) && polls - polls_then < IDLE_POLLS {
                return NoReceive::Wait;
            }
        }
        (binding.receiving, binding.waiting) = (false, None);
        NoReceive::Refuse
    }

    #[inline(always)]
    fn succeeded(&mut self, entry: &SendEntry) {
        if entry.request.opcode.is_local() {
            return;
        }
        self.count(match entry.request.opcode {
            Opcode::Write | Opcode::WriteImmediate | Opcode::AtomicWrite => Counter::Writes,
            Opcode::Read => Counter::Reads,
            Opcode::CompareSwap | Opcode::FetchAdd => Counter::Atomics,
            _ => Counter::Sends,
        });
        let (totals, live) = (&self.core.table.totals, &self.binding.record.live);
        totals.messages.add(1);
        totals.bytes.add(entry.length);
        live.messages.add(1);
        live.bytes.add(entry.length);
    }

    #[inline(always)]
    fn complete(&mut self, completion: Completion) {
        let mut cq = self.binding.send_cq;
        if completion.opcode.is_receive() {
            cq = self.binding.recv_cq;
            if completion.status == Status::Success {
                (self.binding.receiving, self.binding.waiting) = (true, None);
                self.count(Counter::Receives);
            }
        }
        if let Some(cq) = cq {
            self.core.complete(cq, completion, self.binding.id.slot);
        }
    }

    #[cold]
    fn failed(&mut self, failure: &Failure, request: Option<&SendEntry>, receive: Option<u64>) {
        self.count(if request.is_some() {
            Counter::RequesterErrors
        } else {
            Counter::ResponderErrors
        });
        match failure {
            Failure::RetriesExceeded { .. } => self.count(Counter::RetriesExceeded),
            Failure::NotReady { .. } => self.count(Counter::RnrRetriesExceeded),
            _ => {}
        }
        self.core.table.totals.errors.add((request.is_some() || receive.is_some()).into());
        self.explain(failure, request, receive);
    }

    fn raise(&mut self, event: Event) {
        self.binding.migrated |= event == Event::Migrated;
        let kind = match event {
            Event::Established => EventKind::Established,
            Event::Drained => EventKind::SendQueueDrained,
            Event::Migrated => EventKind::PathMigrated,
            Event::AccessError => EventKind::QpAccessError,
            Event::RequestError => EventKind::QpRequestError,
            Event::Fatal => EventKind::QpFatal,
            Event::LastReceive => EventKind::LastWqeReached,
        };
        if self.binding.cookie != crate::xrc::STAND_IN {
            self.core.raise(self.binding.context, kind, Subject::Qp(self.binding.cookie));
        }
    }

    fn note(&mut self, note: Note) {
        if note == Note::RnrNakReceived {
            self.watch_rnr();
        }
        self.count(match note {
            Note::Duplicate => Counter::DuplicateRequests,
            Note::OutOfSequence => Counter::OutOfSequence,
            Note::RnrNakSent => Counter::RnrNaksSent,
            Note::RnrNakReceived => Counter::RnrNaksReceived,
            Note::SequenceNakReceived => Counter::SequenceNaksReceived,
            Note::Timeout => Counter::AckTimeouts,
            Note::NoBuffer => Counter::OutOfBuffer,
            Note::BadQkey => Counter::BadQkeys,
            Note::Discarded => Counter::Discarded,
        });
    }
}
