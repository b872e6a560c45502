//! The path of a connected queue pair: where it leads, and what has become of its packets.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use verbsim_ipc::route::{Destination, NoRoute, Route, Target};
use verbsim_ipc::wire::UdpRoute;
use verbsim_nic::finding::{Finding, Severity};
use verbsim_nic::link::{Endpoint, FarEnd, Obstacle, Payload, Run, Unsent};
use verbsim_nic::{Error, Result, Schedule};
use verbsim_shm::record::Life;
use verbsim_wire::packet::Packet;
use verbsim_wire::{Psn, QpState, Rkey};

use crate::rings::cell::Label;
use crate::rings::choice::{self, Mark};
use crate::rings::{Admission, Far, Hop, Tracks, cell, direct};
use crate::{Peer, Site};

/// How often a path that lacks descriptors or memory tries again.
const RETRY: Duration = Duration::from_millis(1);

#[derive(Default)]
pub enum Way {
    #[default]
    Unknown,
    Track(Hop),
    Udp(UdpRoute),
    /// The peer is there, and cannot be met yet.
    Meeting(Box<Shortage>),
    Lost(Box<NoRoute>),
}

/// A want of descriptors or memory, which may pass.
pub struct Shortage {
    cause: Error,
    since: Duration,
    tried: Duration,
}

impl Shortage {
    /// Goes on from the `earlier` failure, if there was one.
    pub fn new(site: &Site, cause: Error, earlier: Option<&Self>) -> Box<Self> {
        let now = site.now();
        let shortage = Self { cause, since: earlier.map_or(now, |it| it.since), tried: now };
        if shortage.has_lasted() && !earlier.is_some_and(Self::has_lasted) {
            let what = "packets are being dropped, as their receiver cannot be reached";
            let finding = Finding::new(Severity::Warning, what, shortage.cause.to_string());
            site.me.outside.report(finding.fix("raise the limit, such as `ulimit -n`"));
        }
        Box::new(shortage)
    }

    fn has_lasted(&self) -> bool {
        self.tried - self.since > Schedule::SHORTAGE
    }

    pub fn is_due(&self, site: &Site) -> bool {
        site.now() - self.tried >= RETRY
    }

    /// What becomes of a packet meanwhile: it waits, and at last is lost.
    pub fn fate(&self) -> std::result::Result<(), Unsent> {
        if self.has_lasted() { Ok(()) } else { Err(Unsent::Wait(None)) }
    }
}

#[derive(Default)]
pub struct Path {
    pub way: Way,
    /// The way is good while the board's epoch is this.
    epoch: u64,
    /// The queue pair that it last led to. That outlasts the way, and tells what was executed.
    pub far: Option<Far>,
    /// The process and the slot to which UDP leads, once a failure has had to be explained.
    pub witness: Option<(Arc<Peer>, u32)>,
    /// The track's count of cells after the latest packet.
    sent: u32,
    /// The value of `sent` when an answer was first missed, and the count of cells that had come
    /// back by then.
    returned: Option<(u32, u32)>,
    /// The far life that knows that requests have begun to come.
    introduced: Option<Life>,
    /// The far life, and the PSN to which direct copies have taken it, until it has been told.
    unreported: Option<(Life, Psn)>,
    pub destination: Option<Destination>,
    /// The destination has existed.
    was_found: bool,
}

impl Path {
    pub fn aim(&mut self, site: &Site, tracks: &mut Tracks, from: &Endpoint, to: Destination) {
        let is_new = self.destination.replace(to) != Some(to);
        if is_new {
            from.record.intended_process.store(0, Release);
            self.was_found = false;
        }
        if is_new || !matches!(self.way, Way::Track(_)) {
            self.resolve(site, tracks, from);
        }
    }

    #[cold]
    fn resolve(&mut self, site: &Site, tracks: &mut Tracks, from: &Endpoint) {
        let Some(destination) = self.destination else { return };
        self.epoch = site.board.epoch();
        let lost = |cause| Way::Lost(Box::new(cause));
        let found = site.runtime.route(destination).and_then(|route| match route {
            Route::Local(targets) if targets.len() == 1 => {
                from.record.intended_process.store(targets[0].process.0, Release);
                self.reach(site, tracks, from, &targets[0])
            }
            Route::Udp(route) => {
                from.record.intended_process.store(route.inside.map_or(0, |it| it.0.0), Release);
                Ok(Way::Udp(route))
            }
            Route::Unreachable(cause) => Ok(lost(cause)),
            _ => Ok(lost(NoRoute::Blocked("the address takes only datagrams".into()))),
        });
        self.way = match (found, &self.way) {
            (Ok(way), _) => way,
            (Err(error), Way::Meeting(earlier)) if error.is_shortage() => {
                Way::Meeting(Shortage::new(site, error, Some(earlier)))
            }
            (Err(error), _) if error.is_shortage() => {
                Way::Meeting(Shortage::new(site, error, None))
            }
            (Err(error), _) => lost(NoRoute::Blocked(error.to_string())),
        };
        self.was_found |= matches!(self.way, Way::Track(_) | Way::Udp(_));
        let far = self.far.as_ref().filter(|_| matches!(self.way, Way::Track(_)));
        let (process, slot) = far.map_or((0, 0), |far| (far.peer.info.process.0, far.slot));
        from.record.remote_slot.store(slot, Relaxed);
        from.record.remote_process.store(process, Release);
    }

    fn reach(
        &mut self,
        site: &Site,
        tracks: &mut Tracks,
        from: &Endpoint,
        target: &Target,
    ) -> Result<Way> {
        let (far, is_new) = match self.far.take_if(|far| far.is(target)) {
            Some(far) => (far, false),
            None => (Far::new(site.runtime.peer(target.process)?, target), true),
        };
        let hop = tracks.hop(site, from, &far, target);
        if is_new {
            self.unreported = None;
            (self.sent, self.returned) = (tracks.all[hop.track].outbound.taken(), None);
        }
        self.far = Some(far);
        Ok(Way::Track(hop))
    }

    /// Brings the way up to date. A failure is not remembered past one message, since the peer may
    /// be created at any time.
    #[inline(always)]
    pub fn refresh(&mut self, site: &Site, tracks: &mut Tracks, from: &Endpoint, is_new: bool) {
        let is_stale = match &self.way {
            _ if self.epoch != site.board.epoch() => true,
            Way::Track(_) | Way::Udp(_) => false,
            Way::Unknown => true,
            Way::Meeting(shortage) => shortage.is_due(site),
            Way::Lost(_) => is_new,
        };
        if is_stale {
            self.resolve(site, tracks, from);
        }
    }

    /// Sends on a track, if that is the way.
    #[inline(always)]
    pub fn send(
        &mut self,
        (site, tracks): (&Site, &mut Tracks),
        from: &Endpoint,
        packet: &Packet,
        payload: Payload,
    ) -> std::result::Result<(), Unsent> {
        let (hop, far) = match (&self.way, &mut self.far) {
            (Way::Track(hop), Some(far)) => (*hop, far),
            (Way::Meeting(shortage), _) => return shortage.fate(),
            (Way::Lost(why), _) => {
                self.destination.into_iter().for_each(|to| site.discard(to, why, packet.packets));
                return Ok(());
            }
            _ => return Ok(()),
        };
        let is_answer = packet.operation.is_response();
        let label = match far.admit(from, !is_answer, site) {
            Admission::Send(label) => label,
            Admission::Hold => return Err(Unsent::Wait(None)),
            Admission::Lose => return Ok(()),
        };
        // An answer is for the life that asked.
        let mut packet = *packet;
        if label.life != from.heard {
            if is_answer {
                return Ok(());
            }
            packet.acknowledged = None;
        }
        if !is_answer && self.unreported.is_some() {
            report_copies(&mut self.unreported, (site, tracks), from, (hop, label))?;
        }
        tracks.send(site, from, (hop, label), &packet, |to| payload.copy_to(to))?;
        if !is_answer {
            self.sent = tracks.all[hop.track].outbound.pushed();
        }
        Ok(())
    }

    /// [`Self::send`] for a reliable packet, if nothing is amiss.
    #[inline(always)]
    pub fn send_short(
        &mut self,
        (site, tracks): (&Site, &mut Tracks),
        from: &Endpoint,
        packet: &Packet,
        payload: Payload,
    ) -> bool {
        let (Way::Track(hop), Some(far)) = (&self.way, &self.far) else { return false };
        let Some(label) = far.label(from) else { return false };
        let is_answer = packet.operation.is_response();
        let is_misdirected =
            (is_answer || packet.acknowledged.is_some()) && label.life != from.heard;
        let must_report = !is_answer && self.unreported.is_some();
        if self.epoch != site.board.epoch() || is_misdirected || must_report {
            return false;
        }
        let Some(pushed) = tracks.send_short(
            (*hop, label),
            packet,
            #[inline(always)]
            |to| payload.copy_to(to),
        ) else {
            return false;
        };
        if !is_answer {
            self.sent = pushed;
        }
        true
    }

    /// Whether a burst that has chosen the ring goes on, so that [`Self::copy`] would do nothing.
    #[inline(always)]
    pub fn stays_on_ring(
        &self,
        site: &Site,
        tracks: &mut Tracks,
        from: &Endpoint,
        rkey: Rkey,
    ) -> bool {
        let (Way::Track(hop), Some(far)) = (&self.way, &self.far) else { return false };
        let choice = &mut tracks.all[hop.track].choice;
        choice.is_ringing()
            && far.peer.table.key(rkey.0).shared().is_empty()
            && choice.goes_on_ringing(Mark::new(site.now(), from.tallies))
    }

    #[inline]
    pub fn copy(&mut self, site: &Site, tracks: &mut Tracks, from: &Endpoint, run: Run) -> u32 {
        self.refresh(site, tracks, from, false);
        let (Way::Track(hop), Some(far)) = (&self.way, &mut self.far) else { return 0 };
        let Admission::Send(label) = far.admit(from, true, site) else { return 0 };
        let track = &mut tracks.all[hop.track];
        let rkey = run.queue.entry(run.first).request.remote().1;
        let has_choice = from.kind.is_reliable()
            && !track.choice.rests()
            && far.peer.table.key(rkey.0).shared().is_empty();
        let way = has_choice.then(|| track.choose(Mark::new(site.now(), from.tallies)));
        if way == Some(choice::Way::Ring) {
            return 0;
        }
        let copied = direct::copy((track, far, hop.flow), (site.me.process, from), run);
        let (count, psn) = copied.unwrap_or((0, run.psn));
        if count > 0 {
            self.unreported = Some((label.life, psn));
        }
        // A queue pair in RTR raises an event at its first packet, so it must hear of this one.
        let is_first = count > 0 && self.introduced != Some(label.life);
        let in_rtr = is_first && far.record().state.load(Acquire) == QpState::Rtr as u32;
        let nudges = in_rtr || (count > 0 && way == Some(choice::Way::Probe));
        let is_told = !nudges || track.push(&cell::nudge(psn), label, |_| Ok(())) == Ok(true);
        if is_first && is_told {
            self.introduced = Some(label.life);
        }
        if nudges {
            tracks.will_tell(hop.track);
            tracks.tell();
        }
        if has_choice {
            tracks.all[hop.track].choice.called(site.now());
        }
        count
    }

    /// Whether the latest request, or its answer, is waiting for one of the two processes.
    pub fn is_late(&mut self, tracks: &Tracks) -> bool {
        let (Way::Track(hop), Some(far)) = (&self.way, &self.far) else { return false };
        let track = &tracks.all[hop.track];
        if far.peer.trouble().is_some() {
            return false;
        }
        if track.is_behind(self.sent) || far.is_occupied() {
            self.returned = None;
            return true;
        }
        let (pushed, taken) = track.outbound.returned();
        let mark = self.returned.filter(|mark| mark.0 == self.sent).unwrap_or((self.sent, pushed));
        let is_unread = mark.1.wrapping_sub(taken).cast_signed() > 0;
        self.returned = is_unread.then_some(mark);
        is_unread
    }

    pub fn inquire(&mut self, site: &Site) {
        let inside = if let Way::Udp(route) = self.way { route.inside } else { None };
        self.witness =
            inside.and_then(|(process, slot)| Some((site.runtime.peer(process).ok()?, slot)));
    }

    pub fn far_end(&self) -> Option<FarEnd<'_>> {
        let by_udp = self.witness.as_ref().map(|(peer, slot)| (peer, *slot));
        let (peer, slot) = by_udp.or(self.far.as_ref().map(|far| (&far.peer, far.slot)))?;
        let (node, pid, table) = (&peer.info.node, peer.info.pid, &*peer.table);
        Some(FarEnd { node, pid, table, slot, is_by_udp: by_udp.is_some() })
    }

    pub fn obstacle(&self) -> Option<Obstacle> {
        match &self.way {
            Way::Lost(cause) if self.was_found && matches!(**cause, NoRoute::UnknownQp { .. }) => {
                Some(Obstacle::Destroyed)
            }
            Way::Lost(cause) => Some(Obstacle::NoRoute((**cause).clone())),
            Way::Meeting(shortage) => Some(Obstacle::Shortage(shortage.cause.to_string())),
            Way::Udp(route) => Some(Obstacle::Udp(route.to)),
            Way::Track(_) | Way::Unknown => self.far.as_ref()?.peer.trouble().map(Obstacle::Unable),
        }
    }
}

/// The far table says the same, but other processes can write there.
#[inline(never)]
fn report_copies(
    unreported: &mut Option<(Life, Psn)>,
    (site, tracks): (&Site, &mut Tracks),
    from: &Endpoint,
    (hop, label): (Hop, Label),
) -> std::result::Result<(), Unsent> {
    if let Some((_, psn)) = unreported.filter(|&(life, _)| life == label.life) {
        tracks.send(site, from, (hop, label), &cell::nudge(psn), |_| Ok(()))?;
    }
    *unreported = None;
    Ok(())
}
