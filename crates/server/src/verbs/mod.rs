//! The verbs service: what the kernel and the adapter's firmware would keep for a node.

mod ether;
mod groups;
mod objects;
mod process;
mod qpn;
mod routing;
mod tap;
mod traffic;
mod wire;
mod xrc;

use std::io;
use std::os::fd::OwnedFd;

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::io::Errno;
use verbsim_fabric::topology::PortId;
use verbsim_ipc::Frame;
use verbsim_ipc::adapter::PortRef;
use verbsim_ipc::message::{Refusal, Reply, Request};
use verbsim_ipc::resource::Kind;
use verbsim_ipc::route::ProcessId;
use verbsim_shm::Shared;
use verbsim_shm::table::{Board, Counter};

use self::ether::Ether;
use self::groups::Groups;
use self::objects::Inventory;
pub use self::process::{Process, QueuePair};
pub use self::qpn::BLOCK_BITS;
use self::qpn::Blocks;
use crate::{Caller, ClientId, Server};

/// A reply and the descriptors that go with it.
type Answer = Result<(Reply, Vec<OwnedFd>), Refusal>;

pub struct Verbs {
    pub board: Shared<Board>,
    board_file: OwnedFd,
    processes: FxHashMap<ProcessId, Process>,
    by_client: FxHashMap<ClientId, ProcessId>,
    last_process: u32,
    /// The memory of each pair of processes that have met, the lesser first.
    channels: FxHashMap<(ProcessId, ProcessId), OwnedFd>,
    /// By node, device and kind.
    inventories: FxHashMap<(usize, u8, Kind), Inventory>,
    blocks: Blocks,
    groups: Groups,
    ether: Ether,
    xrc: xrc::Domains,
    /// Nodes on which someone has looked for a queue pair in vain, and may remember that.
    missed: FxHashSet<usize>,
    /// The adapter counters of processes that have ended.
    retired: FxHashMap<PortId, [u64; Counter::ALL.len()]>,
}

impl Verbs {
    pub(crate) fn new() -> io::Result<Self> {
        let (board, board_file) = Shared::create("verbsim-board")?;
        Ok(Self {
            board,
            board_file,
            processes: FxHashMap::default(),
            by_client: FxHashMap::default(),
            last_process: 0,
            channels: FxHashMap::default(),
            inventories: FxHashMap::default(),
            blocks: Blocks::default(),
            groups: Groups::default(),
            ether: Ether::default(),
            xrc: xrc::Domains::default(),
            missed: FxHashSet::default(),
            retired: FxHashMap::default(),
        })
    }

    /// In no particular order.
    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.processes.values()
    }

    /// In no particular order.
    pub fn on_node(&self, node: usize) -> impl Iterator<Item = &Process> {
        self.processes().filter(move |process| process.caller.node == node)
    }

    pub fn process(&self, id: ProcessId) -> Option<&Process> {
        self.processes.get(&id)
    }
}

fn not_attached() -> Refusal {
    Refusal::new(Errno::NOTCONN, "the process has not attached to the fabric")
}

impl Server {
    pub(crate) fn verbs_request(&mut self, caller: Caller, frame: Frame) -> io::Result<()> {
        let answer = match frame.decode()? {
            Request::Devices => Ok(bare(Reply::Devices(self.nodes.devices(caller.node).into()))),
            Request::QueryPort(port) => self.query_port(caller.node, port).map(bare),
            Request::Attach => self.attach(caller, frame),
            request => match self.verbs.by_client.get(&caller.id) {
                Some(&id) => self.process_request(caller.node, id, request),
                None => Err(not_attached()),
            },
        };
        let fds = answer.as_ref().map_or_else(|_| Vec::new(), |(_, fds)| process::borrow(fds));
        self.send(caller.id, &answer.as_ref().map(|(reply, _)| reply), &fds);
        Ok(())
    }

    fn process_request(&mut self, node: usize, id: ProcessId, request: Request) -> Answer {
        match request {
            Request::Create { device, resource } => {
                return Ok(bare(Reply::Created(self.create_object(id, device, resource)?)));
            }
            Request::Resolve(destination) => {
                return Ok(bare(Reply::Route(self.resolve(node, id, destination)?)));
            }
            Request::Ether(request) => return self.ether_request(node, id, request),
            Request::Wire(request) => return self.wire_request(node, id, request),
            Request::Xrc(request) => {
                return Ok(bare(Reply::Xrc(self.xrc_request(node, id, request)?)));
            }
            Request::Connect(other) => return self.introduce(id, other),
            Request::Update { device, number, resource } => {
                self.update_object(id, device, number, resource)?;
            }
            Request::Destroy { device, kind, number } => {
                self.destroy_object(id, (device, kind, number))?;
            }
            Request::JoinGroup { port, qpn, gid, lid } => {
                self.join_group(id, port, qpn, (gid, lid))?
            }
            Request::LeaveGroup { qpn, gid, lid, .. } => self.leave_group(id, qpn, (gid, lid))?,
            Request::Send(datagram) => self.send_to_management(node, datagram)?,
            Request::Devices | Request::QueryPort(_) | Request::Attach => {}
        }
        Ok(bare(Reply::Done))
    }

    fn query_port(&self, node: usize, port: PortRef) -> Result<Reply, Refusal> {
        let id = self.port_id(node, port)?;
        let mut info = self.fabric.port_info(id);
        let dropped =
            |counter| u32::try_from(self.adapter_counter(id, counter)).unwrap_or(u32::MAX);
        info.bad_pkeys = info.bad_pkeys.saturating_add(dropped(Counter::BadPkeys));
        info.bad_qkeys = info.bad_qkeys.saturating_add(dropped(Counter::BadQkeys));
        Ok(Reply::Port(info))
    }

    /// A node's port, as the fabric knows it.
    pub(crate) fn port_id(&self, node: usize, port: PortRef) -> Result<PortId, Refusal> {
        self.nodes.interface(node, port).map(|interface| interface.id).ok_or_else(|| {
            Refusal::new(Errno::INVAL, format!("vsim{} has no port {}", port.device, port.port))
        })
    }
}

fn bare(reply: Reply) -> (Reply, Vec<OwnedFd>) {
    (reply, Vec::new())
}
