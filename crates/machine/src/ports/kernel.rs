//! What the kernel says about the sockets of this network namespace.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use super::diag;
use super::record::{Protocol, Scope};

pub(super) const LISTENING: u8 = 10;

/// The number of this thread's network namespace, or 0 without `/proc`.
pub fn network() -> u64 {
    rustix::fs::stat("/proc/thread-self/ns/net").map_or(0, |status| status.st_ino)
}

/// A line of `/proc/net/tcp` or its kin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub local: SocketAddr,
    pub(super) state: u8,
    pub inode: u64,
}

impl Row {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace();
        let (address, port) = fields.nth(1)?.split_once(':')?;
        // The address is printed as words in the machine's byte order.
        let word = |index: usize| {
            let digits = address.get(8 * index..8 * index + 8)?;
            Some(u32::from_str_radix(digits, 16).ok()?.to_ne_bytes())
        };
        let address = match address.len() {
            8 => IpAddr::from(word(0)?),
            _ => <[u8; 16]>::try_from([word(0)?, word(1)?, word(2)?, word(3)?].as_flattened())
                .ok()?
                .into(),
        };
        Some(Self {
            local: (address.to_canonical(), u16::from_str_radix(port, 16).ok()?).into(),
            state: u8::from_str_radix(fields.nth(1)?, 16).ok()?,
            inode: fields.nth(5)?.parse().ok()?,
        })
    }

    /// The file does not say whether a socket is for IPv6 alone.
    pub fn scope(&self) -> Scope {
        Scope { address: self.local.ip(), v6_only: false }
    }
}

fn files(protocol: Protocol) -> impl Iterator<Item = impl Iterator<Item = Row>> {
    let open =
        move |suffix| File::open(format!("/proc/thread-self/net/{}{suffix}", protocol.name()));
    ["", "6"].into_iter().flat_map(open).map(|file| {
        BufReader::new(file).lines().map_while(Result::ok).filter_map(|line| Row::parse(&line))
    })
}

/// The TCP listeners, or the UDP sockets, that have this port.
pub fn bound(protocol: Protocol, port: u16) -> Vec<Row> {
    diag::bound(protocol, port).unwrap_or_else(|| bound_by_files(protocol, port))
}

fn bound_by_files(protocol: Protocol, port: u16) -> Vec<Row> {
    // Listeners come first, and the connections after them can be very many.
    let is_wanted = |row: &Row| protocol == Protocol::Udp || row.state == LISTENING;
    let rows = files(protocol).flat_map(|rows| rows.take_while(is_wanted));
    rows.filter(|row| row.local.port() == port).collect()
}

/// The local addresses of the TCP connections, open or lingering, that have this port.
pub fn connections(port: u16) -> impl Iterator<Item = IpAddr> {
    let rows = files(Protocol::Tcp).flatten();
    rows.filter(move |row| row.local.port() == port && row.state != LISTENING)
        .map(|row| row.local.ip())
}

/// The inode of the socket that would get a connection or a datagram.
pub fn receiver(protocol: Protocol, to: SocketAddr, from: Option<SocketAddr>) -> Option<u64> {
    diag::receiver(protocol, to, from).or_else(|| {
        let rows = bound(protocol, to.port()).into_iter();
        let rows = rows.filter(|row| row.scope().covers(to.ip()));
        // One address goes before all, and IPv4's wildcard before IPv6's.
        let best = rows.min_by_key(|row| (row.local.ip().is_unspecified(), row.local.is_ipv6()));
        best.map(|row| row.inode)
    })
}

/// Whether a process's descriptor is this socket.
pub fn holds((pid, fd): (u32, i32), inode: u64) -> bool {
    let link = fs::read_link(format!("/proc/{pid}/fd/{fd}"));
    link.is_ok_and(|link| link.as_os_str() == &*format!("socket:[{inode}]"))
}

/// Each process that has this socket and that we may look into, with its descriptor.
pub fn holders(inode: u64) -> impl Iterator<Item = (u32, i32)> {
    fn numbers<T: std::str::FromStr>(folder: String) -> impl Iterator<Item = T> {
        let entries = fs::read_dir(folder).into_iter().flatten().map_while(Result::ok);
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
    }
    numbers("/proc".into()).filter_map(move |pid| {
        numbers(format!("/proc/{pid}/fd")).map(|fd| (pid, fd)).find(|it| holds(*it, inode))
    })
}

/// Whether packets for this address stay on the machine.
pub fn is_local(address: SocketAddr) -> bool {
    let (ip, mut probe) = (address.ip().to_canonical(), address);
    probe.set_port(0);
    let family = if probe.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    ip.is_loopback()
        || !ip.is_multicast()
            && net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)
                .is_ok_and(|socket| net::bind(socket, &probe).is_ok())
}

/// Where the kernel sends what is addressed to nowhere.
pub fn or_loopback(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        address => address,
    }
}

#[test]
fn the_files_and_the_look_up_agree() {
    use std::net::{TcpListener, UdpSocket};
    let (tcp, udp) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let sockets = [
        (Protocol::Tcp, tcp.local_addr().unwrap(), rustix::fs::fstat(&tcp).unwrap().st_ino),
        (Protocol::Udp, udp.local_addr().unwrap(), rustix::fs::fstat(&udp).unwrap().st_ino),
    ];
    for (protocol, address, inode) in sockets {
        let rows = bound(protocol, address.port());
        assert!(rows.iter().any(|row| (row.local, row.inode) == (address, inode)), "{rows:?}");
        let in_files = bound_by_files(protocol, address.port());
        assert!(rows.len() == in_files.len() && rows.iter().all(|row| in_files.contains(row)));
        assert_eq!(receiver(protocol, address, None), Some(inode));
        assert!(holders(inode).any(|(pid, _)| pid == std::process::id()));
    }
}
