//! Working out where a frame goes, from a copy of the fabric's rules and of the switch's table.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use verbsim_ether::{Egress, Key, Mac};
use verbsim_ipc::adapter::PortRef;
use verbsim_ipc::ether::{self, Lan, RuleId, Sink, SwitchPort};
use verbsim_ipc::hidden::Hidden;
use verbsim_ipc::message::{Reply, Request};
use verbsim_shm::table::Flow;
use verbsim_wire::Qpn;

use crate::engine::Core;

pub(super) struct View {
    lan: Lan,
    tap: Option<Arc<Hidden>>,
    epoch: u64,
}

pub(super) type Views = FxHashMap<PortRef, Arc<View>>;

/// Where frames with the same headers go, while the epoch stands.
#[derive(Default)]
pub(super) struct Fanout {
    valid_for: Option<(Key, PortRef, u64)>,
    /// Each copy's peer, and its rule there.
    pub copies: Vec<(usize, RuleId)>,
    /// The counts of the links that they cross.
    pub links: Vec<&'static Flow>,
    pub tap: Option<Arc<Hidden>>,
    /// Room for a frame on its way to the TAP device or a capture. Others are built in their lanes.
    pub frame: Vec<u8>,
}

impl Core {
    /// Brings `fanout` up to date for a frame that a queue pair sends.
    #[inline]
    pub(super) fn steer(
        &mut self,
        fanout: &mut Fanout,
        from: (PortRef, Qpn),
        macs: (Mac, Mac),
        key: Key,
    ) {
        let wanted = Some((key, from.0, self.epoch()));
        if fanout.valid_for != wanted {
            fanout.valid_for = wanted;
            fanout.copies.clear();
            fanout.links.clear();
            fanout.tap = None;
            self.spread(fanout, from, macs, &key);
        }
    }

    /// A switch sends nothing back where it came from, but an adapter loops such frames back to
    /// its other queue pairs. So the sender's port is a port like any other.
    fn spread(
        &mut self,
        fanout: &mut Fanout,
        (port, qpn): (PortRef, Qpn),
        (destination, source): (Mac, Mac),
        key: &Key,
    ) -> Option<()> {
        let mut view = self.view(port)?;
        let uplink = view.lan.uplink?;
        if view.lan.switch.is_news(source, view.lan.own) {
            self.fabric.call(&Request::Ether(ether::Request::Learn(port, source))).ok()?;
            view = self.view(port)?;
        }
        let egress = view.lan.switch.egress(destination);
        let reaches = |port| egress == Egress::Flood || egress == Egress::Port(port);
        fanout.links.push(self.table.flow(uplink));
        fanout.tap = view.tap.as_ref().filter(|_| reaches(SwitchPort::Tap)).cloned();
        for station in &view.lan.stations {
            let (is_own, before) = (station.port == view.lan.own, fanout.copies.len());
            let mut add = |sink: &Sink| {
                let is_sender = is_own && sink.qpn == qpn;
                if !is_sender && let Ok(peer) = self.peer_of(sink.process) {
                    fanout.copies.push((peer, sink.rule));
                }
            };
            if reaches(station.port) {
                station.steering.steer(key).for_each(add);
                if !is_own || fanout.copies.len() > before {
                    fanout.links.push(self.table.flow(station.downlink));
                }
            } else if is_own {
                station.steering.sniffers().for_each(&mut add);
            }
        }
        Some(())
    }

    fn view(&mut self, port: PortRef) -> Option<Arc<View>> {
        let epoch = self.board.epoch();
        if self.ether.views.get(&port).is_none_or(|view| view.epoch != epoch) {
            let request = Request::Ether(ether::Request::View(port));
            let Ok((Reply::Lan(lan), mut fds)) = self.fabric.exchange(&request, &[]) else {
                return None;
            };
            let tap = fds.pop().map(|fd| Arc::new(Hidden::new(fd)));
            self.ether.views.insert(port, Arc::new(View { lan, tap, epoch }));
        }
        self.ether.views.get(&port).cloned()
    }
}
