//! What the verbs service adds when packets travel on sockets, or are captured.

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::AsFd;

use rustix::io::Errno;
use verbsim_fabric::topology::PortId;
use verbsim_fabric::{Heading, Path};
use verbsim_ipc::adapter::PortState;
use verbsim_ipc::message::{Refusal, Reply};
use verbsim_ipc::route::{NoRoute, ProcessId, Route, Target};
use verbsim_ipc::wire::{Request, UdpPort, UdpRoute};
use verbsim_wire::{Gid, Lid, roce};

use super::{Answer, bare};
use crate::address::is_unicast;
use crate::nodes::Interface;
use crate::{Server, cannot};

impl Server {
    pub(super) fn wire_request(&mut self, node: usize, id: ProcessId, request: Request) -> Answer {
        match request {
            Request::Capture => {
                let none = || Refusal::new(Errno::NOENT, "the fabric has no capture");
                let file = self.capture.as_ref().ok_or_else(none)?.as_fd().try_clone_to_owned();
                Ok((Reply::Done, vec![file.map_err(|error| cannot("share the capture", error))?]))
            }
            Request::OpenPort(port) => {
                let port = self.port_id(node, port)?;
                let lent = self.lend_socket(id, port);
                let (socket, address) = lent.map_err(|error| cannot("open a UDP socket", error))?;
                let outside = self.wire_flow(id, port, Ipv4Addr::UNSPECIFIED.into());
                let all = self.nodes.all_interfaces();
                let inside = all[0].address..=all[all.len() - 1].address;
                Ok((Reply::UdpPort(UdpPort { address, inside, outside }), vec![socket]))
            }
            Request::Return(handback) => {
                self.take_back(id, handback);
                Ok(bare(Reply::Done))
            }
        }
    }

    /// Turns the outcome of a search inside the fabric into a route.
    pub(super) fn wire_route(
        &mut self,
        id: ProcessId,
        from: PortId,
        gid: Option<Gid>,
        found: Result<Target, NoRoute>,
    ) -> Route {
        let address = gid.and_then(Gid::ipv4).filter(|_| self.options.wiring().udp);
        let udp = |ip, flow| Route::Udp(UdpRoute { to: SocketAddrV4::new(ip, roce::PORT), flow });
        match (found, address) {
            (Ok(target), Some(ip)) if self.options.address.is_none() => udp(ip, target.flow),
            (Ok(target), _) => Route::Local(vec![target]),
            (Err(NoRoute::UnknownGid(_)), Some(ip))
                if self.is_foreign(ip.into())
                    && self.fabric.port(from).state() == PortState::Active =>
            {
                match self.check_route(ip.into()) {
                    Ok(()) => udp(ip, self.wire_flow(id, from, ip.into())),
                    Err(error) => Route::Unreachable(NoRoute::Blocked(format!("{ip}: {error}"))),
                }
            }
            (Err(why), _) => Route::Unreachable(why),
        }
    }

    pub(crate) fn interface_at(&self, address: IpAddr) -> Option<&Interface> {
        self.nodes.by_address(Gid::from(address).ipv4()?)
    }

    /// Whether this is the address of a node of some other fabric, which only `--address` reaches.
    pub(crate) fn is_foreign(&self, address: IpAddr) -> bool {
        let elsewhere =
            |ip| is_unicast(ip) && ip != Ipv4Addr::LOCALHOST && self.nodes.by_address(ip).is_none();
        self.options.address.is_some() && matches!(address, IpAddr::V4(ip) if elsewhere(ip))
    }

    /// Asks the kernel whether it has a route to a foreign address. Nothing is sent.
    pub(crate) fn check_route(&self, to: IpAddr) -> std::io::Result<()> {
        UdpSocket::bind((self.nodes.all_interfaces()[0].address, 0))?.connect((to, roce::PORT))
    }

    /// The flow record in which a process counts what it sends to `to` on a socket.
    pub(crate) fn wire_flow(&mut self, process: ProcessId, from: PortId, to: IpAddr) -> u32 {
        let inside =
            self.fabric.trace(from, Heading { gid: Some(to.into()), ..Heading::to(Lid(0)) });
        let outward = Path { source: from, destination: from, exits: vec![from], multicast: false };
        self.flow_index(process, inside.unwrap_or(outward))
    }
}
