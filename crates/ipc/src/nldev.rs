//! Opening a socket that stands for RDMA netlink.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use crate::Connection;
use crate::message::Refusal;

/// Gives a socket on which the fabric answers netlink messages, one to a datagram.
///
/// The service's only request is an empty frame that carries the fabric's end. The socket does not
/// depend on `connection` afterwards.
pub fn open(connection: &mut Connection) -> io::Result<OwnedFd> {
    let (ours, theirs) =
        net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    let (reply, _) = connection.call::<_, Result<(), Refusal>>(&(), &[theirs.as_fd()])?;
    reply.map(|()| ours).map_err(|refusal| io::Error::from_raw_os_error(refusal.errno))
}
