//! The SRP service: `add_target`, the processes that hold logins, and IsDM.

mod add_target;
mod scsi_host;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use verbsim_fabric::topology::PortId;
use verbsim_ipc::Frame;
use verbsim_ipc::adapter::{Link, PortRef};
use verbsim_ipc::message::Refusal;
use verbsim_ipc::session::{FABRIC_VARIABLE, NODE_VARIABLE, RUN_VARIABLE};
use verbsim_ipc::srp::{Host, INITIATOR, Login, Order, Reply, Request, Status};
use verbsim_wire::Gid;
use verbsim_wire::mad::smp::capability::DEVICE_MANAGEMENT;

use crate::{Caller, ClientId, Server};

/// The most logins of one node. Each is a process.
const MAX_LOGINS: usize = 256;
/// When trap 144 is raised again. OpenSM may report it before it has read the port's new
/// capabilities, and a subscriber that then asks is told that the port has no IsDM.
const REMINDERS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(5)];

#[derive(Default)]
pub(crate) struct Srp {
    /// Each open `add_target`, named after the connection that opened it.
    files: FxHashMap<ClientId, add_target::File>,
    /// By the connection to their process.
    sessions: BTreeMap<ClientId, Session>,
    /// The ports whose IsDM is set, and who asked.
    served: FxHashMap<PortId, ClientId>,
    /// Those who wait for a list.
    listing: Vec<Caller>,
    /// The number of each node's next SCSI host.
    next_host: FxHashMap<usize, u32>,
}

struct Session {
    node: usize,
    port: PortRef,
    source: Gid,
    login: Login,
    process: Child,
    /// The `add_target` that waits for the first attempt.
    asker: ClientId,
    /// `None` until the first attempt has succeeded.
    host: Option<Host>,
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Server {
    pub(crate) fn srp_request(&mut self, caller: Caller, mut frame: Frame) -> io::Result<()> {
        let result = match frame.decode()? {
            Request::OpenAddTarget(name) => self.open_add_target(caller, &name, frame.fds.pop()),
            Request::Serve(port) => self.serve_srp(caller, port),
            Request::Attach(number) => self.find_login(caller.node, number).map(|id| {
                let fds: Vec<_> = frame.fds.iter().map(AsFd::as_fd).collect();
                self.send(id, &Order::Attach, &fds);
            }),
            Request::Logout(number) => {
                self.find_login(caller.node, number).map(|id| self.close(id))
            }
            Request::List => {
                self.srp.listing.push(caller);
                self.answer_listings();
                return Ok(());
            }
            Request::Report(outcome) => return self.login_changed(caller.id, outcome),
        };
        self.send::<Reply>(caller.id, &result.map(|()| Vec::new()), &[]);
        Ok(())
    }

    pub(crate) fn srp_closed(&mut self, caller: Caller) {
        for (port, _) in self.srp.served.extract_if(|_, holder| *holder == caller.id) {
            self.fabric.set_capabilities(port, DEVICE_MANAGEMENT, false);
        }
        self.end_login(caller.id, Refusal::new(Errno::IO, "the initiator's process ended"));
    }

    fn serve_srp(&mut self, caller: Caller, port: PortRef) -> Result<(), Refusal> {
        let interface =
            self.nodes.interface(caller.node, port).filter(|_| self.fabric.link() == Link::Ib);
        let id =
            interface.ok_or(Refusal::new(Errno::NODEV, "there is no such InfiniBand port"))?.id;
        if *self.srp.served.entry(id).or_insert(caller.id) != caller.id {
            return Err(Refusal::new(Errno::BUSY, "another target process serves this port"));
        }
        self.fabric.set_capabilities(id, DEVICE_MANAGEMENT, true);
        if self.fabric.manager_port().is_none() {
            for delay in REMINDERS {
                self.reactor.at(Instant::now() + delay, Self::repeat_trap, caller.id.0);
            }
        }
        Ok(())
    }

    fn repeat_trap(&mut self, holder: u64) {
        if let Some((&port, _)) = self.srp.served.iter().find(|(_, it)| it.0 == holder) {
            self.fabric.raise_capability_trap(port);
        }
    }

    fn find_login(&self, node: usize, number: u32) -> Result<ClientId, Refusal> {
        let is_it =
            |it: &Session| it.node == node && it.host.as_ref().is_some_and(|h| h.number == number);
        let found = self.srp.sessions.iter().find(|(_, session)| is_it(session)).map(|(id, _)| *id);
        found.ok_or_else(|| {
            Refusal::new(Errno::NODEV, format!("this node has no SRP login host{number}"))
        })
    }

    /// Starts the process that logs in. Its report, or its end, gives `asker` the verdict.
    fn start_login(&mut self, asker: Caller, port: PortRef, login: Login) -> Result<(), Refusal> {
        let of_node = || self.srp.sessions.values().filter(|it| it.node == asker.node);
        if of_node().any(|it| it.port == port && it.login.duplicates(&login)) {
            return Err(Refusal::new(
                Errno::EXIST,
                "this port is already logged in to that target",
            ));
        } else if of_node().count() >= MAX_LOGINS {
            return Err(Refusal::new(Errno::NOMEM, format!("a node can have {MAX_LOGINS} logins")));
        }
        let interface = self.nodes.interface(asker.node, port);
        let source = interface.and_then(|it| self.fabric.gid(it.id, 0)).unwrap_or_default();
        let failed =
            |error| Refusal::new(Errno::NOMEM, format!("cannot start an initiator: {error}"));
        let (ours, theirs) = UnixStream::pair().map_err(failed)?;
        let id = self.adopt(ours.into(), asker).map_err(failed)?;
        let process = Command::new("/proc/self/exe")
            .arg(INITIATOR)
            .env(FABRIC_VARIABLE, &self.directory)
            .env(NODE_VARIABLE, self.nodes.name(asker.node))
            .env(RUN_VARIABLE, asker.run.to_string())
            .current_dir("/")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()
            .map_err(failed)?;
        self.send(id, &Order::Start { port, source, login }, &[]);
        let (node, asker) = (asker.node, asker.id);
        self.srp
            .sessions
            .insert(id, Session { node, port, source, login, process, asker, host: None });
        Ok(())
    }

    fn login_changed(&mut self, id: ClientId, outcome: Result<Status, Refusal>) -> io::Result<()> {
        let status = match outcome {
            Ok(status) => status,
            Err(refusal) => {
                self.end_login(id, refusal);
                return Err(Errno::CONNRESET.into());
            }
        };
        let session = self.srp.sessions.get_mut(&id).ok_or(Errno::INVAL)?;
        let is_new = session.host.is_none();
        let host = session.host.get_or_insert_with(|| {
            let next = self.srp.next_host.entry(session.node).or_default();
            Host {
                number: std::mem::replace(next, next.wrapping_add(1)),
                device: self.nodes.devices(session.node)[usize::from(session.port.device)]
                    .name
                    .clone(),
                port: session.port.port,
                target: session.login.target,
                status: Status::default(),
            }
        });
        host.status = status;
        let root = verbsim_ipc::sysfs::root(&self.directory, self.nodes.name(session.node));
        if is_new {
            if let Err(error) = scsi_host::create(&root, host, &session.login, session.source) {
                session.host = None;
                let cause = format!("cannot write scsi_host: {error}");
                self.end_login(id, Refusal::new(Errno::IO, cause));
                return Err(error);
            }
            let asker = session.asker;
            self.finish_line(asker, Ok(()));
        }
        Ok(())
    }

    fn end_login(&mut self, id: ClientId, refusal: Refusal) {
        let Some(session) = self.srp.sessions.remove(&id) else { return };
        let root = verbsim_ipc::sysfs::root(&self.directory, self.nodes.name(session.node));
        match &session.host {
            Some(host) => scsi_host::remove(&root, host),
            None => self.finish_line(session.asker, Err(refusal)),
        }
    }

    fn answer_listings(&mut self) {
        for caller in std::mem::take(&mut self.srp.listing) {
            let of_node = self.srp.sessions.values().filter(|it| it.node == caller.node);
            match of_node.map(|session| session.host.clone()).collect::<Option<Vec<_>>>() {
                Some(hosts) => self.send::<Reply>(caller.id, &Ok(hosts), &[]),
                None => self.srp.listing.push(caller),
            }
        }
    }
}
