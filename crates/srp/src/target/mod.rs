//! A target process: the device-management agent of a port, and a thread for each login.

mod config;
mod disk;
mod session;
mod unit;

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use verbsim_device::{EventKind as DeviceEvent, Qp, lock};
use verbsim_ipc::cm::{Channel, Event, EventKind, Id, Parameters};
use verbsim_ipc::srp::{Identity, Reply, Request};
use verbsim_ipc::{Connection, Service};
use verbsim_wire::mad::{Class, Method, dm};
use verbsim_wire::{Pkey, QpType};

pub use config::{ConfigError, TargetConfig};
pub use disk::DiskError;
pub(crate) use unit::IoUnit;
pub use unit::UnitError;

use self::disk::Disk;
use self::session::Session;
use crate::iu::{
    BOTH_FORMATS, Command, LoginReject, LoginRequest, LoginResponse, Rejection, opcode,
};
use crate::poll::readable;
use crate::queue::{Queue, abort};
use crate::umad::{Received, Umad};
use crate::verbs::Adapter;
use crate::{Error, Port, discovery};

/// How many commands an initiator may have in progress.
const CREDITS: u32 = 64;
/// Room for as many segments as a command can count.
const MAX_COMMAND: usize = Command::length_with(255);
const MAX_RESPONSE: u32 = 256;
const READ_DEPTH: u8 = 4;
const MAX_SESSIONS: usize = 256;

/// A connection, and the thread that serves it.
struct Nexus {
    login: LoginRequest,
    qp: verbsim_device::Id<Qp>,
    thread: JoinHandle<()>,
}

pub struct Target {
    unit: IoUnit,
    /// In the order of the unit's services.
    disks: Vec<Arc<Disk>>,
    adapter: Arc<Adapter>,
    agent: Umad,
    cm: Channel,
    sessions: HashMap<Id, Nexus>,
    /// IsDM lasts as long as this does.
    fabric: Connection,
}

impl Target {
    /// When this returns, the targets can be found and logged in to.
    pub fn start(port: &Port, configs: &[TargetConfig]) -> Result<Self, Error> {
        let adapter = Adapter::open(port.reference().device)?;
        let device = lock()?.device(adapter.context)?.clone();
        let unit =
            IoUnit::new(configs, device.node_guid, device.vendor_id, std::process::id() as u16)?;
        let disks = configs.iter().zip(&unit.services).map(|(config, service)| {
            let serial = format!("{:016x}{:016x}", service.id_ext, service.ioc_guid.0);
            Disk::open(&config.disk, config.read_only, serial).map(Arc::new)
        });
        let disks = disks.collect::<Result<_, _>>()?;
        let agent = Umad::open(port, Class::DEVICE, dm::VERSION, &[Method::GET, Method::SET]);
        let agent = agent.map_err(|error| match error {
            Error::Refused(_) => Error::AlreadyServed(port.to_string()),
            other => other,
        })?;
        let mut cm = Channel::open()?;
        cm.listen(port.gid()?, unit.service_id)?;
        let mut fabric = Connection::open(Service::Srp)?;
        fabric.call::<_, Reply>(&Request::Serve(port.reference()), &[])?.0?;
        Ok(Self { unit, disks, adapter, agent, cm, sessions: HashMap::new(), fabric })
    }

    /// The line that logs in to each target, in the default partition.
    pub fn lines(&self, port: &Port) -> Result<Vec<String>, Error> {
        let (dgid, pkey, service_id) = (port.gid()?, Pkey::DEFAULT, self.unit.service_id);
        let line = |it: &unit::Service| {
            let target =
                Identity { id_ext: it.id_ext, ioc_guid: it.ioc_guid, dgid, pkey, service_id };
            discovery::plain_line(&target, it.io_class)
        };
        Ok(self.unit.services.iter().map(line).collect())
    }

    /// Serves until the fabric ends.
    pub fn serve(mut self) -> Result<(), Error> {
        loop {
            let fds =
                [self.fabric.as_fd(), self.agent.as_fd(), self.cm.as_fd(), self.adapter.as_fd()];
            let ready = readable(&fds, None)?;
            if ready[0] {
                return Ok(());
            }
            match self.step(ready[1]) {
                Err(_)
                    if readable(&[self.fabric.as_fd()], Some(Duration::from_millis(100)))?[0] =>
                {
                    return Ok(());
                }
                other => other?,
            }
        }
    }

    fn step(&mut self, has_mad: bool) -> Result<(), Error> {
        if has_mad {
            let Received { header, mad } = self.agent.receive()?;
            if let Some(response) = self.unit.answer(mad).filter(|_| header.status == 0) {
                self.agent.send(header, &response)?;
            }
        }
        while let Some(event) = self.adapter.event()? {
            if event.kind == DeviceEvent::DeviceFatal {
                return Err(Error::DeviceFailed);
            }
        }
        while let Some(event) = self.cm.event(Duration::ZERO)? {
            match event.kind {
                EventKind::ConnectRequest => self.answer_login(&event),
                EventKind::Established => {}
                _ => self.end_session(event.id),
            }
        }
        Ok(())
    }

    fn answer_login(&mut self, event: &Event) {
        let login = LoginRequest::decode(&event.parameters.private_data);
        if let Err(reason) = self.admit(event, login) {
            let (opcode, tag, formats) = (opcode::LOGIN_REJECT, login.tag, BOTH_FORMATS);
            let reject = LoginReject { opcode, reason: reason as u32, tag, formats };
            // The initiator may have given up already.
            let _ = (self.cm.reject(event.id, &reject.to_bytes()), self.cm.destroy(event.id));
        }
    }

    fn admit(&mut self, event: &Event, login: LoginRequest) -> Result<(), Rejection> {
        let disk = self.unit.services.iter().position(|it| it.port_identifier() == login.target);
        let disk = match disk {
            _ if login.opcode != opcode::LOGIN_REQUEST => return Err(Rejection::Unspecified),
            _ if login.max_command as usize > MAX_COMMAND => return Err(Rejection::UnitTooLong),
            _ if login.formats & !BOTH_FORMATS != 0 => return Err(Rejection::BufferFormat),
            None => return Err(Rejection::NoSuchTarget),
            Some(index) => self.disks[index].clone(),
        };
        // An old connection must end first, or its last write could land on top of a newer one.
        let is_stale = |it: &Nexus| {
            let is_same = (it.login.initiator, it.login.target) == (login.initiator, login.target);
            it.thread.is_finished() || is_same && !login.multichannel
        };
        let stale: Vec<_> =
            self.sessions.iter().filter(|(_, it)| is_stale(it)).map(|(id, _)| *id).collect();
        stale.into_iter().for_each(|id| self.end_session(id));
        if self.sessions.len() >= MAX_SESSIONS {
            return Err(Rejection::NoResources);
        }
        self.accept(event, login, disk).map_err(|_| Rejection::NoResources)
    }

    fn accept(&mut self, event: &Event, login: LoginRequest, disk: Arc<Disk>) -> Result<(), Error> {
        let queue = Queue::new(&self.adapter, QpType::Rc, CREDITS, MAX_COMMAND as u32)?;
        queue.start(|state| self.cm.qp_attributes(event.id, state))?;
        let response = LoginResponse {
            opcode: opcode::LOGIN_RESPONSE,
            credits: CREDITS,
            tag: login.tag,
            max_command: MAX_COMMAND as u32,
            max_response: MAX_RESPONSE,
            formats: BOTH_FORMATS,
        };
        let parameters = Parameters {
            qpn: queue.qpn,
            private_data: response.to_bytes().into(),
            initiator_depth: READ_DEPTH.min(event.parameters.initiator_depth),
            rnr_retry_count: 7,
            ..Parameters::default()
        };
        let qp = queue.qp;
        let session = Session::new(&self.adapter, queue, disk)?;
        self.cm.accept(event.id, parameters)?;
        let thread = thread::Builder::new().spawn(|| session.serve())?;
        self.sessions.insert(event.id, Nexus { login, qp, thread });
        Ok(())
    }

    fn end_session(&mut self, id: Id) {
        if let Some(Nexus { qp, thread, .. }) = self.sessions.remove(&id) {
            abort(qp);
            let _ = (thread.join(), self.cm.disconnect(id), self.cm.destroy(id));
        }
    }
}
