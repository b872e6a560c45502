//! All the verbs state of a process.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;
use rustix::fs::{Mode, OFlags};
use verbsim_ipc::Connection;
use verbsim_ipc::adapter::{DeviceInfo, PortInfo, PortRef};
use verbsim_ipc::hidden::Hidden;
use verbsim_ipc::message::{Attached, Reply, Request};
use verbsim_shm::Shared;
use verbsim_shm::table::{Board, Table};
use verbsim_wire::Qpn;

use crate::arena::Arena;
use crate::diagnosis::SETTINGS;
use crate::fabric::Fabric;
use crate::faults::Faults;
use crate::keys::Keys;
use crate::link::{Inlet, Links};
use crate::progress::Agenda;
use crate::raw::Ether;
use crate::runtime::Helper;
use crate::strict::Strict;
use crate::wire::Wire;
use crate::{Ah, Channel, Context, Cq, DeviceMemory, Error, Id, Pd, Qp, Result, Srq, Xrcd};

/// Its three parts are borrowed at once: a queue pair takes a packet from an inlet, and works on
/// the core.
pub struct Engine {
    pub(crate) qps: Arena<Qp>,
    pub(crate) inlets: Vec<Inlet>,
    pub(crate) core: Core,
}

pub(crate) struct Core {
    pub me: Attached,
    pub fabric: Fabric,
    /// `None` once the fabric has gone.
    pub notices: Option<Hidden<Connection>>,
    /// Both stay mapped for the life of the process.
    pub table: &'static Table,
    pub board: &'static Board,
    pub helper: Helper,
    pub links: Links,
    pub wire: Wire,
    pub agenda: Agenda,
    pub contexts: Arena<Context>,
    pub pds: Arena<Pd>,
    pub channels: Arena<Channel>,
    pub cqs: Arena<Cq>,
    pub srqs: Arena<Srq>,
    pub ahs: Arena<Ah>,
    pub xrcds: Arena<Xrcd>,
    pub device_memory: Arena<DeviceMemory>,
    /// The cookies of XRC targets' further openings.
    pub openings: Vec<(Id<Qp>, u64)>,
    /// The queues whose event moderation is holding back, and until when.
    pub held_events: Vec<(Id<Cq>, Instant)>,
    pub keys: Keys,
    pub faults: Faults,
    pub strict: Strict,
    pub trace: bool,
    /// The version of the board's faults under which no post or poll needs watching.
    pub calm: u64,
    pub ether: Ether,
    /// Queue pairs by device and number.
    pub qpns: FxHashMap<(u8, Qpn), Id<Qp>>,
}

impl Engine {
    /// Joins the fabric that the environment names.
    pub(crate) fn attach() -> Result<Self> {
        let mut fabric = Fabric::open()?;
        let no_memory = Error::system("cannot map shared memory");
        let (table, table_file) = Shared::<Table>::create("verbsim-table").map_err(&no_memory)?;
        let table: &Table = table.leak();
        let (ours, theirs) = UnixStream::pair().map_err(Error::system("cannot make a socket"))?;
        let notices = Hidden::<Connection>::new(ours);
        let helper = Helper::start(table, notices.as_fd())?;
        let mem = rustix::fs::open("/proc/self/mem", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty());
        let mut fds = vec![table_file.as_fd(), helper.doorbell(), theirs.as_fd()];
        fds.extend(mem.iter().map(AsFd::as_fd));
        let (Reply::Attached(me), fds) = fabric.exchange(&Request::Attach, &fds)? else {
            return Err(Error::FabricGone);
        };
        let board =
            Shared::<Board>::open_guarded(fds.first().ok_or(Error::FabricGone)?, usize::MAX)
                .map_err(no_memory)?;
        let core = Core {
            keys: Keys::new(me.process),
            faults: Faults::default(),
            strict: Strict::new(),
            trace: SETTINGS.trace,
            calm: 0,
            links: Links::new(),
            wire: Wire::default(),
            board: board.leak(),
            notices: Some(notices),
            me,
            fabric,
            table,
            helper,
            agenda: Agenda::default(),
            contexts: Arena::default(),
            pds: Arena::default(),
            channels: Arena::default(),
            cqs: Arena::default(),
            srqs: Arena::default(),
            ahs: Arena::default(),
            xrcds: Arena::default(),
            openings: Vec::new(),
            held_events: Vec::new(),
            device_memory: Arena::default(),
            ether: Ether::default(),
            qpns: FxHashMap::default(),
        };
        Ok(Self { qps: Arena::default(), inlets: Vec::new(), core })
    }

    /// The name of this process's node.
    pub fn node(&self) -> &str {
        &self.core.me.node
    }
}

impl Core {
    /// Whether a trace, `--strict` or a change of faults wants to see each post and poll.
    #[inline]
    pub fn is_watched(&self) -> bool {
        self.board.faults() != self.calm
    }

    /// For a device that has been opened.
    pub fn device(&self, device: u8) -> &DeviceInfo {
        &self.me.devices[usize::from(device)]
    }

    pub fn port_ref(&self, device: u8, port: u8) -> Result<PortRef> {
        let DeviceInfo { name, ports, .. } = self.device(device);
        if port == 0 || port > *ports {
            return Err(Error::Invalid(format!(
                "{name} has no port {port}; its ports are 1 to {ports}"
            )));
        }
        Ok(PortRef { device, port })
    }

    pub fn port(&mut self, device: u8, port: u8) -> Result<Arc<PortInfo>> {
        let port = self.port_ref(device, port)?;
        self.fabric.port(port, self.board.epoch())
    }
}
