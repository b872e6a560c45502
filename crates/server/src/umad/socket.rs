//! The packets on a umad file's socket.

use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use verbsim_abi::umad::ib_user_mad_hdr;
use verbsim_fabric::counters::ErrorCounter;
use verbsim_fabric::mad::{Delivery, Outgoing, SendError};
use verbsim_ipc::message::Refusal;
use verbsim_ipc::umad::MAX_CONTINUATION;
use verbsim_wire::mad::Mad;
use zerocopy::{FromBytes, IntoBytes};

use super::{File, header, invalid};
use crate::reactor::Interest;
use crate::{ClientId, Server};

/// A file that leaves more than this unread loses the MADs that arrive for it.
const MAX_BACKLOG: usize = 16 << 20;
/// How many packets of one file are taken before the others get a turn. It is more than a socket
/// of the default size holds.
const BATCH: usize = 512;

impl File {
    /// Returns whether the socket took everything.
    fn flush(&mut self) -> bool {
        while let Some(packet) = self.unsent.front() {
            // Any other error means that the program has gone, which reading will show.
            let result = send(&self.socket, packet, SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
            if matches!(result, Err(Errno::AGAIN | Errno::NOBUFS | Errno::NOMEM)) {
                return false;
            }
            self.backlog -= packet.len();
            self.unsent.pop_front();
        }
        true
    }
}

impl Server {
    pub(super) fn umad_socket_ready(&mut self, key: u64) {
        if let Some(file) = self.umad.files.get_mut(&ClientId(key))
            && !file.unsent.is_empty()
            && file.flush()
        {
            let _ = self.reactor.rewatch(file.watch, &file.socket, Interest::READABLE);
        }
        self.read_umad_socket(ClientId(key));
    }

    pub(super) fn read_umad_socket(&mut self, id: ClientId) {
        let mut packet = [0; header::SIZE + Mad::SIZE];
        for _ in 0..BATCH {
            let Some(file) = self.umad.files.get(&id) else { return };
            let size = match recv(&file.socket, &mut packet, RecvFlags::DONTWAIT) {
                Ok((size @ 1.., _)) => size,
                Err(Errno::AGAIN) => return,
                // A program that closed with MADs unread may still have written some.
                Err(Errno::INTR | Errno::CONNRESET) => continue,
                Ok(_) | Err(_) => return self.close_umad_file(id),
            };
            if let Err(refusal) = self.send_umad_packet(id, &packet[..size]) {
                self.return_packet(id, &packet[..size], refusal.errno);
            }
        }
        self.reactor.at(Instant::now(), Self::umad_socket_ready, id.0);
    }

    pub(super) fn send_umad_packet(&mut self, id: ClientId, packet: &[u8]) -> Result<(), Refusal> {
        let file = self.umad.files.get(&id).ok_or_else(|| invalid("the file is closed"))?;
        let (header, mad) = ib_user_mad_hdr::read_from_prefix(packet)
            .map_err(|_| invalid("the packet has no header"))?;
        let mut mad = Mad::from_bytes(mad).ok_or_else(|| invalid("the MAD has no header"))?;
        let agent = file.agents.get(header.id as usize).copied().flatten();
        let (agent, qpn) = agent.ok_or_else(|| invalid("there is no such agent"))?;
        if mad.class().is_subnet() != (qpn == 0) {
            return Err(invalid("the MAD's class is not on the agent's queue pair"));
        }
        if !mad.is_response() {
            agent.stamp(&mut mad);
        }
        let to = header::address(&header, self.fabric.port(file.port));
        let timeout = Duration::from_millis(header.timeout_ms.into());
        let outgoing =
            Outgoing::new(file.port, to, mad).expecting_response(timeout, header.retries);
        self.fabric.send(agent, outgoing, Instant::now()).map_err(|error| {
            let errno = if error == SendError::Busy { Errno::NOMEM } else { Errno::INVAL };
            Refusal::new(errno, error.to_string())
        })
    }

    /// The `write` has returned, so a refusal comes back as a timeout would, with its own status.
    fn return_packet(&mut self, id: ClientId, packet: &[u8], errno: i32) {
        let Ok((header, mad)) = ib_user_mad_hdr::read_from_prefix(packet) else { return };
        let mad = &mad[..mad.len().min(Mad::HEADER)];
        let length = (header::SIZE + mad.len()) as u32;
        self.write_umad(id, ib_user_mad_hdr { status: errno as u32, length, ..header }, mad);
    }

    /// Gives the programs what has arrived for their agents.
    pub(crate) fn deliver_umad(&mut self) {
        while let Some(Delivery { agent, port, peer, mad, timed_out }) =
            self.fabric.receive(self.umad.mailbox)
        {
            let Some(&(id, number)) = self.umad.owners.get(&agent) else { continue };
            let bytes = if timed_out { &mad.bytes()[..Mad::HEADER] } else { mad.bytes() };
            let mut header = header::describe(number, bytes.len(), &peer, self.fabric.port(port));
            if timed_out {
                (header.status, header.qkey) =
                    (Errno::TIMEDOUT.raw_os_error() as u32, peer.qkey.into());
            }
            if !self.write_umad(id, header, bytes) {
                let is_smp = mad.class().is_subnet();
                self.fabric.count_error(
                    port,
                    if is_smp { ErrorCounter::Vl15Dropped } else { ErrorCounter::RcvErrors },
                );
            }
        }
    }

    /// Returns false if the message is dropped.
    fn write_umad(&mut self, id: ClientId, header: ib_user_mad_hdr, message: &[u8]) -> bool {
        let Some(file) = self.umad.files.get_mut(&id).filter(|it| it.backlog <= MAX_BACKLOG) else {
            return false;
        };
        let was_idle = file.unsent.is_empty();
        let (first, rest) = message.split_at(message.len().min(Mad::SIZE));
        file.unsent.push_back([header.as_bytes(), first].concat());
        file.unsent.extend(rest.chunks(MAX_CONTINUATION).map(<[u8]>::to_vec));
        file.backlog += header::SIZE + message.len();
        if was_idle && !file.flush() {
            let _ = self.reactor.rewatch(
                file.watch,
                &file.socket,
                Interest::READABLE | Interest::WRITABLE,
            );
        }
        true
    }
}
