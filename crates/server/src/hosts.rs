//! The hosts service: names, addresses and the invented network interfaces.

use std::io;

use verbsim_inspect::rtnetlink;
use verbsim_ipc::Frame;
use verbsim_ipc::adapter::{Link, PortState};
use verbsim_ipc::hosts::{self, Host, Lookup, Request};

use crate::nodes::Interface;
use crate::{Caller, Server};

impl Server {
    pub(crate) fn hosts_request(&mut self, caller: Caller, frame: Frame) -> io::Result<()> {
        match frame.decode()? {
            Request::Find(lookup) => self.send(caller.id, &self.find_host(caller, &lookup), &[]),
            Request::Netlink { request, port_id } => {
                let answer =
                    rtnetlink::answer(&request, port_id, &self.host(caller.node).interfaces);
                self.send(caller.id, &answer, &[]);
            }
        }
        Ok(())
    }

    fn find_host(&self, caller: Caller, lookup: &Lookup) -> Option<Host> {
        if self.nodes.is_the_machine() {
            return None;
        }
        let node = match lookup {
            Lookup::Own => caller.node,
            Lookup::Address(address) => self.nodes.by_address(*address)?.node,
            Lookup::Name(name) => {
                let name = name.strip_suffix('.').unwrap_or(name);
                (0..self.nodes.count())
                    .find(|&node| self.nodes.name(node).eq_ignore_ascii_case(name))?
            }
        };
        Some(self.host(node))
    }

    fn host(&self, node: usize) -> Host {
        let interfaces =
            self.nodes.interfaces(node).iter().filter(|_| !self.nodes.is_the_machine());
        let interfaces = interfaces.map(|interface| self.describe_interface(interface)).collect();
        Host { name: self.nodes.name(node).into(), interfaces }
    }

    pub(crate) fn describe_interface(&self, interface: &Interface) -> hosts::Interface {
        let (link, port) = (self.options.link(), self.fabric.port_info(interface.id));
        let (hardware_address, mtu) = match (link, port.gids.first()) {
            // IPoIB's address is four bytes of flags and QPN, and then the port's GID (RFC 4391).
            (Link::Ib, Some(Some(entry))) => ([&[0, 0, 0, 2], &entry.gid.0[..]].concat(), 4092),
            _ => (interface.mac().into(), hosts::ETHERNET_MTU),
        };
        hosts::Interface {
            name: interface.name.clone(),
            index: interface.index,
            link,
            address: interface.address,
            prefix_length: interface.prefix_length,
            hardware_address,
            mtu,
            running: port.state == PortState::Active,
        }
    }
}
