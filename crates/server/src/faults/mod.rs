//! The fault service: the list of faults in force, and what each has done.
//!
//! Processes apply the faults that act on their own packets and calls. The fabric applies the rest.

mod events;
mod mads;
pub(crate) mod option;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering::Acquire;
use std::time::Instant;

use rustc_hash::FxHashSet;
use rustix::io::Errno;
use rustix::rand::{GetRandomFlags, getrandom};
use verbsim_fabric::counters::ErrorCounter;
use verbsim_fault::{Effect, Fault, Start, mix};
use verbsim_ipc::Frame;
use verbsim_ipc::adapter::Link;
use verbsim_ipc::fault::{Armed, Listing, Reply, Request, Status};
use verbsim_ipc::message::{Notice, Refusal};
use verbsim_ipc::route::Destination;
use verbsim_shm::table::{MAX_FAULTS, Table};

use self::events::Flaps;
use self::mads::MadLoss;
use crate::{Caller, Server};

pub(crate) struct Faults {
    seed: u64,
    entries: BTreeMap<u32, Entry>,
    last: u32,
    mads: MadLoss,
    pub flaps: Flaps,
}

struct Entry {
    fault: Fault,
    slot: u32,
    added: Instant,
    /// The node that it is narrowed to.
    node: Option<usize>,
    /// The counts of the fabric itself and of processes that have ended.
    matched: u64,
    struck: u64,
    /// The nodes on which an event has happened. It does not happen twice.
    happened: FxHashSet<usize>,
    /// Whether a partition stands.
    severs: bool,
}

impl Faults {
    pub fn new(seed: Option<u64>) -> Self {
        let seed = seed.unwrap_or_else(|| {
            let mut bytes = [0; 4];
            let _ = getrandom(&mut bytes, GetRandomFlags::INSECURE);
            u32::from_ne_bytes(bytes).into()
        });
        Self {
            seed,
            entries: BTreeMap::new(),
            last: 0,
            mads: MadLoss::default(),
            flaps: Flaps::default(),
        }
    }

    /// Keeps the counts of a process whose table is about to go.
    pub fn retire(&mut self, table: &Table) {
        for (&id, entry) in &mut self.entries {
            let (matched, struck) = entry.counts_in(id, table);
            entry.matched = entry.matched.wrapping_add(matched);
            entry.struck = entry.struck.wrapping_add(struck);
        }
    }

    /// Each fault has its own random numbers on each node.
    fn seed_for(&self, id: u32, node: usize) -> u64 {
        mix(mix(self.seed) ^ (u64::from(id) << 32 | node as u64))
    }
}

impl Entry {
    fn counts_in(&self, id: u32, table: &Table) -> (u64, u64) {
        let record = table.fault(self.slot);
        if record.id.load(Acquire) == id {
            (record.matched.get(), record.struck.get())
        } else {
            (0, 0)
        }
    }

    fn covers(&self, node: usize) -> bool {
        self.node.is_none_or(|only| only == node)
    }
}

fn refuse(cause: impl Into<String>) -> Refusal {
    Refusal::new(Errno::INVAL, cause)
}

impl Server {
    pub(crate) fn fault_request(&mut self, caller: Caller, frame: Frame) -> io::Result<()> {
        let reply = match frame.decode()? {
            Request::Add(specs) => self.add_faults(&specs).map(Reply::Faults),
            Request::List => Ok(Reply::Faults(self.list_faults())),
            Request::Clear(id) => self.clear_faults(id).map(Reply::Faults),
            Request::Armed => Ok(Reply::Armed(self.armed_faults(caller.node))),
            Request::Corrupted(to) => self.count_corruption(caller.node, to).map(|()| Reply::Done),
            Request::Struck { id, port } => {
                self.happen(id, caller.node..caller.node + 1, Some(port));
                Ok(Reply::Done)
            }
        };
        self.send(caller.id, &reply, &[]);
        Ok(())
    }

    pub(crate) fn add_faults(&mut self, specs: &[String]) -> Result<Listing, Refusal> {
        let mut faults = Vec::new();
        for spec in specs {
            let bad = |cause: String| refuse(format!("bad fault {spec:?}: {cause}"));
            for fault in verbsim_fault::parse(spec).map_err(|error| bad(error.to_string()))? {
                faults.push((self.check_fault(&fault).map_err(bad)?, fault));
            }
        }
        let used: FxHashSet<_> = self.faults.entries.values().map(|entry| entry.slot).collect();
        if used.len() + faults.len() > MAX_FAULTS {
            return Err(refuse(format!("at most {MAX_FAULTS} faults can be in force at once")));
        }
        let (first, added) = (self.faults.last + 1, Instant::now());
        for ((node, fault), slot) in faults.into_iter().zip((0..).filter(|n| !used.contains(n))) {
            self.faults.last += 1;
            let (id, start) = (self.faults.last, fault.start);
            let by_clock = fault.effect.is_event() && !fault.waits_for_traffic();
            let entry = Entry {
                fault,
                slot,
                added,
                node,
                matched: 0,
                struck: 0,
                happened: FxHashSet::default(),
                severs: false,
            };
            self.faults.entries.insert(id, entry);
            self.announce_faults();
            match start {
                _ if !by_clock => {}
                Start::Time(delay) => {
                    _ = self.reactor.at(added + delay, Self::event_due, id.into())
                }
                _ => self.event_due(id.into()),
            }
        }
        self.install_mad_loss();
        let mut listing = self.list_faults();
        listing.faults.retain(|status| status.id >= first);
        Ok(listing)
    }

    /// Gives the node that the fault is narrowed to, or says why it cannot work in this fabric.
    fn check_fault(&self, fault: &Fault) -> Result<Option<usize>, String> {
        let find = |name: &String| self.find_node(Some(name)).map_err(|refusal| refusal.cause);
        fault.nodes().try_for_each(|name| find(name).map(drop))?;
        let node = fault.node.as_ref().map(find).transpose()?;
        let ports = self.nodes.interfaces(node.unwrap_or(0)).len();
        if fault.port.is_some_and(|port| usize::from(port) > ports) {
            return Err(format!("the node's ports are numbered from 1 to {ports}"));
        }
        let on_packets = fault.effect.shapes_packets()
            || matches!(fault.effect, Effect::MadDrop | Effect::Partition(_))
            || (fault.effect.is_event() && fault.waits_for_traffic());
        if self.options.link() == Link::Iwarp && on_packets {
            return Err(
                "iWARP runs over the kernel's TCP, and has no packets or MADs of its own".into()
            );
        }
        Ok(node)
    }

    /// The faults in force, and what they have done so far.
    pub fn list_faults(&self) -> Listing {
        let status = |(&id, entry): (&u32, &Entry)| {
            let live = self.verbs.processes().map(|process| entry.counts_in(id, &process.table));
            let (matched, struck) = live
                .chain(self.faults.mads.counts(id))
                .fold((entry.matched, entry.struck), |sum, more| {
                    (sum.0.wrapping_add(more.0), sum.1.wrapping_add(more.1))
                });
            Status { id, spec: entry.fault.text.clone(), matched, struck }
        };
        Listing { seed: self.faults.seed, faults: self.faults.entries.iter().map(status).collect() }
    }

    fn clear_faults(&mut self, only: Option<u32>) -> Result<Listing, Refusal> {
        let mut listing = self.list_faults();
        listing.faults.retain(|status| only.is_none_or(|id| id == status.id));
        if let Some(id) = only.filter(|_| listing.faults.is_empty()) {
            return Err(refuse(format!("there is no fault {id}; `verbsim fault list` shows them")));
        }
        for status in &listing.faults {
            self.undo_event(status.id, |_| true);
            self.faults.entries.remove(&status.id);
        }
        self.install_mad_loss();
        self.announce_faults();
        Ok(listing)
    }

    fn armed_faults(&self, node: usize) -> Vec<Armed> {
        let applies = |(_, entry): &(&u32, &Entry)| {
            let fault = &entry.fault;
            let in_process = fault.watches_packets() || matches!(fault.effect, Effect::Fail { .. });
            in_process && entry.covers(node) && !entry.happened.contains(&node)
        };
        let arm = |(&id, entry): (&u32, &Entry)| Armed {
            id,
            slot: entry.slot,
            fault: entry.fault.clone(),
            seed: self.faults.seed_for(id, node),
            age: entry.added.elapsed(),
        };
        self.faults.entries.iter().filter(applies).map(arm).collect()
    }

    /// A process that posts sees the board. The notice is for one that only responds.
    fn announce_faults(&mut self) {
        self.verbs.board.change_faults();
        for process in self.verbs.processes().map(|it| it.id).collect::<Vec<_>>() {
            self.notify(process, &Notice::FaultsChanged, &[]);
        }
    }

    fn count_corruption(&mut self, node: usize, to: Destination) -> Result<(), Refusal> {
        if let Ok(path) = self.fabric.trace(self.port_id(node, to.from)?, to.into()) {
            self.fabric.count_error(path.destination, ErrorCounter::RcvErrors);
        }
        Ok(())
    }
}
