//! The processes attached to the fabric: their coming, their meeting and their end.

use std::collections::hash_map::Entry;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use verbsim_ipc::Frame;
use verbsim_ipc::control::Totals;
use verbsim_ipc::message::{Attached, Notice, Refusal, Reply};
use verbsim_ipc::resource::{Kind, Number, Resource};
use verbsim_ipc::route::{Peer, ProcessId};
use verbsim_shm::Shared;
use verbsim_shm::channel::Channel;
use verbsim_shm::table::Table;
use verbsim_wire::Qpn;

use super::Answer;
use super::qpn::Pool;
use super::traffic::Flows;
use crate::reactor::{Interest, Watch};
use crate::{Caller, ClientId, Server, cannot, out_of_descriptors};

#[derive(Clone, Copy, Debug)]
pub struct QueuePair {
    pub device: u8,
    /// Its record in the owner's table.
    pub slot: u32,
    /// Some process may hold a route to it.
    pub(super) sought: bool,
}

pub struct Process {
    pub id: ProcessId,
    pub caller: Caller,
    /// The process can write anything here.
    pub table: Shared<Table>,
    /// By device, kind and number.
    pub resources: FxHashMap<(u8, Kind, Number), Resource>,
    pub qps: FxHashMap<Qpn, QueuePair>,
    pub(super) pool: Pool,
    pub(super) flows: Flows,
    pub(super) notices: ClientId,
    /// What its peers get: its table, its doorbell and perhaps its memory.
    handles: Vec<OwnedFd>,
    /// The connection alone would not do: a forked child may hold it open.
    death: Option<(OwnedFd, Watch)>,
    peers: FxHashSet<ProcessId>,
}

impl Process {
    /// Its blocks of QPNs.
    pub(crate) fn blocks(&self) -> &[u32] {
        &self.pool.blocks
    }

    pub fn totals(&self) -> Totals {
        let totals = &self.table.totals;
        let (messages, bytes, errors) =
            (totals.messages.get(), totals.bytes.get(), totals.errors.get());
        Totals { processes: 1, messages, bytes, errors, ..Totals::default() }
    }
}

/// A failure of the fabric's own, as a client should hear of it.
fn pair(a: ProcessId, b: ProcessId) -> (ProcessId, ProcessId) {
    (a.min(b), a.max(b))
}

impl Server {
    pub(super) fn attach(&mut self, caller: Caller, frame: Frame) -> Answer {
        if frame.lost_fds {
            return Err(out_of_descriptors());
        }
        if self.verbs.by_client.contains_key(&caller.id) || !(3..=4).contains(&frame.fds.len()) {
            return Err(Refusal::new(
                Errno::INVAL,
                "a process attaches once, with its descriptors",
            ));
        }
        let mut handles = frame.fds;
        let notices = handles.remove(2);
        let table = Shared::open(&handles[0]).map_err(|error| cannot("map the table", error))?;
        let board =
            self.verbs.board_file.try_clone().map_err(|error| cannot("share the board", error))?;
        let pid = Pid::from_raw(caller.pid as i32);
        let pidfd = match pid.map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
            Some(Err(Errno::MFILE)) => return Err(out_of_descriptors()),
            // An old kernel or a sandbox may have no pidfd.
            opened => opened.and_then(Result::ok),
        };
        let notices =
            self.adopt(notices, caller).map_err(|error| cannot("watch a socket", error))?;
        let death = pidfd.and_then(|pidfd| {
            let died = |server: &mut Self, key| server.close(ClientId(key));
            let watch = self.reactor.watch(&pidfd, Interest::READABLE, died, caller.id.0).ok()?;
            Some((pidfd, watch))
        });
        self.verbs.last_process += 1;
        let id = ProcessId(self.verbs.last_process);
        let process = Process {
            id,
            caller,
            table,
            resources: FxHashMap::default(),
            qps: FxHashMap::default(),
            pool: Pool::default(),
            flows: Flows::default(),
            notices,
            handles,
            death,
            peers: FxHashSet::default(),
        };
        self.verbs.by_client.extend([(caller.id, id), (notices, id)]);
        self.verbs.processes.insert(id, process);
        let attached = Attached {
            process: id,
            node: self.nodes.name(caller.node).into(),
            devices: self.nodes.devices(caller.node).into(),
            wiring: self.options.wiring(),
            share_pages: self.options.share_pages,
        };
        Ok((Reply::Attached(attached), vec![board]))
    }

    pub(super) fn introduce(&mut self, id: ProcessId, other: ProcessId) -> Answer {
        let (peer, fds) = self.calling_card(other, id)?;
        if self.verbs.processes.get(&id).is_some_and(|it| !it.peers.contains(&other)) {
            if other != id {
                let (card, fds) = self.calling_card(id, other)?;
                self.notify(other, &Notice::Peer(card), &borrow(&fds));
            }
            for (one, another) in [(id, other), (other, id)] {
                self.verbs.processes.entry(one).and_modify(|it| _ = it.peers.insert(another));
            }
        }
        Ok((Reply::Peer(peer), fds))
    }

    /// What `holder` needs in order to exchange packets with `id`.
    fn calling_card(
        &mut self,
        id: ProcessId,
        holder: ProcessId,
    ) -> Result<(Peer, Vec<OwnedFd>), Refusal> {
        let ended = || Refusal::new(Errno::SRCH, "the peer's process has ended");
        let process = self.verbs.processes.get(&id).ok_or_else(ended)?;
        let channel = match self.verbs.channels.entry(pair(id, holder)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let memory = Shared::<Channel>::allocate("verbsim-channel");
                new.insert(memory.map_err(|error| cannot("make shared memory", error))?)
            }
        };
        let fds = [&*channel].into_iter().chain(&process.handles).map(OwnedFd::try_clone);
        let fds = fds.collect::<io::Result<_>>().map_err(|error| cannot("share memory", error))?;
        let node = self.nodes.name(process.caller.node).into();
        Ok((Peer { process: id, pid: process.caller.pid, node }, fds))
    }

    /// Does nothing if the process has ended.
    pub(crate) fn notify(&mut self, id: ProcessId, notice: &Notice, fds: &[BorrowedFd]) {
        if let Some(process) = self.verbs.processes.get(&id) {
            self.send(process.notices, notice, fds);
        }
    }

    pub(crate) fn notify_node(&mut self, node: usize, notice: &Notice) {
        for id in self.verbs.on_node(node).map(|process| process.id).collect::<Vec<_>>() {
            self.notify(id, notice, &[]);
        }
    }

    /// Either of a process's connections has closed.
    pub(crate) fn verbs_closed(&mut self, caller: Caller) {
        let Some(id) = self.verbs.by_client.get(&caller.id).copied() else { return };
        self.retire_traffic(id);
        self.leave_lan(id);
        self.leave_xrc_domains(id);
        let held = self.verbs.processes.get(&id).into_iter().flat_map(|it| it.resources.keys());
        for key in held.copied().collect::<Vec<_>>() {
            let _ = self.destroy_object(id, key);
        }
        let Some(process) = self.verbs.processes.remove(&id) else { return };
        self.faults.retire(&process.table);
        self.runs.credit(process.caller.run, process.totals());
        self.verbs.blocks.release(caller.node, &process.pool, caller.pid);
        self.steer_for(id, caller.node);
        self.abort_streams(id);
        if let Some((pidfd, watch)) = &process.death {
            self.reactor.unwatch(*watch, pidfd);
        }
        for client in [process.caller.id, process.notices] {
            self.verbs.by_client.remove(&client);
            self.close(client);
        }
        self.verbs.channels.retain(|(a, b), _| *a != id && *b != id);
        for peer in process.peers {
            self.verbs.processes.entry(peer).and_modify(|it| _ = it.peers.remove(&id));
            self.notify(peer, &Notice::PeerGone(id), &[]);
        }
    }
}

pub(super) fn borrow(fds: &[OwnedFd]) -> Vec<BorrowedFd<'_>> {
    fds.iter().map(AsFd::as_fd).collect()
}
