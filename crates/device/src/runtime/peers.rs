//! The processes that this one has met, or has yet to meet for want of descriptors or memory.

use std::collections::hash_map::Entry;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use rustc_hash::FxHashMap;
use verbsim_ipc::hidden::Intake;
use verbsim_ipc::message::{Reply, Request};
use verbsim_ipc::route::{self, ProcessId};
use verbsim_ipc::session::home;
use verbsim_link::{Neighbour, Peer};
use verbsim_nic::Schedule;
use verbsim_nic::finding::{Finding, Severity};
use verbsim_shm::lane::Lanes;
use verbsim_shm::lock::Mutex;
use verbsim_shm::table::Table;

use super::Fabric;
use super::helper::Helper;
use crate::diagnosis::publish;
use crate::{Error, Result, Rung};

/// Forces a rung of the copy ladder: `vm`, `mem` or `ring`.
const COPY_VARIABLE: &str = "VERBSIM_COPY";

enum State {
    /// It has been introduced, and could not be taken in since then.
    Meeting(Instant),
    /// That has gone on for so long that it has been told not to wait. It is still tried.
    Failed,
    Up(Arc<Peer>),
}

pub struct Peers {
    me: ProcessId,
    table: &'static Table,
    best_rung: Rung,
    fabric: Arc<Fabric>,
    helper: Arc<Helper>,
    /// One that has gone is not here.
    states: Mutex<FxHashMap<ProcessId, State>>,
    /// Held from asking for a peer until it is known, so that its end is not heard of in between.
    meeting: Mutex<()>,
    /// Some peer may not be up.
    is_short: AtomicBool,
}

impl Peers {
    pub fn new(
        me: ProcessId,
        table: &'static Table,
        fabric: Arc<Fabric>,
        helper: Arc<Helper>,
    ) -> Self {
        let forced = home::variable(COPY_VARIABLE).and_then(|name| Rung::from_name(name.to_str()?));
        let (best_rung, (states, meeting, is_short)) =
            (forced.unwrap_or(Rung::Vm), Default::default());
        Self { me, table, best_rung, fabric, helper, states, meeting, is_short }
    }

    pub fn all(&self) -> Vec<Arc<Peer>> {
        self.states.lock().values().filter_map(State::peer).collect()
    }

    /// As [`Self::all`], with no call of `malloc` and no wait beyond `deadline`.
    pub fn visit(&self, deadline: Instant, mut visit: impl FnMut(&Arc<Peer>)) {
        while Instant::now() < deadline {
            if let Some(states) = self.states.try_lock() {
                return states.values().filter_map(State::peer).for_each(|peer| visit(&peer));
            }
            std::thread::yield_now();
        }
    }

    fn known(&self, process: ProcessId) -> Option<Arc<Peer>> {
        self.states.lock().get(&process).and_then(State::peer)
    }

    /// Asks the fabric for a peer, unless it is known.
    pub fn meet(&self, process: ProcessId) -> Result<Arc<Peer>> {
        if let Some(peer) = self.known(process) {
            return Ok(peer);
        }
        let _meeting = self.meeting.lock();
        let peer = match self.fabric.exchange(&Request::Connect(process), &[]) {
            Ok((Reply::Peer(info), fds)) => self.take_in(info, fds),
            Ok(_) => Err(Error::FabricGone),
            Err(error) => Err(error),
        };
        // The fabric may have introduced this side, and then the peer sends without asking.
        if peer.as_ref().is_err_and(Error::is_shortage) {
            self.put_off(process);
        }
        peer
    }

    /// Has the helper try again.
    fn put_off(&self, process: ProcessId) {
        if let Entry::Vacant(state) = self.states.lock().entry(process) {
            state.insert(State::Meeting(Instant::now()));
            self.is_short.store(true, SeqCst);
            self.helper.wake();
        }
    }

    /// Takes in a peer that has asked for this process. Its descriptors may have been lost.
    pub fn welcome(&self, info: route::Peer, fds: Vec<OwnedFd>) {
        let (_meeting, process) = (self.meeting.lock(), info.process);
        if self.take_in(info, fds).is_err() {
            self.put_off(process);
        }
    }

    /// Both sides may ask at once, so it may be known.
    fn take_in(&self, info: route::Peer, fds: Vec<OwnedFd>) -> Result<Arc<Peer>> {
        if let Some(peer) = self.known(info.process) {
            return Ok(peer);
        }
        let mut fds = fds.into_iter();
        let (Some(channel), Some(table), Some(doorbell), mem) =
            (fds.next(), fds.next(), fds.next(), fds.next())
        else {
            return Err(Error::FabricGone);
        };
        let neighbour = |table: &Table| -> Box<dyn Neighbour> {
            Box::new(verbsim_link::Process::new(table, doorbell, mem, self.best_rung))
        };
        let peer =
            Arc::new(Peer::open(self.me, info, (channel.as_fd(), table.as_fd()), neighbour)?);
        self.states.lock().insert(peer.info.process, State::Up(peer.clone()));
        // It may have sent already, and rung before this side had a track to look at.
        let mut lanes = Lanes::ALL;
        if lanes.any(|lane| peer.channel.callers(lane) != Lanes::default()) {
            self.table.news.0.fetch_add(1, SeqCst);
            self.helper.call_for_all();
        }
        Ok(peer)
    }

    /// Tries again for those that could not be taken in. Says whether any is left.
    pub fn retry(&self) -> bool {
        if !self.is_short.load(SeqCst) || !self.is_short.swap(false, SeqCst) {
            return false;
        }
        let unmet =
            |(process, state): (&ProcessId, &State)| state.peer().is_none().then_some(*process);
        let waiting: Vec<_> = self.states.lock().iter().filter_map(unmet).collect();
        let (_intake, mut is_short) = (Intake::begin(), false);
        for process in waiting {
            match self.meet(process) {
                Ok(_) => {}
                Err(error) if error.is_shortage() => {
                    is_short = true;
                    self.note_failure(process, &error);
                }
                Err(_) => drop(self.states.lock().remove(&process)),
            }
        }
        self.is_short.fetch_or(is_short, SeqCst);
        if !is_short && self.table.trouble.read(Peer::UNMET).is_some() {
            self.table.trouble.give(0, "");
        }
        is_short
    }

    fn note_failure(&self, process: ProcessId, error: &Error) {
        let mut states = self.states.lock();
        let has_lasted = |it: &&mut State| matches!(it, State::Meeting(since) if since.elapsed() > Schedule::SHORTAGE);
        if let Some(state) = states.get_mut(&process).filter(has_lasted) {
            *state = State::Failed;
            drop(states);
            self.table.trouble.give(Peer::UNMET, &error.to_string());
            let finding = Finding::new(
                Severity::Warning,
                "a peer's packets cannot be taken",
                error.to_string(),
            );
            publish(finding.fix("raise the limit, such as `ulimit -n`"));
        }
    }

    /// Whether a process that has ended was up. If it was being met, that is over now.
    pub fn was_up(&self, process: ProcessId) -> bool {
        let _meeting = self.meeting.lock();
        self.known(process).is_some()
    }

    pub fn forget(&self, process: ProcessId) {
        self.states.lock().remove(&process);
    }

    /// In a forked child, where the thread that holds the lock may be missing.
    pub fn forget_all_if_idle(&self) {
        if let Some(mut states) = self.states.try_lock() {
            states.clear();
        }
    }
}

impl State {
    fn peer(&self) -> Option<Arc<Peer>> {
        if let Self::Up(peer) = self { Some(peer.clone()) } else { None }
    }
}
