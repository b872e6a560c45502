//! The RDMA connection manager: ids, their channels, and the commands that act on them.

mod address;
mod bind;
mod channel;
mod connect;
mod early;
mod multicast;
mod resolve;
mod stream;

use rustc_hash::FxHashMap;
use slab::Slab;
use verbsim_ipc::adapter::{Link, PortRef};
use verbsim_ipc::cm::{
    Address, AddressVector, ChannelId, Command, Description, Event, EventKind, Id, Parameters,
    Path, PortSpace, Reply, Setting, State,
};
use verbsim_wire::ip::IPOIB_QKEY;
use verbsim_wire::{Guid, QpType, Qpn};

use self::channel::{Channel, Subject};
use self::multicast::Membership;
use crate::ib::{CommId, Connections};
use crate::{Action, Counters, Error, Host, Port, StreamCommand, Token};

/// The most ids, and the most memberships, on one node.
const LIMIT: usize = 1 << 20;
/// The Q_Key of the UDP and IB port spaces.
const UDP_QKEY: u32 = 0x0123_4567;

/// The port to which an id is bound.
#[derive(Clone, Copy, Debug)]
struct Device {
    at: PortRef,
    link: Link,
    node_guid: Guid,
}

/// What carries an id's connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Carrier {
    None,
    Ib(CommId),
    /// A TCP connection that waits for this side's answer.
    StreamRequest(u64),
    Stream,
}

#[derive(Debug)]
struct Endpoint {
    token: Token,
    channel: ChannelId,
    uid: u64,
    state: State,
    space: PortSpace,
    qp_type: QpType,
    source: Option<Address>,
    destination: Option<Address>,
    /// Its key in the table of bindings.
    bound_to: Option<u64>,
    device: Option<Device>,
    path: Path,
    has_path: bool,
    carrier: Carrier,
    qpn: Option<Qpn>,
    qkey: Option<u32>,
    type_of_service: u8,
    ack_timeout: Option<u8>,
    reuse_address: bool,
    one_family: Option<bool>,
    /// How many more requests a listener may have unread.
    backlog: u32,
    /// The id of a request whose event is unread. No command can name it yet.
    unannounced: bool,
    memberships: Vec<usize>,
    events_read: u32,
}

impl Endpoint {
    fn expect(&self, state: State, action: &'static str) -> Result<(), Error> {
        if self.state == state { Ok(()) } else { Err(Error::State { action, state: self.state }) }
    }

    fn attach(&mut self, port: &Port) {
        self.device = Some(Device { at: port.at, link: port.link, node_guid: port.node_guid });
    }

    fn port(&self, host: &dyn Host) -> Result<Port, Error> {
        let device = self.device.ok_or(Error::Invalid("the id is not bound to a device"))?;
        host.ports().into_iter().find(|port| port.at == device.at).ok_or(Error::NoDevice)
    }

    fn is_on(&self, link: Link) -> bool {
        self.device.is_some_and(|device| device.link == link)
    }

    fn qkey(&self) -> u32 {
        self.qkey.unwrap_or(if self.space == PortSpace::Ipoib { IPOIB_QKEY } else { UDP_QKEY })
    }

    fn service_id(&self, address: Option<Address>) -> u64 {
        address.map_or(0, |address| address::service_id(self.space, address))
    }

    fn event(&self, kind: EventKind, status: i32) -> Event {
        Event {
            uid: self.uid,
            id: Id(self.token.index() as u32),
            kind,
            status,
            parameters: Parameters::default(),
            datagram: (self.qp_type == QpType::Ud).then(AddressVector::default),
        }
    }

    fn describe(&self) -> Description {
        Description {
            id: Id(self.token.index() as u32),
            channel: self.channel,
            state: self.state,
            space: self.space,
            qp_type: self.qp_type,
            qpn: self.qpn,
            source: self.source,
            destination: self.destination,
            port: self.device.map(|device| device.at),
            node_guid: self.device.map_or(Guid(0), |device| device.node_guid),
            path: self.path,
            has_path: self.has_path,
            service_id: self.service_id(self.destination.or(self.source)),
        }
    }
}

/// The connection manager of one node. After any call, its owner carries out [`Self::actions`].
#[derive(Debug)]
pub struct Manager {
    ids: Slab<Endpoint>,
    channels: FxHashMap<ChannelId, Channel>,
    /// The ids that hold each service id.
    bindings: FxHashMap<u64, Vec<usize>>,
    memberships: Slab<Membership>,
    connections: Connections,
    /// The oldest first.
    early: Vec<early::EarlyRequest>,
    actions: Vec<Action>,
    serial: u32,
    privileged: bool,
}

impl Manager {
    /// `seed` chooses ports, PSNs and communication ids. `privileged` opens ports below 1024.
    pub fn new(seed: u64, privileged: bool) -> Self {
        Self {
            ids: Slab::new(),
            channels: FxHashMap::default(),
            bindings: FxHashMap::default(),
            memberships: Slab::new(),
            connections: Connections::new(seed),
            early: Vec::new(),
            actions: Vec::new(),
            serial: 0,
            privileged,
        }
    }

    pub fn execute(
        &mut self,
        host: &mut dyn Host,
        channel: ChannelId,
        command: Command,
    ) -> Result<Reply, Error> {
        if !self.channels.contains_key(&channel) {
            return Err(Error::Invalid("the descriptor is not a channel of this node"));
        }
        let done = match command {
            Command::Create { uid, space, qp_type } => {
                return self
                    .create(channel, uid, space, qp_type)
                    .map(|at| Reply::Number(at as u32));
            }
            Command::Destroy(id) => {
                return Ok(Reply::Number(self.destroy(host, self.find(channel, id)?)));
            }
            Command::GetEvent => return self.next_event(channel).map(Reply::Event),
            Command::Describe(id) => {
                return Ok(Reply::Description(self.ids[self.find(channel, id)?].describe()));
            }
            Command::QpAttributes(id, state) => {
                let at = self.find(channel, id)?;
                return self.qp_attributes(host, at, state).map(Reply::QpAttributes);
            }
            Command::Join { id, uid, group, send_only } => {
                let at = self.find(channel, id)?;
                return self.join(host, at, uid, group, send_only).map(Reply::Number);
            }
            Command::Leave(number) => return self.leave(channel, number).map(Reply::Number),
            Command::Migrate(id, from) => {
                return Ok(Reply::Number(self.migrate(self.find(from, id)?, channel)));
            }
            Command::Bind(id, address) => self.bind(host, self.find(channel, id)?, address),
            Command::Listen { id, backlog } => self.listen(host, self.find(channel, id)?, backlog),
            Command::ResolveAddress { id, source, destination } => {
                self.resolve_address(host, self.find(channel, id)?, source, destination)
            }
            Command::ResolveRoute { id, timeout_ms } => {
                self.resolve_route(host, self.find(channel, id)?, timeout_ms)
            }
            Command::Connect(id, terms) => self.connect(host, self.find(channel, id)?, terms),
            Command::Accept { id, uid, parameters } => {
                self.accept(host, self.find(channel, id)?, uid, parameters)
            }
            Command::Reject { id, reason, private_data } => {
                self.reject(host, self.find(channel, id)?, reason, private_data)
            }
            Command::Disconnect(id) => self.disconnect(host, self.find(channel, id)?),
            Command::Establish(id) => self.establish(self.find(channel, id)?),
            Command::Set(id, setting) => self.set(self.find(channel, id)?, setting),
        };
        done.map(|()| Reply::Done)
    }

    /// Takes the work that has built up.
    pub fn actions(&mut self) -> Vec<Action> {
        let mads = self.connections.outbox.drain(..);
        self.actions.extend(mads.map(|(peer, mad)| Action::Send(peer, mad)));
        std::mem::take(&mut self.actions)
    }

    /// When [`Self::expire`] next has something to do.
    pub fn deadline(&self) -> Option<std::time::Instant> {
        self.early.first().map(|it| it.until).into_iter().chain(self.connections.deadline()).min()
    }

    /// Every id of the node, by number.
    pub fn list(&self) -> impl Iterator<Item = Description> {
        self.ids.iter().map(|(_, id)| id.describe())
    }

    pub fn counters(&self, port: PortRef) -> Counters {
        self.connections.counters.get(&port).cloned().unwrap_or_default()
    }

    /// Whether nothing is left of any id, binding, membership or connection.
    pub fn is_idle(&self) -> bool {
        let tables = self.ids.len() + self.bindings.len() + self.memberships.len();
        tables == 0 && self.connections.is_empty()
    }

    fn find(&self, channel: ChannelId, id: Id) -> Result<usize, Error> {
        match self.ids.get(id.0 as usize).filter(|found| !found.unannounced) {
            Some(found) if found.channel == channel => Ok(id.0 as usize),
            Some(_) => Err(Error::Invalid("the id belongs to another channel")),
            None => Err(Error::Unknown(id.0)),
        }
    }

    /// The id that a token names, unless it has been destroyed since.
    fn living(&self, token: Token) -> Option<usize> {
        self.ids.get(token.index()).filter(|id| id.token == token).map(|_| token.index())
    }

    fn token(&mut self, index: usize) -> Result<Token, Error> {
        if index >= LIMIT {
            return Err(Error::Limit(LIMIT));
        }
        self.serial = self.serial.wrapping_add(1);
        Ok(Token::new(self.serial, index))
    }

    fn create(
        &mut self,
        channel: ChannelId,
        uid: u64,
        space: PortSpace,
        qp_type: QpType,
    ) -> Result<usize, Error> {
        let token = self.token(self.ids.vacant_key())?;
        self.channel(channel).ids.insert(token.index());
        Ok(self.ids.insert(Endpoint {
            token,
            channel,
            uid,
            state: State::Idle,
            space,
            qp_type,
            source: None,
            destination: None,
            bound_to: None,
            device: None,
            path: Path::default(),
            has_path: false,
            carrier: Carrier::None,
            qpn: None,
            qkey: None,
            type_of_service: 0,
            ack_timeout: None,
            reuse_address: false,
            one_family: None,
            backlog: 0,
            unannounced: false,
            memberships: Vec::new(),
            events_read: 0,
        }))
    }

    /// Returns how many of the id's events were read, all of which librdmacm waits to see acked.
    fn destroy(&mut self, host: &mut dyn Host, at: usize) -> u32 {
        for number in self.ids[at].memberships.clone() {
            self.end_membership(number);
        }
        self.unbind(at);
        let id = self.ids.remove(at);
        let channel = self.channel(id.channel);
        channel.ids.remove(&at);
        for (subject, event) in channel.withdraw(|subject| subject.id == at) {
            if subject.is_request {
                self.destroy(host, event.id.0 as usize);
            }
        }
        // Nobody is left to hear that a socket failed.
        let _ = match id.carrier {
            Carrier::None => Ok(()),
            Carrier::Ib(connection) => {
                self.connections.destroy(host.now(), connection);
                Ok(())
            }
            Carrier::StreamRequest(request) => {
                host.stream(id.token, StreamCommand::Reject { request, private_data: Vec::new() })
            }
            Carrier::Stream => host.stream(id.token, StreamCommand::Destroy),
        };
        id.events_read
    }

    fn set(&mut self, at: usize, setting: Setting) -> Result<(), Error> {
        let id = &mut self.ids[at];
        match setting {
            Setting::TypeOfService(tos) => id.type_of_service = tos,
            Setting::ReuseAddress(reuse) if reuse && id.state != State::Listen => {
                id.reuse_address = true;
            }
            Setting::ReuseAddress(reuse) => {
                id.expect(State::Idle, "change the reuse of its address")?;
                id.reuse_address = reuse;
            }
            Setting::OneFamily(only) => {
                if id.state != State::AddressBound {
                    id.expect(State::Idle, "change its address families")?;
                }
                id.one_family = Some(only);
            }
            Setting::AckTimeout(_) if !matches!(id.qp_type, QpType::Rc | QpType::XrcInitiator) => {
                return Err(Error::Invalid("only a reliable requester has an ACK timeout"));
            }
            Setting::AckTimeout(timeout) => id.ack_timeout = Some(timeout),
            Setting::Path(path) => {
                id.expect(State::AddressResolved, "take a path")?;
                self.route_resolved(at, path);
            }
        }
        Ok(())
    }

    fn report(&mut self, at: usize, event: Event) {
        // The program has not yet said what it calls a request's id, so it could not place this.
        if self.ids[at].uid != 0 {
            self.enqueue(Subject { id: at, membership: None, is_request: false }, event);
        }
    }

    fn report_kind(&mut self, at: usize, kind: EventKind, status: i32) {
        self.report(at, self.ids[at].event(kind, status));
    }

    fn explain(&mut self, at: usize, sentence: String) {
        self.actions.push(Action::Explain(self.ids[at].channel, sentence));
    }
}
