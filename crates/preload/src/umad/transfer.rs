//! Reading and writing MADs.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::Ordering::Relaxed;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use verbsim_abi::umad::{OLD_HEADER_SIZE, ib_user_mad_hdr};
use verbsim_ipc::umad::{MAX_MESSAGE, Request};
use verbsim_wire::mad::{Mad, rmpp};

use super::Umad;
use crate::hook::{Call, Step};

const HEADER: usize = size_of::<ib_user_mad_hdr>();
const LENGTH_AT: usize = offset_of!(ib_user_mad_hdr, length);

/// A header and up to one MAD, and the bytes in use.
pub(super) type Packet = ([u8; HEADER + Mad::SIZE], usize);

fn word(bytes: &[u8], at: usize) -> u32 {
    bytes[at..].first_chunk().map_or(0, |word| u32::from_ne_bytes(*word))
}

/// Repeats `act` until it does not have to wait. The fabric never leaves a socket waiting long.
fn patiently<T>(
    fd: BorrowedFd,
    ready: PollFlags,
    mut act: impl FnMut() -> Result<T, Errno>,
) -> io::Result<T> {
    loop {
        match act() {
            Err(Errno::AGAIN | Errno::INTR) => _ = poll(&mut [PollFd::new(&fd, ready)], None),
            result => return result.map_err(|_| Errno::IO.into()),
        }
    }
}

impl Umad {
    fn header_size(&self) -> usize {
        if self.has_pkeys.load(Relaxed) { HEADER } else { OLD_HEADER_SIZE }
    }

    pub(super) fn send(&self, fd: BorrowedFd, data: &[u8]) -> io::Result<()> {
        let (header, mad) = data.split_at_checked(self.header_size()).ok_or(Errno::INVAL)?;
        let agent = 1u32.checked_shl(word(header, 0)).ok_or(Errno::INVAL)?;
        let most =
            if self.rmpp_agents.load(Relaxed) & agent == 0 { Mad::SIZE } else { MAX_MESSAGE };
        if !(rmpp::PAYLOAD_OFFSET..=most).contains(&mad.len()) {
            return Err(Errno::INVAL.into());
        } else if self.agents.load(Relaxed) & agent == 0 {
            return Err(Errno::IO.into());
        }
        if header.len() == HEADER && mad.len() <= Mad::SIZE {
            let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
            return patiently(fd, PollFlags::OUT, || send(fd, data, flags)).map(drop);
        }
        let packet = [header, &[0; HEADER][header.len()..], mad].concat();
        self.call(&Request::Send(packet)).map(drop)
    }

    /// A buffer that holds one MAD but not the whole message gets its start, and ENOSPC. The
    /// message stays, and the rest of it keeps the descriptor readable.
    pub(super) fn receive(&self, call: &Call, fd: BorrowedFd, buffer: &mut [u8]) -> Step {
        let header_size = self.header_size();
        if let Some(Err(errno)) = call.waited() {
            return Step::Fail(errno);
        } else if buffer.len() < header_size {
            return Step::Fail(libc::EINVAL);
        }
        let mut held = self.held.lock();
        let (mut packet, mut size) = held.take().unwrap_or(([0; HEADER + Mad::SIZE], 0));
        if size == 0 {
            let room = buffer.len() - header_size;
            if room < Mad::SIZE && peek_size(fd).is_some_and(|size| size > HEADER + room) {
                return Step::Fail(libc::EINVAL);
            }
            size = match recv(fd, &mut packet, RecvFlags::DONTWAIT) {
                Ok((size, _)) if size >= HEADER => size,
                Err(Errno::AGAIN | Errno::INTR) => return Step::Peek(fd.as_raw_fd()),
                _ => return Step::Fail(libc::EIO),
            };
        }
        let (first, total) = (size - HEADER + header_size, word(&packet, LENGTH_AT) as usize);
        let total = total.max(size) - HEADER + header_size;
        if buffer.len() >= first {
            buffer[..header_size].copy_from_slice(&packet[..header_size]);
            buffer[header_size..first].copy_from_slice(&packet[HEADER..size]);
            buffer[LENGTH_AT..][..4].copy_from_slice(&(total as u32).to_ne_bytes());
        }
        if buffer.len() < total {
            *held = Some((packet, size));
            return Step::Fail(if buffer.len() < first { libc::EINVAL } else { libc::ENOSPC });
        }
        receive_rest(fd, &mut buffer[first..total]).map(|()| total).into()
    }
}

fn peek_size(fd: BorrowedFd) -> Option<usize> {
    let flags = RecvFlags::PEEK | RecvFlags::TRUNC | RecvFlags::DONTWAIT;
    recv(fd, &mut [0u8; 0], flags).ok().map(|(_, size)| size)
}

fn receive_rest(fd: BorrowedFd, mut rest: &mut [u8]) -> io::Result<()> {
    while !rest.is_empty() {
        match patiently(fd, PollFlags::IN, || recv(fd, &mut *rest, RecvFlags::DONTWAIT))? {
            (0, _) => return Err(Errno::IO.into()),
            (size, _) => rest = &mut rest[size..],
        }
    }
    Ok(())
}
