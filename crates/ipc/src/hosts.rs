//! The names and addresses of a fabric's hosts.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::adapter::Link;

/// A call on the hosts service. The reply is an `Option<Host>`.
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
    pub fn netmask(&self) -> Ipv4Addr {
        (!u32::MAX.unbounded_shr(self.prefix_length.into())).into()
    }

    pub fn broadcast(&self) -> Ipv4Addr {
        self.address | !self.netmask()
    }
}
