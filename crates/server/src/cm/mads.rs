//! The managers' traffic on QP 1: with each other, and with the subnet administrator.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::io::Errno;
use verbsim_cm::{Group, Peer, Token, records};
use verbsim_fabric::Fabric;
use verbsim_fabric::mad::{
    Address, AgentId, Delivery, Mailbox, Outgoing, RegisterError, Registration,
};
use verbsim_fabric::topology::PortId;
use verbsim_ipc::adapter::{Link, PortRef, PortState};
use verbsim_ipc::cm::Path;
use verbsim_wire::Pkey;
use verbsim_wire::mad::{Class, Mad, Method, Status, cm, sa};

use crate::Server;

/// Linux's wait for the answer to a join or a leave.
const MEMBERSHIP_TIMEOUT: Duration = Duration::from_secs(3);
/// The tries into which the time for a question to the administrator is divided.
const TRIES: u32 = 4;

/// Who waits for the administrator.
#[derive(Clone, Copy)]
enum Asker {
    Path(Token),
    Join(Token),
    Nobody,
}

pub(super) struct Agents {
    mailbox: Mailbox,
    connection: AgentId,
    administration: AgentId,
    /// By the low half of the transaction id.
    questions: FxHashMap<u32, (usize, Asker)>,
    last_question: u32,
}

impl Agents {
    pub fn register(fabric: &mut Fabric) -> Result<Self, RegisterError> {
        let mailbox = fabric.open_mailbox();
        let connection =
            Registration::new(None, Class::CONNECTION, cm::CLASS_VERSION, &[Method::SEND]);
        let administration = Registration::new(None, Class::SUBNET_ADMIN, sa::VERSION, &[]);
        Ok(Self {
            mailbox,
            connection: fabric.register(mailbox, connection)?,
            administration: fabric.register(mailbox, administration)?,
            questions: FxHashMap::default(),
            last_question: 0,
        })
    }
}

impl Server {
    pub(super) fn send_cm_mad(&mut self, node: usize, peer: Peer, mad: Mad) {
        let Some(port) = self.nodes.interface(node, peer.port).map(|it| it.id) else { return };
        let gid_index = peer.local_gid.and_then(|gid| self.fabric.gid_index(port, gid));
        let to = Address {
            gid: peer.gid.filter(|_| self.fabric.link() != Link::Ib),
            gid_index: gid_index.unwrap_or(0) as u8,
            service_level: peer.service_level,
            pkey: self.own_pkey(port, peer.pkey),
            ..Address::gsi(peer.lid)
        };
        // A MAD that cannot go is as good as lost, and the protocol repeats it.
        let _ = self.fabric.send(
            self.cm.agents.connection,
            Outgoing::new(port, to, mad),
            Instant::now(),
        );
    }

    pub(super) fn find_path(
        &mut self,
        node: usize,
        port: PortRef,
        id: Token,
        (ends, service_id): (Path, u64),
        timeout: Duration,
    ) {
        let query = records::path_query(&ends, service_id);
        self.ask_administrator(node, port, Asker::Path(id), query, timeout);
    }

    /// Joins for a membership, or leaves.
    pub(super) fn change_membership(
        &mut self,
        node: usize,
        port: PortRef,
        membership: Option<Token>,
        (group, send_only): (Group, bool),
    ) {
        let (asker, request) = match membership {
            Some(token) => (Asker::Join(token), records::join_request(&group, send_only)),
            None => (Asker::Nobody, records::leave_request(&group, send_only)),
        };
        self.ask_administrator(node, port, asker, request, MEMBERSHIP_TIMEOUT);
    }

    pub(super) fn deliver_cm_mads(&mut self) {
        while let Some(delivery) = self.fabric.receive(self.cm.agents.mailbox) {
            let Delivery { agent, port, peer, mad, timed_out } = delivery;
            if agent == self.cm.agents.administration {
                let Some((node, asker)) = self.cm.agents.questions.remove(&(mad.tid() as u32))
                else {
                    continue;
                };
                let answer = match mad.status() {
                    _ if timed_out => Err(Errno::TIMEDOUT),
                    Status::OK => Ok(mad.data()),
                    _ => Err(Errno::INVAL),
                };
                self.answer_manager(node, asker, answer);
            } else if let Some(interface) = self.nodes.by_port(port) {
                let from = Peer {
                    port: interface.port,
                    lid: peer.lid,
                    gid: peer.gid,
                    local_gid: self.fabric.gid(port, peer.gid_index.into()),
                    service_level: peer.service_level,
                    pkey: peer.pkey,
                };
                self.with_manager(interface.node, |manager, host| {
                    manager.receive(host, from, &mad)
                });
            }
        }
    }

    /// The entry of the port's table for a partition.
    fn own_pkey(&self, port: PortId, partition: Pkey) -> Pkey {
        let entries = self.fabric.port(port).pkeys().iter().copied();
        entries.filter(|entry| entry.base() == partition.base()).max().unwrap_or(partition)
    }

    fn ask_administrator(
        &mut self,
        node: usize,
        port: PortRef,
        asker: Asker,
        mut mad: Mad,
        wait: Duration,
    ) {
        let Some(port) = self.nodes.interface(node, port).map(|it| it.id) else { return };
        let info = self.fabric.port_info(port);
        if info.state != PortState::Active {
            return self.answer_manager(node, asker, Err(Errno::NETDOWN));
        }
        let pkey = self.own_pkey(port, Pkey::DEFAULT);
        let to = Address { service_level: info.sm_sl, pkey, ..Address::gsi(info.sm_lid) };
        let agents = &mut self.cm.agents;
        agents.last_question = agents.last_question.wrapping_add(1);
        mad.set_tid(agents.last_question.into());
        let outgoing = Outgoing::new(port, to, mad).expecting_response(wait / TRIES, TRIES - 1);
        match self.fabric.send(agents.administration, outgoing, Instant::now()) {
            Ok(()) => _ = agents.questions.insert(agents.last_question, (node, asker)),
            Err(_) => self.answer_manager(node, asker, Err(Errno::NOMEM)),
        }
    }

    fn answer_manager(&mut self, node: usize, asker: Asker, answer: Result<&[u8], Errno>) {
        fn read<T>(answer: Result<&[u8], Errno>, decode: fn(&[u8]) -> Option<T>) -> Result<T, i32> {
            answer.and_then(|bytes| decode(bytes).ok_or(Errno::INVAL)).map_err(Errno::raw_os_error)
        }
        self.with_manager(node, |manager, host| match asker {
            Asker::Path(id) => manager.path_found(id, read(answer, records::read_path)),
            Asker::Join(token) => manager.joined(host, token, read(answer, records::read_group)),
            Asker::Nobody => {}
        });
    }
}
