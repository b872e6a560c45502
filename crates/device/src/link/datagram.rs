//! Datagrams: to one queue pair, to a multicast group, or to and from a port's QP 1.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use verbsim_ipc::adapter::Link;
use verbsim_ipc::message::Request;
use verbsim_ipc::route::{Datagram, Destination, Route};
use verbsim_ipc::wire::UdpRoute;
use verbsim_transport::{Source, Unsent};
use verbsim_wire::packet::{GRH_BYTES, Origin, Packet, Service};
use verbsim_wire::{Gid, Lid, Qpn};

use super::{Hop, grh};
use crate::adapter::Adapter;
use crate::address::destination;
use crate::engine::Core;
use crate::keys::unmapped;
use crate::{AddressVector, Engine, GlobalRoute, Id};

/// The cache starts afresh when it has this many destinations.
const MAX_ROUTES: usize = 1 << 16;

#[derive(Clone)]
enum Way {
    Hops(SmallVec<[Hop; 1]>),
    Management,
    Udp(UdpRoute),
}

/// Where a destination leads, and the addresses that its packets come from.
#[derive(Clone)]
struct Known {
    way: Way,
    source: (Lid, Gid),
}

/// By destination, source GID index and path bits. Failures are not kept.
#[derive(Default)]
pub struct Routes {
    known: FxHashMap<(Destination, u8, u8), Known>,
    epoch: u64,
}

impl Core {
    fn datagram_route(&mut self, to: Destination, vector: &AddressVector) -> Option<Known> {
        let epoch = self.epoch();
        let routes = &mut self.links.datagram_routes;
        if routes.epoch != epoch || routes.known.len() >= MAX_ROUTES {
            routes.known.clear();
            routes.epoch = epoch;
        }
        let key = (to, vector.global.map_or(0, |route| route.source_index), vector.path_bits);
        if let Some(known) = routes.known.get(&key) {
            return Some(known.clone());
        }
        let way = match self.route(to).ok()? {
            Route::Local(targets) => {
                Way::Hops(targets.iter().filter_map(|t| self.hop_to(t).ok()).collect())
            }
            Route::Management => Way::Management,
            Route::Udp(route) => Way::Udp(route),
            _ => return None,
        };
        let source =
            self.source(to.from.device, &AddressVector { port: to.from.port, ..*vector }).ok()?;
        let known = Known { way, source };
        self.links.datagram_routes.known.insert(key, known.clone());
        Some(known)
    }
}

/// Makes a packet what its receiver sees, and gives the routing header that goes before its payload.
pub(crate) fn address(
    packet: &mut Packet,
    link: Link,
    source: (Lid, Gid),
    vector: &AddressVector,
) -> Option<[u8; GRH_BYTES as usize]> {
    packet.origin.lid = if link == Link::Ib { source.0 } else { Lid(0) };
    packet.origin.service_level = vector.service_level;
    let (header, network) = grh::header(link, source.1, vector.global.as_ref()?, packet);
    packet.origin.service_level = network.unwrap_or(vector.service_level);
    packet.origin.global = true;
    packet.length += GRH_BYTES;
    Some(header)
}

impl Adapter<'_> {
    pub(crate) fn send_datagram(
        &mut self,
        packet: &Packet,
        source: Source,
        handle: u64,
    ) -> Result<(), Unsent> {
        let (core, binding) = (&mut *self.core, &*self.binding);
        let ah = core.ahs.get(Id::from_bits(handle)).ok().filter(|ah| Some(ah.pd) == binding.pd);
        let (vector, who) = (ah.ok_or(Unsent::BadAddress)?.vector, binding.accessor());
        let to = destination(binding.port, &vector, binding.pkey, packet.destination);
        let Some(known) = core.datagram_route(to, &vector) else { return Ok(()) };
        if let Way::Udp(route) = known.way {
            return self.send_udp(route, &vector, packet, source);
        }
        let Way::Hops(hops) = known.way else {
            let mut payload = vec![0; packet.length as usize];
            core.keys
                .gather(who, source, packet.length, (&mut payload[..]).into())
                .map_err(Unsent::Memory)?;
            let _ = core.fabric.call(&Request::Send(Datagram {
                port: binding.port,
                qpn: binding.qpn,
                remote_lid: to.lid,
                remote_gid: to.gid,
                remote_qpn: to.qpn,
                service_level: to.service_level,
                pkey: to.pkey,
                qkey: packet.origin.qkey,
                payload,
            }));
            return Ok(());
        };
        let mut seen = *packet;
        // The receiver keeps as many of these bits as its LMC says.
        seen.origin.path_bits = to.lid.0 as u8;
        let header =
            address(&mut seen, core.device(binding.port.device).link, known.source, &vector);
        let Core { links, keys, .. } = core;
        for hop in &hops {
            // A datagram waits only if it has reached nobody yet, so that none arrives twice.
            let peer = &mut links.peers[hop.peer];
            if peer.outbound.reserve(seen.length as usize).is_none() && !peer.is_clogged() {
                peer.outbound.ask_for_room();
                links.will_tell(hop.peer);
                return Err(Unsent::Full);
            }
        }
        for hop in hops {
            let sent = links.push(hop, &seen, |mut room| {
                if let Some(header) = &header {
                    room.put(header[..].into()).map_err(|_| unmapped(room.readable()))?;
                }
                keys.gather(who, source, packet.length, room)
            });
            match sent {
                Ok(()) => {
                    hop.flow.sent_packets.add(1);
                    hop.flow.sent_bytes.add(packet.length.into());
                }
                Err(Unsent::Full) => {}
                Err(unsent) => return Err(unsent),
            }
        }
        Ok(())
    }
}

impl Engine {
    /// Delivers what a port's QP 1 sent to one of this process's queue pairs.
    pub(crate) fn receive_datagram(&mut self, datagram: Datagram) {
        let Datagram {
            port,
            qpn,
            remote_lid,
            remote_gid,
            service_level,
            pkey,
            qkey,
            mut payload,
            ..
        } = datagram;
        let core = &mut self.core;
        let Some(&id) = core.qpns.get(&(port.device, qpn)) else { return };
        let Ok(info) = core.port(port.device, port.port) else { return };
        let mut own = info.gids.iter().flatten().map(|entry| entry.gid);
        let gid =
            remote_gid.and_then(|from| own.find(|gid| gid.ip().is_ipv4() == from.ip().is_ipv4()));
        let global =
            gid.map(|gid| GlobalRoute { gid, hop_limit: u8::MAX, ..GlobalRoute::default() });
        let mut packet = Packet {
            service: Service::Ud,
            first: true,
            last: true,
            migrated: true,
            pkey,
            packets: 1,
            length: payload.len() as u32,
            origin: Origin { qkey, qpn: Qpn::GSI, ..Origin::default() },
            ..Packet::default()
        };
        let vector = AddressVector { global, service_level, ..AddressVector::default() };
        let source = (remote_lid, remote_gid.unwrap_or_default());
        if let Some(header) = address(&mut packet, core.device(port.device).link, source, &vector) {
            payload.splice(..0, header);
        }
        self.qps[id].binding.receiving = false;
        let _ = self.qps[id].deliver(core, &packet, payload[..].into());
    }
}
