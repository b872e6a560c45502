//! A [`Nic`] on its link: moving packets between the two.

use std::mem;
use std::time::Duration;

use verbsim_ether::{Layout, checksums_hold};
use verbsim_ipc::ether::RuleId;
use verbsim_ipc::route::{Datagram, ProcessId};
use verbsim_nic::agenda::List;
use verbsim_nic::qp::{Driver, Modification};
use verbsim_nic::{Error, Id, Nic, Object, Qp, Result, raw};
use verbsim_shm::lane::Lanes;

use crate::rings::Inlet;
use crate::{Outlets, Site, Sockets, Stack, datagram, tcp, udp};

/// The most rounds of traffic to itself that one call works through.
const LOOPBACK_ROUNDS: u32 = 64;
/// The most reads of the sockets that come before a change of a queue pair.
const SOCKET_ROUNDS: u32 = 1024;

/// It does nothing by itself. Whoever holds it calls [`Self::finish`] before letting go.
pub struct Engine<L> {
    pub nic: Nic,
    pub link: L,
    pub site: Site,
    inlets: Vec<Inlet>,
    /// Peers that have ended, and whose frames have not all been taken.
    departing: Vec<ProcessId>,
}

impl<L: Stack> Engine<L> {
    pub fn new(nic: Nic, link: L, site: Site) -> Self {
        Self { nic, link, site, inlets: Vec::new(), departing: Vec::new() }
    }

    pub fn lanes(&mut self) -> Lanes {
        self.link.paths().tracks.lanes
    }

    #[inline(always)]
    pub fn sockets(&mut self) -> &mut Sockets {
        &mut self.link.paths().sockets
    }

    /// Has the runtime wake for the next packet on a socket.
    pub fn heed_sockets(&mut self) {
        self.link.paths().sockets.heed(&self.site);
    }

    /// Takes over all of an engine that has no socket. `unwrap` takes its link out of the wrappers.
    pub fn absorb(&mut self, mut other: Self, unwrap: impl FnOnce(L) -> Outlets) {
        other.link.release(None);
        other.adopt_inlets();
        let moved = self.link.paths().absorb(unwrap(other.link));
        for mut inlet in other.inlets {
            inlet.track = moved[&inlet.track];
            self.inlets.push(inlet);
        }
        self.departing.extend(other.departing);
        self.nic.absorb(other.nic);
        self.nic.each_qp(&mut self.link, |driver| {
            driver.retune();
            driver.resume();
        });
    }

    #[inline(always)]
    pub fn qp(&mut self, id: Id<Qp>) -> Result<Driver<'_, L>> {
        match self.nic.qp(&mut self.link, id) {
            Some(driver) => Ok(driver),
            None => Err(Error::Stale(Qp::NAME)),
        }
    }

    pub fn modify_qp(&mut self, id: Id<Qp>, change: &Modification) -> Result<()> {
        if change.needs_arrivals() {
            self.take_arrivals();
        }
        change.settle_accounts(&mut self.qp(id)?);
        if change.ends_life() {
            self.link.release(Some(id));
        }
        change.apply(&mut self.qp(id)?);
        Ok(())
    }

    #[inline(always)]
    fn adopt_inlets(&mut self) {
        let tracks = &mut self.link.paths().tracks;
        tracks.follow_news(&self.site);
        if !tracks.new_inlets.is_empty() {
            self.welcome_inlets();
        }
    }

    /// A queue pair that could not meet its peer must find it before it executes anything. Its
    /// record then names the peer, which can trust that record if this process ends.
    #[cold]
    fn welcome_inlets(&mut self) {
        if self.link.paths().has_unmet() {
            self.nic.each_qp(&mut self.link, |it| it.link.paths().meet_again(it.qp.end()));
        }
        self.inlets.append(&mut self.link.paths().tracks.new_inlets);
    }

    /// One round of sending and of receiving from rings. Gives the number of packets taken.
    ///
    /// The acknowledgements of this round wait for the next, and so can ride on the program's reply.
    #[inline(always)]
    pub fn progress(&mut self) -> u32 {
        if self.link.paths().tracks.is_spilling() {
            self.link.paths().tracks.flush_spills();
        }
        self.nic.serve_urgent(&mut self.link);
        if self.nic.core.agenda.count(List::Starved) > 0 {
            self.feed_starved();
        }
        self.adopt_inlets();
        let (mut taken, mut streaming) = (0, false);
        for inlet in &mut self.inlets {
            if inlet.is_streaming() || inlet.is_ready() {
                taken += inlet.take(&mut self.nic, &mut self.link);
                streaming |= inlet.is_streaming();
            }
        }
        if streaming {
            // No request is coming for an acknowledgement to ride on.
            self.nic.serve_urgent(&mut self.link);
        }
        taken
    }

    #[inline(never)]
    fn feed_starved(&mut self) {
        self.nic.feed_starved(&mut self.link);
        self.nic.serve_urgent(&mut self.link);
    }

    /// Gives the number of packets taken from all sockets.
    #[inline(always)]
    pub fn take_from_sockets(&mut self) -> u32 {
        if self.link.paths().sockets.are_open() { self.visit_sockets() } else { 0 }
    }

    #[inline(never)]
    fn visit_sockets(&mut self) -> u32 {
        let Self { nic, link, site, .. } = self;
        // There are few ports, and asking epoll first would cost one more system call.
        match link.paths().sockets.udp.count() {
            0 => tcp::take(site, nic, link),
            ports => (0..ports).map(|port| udp::take(site, nic, link, port)).sum(),
        }
    }

    /// Takes all that has arrived, however much a poll would have left for later.
    pub fn take_arrivals(&mut self) {
        self.feed_starved();
        self.adopt_inlets();
        for inlet in self.inlets.iter_mut().filter(|inlet| inlet.is_ready()) {
            inlet.take_all(&mut self.nic, &mut self.link);
        }
        (0..SOCKET_ROUNDS).take_while(|_| self.take_from_sockets() > 0).for_each(drop);
        self.nic.serve_urgent(&mut self.link);
    }

    /// The program looks for a completion and has none. Says whether any packet came.
    #[inline(always)]
    pub fn look(&mut self) -> bool {
        let came = self.progress() + self.take_from_sockets() > 0;
        let agenda = &mut self.nic.core.agenda;
        agenda.idle_polls = if came { 0 } else { agenda.idle_polls.wrapping_add(1) };
        agenda.all_idle_polls += u64::from(!came);
        came
    }

    /// Does what can wait for an idle moment. Gives the time by which timers want it done again.
    #[inline(never)]
    pub fn do_chores(&mut self) -> Option<Duration> {
        self.nic.serve_lazy(&mut self.link);
        for process in mem::take(&mut self.departing) {
            self.part_from(process);
        }
        let now = self.site.now();
        let due = [self.nic.tick(&mut self.link, now), self.link.tick(&mut self.nic, now)];
        due.into_iter().flatten().min()
    }

    /// Whether a message waits for a receive.
    pub fn is_starved(&mut self) -> bool {
        self.nic.core.agenda.count(List::Starved) > 0
            || self.link.paths().sockets.tcp.is_stalled()
            || self.inlets.iter().any(|inlet| inlet.is_stalled)
    }

    /// Whether something waits for which no doorbell may ring.
    pub fn is_waiting(&mut self) -> bool {
        let agenda = &self.nic.core.agenda;
        agenda.is_pressed()
            || agenda.count(List::Lazy) > 0
            || self.is_spilling()
            || self.is_starved()
    }

    /// Whether unreliable messages have completed that their receiver has had no room for.
    pub fn is_spilling(&mut self) -> bool {
        self.link.paths().tracks.is_spilling()
    }

    /// Sends more of those, if it can. Says whether it could.
    pub fn flush_spills(&mut self) -> bool {
        self.link.paths().tracks.flush_spills()
    }

    /// Ends a call that may have sent or completed something.
    #[inline(always)]
    pub fn finish(&mut self) {
        let tracks = &mut self.link.paths().tracks;
        tracks.tell();
        if tracks.loopback | self.nic.core.agenda.overrun {
            self.finish_slowly();
        }
        let sockets = &mut self.link.paths().sockets;
        sockets.udp.flush(&sockets.poller);
        if self.link.holds_packets() {
            self.nic.core.agenda.wanted = true;
        }
    }

    #[inline(never)]
    fn finish_slowly(&mut self) {
        for _ in 0..LOOPBACK_ROUNDS {
            if self.nic.core.agenda.overrun {
                self.nic.fail_overrun(&mut self.link);
                self.link.paths().tracks.tell();
            }
            if !mem::take(&mut self.link.paths().tracks.loopback) {
                return;
            }
            let taken = self.progress();
            let tracks = &mut self.link.paths().tracks;
            tracks.loopback |= taken > 0;
            tracks.tell();
        }
        self.nic.core.agenda.hurried = true;
    }

    /// Opens the tracks of a peer that has ended, while the process still knows it.
    pub fn prepare_to_part(&mut self) {
        self.adopt_inlets();
    }

    /// What a peer sent and executed before it ended still counts. The rest times out.
    pub fn part_from(&mut self, process: ProcessId) {
        self.take_arrivals();
        let tracks = &self.link.paths().tracks.all;
        let is_theirs = |inlet: &&Inlet| tracks[inlet.track].peer.info.process == process;
        if self.inlets.iter().filter(is_theirs).any(|inlet| inlet.is_stalled) {
            return self.departing.push(process);
        }
        self.nic.each_qp(&mut self.link, |driver| driver.take_advice());
        self.adopt_inlets();
        let gone = self.link.paths().forget(process);
        self.inlets.retain(|inlet| !gone.contains(&inlet.track));
    }

    /// Delivers what a port's QP 1 sent.
    pub fn receive_datagram(&mut self, datagram: Datagram) {
        datagram::receive(&self.site, &mut self.nic, &mut self.link, datagram);
    }

    /// Delivers a frame from the TAP device.
    pub fn receive_frame(&mut self, rule: RuleId, frame: &[u8]) {
        let checksums_hold = checksums_hold(frame, &Layout::of(frame));
        let arrival = raw::Arrival { rule, checksums_hold, can_wait: false };
        let _ = raw::receive_frame(&mut self.nic, &mut self.link, arrival, frame.into());
    }
}
