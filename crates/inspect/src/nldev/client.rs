//! Asking a kernel, or a fabric that plays one.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use verbsim_abi::nldev::CLIENT;

use crate::netlink::{self, Attributes, Header, Malformed, Writer, control, flag};

/// The most that the kernel puts in one datagram of a dump.
const MAX_DATAGRAM: usize = 32 << 10;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("RDMA netlink: {0}")]
    Io(#[from] io::Error),
    #[error("RDMA netlink: {0}")]
    Malformed(#[from] Malformed),
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Io(errno.into())
    }
}

pub struct Client {
    socket: OwnedFd,
    sequence: u32,
}

impl Client {
    /// Talks over any socket that keeps message boundaries.
    pub fn new(socket: OwnedFd) -> Self {
        Self { socket, sequence: 0 }
    }

    /// Talks to this machine's kernel.
    pub fn kernel() -> io::Result<Self> {
        let (family, protocol) = (AddressFamily::NETLINK, Some(net::netlink::RDMA));
        Ok(Self::new(net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?))
    }

    /// Asks for a dump and hands each of its parts to `each`.
    pub fn dump(
        &mut self,
        command: u16,
        request: &Writer,
        mut each: impl FnMut(Attributes<'_>) -> Result<(), Malformed>,
    ) -> Result<(), Error> {
        self.sequence += 1;
        let (kind, flags) = (CLIENT << 10 | command, flag::REQUEST | flag::DUMP);
        let message = Header { kind, flags, sequence: self.sequence, port_id: 0 }.with(&request.0);
        retry_on_intr(|| net::send(&self.socket, &message, SendFlags::NOSIGNAL))?;

        let mut buffer = vec![0; MAX_DATAGRAM];
        loop {
            let (length, _) =
                retry_on_intr(|| net::recv(&self.socket, &mut buffer[..], RecvFlags::empty()))?;
            if length == 0 {
                return Err(io::Error::from(io::ErrorKind::ConnectionReset).into());
            }
            for (header, payload) in netlink::messages(&buffer[..length]) {
                let payload = payload?;
                if header.sequence != self.sequence {
                    continue;
                }
                if matches!(header.kind, control::ERROR | control::DONE) {
                    return match payload.first_chunk().map_or(0, |&code| i32::from_ne_bytes(code)) {
                        0.. => Ok(()),
                        code => Err(io::Error::from_raw_os_error(code.saturating_neg()).into()),
                    };
                }
                each(Attributes::parse(payload)?)?;
            }
        }
    }
}
