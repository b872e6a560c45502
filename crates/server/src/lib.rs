//! The fabric process: one thread that sets up connections and answers management traffic.
//!
//! A service is a module with a field of [`Server`] for its state, and a line in each of
//! `request`, `closed` and, if it drives a state machine, `settle`.

mod client;
mod listener;
mod options;
pub mod reactor;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use verbsim_ipc::Frame;
use verbsim_ipc::message::Refusal;

use crate::client::Client;
pub use crate::client::{Caller, ClientId};
use crate::listener::Listener;
pub use crate::listener::out_of_descriptors;
pub use crate::options::Options;
use crate::reactor::{Interest, Reactor};

pub struct Server {
    pub options: Options,
    /// The runtime directory. It is private, and goes when the fabric does.
    pub directory: PathBuf,
    pub reactor: Reactor,
    /// The hosts' names.
    pub nodes: Vec<String>,
    listener: Listener,
    clients: FxHashMap<ClientId, Client>,
    last_client: u64,
}

impl Server {
    /// Builds the fabric and listens in `directory`.
    pub fn new(options: Options, directory: &Path) -> io::Result<Self> {
        let mut reactor = Reactor::new()?;
        let listener = Listener::bind(directory)?;
        reactor.watch(&listener.socket, Interest::READABLE, Self::accept, 0)?;
        Ok(Self {
            nodes: (0..options.hosts.unwrap_or(2)).map(|host| format!("node{host}")).collect(),
            options,
            directory: directory.into(),
            reactor,
            listener,
            clients: FxHashMap::default(),
            last_client: 0,
        })
    }

    /// Sleeps until there is work, and does it.
    pub fn turn(&mut self) -> io::Result<()> {
        let deadline = self.settle();
        for watch in self.reactor.wait(deadline)? {
            if let Some((callback, key)) = self.reactor.callback(watch) {
                callback(self, key);
            }
        }
        let now = Instant::now();
        while let Some((callback, key)) = self.reactor.take_due(now) {
            callback(self, key);
        }
        Ok(())
    }

    /// Hands a frame to its service. An error closes the connection.
    fn request(&mut self, caller: Caller, _frame: Frame) -> io::Result<()> {
        match caller.service {
            _ => Err(Errno::OPNOTSUPP.into()),
        }
    }

    fn closed(&mut self, caller: Caller) {
        match caller.service {
            _ => {}
        }
    }

    /// Passes on all that the state machines have put out, and says when one next needs the time.
    fn settle(&mut self) -> Option<Instant> {
        None
    }

    fn find_node(&self, name: Option<&str>) -> Result<usize, Refusal> {
        let Some(name) = name else { return Ok(0) };
        let unknown = || Refusal::new(Errno::NODEV, format!("the fabric has no node {name:?}"));
        self.nodes.iter().position(|node| node == name).ok_or_else(unknown)
    }
}
