//! Opening a socket that stands for RDMA netlink.

use std::io;
use std::os::fd::OwnedFd;

use crate::Connection;
use crate::message::Refusal;

/// Gives a socket on which the fabric answers netlink messages, one to a datagram.
///
/// The service's only request is an empty frame that carries the fabric's end. The socket does not
/// depend on `connection` afterwards.
pub fn open(connection: &mut Connection) -> io::Result<OwnedFd> {
    let (reply, socket) = connection.open_socket::<_, Result<(), Refusal>>(&())?;
    reply.map(|()| socket).map_err(|refusal| refusal.os_error())
}
