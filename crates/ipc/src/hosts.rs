//! The names and addresses of a fabric's hosts.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::adapter::Link;

/// The most bytes after a frame's Ethernet header and VLAN tag.
pub const ETHERNET_MTU: u32 = 9000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// The reply is an `Option<Host>`.
    Find(Lookup),
    /// What a program sends on the routing socket with this address. The reply is an [`Answer`].
    Netlink { request: Vec<u8>, port_id: u32 },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub messages: Vec<Vec<u8>>,
    /// The request names an interface that the kernel does not know, and must not reach it.
    pub is_whole: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lookup {
    Own,
    Name(String),
    Address(Ipv4Addr),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    /// The first one's address is that of the name.
    pub interfaces: Vec<Interface>,
}

/// The invented network interface of a port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    pub index: u32,
    pub link: Link,
    pub address: Ipv4Addr,
    pub prefix_length: u8,
    /// 6 bytes on Ethernet, and 20 on InfiniBand.
    pub hardware_address: Vec<u8>,
    pub mtu: u32,
    pub running: bool,
}

impl Interface {
    pub const QUEUE_LENGTH: u32 = 1000;

    /// Its `IFF_` flags.
    pub fn flags(&self) -> u32 {
        let carrier = if self.running { libc::IFF_RUNNING | libc::IFF_LOWER_UP } else { 0 };
        (libc::IFF_UP | libc::IFF_BROADCAST | libc::IFF_MULTICAST | carrier) as u32
    }

    pub fn hardware_type(&self) -> u16 {
        if self.link == Link::Ib { libc::ARPHRD_INFINIBAND } else { libc::ARPHRD_ETHER }
    }

    pub fn netmask(&self) -> Ipv4Addr {
        (!u32::MAX.unbounded_shr(self.prefix_length.into())).into()
    }

    pub fn broadcast(&self) -> Ipv4Addr {
        self.address | !self.netmask()
    }
}
