//! The control service: runs, their totals, and the end of the fabric.

use std::io;
use std::iter;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::Errno;
use verbsim_ipc::Frame;
use verbsim_ipc::control::{Description, Reply, Request, Totals};
use verbsim_ipc::message::Refusal;

use crate::{Caller, ClientId, Server};

/// The run that is the whole fabric. Every other lies inside it.
pub const WHOLE_FABRIC: u32 = 0;
const FIRST_RUN_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Run {
    parent: u32,
    /// Its connection has closed. It is kept while a process or a run is still inside it.
    ended: bool,
    /// The work of processes that have ended, and of the fabric process itself.
    finished: Totals,
}

#[derive(Default)]
pub struct Runs {
    whole: Run,
    open: FxHashMap<u32, Run>,
    owners: FxHashMap<ClientId, u32>,
    last: u32,
    /// The fabric ends with its last run.
    shared: bool,
}

impl Runs {
    /// `run` and those around it, from the inside out.
    pub fn lineage(&self, run: u32) -> impl Iterator<Item = u32> {
        let outward = |run: &u32| {
            (*run != WHOLE_FABRIC).then(|| self.open.get(run).map_or(WHOLE_FABRIC, |it| it.parent))
        };
        iter::successors(Some(run), outward)
    }

    /// Adds work that no live process's table shows.
    pub fn credit(&mut self, run: u32, totals: Totals) {
        for run in self.lineage(run).collect::<Vec<_>>() {
            if let Some(run) = self.open.get_mut(&run) {
                run.finished += totals;
            }
        }
        self.whole.finished += totals;
    }

    /// The run that a control connection began.
    pub fn owned_by(&self, client: ClientId) -> Option<u32> {
        self.owners.get(&client).copied()
    }

    fn begin(&mut self, caller: Caller) -> u32 {
        *self.owners.entry(caller.id).or_insert_with(|| {
            let parent =
                if self.open.contains_key(&caller.run) { caller.run } else { WHOLE_FABRIC };
            self.last += 1;
            self.open.insert(self.last, Run { parent, ..Run::default() });
            self.last
        })
    }
}

impl Server {
    pub(crate) fn control_closed(&mut self, caller: Caller) {
        let runs = &mut self.runs;
        let Some(run) = runs.owners.remove(&caller.id) else { return };
        runs.open.entry(run).and_modify(|run| run.ended = true);
        let live = runs.open.iter().filter(|(_, run)| !run.ended).map(|(id, _)| *id);
        let live = live.chain(self.verbs.processes().map(|process| process.caller.run));
        let needed: FxHashSet<_> = live.flat_map(|run| runs.lineage(run)).collect();
        runs.open.retain(|run, _| needed.contains(run));
        self.stopping |= runs.shared && runs.owners.is_empty();
    }

    /// Makes the fabric end when it has no run left, or if none comes.
    pub fn end_with_last_run(&mut self) {
        self.runs.shared = true;
        let check = |server: &mut Self, _| server.stopping |= server.runs.owners.is_empty();
        self.reactor.at(Instant::now() + FIRST_RUN_PATIENCE, check, 0);
    }

    /// What the processes of a run, and of the runs inside it, have done so far.
    pub fn totals(&self, run: u32) -> Totals {
        let mut totals = self.runs.open.get(&run).unwrap_or(&self.runs.whole).finished;
        for process in self.verbs.processes() {
            if self.runs.lineage(process.caller.run).any(|outer| outer == run) {
                totals += process.totals();
            }
        }
        totals
    }

    pub(crate) fn control_request(&mut self, caller: Caller, frame: Frame) -> io::Result<()> {
        let reply = match frame.decode()? {
            Request::Describe => Ok(Reply::Description(Description {
                node: self.nodes.name(caller.node).into(),
                next_node: self.nodes.name((caller.node + 1) % self.nodes.count()).into(),
                options: self.options.describe(),
            })),
            Request::Begin if self.runs.shared && self.stopping => {
                Err(Refusal::new(Errno::SHUTDOWN, "the fabric is ending"))
            }
            Request::Leave => {
                self.control_closed(caller);
                if self.stopping {
                    return Ok(());
                }
                Ok(Reply::Done)
            }
            Request::Begin => Ok(Reply::Run(self.runs.begin(caller))),
            Request::Totals => {
                Ok(Reply::Totals(self.totals(self.runs.owned_by(caller.id).unwrap_or(caller.run))))
            }
            Request::SetCables { name, plugged } => {
                self.set_cables(&name, plugged).map(|()| Reply::Done)
            }
            Request::Shutdown if self.options.fabric.is_none() => {
                Err(Refusal::new(Errno::PERM, "a private fabric ends with its command"))
            }
            Request::Shutdown => {
                self.stopping = true;
                Ok(Reply::Done)
            }
        };
        self.send(caller.id, &reply, &[]);
        Ok(())
    }
}
