//! iWARP: a queue pair on the TCP socket that the fabric has lent it.

use std::mem;
use std::os::fd::OwnedFd;

use rustix::event::epoll;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};
use verbsim_ipc::capture::{Capture, Transcript};
use verbsim_ipc::hidden::Hidden;
use verbsim_ipc::message::Request;
use verbsim_ipc::wire::{self, Handback, Handover, StreamId};
use verbsim_shm::Readable;
use verbsim_shm::table::{Counter, Flow};
use verbsim_transport::iwarp::{self, Ended, LowerLayer, Settings, Stream};
use verbsim_transport::{Delivery, Source, Unsent};
use verbsim_wire::QpState;
use verbsim_wire::ip::tcp_flags::PSH;
use verbsim_wire::iwarp::{Cause, Header, fpdu};

use super::Wire;
use super::buffer::Buffer;
use crate::adapter::Adapter;
use crate::diagnosis::{Finding, Severity};
use crate::engine::Core;
use crate::{Access, AttrMask, Engine, Id, Qp, QpAttr, Result, SendRequest, Sge};

/// How many buffers one call sends or takes before others get a turn.
const ROUNDS: u32 = 8;
/// The connection ended with nothing to tell the peer.
const CLOSED: Ended = Ended { terminate: None };

/// The lower half of a connection. Its state machine is the queue pair's `stream`.
pub(crate) struct Socket {
    id: StreamId,
    socket: Hidden,
    crc: bool,
    transcript: Transcript,
    flow: &'static Flow,
    outbox: Buffer,
    awaits_room: bool,
    inbox: Buffer,
    /// The first frame of the inbox has been counted and captured, and waits for a receive.
    seen: bool,
}

impl Wire {
    fn capture(&mut self) -> Option<&mut Capture> {
        self.recorder.as_mut().map(|recorder| &mut *recorder.capture)
    }
}

impl LowerLayer for Adapter<'_> {
    #[inline]
    fn send_segment(
        &mut self,
        header: &Header,
        source: Source,
        length: u32,
    ) -> std::result::Result<(), Unsent> {
        let (who, segment) = (self.binding.accessor(), header.size() + length as usize);
        let socket = self.binding.socket.as_mut().ok_or(Unsent::Full)?;
        self.core.wire.buffers.supply(&mut socket.outbox);
        let frame = socket.outbox.room().get_mut(..fpdu::size(segment)).ok_or(Unsent::Full)?;
        header.write(&mut frame[fpdu::PREFIX..]);
        let payload = &mut frame[fpdu::PREFIX + header.size()..][..length as usize];
        self.core.keys.gather(who, source, length, payload.into()).map_err(Unsent::Memory)?;
        fpdu::seal(frame, segment, socket.crc);
        socket.transcript.sent(self.core.wire.capture(), PSH, frame);
        socket.outbox.grow(fpdu::size(segment));
        socket.flow.sent_packets.add(1);
        socket.flow.sent_bytes.add(length.into());
        Ok(())
    }
}

impl Socket {
    /// Says whether the socket has taken everything.
    fn write(&mut self) -> std::result::Result<bool, Errno> {
        if !self.outbox.is_empty() {
            match net::send(&self.socket, self.outbox.filled(), SendFlags::NOSIGNAL) {
                Ok(count) => self.outbox.consume(count),
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(errno) => return Err(errno),
            }
        }
        Ok(self.outbox.is_empty())
    }

    /// Counts and captures a frame that came from outside the fabric.
    fn note_frame(&mut self, wire: &mut Wire, frame: &[u8]) {
        if !mem::replace(&mut self.seen, true) {
            self.transcript.received(wire.capture(), PSH, frame);
            self.flow.returned_packets.add(self.transcript.foreign.into());
            self.flow.returned_bytes.add(if self.transcript.foreign {
                frame.len() as u64
            } else {
                0
            });
        }
    }
}

impl Qp {
    /// Lets the iWARP machine act. `None` if the queue pair has no connection.
    #[inline]
    fn drive_stream<R>(
        &mut self,
        core: &mut Core,
        incoming: Readable,
        act: impl FnOnce(&mut Stream, &mut verbsim_transport::QueuePair, &mut Adapter) -> R,
    ) -> Option<R> {
        let mut stream = self.stream.take()?;
        let result = self.drive(core, incoming, |machine, adapter| {
            let result = act(&mut stream, machine, adapter);
            machine.follow_sends();
            result
        });
        self.stream = Some(stream);
        Some(result)
    }

    /// Sends whatever may be sent. A request is complete once the socket has all of it.
    pub(crate) fn serve_stream(&mut self, core: &mut Core) {
        if self.machine.state() != QpState::Rts {
            return self.end_stream(core, CLOSED);
        }
        let outcome = self.drive_stream(core, Readable::default(), |stream, machine, adapter| {
            for _ in 0..ROUNDS {
                stream.transmit(machine, adapter)?;
                let Some(socket) = adapter.binding.socket.as_mut() else { break };
                let was_idle = socket.outbox.is_empty();
                // If the connection is broken, what the peer sent first is still to be read.
                if !socket.write().unwrap_or(false) {
                    return Ok(true);
                }
                if !stream.written(machine, adapter) && was_idle {
                    return Ok(false);
                }
            }
            Ok(true)
        });
        match (outcome, self.binding.socket.as_mut()) {
            (Some(Ok(unfinished)), Some(socket)) => {
                core.wire.buffers.reclaim(&mut socket.outbox);
                if mem::replace(&mut socket.awaits_room, unfinished) != unfinished {
                    core.wire.await_room(&socket.socket, socket.id.0, unfinished);
                }
            }
            (Some(Err(ended)), _) => self.end_stream(core, ended),
            _ => {}
        }
    }

    /// Reads once, and takes each whole frame. Gives their number, and whether the socket has more.
    fn take_frames(
        &mut self,
        core: &mut Core,
        inbox: &mut Buffer,
    ) -> std::result::Result<(u32, bool), Ended> {
        let socket = self.binding.socket.as_mut().ok_or(CLOSED)?;
        let (id, crc, mut more, mut taken) = (socket.id, socket.crc, true, 0);
        if fpdu::first(inbox.filled()).is_none() {
            inbox.make_room(fpdu::MAX_SIZE);
            match net::recv(&socket.socket, inbox.room(), RecvFlags::empty()) {
                Ok((count @ 1.., _)) => {
                    inbox.grow(count);
                    more = inbox.room().is_empty();
                }
                Err(Errno::AGAIN | Errno::INTR) => return Ok((0, false)),
                Ok(_) | Err(_) => return Err(CLOSED),
            }
        }
        while let Some(frame) = fpdu::first(inbox.filled()) {
            self.binding.socket.as_mut().ok_or(CLOSED)?.note_frame(&mut core.wire, frame);
            let delivery = self.take_frame(core, frame, crc);
            if delivery == Ok(Delivery::Again) {
                core.agenda.stalled = true;
                if !core.wire.stalled.contains(&id) {
                    core.wire.stalled.push(id);
                }
                return Ok((taken, false));
            }
            self.binding.socket.as_mut().ok_or(CLOSED)?.seen = false;
            inbox.consume(frame.len());
            taken += 1;
            let _ = delivery?;
        }
        Ok((taken, more))
    }

    fn take_frame(
        &mut self,
        core: &mut Core,
        frame: &[u8],
        crc: bool,
    ) -> std::result::Result<Delivery, Ended> {
        let outcome = match fpdu::open(frame, crc).and_then(Header::parse) {
            Ok((header, payload)) => {
                if !matches!(header, Header::ReadResponse { .. }) {
                    core.wire.one_sided = !matches!(header, Header::Send { .. });
                }
                self.drive_stream(core, payload.into(), |stream, machine, adapter| {
                    stream.receive(machine, &header, payload, adapter)
                })
            }
            Err(cause) => {
                self.drive_stream(core, Readable::default(), |stream, machine, adapter| {
                    adapter.count(if cause == Cause::CRC {
                        Counter::BadCrcs
                    } else {
                        Counter::Discarded
                    });
                    Err(stream.garbled(machine, cause, adapter))
                })
            }
        };
        outcome.unwrap_or(Err(CLOSED))
    }

    /// Gives the number of frames taken.
    fn read_stream(&mut self, core: &mut Core) -> u32 {
        let mut total = 0;
        for _ in 0..ROUNDS {
            let Some(socket) =
                self.binding.socket.as_mut().filter(|_| self.machine.state() == QpState::Rts)
            else {
                break;
            };
            let mut inbox = mem::take(&mut socket.inbox);
            core.wire.buffers.supply(&mut inbox);
            let outcome = self.take_frames(core, &mut inbox);
            core.wire.buffers.reclaim(&mut inbox);
            self.binding.socket.iter_mut().for_each(|socket| socket.inbox = mem::take(&mut inbox));
            let (taken, more) = outcome.unwrap_or_else(|ended| {
                self.end_stream(core, ended);
                (1, false)
            });
            total += taken;
            if !more {
                break;
            }
        }
        total
    }

    /// Flushes the queue pair, and gives the socket back.
    fn end_stream(&mut self, core: &mut Core, ended: Ended) {
        self.drive_stream(core, Readable::default(), |stream, machine, adapter| {
            stream.close(machine, adapter)
        });
        self.give_back(core, ended);
    }

    #[cold]
    fn give_back(&mut self, core: &mut Core, ended: Ended) {
        self.stream = None;
        let Some(mut socket) = self.binding.socket.take() else { return };
        let wire = &mut core.wire;
        let unread = socket.inbox.filled();
        let recorded = fpdu::first(unread).filter(|_| socket.seen).map_or(0, <[u8]>::len);
        if unread.len() > recorded {
            socket.transcript.received(wire.capture(), PSH, &unread[recorded..]);
        }
        let mut unsent = socket.outbox.filled().to_vec();
        if let Some(frame) = ended.terminate.map(|terminate| terminate.to_frame(socket.crc)) {
            socket.transcript.sent(wire.capture(), PSH, &frame);
            unsent.extend(frame);
        }
        wire.streams.remove(&socket.id);
        let _ = wire.epoll.as_ref().map(|epoll| epoll::delete(epoll, &socket.socket));
        core.return_stream(socket.id, socket.transcript, unsent);
    }
}

impl Core {
    fn return_stream(&mut self, stream: StreamId, transcript: Transcript, unsent: Vec<u8>) {
        let _ = self.fabric.call(&Request::Wire(wire::Request::Return(Handback {
            stream,
            transcript,
            unsent,
        })));
    }
}

impl Engine {
    /// Connects a queue pair. If it cannot be, the connection ends at once.
    pub(crate) fn take_stream(&mut self, handover: Handover, socket: Option<OwnedFd>) {
        let Handover { stream: id, port, qpn, terms, mss, flow, transcript } = handover;
        let core = &mut self.core;
        let qp = core.qpns.get(&(port.device, qpn)).map(|qp| &mut self.qps[*qp]);
        let idle = qp.filter(|qp| {
            matches!(qp.machine.state(), QpState::Reset | QpState::Init | QpState::Rtr)
        });
        let socket = socket
            .map(Hidden::new)
            .filter(|socket| idle.is_some() && core.watch(socket, id.0).is_ok());
        let cause = match idle {
            Some(_) => "the process has no descriptor left for the socket; raise `ulimit -n`",
            None => "the queue pair is already connected, or in the error state",
        };
        let (Some(qp), Some(socket)) = (idle, socket) else {
            Finding::new(Severity::Error, "its connection ends", cause).on(qpn).publish();
            return core.return_stream(id, transcript, Vec::new());
        };
        core.wire.streams.insert(id, qp.binding.id);
        qp.binding.socket = Some(Box::new(Socket {
            id,
            socket,
            crc: terms.crc,
            transcript,
            flow: core.table.flow(flow),
            outbox: Buffer::default(),
            awaits_room: false,
            inbox: Buffer::default(),
            seen: false,
        }));
        let settings = Settings {
            qpn,
            port: port.port,
            terms,
            max_segment: fpdu::max_segment(mss as usize) as u32,
            max_message: core.device(port.device).limits.max_message,
            // Soft-iWARP asks for less than the standard does, and programs have come to rely on it.
            sink_access: if core.strict.on { Access::REMOTE_WRITE } else { Access::LOCAL_WRITE },
        };
        let stream = qp.drive(core, Readable::default(), |machine, adapter| {
            adapter.binding.migrated = true;
            Stream::open(settings, machine, adapter)
        });
        qp.stream = Some(Box::new(stream));
        qp.serve_stream(core);
    }

    pub(super) fn take_segments(&mut self, stream: StreamId) -> u32 {
        let Some(&id) = self.core.wire.streams.get(&stream) else { return 0 };
        let taken = self.qps[id].read_stream(&mut self.core);
        if self.qps[id].stream.is_some() {
            self.qps[id].serve_stream(&mut self.core);
        }
        taken
    }

    pub(crate) fn remind_peer(&mut self, stream: StreamId) {
        self.take_segments(stream);
        if let Some(&id) = self.core.wire.streams.get(&stream) {
            self.qps[id].stream.iter_mut().for_each(|stream| stream.greet_again());
            self.qps[id].serve_stream(&mut self.core);
        }
    }

    /// An RNIC has no RESET state: a new queue pair is idle, which verbs calls INIT.
    pub(crate) fn start_idle(&mut self, id: Id<Qp>) -> Result<()> {
        let idle = QpAttr { state: QpState::Init, ..QpAttr::default() };
        if self.qps[id].binding.iwarp { self.modify_qp(id, &idle, AttrMask::STATE) } else { Ok(()) }
    }

    /// Ends a connection, after taking what has arrived on it.
    pub(crate) fn close_stream(&mut self, stream: StreamId) {
        self.take_segments(stream);
        if let Some(&id) = self.core.wire.streams.get(&stream) {
            self.qps[id].end_stream(&mut self.core, CLOSED);
        }
    }

    /// A program can hear that it is connected before the helper thread has taken the socket.
    pub(crate) fn catch_stream(&mut self, id: Id<Qp>) {
        if self.qps.get(id).is_ok_and(|qp| qp.binding.iwarp && qp.stream.is_none()) {
            self.take_notices();
        }
    }

    pub(crate) fn check_stream_request(
        &mut self,
        id: Id<Qp>,
        request: &SendRequest,
        list: &[Sge],
    ) -> Result<()> {
        self.catch_stream(id);
        Ok(iwarp::check_request(request.opcode, list.len())?)
    }

    /// Checks a change to an iWARP queue pair, ends its connection if that asks for it, and gives
    /// the attributes to apply. `None` for any other queue pair.
    pub(crate) fn prepare_stream_change(
        &mut self,
        id: Id<Qp>,
        attr: &QpAttr,
        mask: AttrMask,
    ) -> Result<Option<QpAttr>> {
        self.catch_stream(id);
        let qp = self.qps.get_mut(id)?;
        if !qp.binding.iwarp {
            return Ok(None);
        }
        let from = qp.machine.state();
        let to = if mask.contains(AttrMask::STATE) { attr.state } else { from };
        iwarp::check_transition(from, to)?;
        match (to, qp.binding.socket.as_ref().map(|socket| socket.id)) {
            (QpState::Reset, _) => qp.give_back(&mut self.core, CLOSED),
            (QpState::Sqd | QpState::Error, Some(stream)) => self.close_stream(stream),
            _ => {}
        }
        Ok(Some(QpAttr { state: if to == QpState::Sqd { QpState::Error } else { to }, ..*attr }))
    }
}
