//! Many UDP datagrams in one system call, over IPv4.

use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, ptr};

use libc::{c_int, mmsghdr};
use verbsim_wire::ip::Flow;

use super::check;

/// The most messages that one call takes or returns.
pub const BATCH: usize = 16;

/// Datagrams of `segment` bytes each, except the last, that lie end to end in a buffer.
#[derive(Clone, Debug)]
pub struct Outgoing {
    pub to: SocketAddrV4,
    pub range: Range<usize>,
    pub segment: usize,
    pub traffic_class: u8,
    pub hop_limit: u8,
}

/// The counterpart of [`Outgoing`].
#[derive(Clone, Debug)]
pub struct Incoming {
    pub from: SocketAddrV4,
    pub range: Range<usize>,
    pub segment: usize,
    pub traffic_class: u8,
    pub hop_limit: u8,
}

impl Incoming {
    /// The way by which it came to a socket at `to`.
    #[inline]
    pub fn flow(&self, to: SocketAddrV4) -> Flow {
        let Self { from, traffic_class, hop_limit, .. } = *self;
        Flow { source: from.into(), destination: to.into(), traffic_class, hop_limit }
    }
}

/// A control message that holds at most an `int`, which all of ours do.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Control {
    length: usize,
    level: c_int,
    kind: c_int,
    value: [u8; 4],
}

impl Control {
    fn new(level: c_int, kind: c_int, bytes: &[u8]) -> Self {
        let mut value = [0; 4];
        value[..bytes.len()].copy_from_slice(bytes);
        Self { length: std::mem::offset_of!(Self, value) + bytes.len(), level, kind, value }
    }
}

/// What a message header points to.
#[repr(C)]
#[derive(Clone, Copy)]
struct Parts {
    name: libc::sockaddr_in,
    data: libc::iovec,
    control: [Control; 3],
}

fn blank() -> ([mmsghdr; BATCH], [Parts; BATCH]) {
    // SAFETY: both hold only integers and raw pointers, for which zero is valid.
    unsafe { MaybeUninit::zeroed().assume_init() }
}

fn point(header: &mut mmsghdr, parts: &mut Parts, controls: usize) {
    let header = &mut header.msg_hdr;
    header.msg_name = (&raw mut parts.name).cast();
    header.msg_namelen = size_of_val(&parts.name) as _;
    header.msg_iov = &raw mut parts.data;
    header.msg_iovlen = 1;
    header.msg_control = parts.control.as_mut_ptr().cast();
    header.msg_controllen = (controls * size_of::<Control>()) as _;
}

/// Sends as many of `messages` as the socket takes without blocking, and returns their number.
/// An error concerns the first message.
pub fn send_batch(
    socket: BorrowedFd<'_>,
    buffer: &[u8],
    messages: &[Outgoing],
) -> io::Result<usize> {
    let (mut headers, mut parts) = blank();
    for ((message, header), parts) in messages.iter().zip(&mut headers).zip(&mut parts) {
        let bytes = &buffer[message.range.clone()];
        parts.name.sin_family = libc::AF_INET as _;
        parts.name.sin_port = message.to.port().to_be();
        parts.name.sin_addr.s_addr = message.to.ip().to_bits().to_be();
        parts.data =
            libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        parts.control = [
            Control::new(
                libc::IPPROTO_IP,
                libc::IP_TOS,
                &c_int::from(message.traffic_class).to_ne_bytes(),
            ),
            Control::new(
                libc::IPPROTO_IP,
                libc::IP_TTL,
                &c_int::from(message.hop_limit.max(1)).to_ne_bytes(),
            ),
            Control::new(libc::SOL_UDP, libc::UDP_SEGMENT, &(message.segment as u16).to_ne_bytes()),
        ];
        point(header, parts, if message.segment < bytes.len() { 3 } else { 2 });
    }
    let (socket, count) = (socket.as_raw_fd(), messages.len().min(BATCH));
    // SAFETY: the first `count` headers point into `parts` and `buffer`, which outlive the call.
    check(unsafe {
        libc::syscall(libc::SYS_sendmmsg, socket, headers.as_mut_ptr(), count, libc::MSG_DONTWAIT)
    })
}

/// Replaces `arrived` with the messages that are waiting, each in its own `slot` bytes of
/// `buffer`. One that is longer is cut short. Never blocks.
pub fn receive_batch(
    socket: BorrowedFd<'_>,
    buffer: &mut [u8],
    slot: usize,
    arrived: &mut Vec<Incoming>,
) -> io::Result<()> {
    arrived.clear();
    let (mut headers, mut parts) = blank();
    let count = (buffer.len() / slot).min(BATCH);
    for ((bytes, header), parts) in buffer.chunks_exact_mut(slot).zip(&mut headers).zip(&mut parts)
    {
        parts.data = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: slot };
        point(header, parts, 3);
    }
    let (socket, no_timeout) = (socket.as_raw_fd(), ptr::null::<libc::timespec>());
    // SAFETY: the first `count` headers point into `parts` and `buffer`, which are borrowed
    // mutably, outlive the call, and are valid whatever bytes the kernel writes.
    let result = check(unsafe {
        let headers = headers.as_mut_ptr();
        libc::syscall(libc::SYS_recvmmsg, socket, headers, count, libc::MSG_DONTWAIT, no_timeout)
    });
    let count = match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
        other => other?,
    };
    for (index, (header, parts)) in headers.iter().zip(&parts).take(count).enumerate() {
        let length = (header.msg_len as usize).min(slot);
        let mut message = Incoming {
            from: address(&parts.name),
            range: index * slot..index * slot + length,
            segment: length,
            traffic_class: 0,
            hop_limit: 0,
        };
        for control in &parts.control {
            let value = c_int::from_ne_bytes(control.value);
            match (control.level, control.kind) {
                (libc::SOL_UDP, libc::UDP_GRO) => message.segment = value as usize,
                (libc::IPPROTO_IP, libc::IP_TOS) => message.traffic_class = control.value[0],
                (libc::IPPROTO_IP, libc::IP_TTL) => message.hop_limit = value as u8,
                _ => {}
            }
        }
        arrived.push(message);
    }
    Ok(())
}

fn address(name: &libc::sockaddr_in) -> SocketAddrV4 {
    SocketAddrV4::new(
        Ipv4Addr::from_bits(u32::from_be(name.sin_addr.s_addr)),
        u16::from_be(name.sin_port),
    )
}
