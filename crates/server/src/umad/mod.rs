//! The umad service: the kernel's side of `/dev/infiniband/umadN` and `issmN`.

mod header;
mod socket;

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use verbsim_fabric::Fabric;
use verbsim_fabric::mad::{AgentId, Mailbox, Registration};
use verbsim_fabric::topology::PortId;
use verbsim_ipc::Frame;
use verbsim_ipc::adapter::Link;
use verbsim_ipc::message::Refusal;
use verbsim_ipc::umad::{Agent, MAX_AGENTS, Request};
use verbsim_wire::mad::Class;
use verbsim_wire::mad::smp::capability::IS_SM;

use crate::reactor::{Interest, Watch};
use crate::{Caller, ClientId, Server, out_of_descriptors};

/// An open umad file. It is named after the connection that opened it, and may outlive that.
struct File {
    port: PortId,
    socket: OwnedFd,
    watch: Watch,
    /// By the number that the program knows, with the number of the agent's queue pair.
    agents: [Option<(AgentId, u32)>; MAX_AGENTS],
    /// Packets for which the socket had no room, and their total size.
    unsent: VecDeque<Vec<u8>>,
    backlog: usize,
}

pub struct Umad {
    mailbox: Mailbox,
    files: FxHashMap<ClientId, File>,
    owners: FxHashMap<AgentId, (ClientId, u32)>,
    /// For each port whose issm file is open: its holder, and then those who wait for it.
    managers: FxHashMap<PortId, VecDeque<ClientId>>,
}

impl Umad {
    pub(crate) fn new(fabric: &mut Fabric) -> Self {
        Self {
            mailbox: fabric.open_mailbox(),
            files: FxHashMap::default(),
            owners: FxHashMap::default(),
            managers: FxHashMap::default(),
        }
    }
}

fn invalid(cause: impl ToString) -> Refusal {
    Refusal::new(Errno::INVAL, cause.to_string())
}

fn registration(port: PortId, agent: Agent) -> Result<Registration, Refusal> {
    let class = Class(agent.class);
    let has_class = agent.class != 0;
    if agent.qpn > 1 || (has_class && class.is_subnet() != (agent.qpn == 0)) {
        return Err(invalid(format!("class {:#x} is not on QP {}", agent.class, agent.qpn)));
    } else if agent.class >= 0x50 && class != Class::SUBNET_DIRECTED {
        return Err(invalid(format!("class {:#x} is reserved", agent.class)));
    } else if agent.rmpp_version > 1 {
        return Err(invalid(format!("there is no RMPP version {}", agent.rmpp_version)));
    } else if has_class && agent.oui >> 24 != 0 {
        return Err(invalid("an OUI has 24 bits"));
    }
    let methods = u128::from(agent.methods[0]) | u128::from(agent.methods[1]) << 64;
    Ok(Registration {
        port: Some(port),
        class,
        version: agent.class_version,
        methods: if has_class { methods } else { 0 },
        oui: agent.oui,
        rmpp: agent.rmpp_version != 0 && !agent.user_rmpp,
    })
}

impl Server {
    pub(crate) fn umad_request(&mut self, caller: Caller, mut frame: Frame) -> io::Result<()> {
        // What the program wrote before this call comes first.
        self.read_umad_socket(caller.id);
        let reply = match frame.decode()? {
            Request::Open(index) => self.open_umad(caller, index, frame.fds.pop()),
            Request::OpenSm { index, wait } => match self.open_issm(caller, index, wait) {
                Ok(false) => return Ok(()),
                result => result.map(|_| 0),
            },
            Request::Register(agent) => self.register_umad_agent(caller.id, agent),
            Request::Unregister(number) => self.unregister_umad_agent(caller.id, number),
            Request::Send(packet) => self.send_umad_packet(caller.id, &packet).map(|()| 0),
        };
        self.send(caller.id, &reply, &[]);
        Ok(())
    }

    /// Passes an issm file on to whoever waits for it.
    pub(crate) fn umad_closed(&mut self, caller: Caller) {
        let mut queues = self.umad.managers.iter_mut();
        let Some((&port, queue)) = queues.find(|(_, queue)| queue.contains(&caller.id)) else {
            return;
        };
        let was_holder = queue.front() == Some(&caller.id);
        queue.retain(|client| *client != caller.id);
        match queue.front().copied() {
            Some(next) if was_holder => self.send(next, &Ok::<u32, Refusal>(0), &[]),
            Some(_) => {}
            None => {
                self.umad.managers.remove(&port);
                self.fabric.set_capabilities(port, IS_SM, false);
            }
        }
    }

    fn umad_port(&self, caller: Caller, index: u32) -> Result<PortId, Refusal> {
        let port = self.nodes.interfaces(caller.node).get(index as usize).map(|it| it.id);
        let missing = || Refusal::new(Errno::NOENT, format!("no port has management file {index}"));
        port.filter(|_| self.fabric.link() != Link::Iwarp).ok_or_else(missing)
    }

    fn open_umad(
        &mut self,
        caller: Caller,
        index: u32,
        socket: Option<OwnedFd>,
    ) -> Result<u32, Refusal> {
        let port = self.umad_port(caller, index)?;
        let socket = socket.ok_or_else(out_of_descriptors)?;
        self.close_umad_file(caller.id);
        let watch =
            (self.reactor.watch(&socket, Interest::READABLE, Self::umad_socket_ready, caller.id.0))
                .map_err(|error| Refusal::new(Errno::NOMEM, error.to_string()))?;
        let agents = [None; MAX_AGENTS];
        self.umad.files.insert(
            caller.id,
            File { port, socket, watch, agents, unsent: VecDeque::new(), backlog: 0 },
        );
        Ok(0)
    }

    fn close_umad_file(&mut self, id: ClientId) {
        let Some(file) = self.umad.files.remove(&id) else { return };
        self.reactor.unwatch(file.watch, &file.socket);
        for (agent, _) in file.agents.into_iter().flatten() {
            self.umad.owners.remove(&agent);
            self.fabric.unregister(agent);
        }
    }

    /// Returns whether the caller now holds the file, rather than waits for it.
    fn open_issm(&mut self, caller: Caller, index: u32, wait: bool) -> Result<bool, Refusal> {
        let port = self.umad_port(caller, index)?;
        if self.fabric.link() != Link::Ib {
            return Err(Refusal::new(Errno::NOENT, "an Ethernet port has no subnet manager"));
        } else if self.fabric.manager_port() == Some(port) {
            return Err(Refusal::new(Errno::BUSY, "the built-in subnet manager runs on this port"));
        }
        let queue = self.umad.managers.entry(port).or_default();
        let is_free = queue.is_empty();
        if !is_free && !wait {
            return Err(Refusal::new(Errno::AGAIN, "a subnet manager already runs on this port"));
        }
        queue.push_back(caller.id);
        self.fabric.set_capabilities(port, IS_SM, true);
        Ok(is_free)
    }

    fn register_umad_agent(&mut self, id: ClientId, wanted: Agent) -> Result<u32, Refusal> {
        let file = self.umad.files.get_mut(&id).ok_or_else(|| invalid("the file is closed"))?;
        let full = || Refusal::new(Errno::NOMEM, format!("a file can have {MAX_AGENTS} agents"));
        let number = file.agents.iter().position(Option::is_none).ok_or_else(full)?;
        let agent = self
            .fabric
            .register(self.umad.mailbox, registration(file.port, wanted)?)
            .map_err(|error| {
                use verbsim_fabric::mad::RegisterError::NoSubnetManagement;
                let errno =
                    if error == NoSubnetManagement { Errno::PROTONOSUPPORT } else { Errno::INVAL };
                Refusal::new(errno, error.to_string())
            })?;
        file.agents[number] = Some((agent, wanted.qpn));
        self.umad.owners.insert(agent, (id, number as u32));
        Ok(number as u32)
    }

    fn unregister_umad_agent(&mut self, id: ClientId, number: u32) -> Result<u32, Refusal> {
        let slot =
            self.umad.files.get_mut(&id).and_then(|file| file.agents.get_mut(number as usize));
        let (agent, _) =
            slot.and_then(Option::take).ok_or_else(|| invalid("there is no such agent"))?;
        self.umad.owners.remove(&agent);
        self.fabric.unregister(agent);
        Ok(number)
    }
}
