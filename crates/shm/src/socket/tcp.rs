//! What the kernel knows about one TCP connection.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use zerocopy::FromBytes;

use super::check;

/// The start of Linux's `struct tcp_info`, of which glibc declares too little.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes)]
pub struct TcpInfo {
    state: u8,
    _flags: [u8; 7],
    _timeouts_and_sizes: [u32; 4],
    unacknowledged: u32,
    _times_and_windows: [u32; 14],
    /// The largest segment that this end told its peer to send.
    pub advertised_mss: u32,
    _estimates: [u32; 3],
    pub retransmitted: u32,
    _rates_and_bytes: [u64; 4],
    /// Includes those retransmitted.
    pub segments_out: u32,
    pub segments_in: u32,
    unsent: u32,
}

impl TcpInfo {
    /// ESTABLISHED or CLOSE-WAIT, the states that MIB-II counts as established.
    pub fn is_established(&self) -> bool {
        matches!(self.state, 1 | 8)
    }

    /// Whether the peer has acknowledged all that was written.
    pub fn is_drained(&self) -> bool {
        self.unacknowledged == 0 && self.unsent == 0
    }

    pub fn is_closed(&self) -> bool {
        self.state == 7
    }
}

pub fn tcp_info(socket: BorrowedFd<'_>) -> io::Result<TcpInfo> {
    let mut info = TcpInfo::default();
    let mut length = size_of::<TcpInfo>() as libc::socklen_t;
    // SAFETY: the kernel writes at most `length` bytes, and any bytes are a valid `TcpInfo`.
    check(unsafe {
        let (socket, info, length) = (socket.as_raw_fd(), &raw mut info, &raw mut length);
        libc::syscall(libc::SYS_getsockopt, socket, libc::IPPROTO_TCP, libc::TCP_INFO, info, length)
    })?;
    Ok(info)
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn a_handshake_is_two_segments_out_and_one_in() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let info = tcp_info(stream.as_fd()).unwrap();
        assert_eq!((info.segments_out, info.segments_in, info.retransmitted), (2, 1, 0));
        assert!(info.is_established() && info.advertised_mss > 1000);
    }
}
