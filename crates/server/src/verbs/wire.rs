//! What the verbs service adds when packets travel on sockets, or are captured.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::AsFd;

use rustix::io::Errno;
use verbsim_fabric::topology::PortId;
use verbsim_ipc::adapter::PortState;
use verbsim_ipc::message::{Refusal, Reply};
use verbsim_ipc::route::{NoRoute, ProcessId, Route, Target};
use verbsim_ipc::wire::{Request, UdpPort, UdpRoute};
use verbsim_wire::{Gid, roce};

use super::{Answer, bare};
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
}
