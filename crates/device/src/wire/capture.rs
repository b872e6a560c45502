//! Recording the packets of the InfiniBand machine, whichever way they then travel.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use rustc_hash::FxHashMap;
use verbsim_ipc::adapter::Link;
use verbsim_ipc::capture::Capture;
use verbsim_ipc::hidden::Hidden;
use verbsim_transport::{Source, Unsent};
use verbsim_wire::infiniband::{self, GlobalRoute, Route};
use verbsim_wire::packet::Packet;
use verbsim_wire::pcapng::Medium;
use verbsim_wire::{Gid, QpType, Qpn, roce};

use crate::adapter::Adapter;
use crate::{AddressVector, Detail, Id};

pub(crate) struct Recorder {
    pub capture: Hidden<Capture>,
    /// The request and the response of each queue pair that were recorded and then found no room.
    waiting: FxHashMap<(Qpn, bool), Packet>,
}

impl Recorder {
    pub(super) fn new(file: OwnedFd) -> Self {
        Self { capture: Hidden::new(file), waiting: FxHashMap::default() }
    }
}

impl Adapter<'_> {
    /// Records a packet and then sends it, so that it precedes its answer in the file.
    #[cold]
    pub(crate) fn record_and_send(
        &mut self,
        packet: &Packet,
        source: Source,
        detail: &Detail,
    ) -> Result<(), Unsent> {
        let key = (self.binding.qpn, packet.operation.is_response());
        let waited = self.core.wire.recorder.as_mut().and_then(|it| it.waiting.remove(&key));
        if waited != Some(*packet) {
            self.record(packet, source, detail);
        }
        let sent = self.put_on_link(packet, source, detail);
        if let (Err(Unsent::Full), Some(recorder)) = (sent, &mut self.core.wire.recorder) {
            recorder.waiting.insert(key, *packet);
        }
        sent
    }

    fn record(&mut self, packet: &Packet, source: Source, detail: &Detail) -> Option<()> {
        let (core, binding) = (&mut *self.core, &*self.binding);
        let vector = match *detail {
            // The fabric records what it carries to QP 1.
            Detail::Datagram { qpn: Qpn::GSI, .. } => return None,
            Detail::Datagram { handle, .. } if binding.kind == QpType::Ud => {
                core.ahs.get(Id::from_bits(handle)).ok()?.vector
            }
            _ => binding.connection.vector,
        };
        let vector = AddressVector { port: binding.port.port, ..vector };
        let (lid, gid) = core.source(binding.port.device, &vector).ok()?;
        let mut payload = vec![0; packet.length as usize];
        core.keys
            .gather(binding.accessor(), source, packet.length, (&mut payload[..]).into())
            .ok()?;

        let (link, udp) = (core.device(binding.port.device).link, core.me.wiring.udp);
        let capture = &mut core.wire.recorder.as_mut()?.capture;
        if link == Link::Ib {
            let global = vector.global.map(|route| GlobalRoute {
                source: gid,
                destination: route.gid,
                traffic_class: route.traffic_class,
                flow_label: route.flow_label,
                hop_limit: route.hop_limit,
            });
            let route = Route {
                source: lid,
                destination: vector.lid,
                service_level: vector.service_level,
                global,
            };
            capture.record(Medium::InfiniBand, &[&infiniband::encode(&route, packet, &payload)]);
        } else {
            let ip = |gid: Gid| gid.ipv4().filter(|_| udp).map_or(gid.ip(), IpAddr::from);
            let [from, to] =
                [gid, vector.global?.gid].map(|gid| SocketAddr::new(ip(gid), roce::PORT));
            let flow = super::udp::flow(from, to, &vector);
            capture.datagram(&flow, 0, &roce::encode(&flow, packet, &payload));
        }
        Some(())
    }
}
