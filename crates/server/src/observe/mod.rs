//! The services that show what is in a fabric: sysfs, RDMA netlink, and the counters of `stat`.

mod counts;
mod nldev;
mod objects;
mod snapshot;
mod sysfs;
mod view;

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};

use rustix::io::Errno;
use verbsim_inspect::res::printable;
use verbsim_ipc::Frame;
use verbsim_ipc::message::{Notice, Refusal};
use verbsim_ipc::observe::Request;
use verbsim_ipc::resource::Kind;

use crate::{Caller, Server};

#[derive(Default)]
pub(crate) struct Observer {
    netlink: nldev::Sockets,
    trees: sysfs::Trees,
}

impl Server {
    pub(crate) fn observe_request(&mut self, caller: Caller, frame: Frame) -> io::Result<()> {
        match frame.decode()? {
            Request::Nodes => {
                let names = (0..self.nodes.count()).map(|node| self.nodes.name(node).to_owned());
                self.send(caller.id, &names.collect::<Vec<_>>(), &[]);
            }
            Request::Snapshot { qps } => {
                self.fold_traffic();
                self.send(caller.id, &self.snapshot(qps), &[]);
            }
            Request::Count(totals) => {
                self.runs.credit(caller.run, totals);
                self.send(caller.id, &(), &[]);
            }
            Request::Holdings => {
                let mut counts = BTreeMap::<Kind, u32>::new();
                let own = self.verbs.processes().filter(|process| process.caller.pid == caller.pid);
                for (_, kind, _) in own.flat_map(|process| process.resources.keys()) {
                    *counts.entry(*kind).or_default() += 1;
                }
                self.send(caller.id, &Vec::from_iter(counts), &[]);
            }
            Request::WatchSysfs => {
                let reply = match self.watch_sysfs(caller.node) {
                    Ok(()) => Ok(self.nodes.name(caller.node).to_owned()),
                    Err(error) => Err(Refusal::new(Errno::IO, error.to_string())),
                };
                self.send(caller.id, &reply, &[]);
            }
        }
        Ok(())
    }

    /// Has a process tell its user of a failure, as it does with those that it finds itself.
    pub(crate) fn explain_to(&mut self, pid: u32, what: &str, cause: String) {
        let process = self.verbs.processes().find(|process| process.caller.pid == pid);
        if let Some(id) = process.map(|process| process.id) {
            self.notify(id, &Notice::Explain { what: what.into(), cause }, &[]);
        }
    }
}

/// Reports a trouble that no client is in a position to.
pub(crate) fn warn(message: fmt::Arguments<'_>) {
    let line = format!("verbsim: {}\n", printable(&message.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}
