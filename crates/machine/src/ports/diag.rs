//! Asking the kernel about sockets, as in sock_diag(7). That takes microseconds, where its files
//! take milliseconds, but a kernel may be built without it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::kernel::{LISTENING, Row};
use super::record::Protocol;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// The kernel sends no more of a list at a time.
const BATCH: usize = 32 << 10;

/// A netlink header and an `inet_diag_req_v2`.
#[repr(C)]
#[derive(Default, Immutable, IntoBytes)]
struct Question {
    length: u32,
    kind: u16,
    flags: u16,
    sequence_and_sender: [u32; 2],
    family: u8,
    protocol: u8,
    extensions: u16,
    states: u32,
    ports: [[u8; 2]; 2],
    addresses: [[u8; 16]; 2],
    interface: u32,
    cookie: [u32; 2],
}

impl Question {
    fn new(protocol: Protocol, family: AddressFamily) -> Self {
        let protocol = match protocol {
            Protocol::Tcp => libc::IPPROTO_TCP,
            Protocol::Udp => libc::IPPROTO_UDP,
        };
        Self {
            length: size_of::<Self>() as u32,
            kind: SOCK_DIAG_BY_FAMILY,
            flags: libc::NLM_F_REQUEST as u16,
            family: family.as_raw() as u8,
            protocol: protocol as u8,
            states: u32::MAX,
            cookie: [u32::MAX; 2],
            ..Self::default()
        }
    }

    /// Gives the socket that has the answer.
    fn ask(&self) -> Option<OwnedFd> {
        let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
        let socket = net::socket_with(family, SocketType::RAW, flags, Some(netlink::SOCK_DIAG));
        socket.ok().filter(|socket| net::send(socket, self.as_bytes(), SendFlags::empty()).is_ok())
    }
}

#[repr(C)]
#[derive(FromBytes)]
struct Header {
    length: u32,
    kind: u16,
    flags_and_numbers: [u8; 10],
}

/// An `inet_diag_msg`.
#[repr(C)]
#[derive(FromBytes)]
struct Answer {
    family: u8,
    state: u8,
    timers: [u8; 2],
    ports: [[u8; 2]; 2],
    addresses: [[u8; 16]; 2],
    unused: [u32; 7],
    inode: u32,
}

impl Answer {
    fn row(&self) -> Row {
        let address = match self.addresses[0] {
            [a, b, c, d, ..] if i32::from(self.family) == libc::AF_INET => [a, b, c, d].into(),
            bytes => IpAddr::from(bytes).to_canonical(),
        };
        let local = (address, u16::from_be_bytes(self.ports[0])).into();
        Row { local, state: self.state, inode: self.inode.into() }
    }
}

/// The inode of the socket that would get a connection or a datagram. A kernel that cannot be asked
/// gives the same error as one that finds nothing.
pub fn receiver(protocol: Protocol, to: SocketAddr, from: Option<SocketAddr>) -> Option<u64> {
    let bytes = |end: SocketAddr| match end.ip().to_canonical() {
        IpAddr::V4(address) => (u128::from(address.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(address) => address.octets(),
    };
    let from = from.unwrap_or((Ipv4Addr::UNSPECIFIED, 0).into());
    let ends = if protocol == Protocol::Tcp { [to, from] } else { [from, to] };
    let is_ipv4 = to.ip().to_canonical().is_ipv4();
    let question = Question {
        ports: ends.map(|end| end.port().to_be_bytes()),
        addresses: ends.map(bytes),
        ..Question::new(protocol, if is_ipv4 { AddressFamily::INET } else { AddressFamily::INET6 })
    };
    let mut reply = [0; size_of::<Header>() + size_of::<Answer>()];
    net::recv(question.ask()?, &mut reply, RecvFlags::DONTWAIT).ok()?;
    let (header, body) = Header::read_from_prefix(&reply).ok()?;
    let answer = Answer::read_from_bytes(body).ok()?;
    (header.kind == SOCK_DIAG_BY_FAMILY).then_some(answer.inode.into())
}

/// The TCP listeners, or the UDP sockets, that have this port. `None` if the kernel cannot be asked.
pub fn bound(protocol: Protocol, port: u16) -> Option<Vec<Row>> {
    let mut rows = Vec::new();
    for family in [AddressFamily::INET, AddressFamily::INET6] {
        let mut question = Question::new(protocol, family);
        question.flags |= libc::NLM_F_DUMP as u16;
        question.ports[0] = port.to_be_bytes();
        if protocol == Protocol::Tcp {
            question.states = 1 << LISTENING;
        }
        read_list(question.ask()?, &mut rows)?;
    }
    rows.retain(|row| row.local.port() == port);
    Some(rows)
}

fn read_list(socket: OwnedFd, rows: &mut Vec<Row>) -> Option<()> {
    let mut batch = vec![0; BATCH];
    loop {
        let (length, _) = net::recv(&socket, &mut batch[..], RecvFlags::DONTWAIT).ok()?;
        let mut rest = batch.get(..length).filter(|bytes| !bytes.is_empty())?;
        while !rest.is_empty() {
            let (header, body) = Header::read_from_prefix(rest).ok()?;
            if header.kind != SOCK_DIAG_BY_FAMILY {
                // The end of a list carries an errno, as an error does.
                return body.starts_with(&[0; 4]).then_some(());
            }
            rows.push(Answer::read_from_prefix(body).ok()?.0.row());
            rest = rest.get((header.length as usize).max(1).next_multiple_of(4)..)?;
        }
    }
}
