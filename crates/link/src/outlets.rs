//! The link beneath every wrapper, which sends each packet the way that its path leads.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use rustc_hash::FxHashMap;
use verbsim_ether::{Key, Mac};
use verbsim_ipc::adapter::{PortInfo, PortRef};
use verbsim_ipc::route::ProcessId;
use verbsim_nic::link::{
    Bottleneck, Endpoint, FarEnd, Frame, Obstacle, Payload, Reach, Run, Terms, Unsent, Written,
};
use verbsim_nic::objects::Ah;
use verbsim_nic::{Link, Paths};
use verbsim_shm::lane::Lanes;
use verbsim_shm::remote::Rung;
use verbsim_transport::Tuning;
use verbsim_transport::iwarp::Ended;
use verbsim_wire::iwarp::Header;
use verbsim_wire::packet::Packet;
use verbsim_wire::{Psn, Rkey};

use crate::datagram::Routes;
use crate::lan::Lan;
use crate::path::{Path, Way};
use crate::rings::Tracks;
use crate::xrc::{self, Steering};
use crate::{Site, Sockets, Stack};

/// A segment is small enough for the two sides to copy at once, and the ring bounds the window.
const RINGS: Tuning =
    Tuning { segment: 64 << 10, window: Psn::WINDOW, lazy_acks: true, max_message: u32::MAX };

pub struct Outlets {
    site: Site,
    pub(crate) tracks: Tracks,
    pub sockets: Sockets,
    /// By the slot of a connected queue pair.
    paths: Vec<Option<Box<Path>>>,
    steering: FxHashMap<u32, Steering>,
    routes: Routes,
    lan: Lan,
}

#[inline(always)]
fn path_of<'a>(paths: &'a mut [Option<Box<Path>>], from: &Endpoint) -> Option<&'a mut Path> {
    paths.get_mut(from.id.slot() as usize)?.as_deref_mut()
}

impl Outlets {
    /// Whether a shortage has kept any queue pair from its peer.
    pub(crate) fn has_unmet(&self) -> bool {
        self.paths.iter().flatten().any(|path| matches!(path.way, Way::Meeting(_)))
    }

    pub(crate) fn meet_again(&mut self, from: &Endpoint) {
        if path_of(&mut self.paths, from).is_some_and(|path| matches!(path.way, Way::Meeting(_))) {
            self.connect(from);
        }
    }

    pub fn new(site: Site, lanes: Lanes) -> Self {
        let (sockets, paths, steering, routes, lan) = Default::default();
        Self { site, tracks: Tracks::new(lanes), sockets, paths, steering, routes, lan }
    }

    fn path(&self, from: &Endpoint) -> Option<&Path> {
        self.paths.get(from.id.slot() as usize)?.as_deref()
    }

    fn place(&mut self, slot: usize) -> &mut Option<Box<Path>> {
        self.paths.resize_with(self.paths.len().max(slot + 1), || None);
        &mut self.paths[slot]
    }

    /// How a connected queue pair's WRITEs and READs move, if its peer has been found.
    pub fn rung(&self, from: &Endpoint) -> Option<Rung> {
        Some(self.path(from)?.far.as_ref()?.peer.neighbour.remote().rung())
    }

    /// Takes over from one that has no socket. Gives the new index of each track, by its old one.
    pub(crate) fn absorb(&mut self, other: Self) -> FxHashMap<usize, usize> {
        let moved = self.tracks.absorb(&self.site, other.tracks);
        for (slot, path) in other.paths.into_iter().enumerate() {
            let Some(mut path) = path else { continue };
            if let Way::Track(hop) = &mut path.way {
                hop.track = moved[&hop.track];
            }
            *self.place(slot) = Some(path);
        }
        self.steering.extend(other.steering);
        moved
    }

    /// Drops all that leads to a process that has ended. Gives the indexes of its tracks.
    pub(crate) fn forget(&mut self, process: ProcessId) -> Vec<usize> {
        for path in self.paths.iter_mut().flatten() {
            path.witness.take_if(|(peer, _)| peer.info.process == process);
            if path.far.take_if(|far| far.peer.info.process == process).is_some() {
                path.way = Way::Unknown;
            }
        }
        self.routes.clear();
        self.lan.forget_tracks();
        self.tracks.forget(process)
    }
}

impl Stack for Outlets {}

impl Link for Outlets {
    type Paths = Self;

    #[inline(always)]
    fn paths(&mut self) -> &mut Self {
        self
    }

    fn terms(&mut self, from: &Endpoint) -> Terms {
        let by_rings = self.path(from).is_some_and(|path| matches!(path.way, Way::Track(_)));
        let (tuning, fast) = match self.sockets.udp.share(from).filter(|_| !by_rings) {
            Some(window) => (Tuning { segment: 0, window, lazy_acks: false, ..RINGS }, false),
            None => (RINGS, true),
        };
        Terms { tuning, fast, shares_window: !fast && from.kind.is_reliable(), lossy: false }
    }

    #[inline(always)]
    fn send(
        &mut self,
        from: &Endpoint,
        packet: &Packet,
        payload: Payload,
        to: Option<&Arc<Ah>>,
    ) -> Result<(), Unsent> {
        let Self { site, tracks, sockets, .. } = self;
        if let Some(ah) = to {
            return self.routes.send((site, tracks, sockets), (from, ah), packet, payload);
        }
        let Some(path) = path_of(&mut self.paths, from) else { return Ok(()) };
        path.refresh(site, tracks, from, packet.first);
        match path.way {
            Way::Udp(route) => sockets.udp.send(site, from, (route, &from.vector), packet, payload),
            _ => path.send((site, tracks), from, packet, payload),
        }
    }

    #[inline]
    fn send_frame(&mut self, _: &Endpoint, frame: Frame, done: &mut u32) -> bool {
        self.lan.send(&self.site, &mut self.tracks, frame, done)
    }
}

impl Paths for Outlets {
    fn port(&mut self, port: PortRef) -> Option<Arc<PortInfo>> {
        self.site.runtime.port(port).ok()
    }

    fn connect(&mut self, from: &Endpoint) {
        let slot = from.id.slot();
        let qpn = self.steering.get(&slot).map_or(from.remote_qpn, |steering| steering.taker);
        let mut path = self.place(slot as usize).take().unwrap_or_default();
        path.aim(&self.site, &mut self.tracks, from, from.destination(&from.vector, qpn));
        *self.place(slot as usize) = Some(path);
    }

    fn disconnect(&mut self, from: &Endpoint) {
        self.paths.get_mut(from.id.slot() as usize).map(Option::take);
        self.steering.remove(&from.id.slot());
        self.sockets.udp.in_flight(&self.site, from, 0);
        from.record.remote_process.store(0, Release);
    }

    #[inline(always)]
    fn send_short(&mut self, from: &Endpoint, packet: &Packet, payload: Payload) -> bool {
        match path_of(&mut self.paths, from) {
            Some(path) => path.send_short((&self.site, &mut self.tracks), from, packet, payload),
            None => false,
        }
    }

    #[inline(always)]
    fn send_short_to(
        &mut self,
        from: &Endpoint,
        to: &Ah,
        packet: &Packet,
        payload: Payload,
    ) -> bool {
        let Self { site, tracks, routes, .. } = self;
        routes.send_again((site, tracks), (from, to), packet, payload).is_some()
    }

    #[inline(always)]
    fn prefers_packets(&mut self, from: &Endpoint, rkey: Rkey) -> bool {
        let path = path_of(&mut self.paths, from);
        path.is_some_and(|path| path.stays_on_ring(&self.site, &mut self.tracks, from, rkey))
    }

    #[inline]
    fn copy(&mut self, from: &Endpoint, run: Run) -> u32 {
        let path = path_of(&mut self.paths, from);
        path.map_or(0, |path| path.copy(&self.site, &mut self.tracks, from, run))
    }

    fn relieve(&mut self, bottleneck: Bottleneck) {
        match bottleneck {
            Bottleneck::Socket(index) => self.sockets.udp.relieve(index),
            Bottleneck::Track(index) => {
                self.tracks
                    .all
                    .get_mut(index as usize)
                    .into_iter()
                    .for_each(|it| it.contended = false);
            }
        }
    }

    #[inline(never)]
    fn in_flight(&mut self, from: &Endpoint, psns: u32) {
        self.sockets.udp.in_flight(&self.site, from, psns);
    }

    /// Where packets are watched, they alone count for as long as the peer can send them.
    fn executed(&mut self, from: &Endpoint, fast: bool) -> Option<Psn> {
        let far = path_of(&mut self.paths, from)?.far.as_mut();
        far.filter(|far| fast || !far.peer.is_alive())?.executed(from, self.site.me.process)
    }

    fn hurry(&mut self, from: &Endpoint) {
        if let Some(Path { way: Way::Track(_), far: Some(far), .. }) = self.path(from) {
            far.peer.summon(far.lane);
        }
    }

    fn is_late(&mut self, from: &Endpoint) -> bool {
        path_of(&mut self.paths, from).is_some_and(|path| path.is_late(&self.tracks))
    }

    fn inquire(&mut self, from: &Endpoint) {
        path_of(&mut self.paths, from).into_iter().for_each(|path| path.inquire(&self.site));
    }

    fn far_end(&self, from: &Endpoint) -> Option<FarEnd<'_>> {
        self.path(from)?.far_end()
    }

    fn obstacle(&self, from: &Endpoint) -> Option<Obstacle> {
        self.path(from)?.obstacle()
    }

    fn reach_srq(&mut self, from: &Endpoint, srq: u32, psn: Psn, idle: bool) -> Reach {
        let Some(path) = path_of(&mut self.paths, from) else { return Reach::Now };
        let steering = self.steering.entry(from.id.slot());
        let steering = steering.or_insert_with(|| Steering::new(from.remote_qpn, psn));
        steering.steer(
            (&self.site, &mut self.tracks),
            (from, path),
            xrc::Request { srq, psn, idle },
        )
    }

    #[inline]
    fn aim_frames(&mut self, from: &Endpoint, macs: (Mac, Mac), key: Key) {
        self.lan.aim(&self.site, &mut self.tracks, from, macs, key);
    }

    #[inline]
    fn send_segment(
        &mut self,
        from: &Endpoint,
        header: &Header,
        payload: Payload,
    ) -> Result<(), Unsent> {
        self.sockets.tcp.send(&self.site, from, header, payload)
    }

    fn write_stream(&mut self, from: &Endpoint) -> Written {
        self.sockets.tcp.write(&self.site, &mut self.sockets.poller, from)
    }

    fn pause_stream(&mut self, from: &Endpoint, unfinished: bool) {
        self.sockets.tcp.pause(&self.sockets.poller, from, unfinished);
    }

    fn end_stream(&mut self, from: &Endpoint, ended: Ended) {
        self.sockets.tcp.end((&self.site, &self.sockets.poller), from, ended);
    }
}
