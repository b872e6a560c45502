//! `--strict`: finding what works only by luck, and taking the liberties that hardware may.

mod buffers;
mod setup;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
pub(crate) use setup::MEMLOCK_FIX;
use verbsim_ipc::observe::Request;
use verbsim_ipc::resource::Kind;
use verbsim_ipc::{Connection, Service};
use verbsim_transport::Owed;

use self::buffers::Posted;
use self::setup::Demand;
use crate::diagnosis::{Finding, SETTINGS, Severity};
use crate::{Engine, Id, Qp};

/// How long after its post a request starts, unless other traffic of its queue pair starts it.
const LATENESS: Duration = Duration::from_micros(100);

pub(crate) struct Strict {
    pub on: bool,
    /// The queue pairs whose requests have yet to start, and when they will.
    late: VecDeque<(Instant, Id<Qp>)>,
    /// By a queue pair's slot, the requests whose buffers the program may not yet touch.
    posted: FxHashMap<u32, VecDeque<Posted>>,
    /// By a completion queue's slot.
    demands: FxHashMap<u32, Demand>,
    /// The bytes that hardware would have pinned, by a region's slot and in all. They are counted
    /// even when not `on`.
    pins: FxHashMap<u32, u64>,
    pinned: u64,
}

impl Strict {
    pub fn new() -> Self {
        let (late, posted, demands, pins) = Default::default();
        Self { on: SETTINGS.strict, late, posted, demands, pins, pinned: 0 }
    }
}

impl Engine {
    #[cold]
    pub(crate) fn start_late(&mut self, id: Id<Qp>) {
        self.core.strict.late.push_back((Instant::now() + LATENESS, id));
        self.core.helper.rouse();
    }

    /// Starts the requests that are due, and says when more will be.
    pub(crate) fn tick_strict(&mut self) -> Option<Instant> {
        while let Some(&(due, id)) = self.core.strict.late.front() {
            if Instant::now() < due {
                return Some(due);
            }
            self.core.strict.late.pop_front();
            if let Ok(qp) = self.qps.get_mut(id) {
                qp.serve(&mut self.core, Owed::Now);
            }
        }
        None
    }
}

/// Lists the objects that this process still has.
pub(crate) fn list_leaks() {
    let holdings = Connection::open(Service::Observe)
        .and_then(|mut fabric| fabric.call::<_, Vec<(Kind, u32)>>(&Request::Holdings, &[]));
    let name = |kind| match kind {
        Kind::Context => "ctx",
        Kind::Pd => "pd",
        Kind::Cq => "cq",
        Kind::Mr => "mr",
        Kind::Mw => "mw",
        Kind::Srq => "srq",
        Kind::Qp => "qp",
        Kind::Ah => "ah",
        Kind::DeviceMemory => "dm",
    };
    let holdings = holdings.map(|(holdings, _)| holdings).unwrap_or_default();
    let counts: Vec<_> = holdings.iter().map(|&(kind, n)| format!("{} {n}", name(kind))).collect();
    if !counts.is_empty() {
        Finding::new(Severity::Leak, "resources left at exit", counts.join(", ")).publish();
    }
}
