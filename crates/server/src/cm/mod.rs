//! The connection manager's service: a [`Manager`] for each node that uses one, and its channels.

mod host;
mod mads;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};
use verbsim_cm::ucma::Written;
use verbsim_cm::{Action, Counters, Error, Host, Manager};
use verbsim_fabric::Fabric;
use verbsim_ipc::Frame;
use verbsim_ipc::adapter::PortRef;
use verbsim_ipc::cm::{ChannelId, Description, Reply, Request, Response, channel_of};
use verbsim_ipc::message::Refusal;

use self::host::NodeHost;
use self::mads::Agents;
use crate::reactor::{Interest, Watch};
use crate::{Caller, Server, cannot};

struct Channel {
    /// The fabric's end.
    socket: OwnedFd,
    watch: Watch,
    opener: Caller,
}

pub struct Cm {
    managers: FxHashMap<usize, Box<Manager>>,
    channels: FxHashMap<ChannelId, Channel>,
    agents: Agents,
}

impl Cm {
    pub(crate) fn new(fabric: &mut Fabric) -> io::Result<Self> {
        let agents = Agents::register(fabric).map_err(io::Error::other)?;
        Ok(Self { managers: FxHashMap::default(), channels: FxHashMap::default(), agents })
    }

    /// Every id of a node, by number, with the process that opened its channel.
    pub fn list(&self, node: usize) -> impl Iterator<Item = (Caller, Description)> {
        let ids = self.managers.get(&node).into_iter().flat_map(|manager| manager.list());
        ids.filter_map(|id| Some((self.channels.get(&id.channel)?.opener, id)))
    }

    pub fn counters(&self, node: usize, port: PortRef) -> Counters {
        self.managers.get(&node).map(|manager| manager.counters(port)).unwrap_or_default()
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.managers.values().filter_map(|manager| manager.deadline()).min()
    }
}

impl Server {
    /// Works on a node's manager, and then does what it asks. Not for use inside [`Host`]'s methods.
    pub(crate) fn with_manager<T>(
        &mut self,
        node: usize,
        work: impl FnOnce(&mut Manager, &mut dyn Host) -> T,
    ) -> T {
        let mut manager = self.cm.managers.remove(&node).unwrap_or_else(|| {
            // A peer on another machine must not take a new fabric's ids for an old one's.
            let mut seed = [0; 8];
            let _ = rustix::rand::getrandom(&mut seed, rustix::rand::GetRandomFlags::empty());
            Box::new(Manager::new(u64::from_ne_bytes(seed), rustix::process::geteuid().is_root()))
        });
        let result = work(&mut manager, &mut NodeHost { server: self, node });
        let actions = manager.actions();
        self.cm.managers.insert(node, manager);
        for action in actions {
            self.carry_out(node, action);
        }
        result
    }

    fn carry_out(&mut self, node: usize, action: Action) {
        match action {
            Action::Signal(channel) => {
                if let Some(channel) = self.cm.channels.get(&channel) {
                    // This fails only if the program has closed its end, which is handled next.
                    let _ = send(&channel.socket, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
                }
            }
            Action::Explain(channel, mut cause) => {
                if cause.ends_with(verbsim_cm::NO_LISTENER) && self.verbs.processes().count() == 1 {
                    cause += &format!(
                        ", and no other process is in this fabric; {}",
                        verbsim_ipc::route::SHARE_A_FABRIC
                    );
                }
                if let Some(pid) = self.cm.channels.get(&channel).map(|it| it.opener.pid) {
                    self.explain_to(pid, "the RDMA connection manager reported a failure", cause);
                }
            }
            Action::Send(peer, mad) => self.send_cm_mad(node, peer, mad),
            Action::FindPath { id, port, ends, service_id, timeout } => {
                self.find_path(node, port, id, (ends, service_id), timeout);
            }
            Action::Join { membership, port, group, send_only } => {
                self.change_membership(node, port, Some(membership), (group, send_only));
            }
            Action::Leave { port, group, send_only } => {
                self.change_membership(node, port, None, (group, send_only));
            }
        }
    }

    pub(crate) fn cm_request(&mut self, caller: Caller, frame: Frame) -> io::Result<()> {
        let request: Request = frame.decode()?;
        let channels = match request {
            Request::Open => {
                self.open_channel(caller);
                return Ok(());
            }
            Request::Call(channel, _) => [Some(channel), None],
            Request::Write { channel, other, .. } => [Some(channel), other],
        };
        // A descriptor that was inherited across `verbsim run --node` stays with its own node.
        let channel = channels[0].and_then(|channel| self.cm.channels.get(&channel));
        let node = channel.map_or(caller.node, |channel| channel.opener.node);
        let mut result = self.serve_cm(node, &request);
        if let Err(Error::PortInUse(_) | Error::PortCovered(_)) = result {
            // The holder may have been closed a moment ago, and the news not yet have been read.
            let channels: Vec<_> = self.cm.channels.keys().copied().collect();
            channels.into_iter().for_each(|channel| self.channel_ready(channel.0));
            result = self.serve_cm(node, &request);
        }
        let signals = self.with_manager(node, |manager, _| {
            channels.map(|channel| channel.map_or(0, |it| manager.take_spent_signals(it)))
        });
        self.send(caller.id, &Response { result: result.map_err(Refusal::from), signals }, &[]);
        Ok(())
    }

    fn serve_cm(&mut self, node: usize, request: &Request) -> Result<Reply, Error> {
        self.with_manager(node, |manager, host| match request {
            Request::Open => Ok(Reply::Done),
            Request::Call(channel, command) => manager.execute(host, *channel, command.clone()),
            Request::Write { channel, bytes, option, other } => manager
                .write(host, *channel, Written { bytes, option, other: *other })
                .map(Reply::Bytes),
        })
    }

    fn open_channel(&mut self, opener: Caller) {
        let opened = UnixStream::pair().and_then(|(ours, theirs)| {
            let id = channel_of(theirs.as_fd())?;
            let watch = self.reactor.watch(&ours, Interest::READABLE, Self::channel_ready, id.0)?;
            self.cm.channels.insert(id, Channel { socket: ours.into(), watch, opener });
            self.with_manager(opener.node, |manager, _| manager.open(id));
            Ok(theirs)
        });
        let opened = opened.map_err(|error| cannot("open an event channel", error));
        let fds: Vec<_> = opened.iter().map(AsFd::as_fd).collect();
        let result = opened.as_ref().map(|_| Reply::Done).map_err(Refusal::clone);
        self.send(opener.id, &Response { result, signals: [0; 2] }, &fds);
    }

    /// Ends a channel whose last descriptor has been closed. Bytes written to it mean nothing.
    fn channel_ready(&mut self, key: u64) {
        let id = ChannelId(key);
        let Some(channel) = self.cm.channels.get(&id) else { return };
        loop {
            match recv(&channel.socket, &mut [0; 4096], RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN) => return,
                Ok((1.., _)) | Err(Errno::INTR) => {}
                _ => break,
            }
        }
        let node = channel.opener.node;
        self.reactor.unwatch(channel.watch, &channel.socket);
        self.cm.channels.remove(&id);
        self.with_manager(node, |manager, host| manager.close(host, id));
    }

    /// Hands the managers their MADs and their timeouts.
    pub(crate) fn advance_cm(&mut self) {
        let now = Instant::now();
        let is_due = |manager: &Manager| manager.deadline().is_some_and(|due| due <= now);
        let due = self.cm.managers.iter().filter(|(_, manager)| is_due(manager));
        for node in due.map(|(&node, _)| node).collect::<Vec<_>>() {
            self.with_manager(node, |manager, host| manager.expire(host));
        }
        self.deliver_cm_mads();
    }
}
