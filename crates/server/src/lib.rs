//! The fabric process: one thread that sets up connections and answers management traffic.
//!
//! A service is a module with a field of [`Server`] for its state, and a line in each of
//! `request`, `closed` and, if it drives a state machine, `settle`.

mod address;
mod cables;
mod capture;
mod client;
mod cm;
mod config;
mod control;
mod faults;
mod hosts;
mod iwarp;
mod listener;
mod nodes;
mod observe;
pub mod options;
pub mod profile;
mod reactor;
mod srp;
mod subnet;
pub mod topology_file;
mod udp;
mod umad;
mod verbs;

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use verbsim_fabric::Fabric;
use verbsim_fabric::mad::Tap;
use verbsim_ipc::capture::Capture;
use verbsim_ipc::message::Refusal;
use verbsim_ipc::wire::Wiring;
use verbsim_ipc::{Frame, Service};
use verbsim_wire::Psn;

use crate::client::{Caller, Client, ClientId};
use crate::control::Runs;
pub use crate::control::WHOLE_FABRIC;
use crate::listener::{Listener, cannot, out_of_descriptors};
use crate::nodes::Nodes;
pub use crate::options::Options;
use crate::reactor::{Interest, Reactor};
pub use crate::subnet::StartError;
use crate::umad::Umad;
use crate::verbs::Verbs;

pub struct Server {
    pub options: Options,
    /// The runtime directory. It is private, and goes when the fabric does.
    pub directory: PathBuf,
    reactor: Reactor,
    fabric: Fabric,
    pub nodes: Nodes,
    runs: Runs,
    verbs: Verbs,
    cm: cm::Cm,
    faults: faults::Faults,
    observer: observe::Observer,
    srp: srp::Srp,
    umad: Umad,
    capture: Option<Capture>,
    udp: udp::Udp,
    iwarp: iwarp::Iwarp,
    /// That of the last MAD that was encoded.
    mad_psn: Psn,
    listener: Listener,
    clients: FxHashMap<ClientId, Client>,
    last_client: u64,
    /// Makes [`Self::serve_until`] return.
    stopping: bool,
}

impl Server {
    /// Builds the fabric and listens in `directory`.
    pub fn new(options: Options, directory: &Path) -> Result<Self, StartError> {
        let (mut fabric, nodes) = subnet::build(&options)?;
        let mut reactor = Reactor::new()?;
        let listener = Listener::bind(directory)?;
        reactor.watch(&listener.socket, Interest::READABLE, Self::accept, 0)?;
        let mut server = Self {
            cm: cm::Cm::new(&mut fabric)?,
            faults: faults::Faults::new(options.seed),
            umad: Umad::new(&mut fabric),
            options,
            directory: directory.into(),
            reactor,
            fabric,
            nodes,
            runs: Runs::default(),
            verbs: Verbs::new()?,
            observer: observe::Observer::default(),
            srp: srp::Srp::default(),
            capture: None,
            udp: udp::Udp::default(),
            iwarp: iwarp::Iwarp::default(),
            mad_psn: Psn::default(),
            listener,
            clients: FxHashMap::default(),
            last_client: 0,
            stopping: false,
        };
        server.attach_tap()?;
        server.add_faults(&server.options.fault.clone())?;
        server.start_wiring()?;
        Ok(server)
    }

    /// Binds the ports, and only then replaces any earlier capture.
    fn start_wiring(&mut self) -> Result<(), StartError> {
        let Wiring { udp, capture: watch } = self.options.wiring();
        if udp {
            self.bind_udp_ports()?;
        }
        if let Some(path) = &self.options.capture {
            let capture = capture::create(path);
            self.capture = Some(capture.map_err(|error| StartError::Capture(path.clone(), error))?);
        }
        let real = self.options.address.is_some();
        self.fabric.set_tap(Tap { watch, wire_inside: udp && !real, wire_outside: udp && real });
        Ok(())
    }

    /// Serves until `fd` is readable or the fabric is told to end.
    pub fn serve_until(&mut self, fd: impl AsFd) -> io::Result<()> {
        let stop = |server: &mut Self, _| server.stopping = true;
        let watch = self.reactor.watch(&fd, Interest::READABLE, stop, 0)?;
        while !std::mem::take(&mut self.stopping) {
            self.turn()?;
        }
        self.reactor.unwatch(watch, fd);
        Ok(())
    }

    /// Sleeps until there is work, and does it.
    fn turn(&mut self) -> io::Result<()> {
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
    fn request(&mut self, caller: Caller, frame: Frame) -> io::Result<()> {
        match caller.service {
            Service::Verbs => self.verbs_request(caller, frame),
            Service::Hosts => self.hosts_request(caller, frame),
            Service::Control => self.control_request(caller, frame),
            Service::Ucma => self.cm_request(caller, frame),
            Service::Srp => self.srp_request(caller, frame),
            Service::Sysfs => self.sysfs_request(caller, frame),
            Service::Nldev => self.nldev_request(caller, frame),
            Service::Fault => self.fault_request(caller, frame),
            Service::Observe => self.observe_request(caller, frame),
            Service::Umad => self.umad_request(caller, frame),
        }
    }

    fn closed(&mut self, caller: Caller) {
        match caller.service {
            Service::Verbs => self.verbs_closed(caller),
            Service::Srp => self.srp_closed(caller),
            Service::Control => self.control_closed(caller),
            Service::Umad => self.umad_closed(caller),
            _ => {}
        }
    }

    /// Passes on all that the state machines have put out, and says when one next needs the time.
    fn settle(&mut self) -> Option<Instant> {
        self.advance_fabric();
        self.advance_iwarp();
        self.advance_cm();
        self.deliver_umad();
        self.fabric.deadline().into_iter().chain(self.cm.deadline()).min()
    }

    /// The host with this name or GUID. No name is the first host.
    pub fn find_node(&self, name: Option<&str>) -> Result<usize, Refusal> {
        let Some(name) = name else { return Ok(0) };
        self.fabric.topology().find_host(name).ok_or_else(|| {
            let last = self.nodes.count() - 1;
            let known = match last {
                0..4 => (0..=last).map(|node| self.nodes.name(node)).collect::<Vec<_>>().join(", "),
                _ => format!("{} ... {}", self.nodes.name(0), self.nodes.name(last)),
            };
            Refusal::new(Errno::NODEV, format!("the fabric has no node {name:?}; it has {known}"))
        })
    }
}
