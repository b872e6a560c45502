//! The path of a connected queue pair.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use verbsim_ipc::message::{Reply, Request};
use verbsim_ipc::route::{Destination, NoRoute, Route};
use verbsim_ipc::wire::UdpRoute;
use verbsim_shm::Readable;
use verbsim_shm::table::QpRecord;
use verbsim_transport::{Source, Unsent};
use verbsim_wire::packet::Packet;
use verbsim_wire::{Mtu, Psn};

use super::{Hop, Links, Peer};
use crate::adapter::Adapter;
use crate::engine::Core;
use crate::qp::Binding;
use crate::{AddressVector, Qp, Result};

#[derive(Default)]
pub(crate) struct Connection {
    pub destination: Option<Destination>,
    /// Why there is no hop.
    pub no_route: Option<NoRoute>,
    pub mtu: Mtu,
    /// An XRC initiator's, from its first request on.
    pub steering: Option<Box<crate::xrc::Steering>>,
    /// The peer knows that packets have begun to come.
    pub(super) introduced: bool,
    pub(super) hop: Option<Hop>,
    /// The way that takes the place of a hop.
    pub udp: Option<UdpRoute>,
    pub vector: AddressVector,
    pub(super) epoch: u64,
}

impl Connection {
    /// Drops the hop if it leads to a peer that is being forgotten.
    pub fn leave(&mut self, peer: usize) {
        self.hop.take_if(|hop| hop.peer == peer);
    }
}

impl Links {
    /// The peer of a connection as it was last found, and the record that the path leads to.
    #[inline]
    pub fn far_end(&self, connection: &Connection) -> Option<(&Peer, &QpRecord)> {
        let hop = connection.hop?;
        let peer = self.peers.get(hop.peer)?;
        Some((peer, peer.table.qp(hop.label.slot())))
    }
}

impl Core {
    pub fn aim(&mut self, binding: &mut Binding, destination: Destination, mtu: Mtu) {
        let connection = &mut binding.connection;
        connection.mtu = mtu;
        let qpn = connection.steering.as_ref().map_or(destination.qpn, |steering| steering.taker);
        let destination = Destination { qpn, ..destination };
        if connection.destination.replace(destination) != Some(destination)
            || connection.hop.is_none()
        {
            self.resolve(binding);
        }
    }

    pub(super) fn route(&mut self, destination: Destination) -> Result<Route> {
        match self.fabric.call(&Request::Resolve(destination))? {
            Reply::Route(route) => Ok(route),
            _ => Err(crate::Error::FabricGone),
        }
    }

    #[cold]
    fn resolve(&mut self, binding: &mut Binding) {
        let connection = &mut binding.connection;
        let Some(destination) = connection.destination else { return };
        connection.epoch = self.epoch();
        let blocked = |error: crate::Error| NoRoute::Blocked(error.to_string());
        let route = self.route(destination);
        connection.udp = if let Ok(Route::Udp(udp)) = route { Some(udp) } else { None };
        let found = route.map_err(blocked).and_then(|route| match route {
            Route::Local(targets) if targets.len() == 1 => {
                Ok((self.hop_to(&targets[0]).map_err(blocked)?, targets[0].process))
            }
            Route::Unreachable(cause) => Err(cause),
            _ => Err(NoRoute::Blocked("the address takes only datagrams".into())),
        });
        let (process, slot) =
            found.as_ref().map_or((0, 0), |(hop, process)| (process.0, hop.label.slot()));
        binding.record.remote_process.store(process, Relaxed);
        binding.record.remote_slot.store(slot, Relaxed);
        // A dead peer's table still shows what it executed, until the notice of its end comes.
        let gone = matches!(found, Err(NoRoute::PeerGone { .. }));
        let dead = |hop: &Hop| gone && self.links.peers[hop.peer].table.presence.thread().is_none();
        connection.hop = found.as_ref().ok().map(|(hop, _)| *hop).or(connection.hop.filter(dead));
        connection.no_route = found.err().filter(|_| connection.udp.is_none());
    }

    /// A failure is not remembered past one message, since the peer may be created at any time.
    #[inline(always)]
    pub(super) fn hop(&mut self, binding: &mut Binding, new_message: bool) -> Option<Hop> {
        let connection = &binding.connection;
        if connection.epoch != self.epoch()
            || (connection.hop.is_none() && connection.udp.is_none() && new_message)
        {
            self.resolve(binding);
        }
        binding.connection.hop
    }

    /// Whether the far queue pair is the one that was meant, and would answer this one.
    #[inline]
    pub(crate) fn is_mutual(&self, binding: &Binding, far: &QpRecord) -> bool {
        binding.connection.destination.is_some_and(|to| far.qpn.load(Acquire) == to.qpn.0)
            && far.kind.load(Relaxed) == binding.kind as u32
            && far.remote_qpn.load(Relaxed) == binding.qpn.0
            && far.remote_process.load(Relaxed) == self.me.process.0
    }
}

impl Adapter<'_> {
    #[inline(always)]
    pub(crate) fn send_connected(
        &mut self,
        packet: &Packet,
        source: Source,
    ) -> std::result::Result<(), Unsent> {
        let Some(hop) = self.core.hop(self.binding, packet.first) else {
            return self.send_far(packet, source);
        };
        let (Core { links, keys, .. }, who) = (&mut *self.core, self.binding.accessor());
        match links.push(hop, packet, |to| keys.gather(who, source, packet.length, to)) {
            Ok(()) => {
                hop.flow.sent_packets.add(packet.packets.into());
                hop.flow.sent_bytes.add(packet.length.into());
                Ok(())
            }
            Err(Unsent::Full)
                if !self.binding.kind.is_reliable() && links.peers[hop.peer].is_clogged() =>
            {
                Ok(())
            }
            unsent => unsent,
        }
    }
}

impl Qp {
    /// Completes what the peer's table shows that it has executed. An adapter would have
    /// acknowledged that even if its program had since stopped or ended.
    pub(crate) fn take_advice(&mut self, core: &mut Core) {
        if self.machine.is_waiting()
            && core.links.shortcuts
            && let Some((_, far)) = core.links.far_end(&self.binding.connection)
            && core.is_mutual(&self.binding, far)
        {
            let psn = Psn::new(far.live.rq_psn.load(Acquire));
            self.drive(core, Readable::default(), |machine, adapter| {
                machine.acknowledge(psn, adapter)
            });
        }
    }
}
