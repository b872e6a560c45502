//! Port spaces: binding, listening, and finding the listener for a request.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;

use verbsim_ipc::adapter::Link;
use verbsim_ipc::cm::{Address, PortSpace, State};

use super::address::{self, Family, family, is_wildcard};
use super::{Carrier, Endpoint, Manager};
use crate::{Error, Host, Port, StreamCommand};

// Linux's defaults.
const EPHEMERAL: RangeInclusive<u64> = 32768..=60999;
const PRIVILEGED: RangeInclusive<u64> = 1..=1023;
const MAX_BACKLOG: u32 = 1024;

impl Endpoint {
    /// Whether an address leaves the other families to others. Only IPv4 does so unasked.
    fn keeps_to_family(&self, address: Address) -> bool {
        self.one_family.unwrap_or(family(address) == Family::V4)
    }
}

impl Manager {
    pub(super) fn bind(&mut self, host: &dyn Host, at: usize, to: Address) -> Result<(), Error> {
        self.ids[at].expect(State::Idle, "bind")?;
        if matches!(to, Address::Ip(SocketAddr::V6(v6))
            if v6.ip().is_unicast_link_local() && v6.scope_id() == 0)
        {
            return Err(Error::Invalid("a link-local address needs the index of an interface"));
        }
        let ports = host.ports();
        let port = (!is_wildcard(to)).then(|| address::local_port(host, &ports, to)).transpose()?;
        let service_id = self.choose_service_id(at, to)?;
        let id = &mut self.ids[at];
        if let Some(port) = port {
            id.attach(port);
            id.path.source_gid = address::local_gid(port, to);
            id.path.pkey = address::partition(port, to);
        }
        address::set_service_id(id.source.insert(to), service_id.unwrap_or(0));
        id.state = State::AddressBound;
        id.bound_to = service_id;
        if let Some(service_id) = service_id {
            self.bindings.entry(service_id).or_default().push(at);
        }
        Ok(())
    }

    pub(super) fn unbind(&mut self, at: usize) {
        let Some(service_id) = self.ids[at].bound_to.take() else { return };
        let holders = self.bindings.entry(service_id).or_default();
        holders.retain(|&holder| holder != at);
        if holders.is_empty() {
            self.bindings.remove(&service_id);
        }
    }

    /// `None` for the active side of a bare service, which needs no name.
    fn choose_service_id(&mut self, at: usize, to: Address) -> Result<Option<u64>, Error> {
        let id = &self.ids[at];
        let wanted = address::wanted_service_id(id.space, to)?;
        let port = wanted & 0xffff;
        if id.space == PortSpace::Service {
            if wanted == 0 {
                return Ok(None);
            }
        } else if port == 0 {
            let count = EPHEMERAL.end() - EPHEMERAL.start() + 1;
            let first = self.connections.random() % count;
            let ports = (first..first + count).map(|step| EPHEMERAL.start() + step % count);
            let free = ports.map(|port| wanted | port).find(|it| !self.bindings.contains_key(it));
            return free.map(Some).ok_or(Error::NoPort);
        } else if PRIVILEGED.contains(&port) && !self.privileged {
            return Err(Error::Privileged(port));
        }
        self.check_sharing(at, to, wanted, id.reuse_address).map(|()| Some(wanted))
    }

    fn check_sharing(&self, at: usize, to: Address, wanted: u64, reuse: bool) -> Result<(), Error> {
        let id = &self.ids[at];
        let port = if id.space == PortSpace::Service { wanted } else { wanted & 0xffff };
        let holders = self.bindings.get(&wanted).into_iter().flatten();
        for other in holders.filter(|&&holder| holder != at).map(|&holder| &self.ids[holder]) {
            let Some(theirs) = other.source else { continue };
            let apart = id.keeps_to_family(to) && other.keeps_to_family(theirs);
            if reuse && other.reuse_address || apart && family(to) != family(theirs) {
                continue;
            }
            if is_wildcard(to) || is_wildcard(theirs) {
                return Err(Error::PortCovered(port));
            }
            if address::same_host(to, theirs) {
                return Err(Error::PortInUse(port));
            }
        }
        Ok(())
    }

    pub(super) fn listen(
        &mut self,
        host: &mut dyn Host,
        at: usize,
        backlog: u32,
    ) -> Result<(), Error> {
        if self.ids[at].state == State::Idle {
            self.bind(host, at, Address::Ip((Ipv4Addr::UNSPECIFIED, 0).into()))?;
        }
        let id = &self.ids[at];
        id.expect(State::AddressBound, "listen")?;
        let (Some(source), Some(service_id)) = (id.source, id.bound_to) else {
            return Err(Error::Invalid("a listener needs a service id"));
        };
        self.check_sharing(at, source, service_id, false)?;
        let backlog = if (1..MAX_BACKLOG).contains(&backlog) { backlog } else { MAX_BACKLOG };
        let id = &mut self.ids[at];
        if host.ports().iter().any(|port| port.link == Link::Iwarp) {
            let local = id.stream_address(source)?;
            host.stream(id.token, StreamCommand::Listen { local, backlog })
                .map_err(Error::Stream)?;
            id.carrier = Carrier::Stream;
        }
        (id.state, id.backlog, id.reuse_address) = (State::Listen, backlog, false);
        self.release_early_requests(host);
        Ok(())
    }

    pub(super) fn listeners(&self, service_id: u64) -> impl Iterator<Item = (usize, &Endpoint)> {
        let holders = self.bindings.get(&service_id).into_iter().flatten();
        holders.map(|&at| (at, &self.ids[at])).filter(|(_, id)| id.state == State::Listen)
    }
}

impl Endpoint {
    /// Whether this listener takes a request that came to `port`, for `called` if it names an IP
    /// address.
    pub(super) fn hears(&self, port: &Port, called: Option<Address>) -> bool {
        if self.device.is_some_and(|device| device.at != port.at) {
            return false;
        }
        match (self.source, called) {
            (Some(Address::Ib(_)), _) => true,
            (Some(own @ Address::Ip(socket)), Some(called @ Address::Ip(wanted))) => {
                // Any of the machine's own addresses means this node, so it matches the others.
                let is_alias = |it: SocketAddr| !port.addresses.contains(&it.ip().to_canonical());
                let same_family = family(own) == family(called);
                let matches = socket.ip() == wanted.ip() || is_alias(socket) || is_alias(wanted);
                same_family && matches || is_wildcard(own) && !self.keeps_to_family(own)
            }
            _ => false,
        }
    }
}
