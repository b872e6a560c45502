//! The injected faults that a process applies to its own packets and calls.
//!
//! With none in force the fast path pays one comparison in a post and one in a send.

mod link;
mod probe;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Release;
use std::time::Instant;

use verbsim_fault::{Effect, Subject, Trigger};
use verbsim_ipc::fault::{Armed, Reply, Request};
use verbsim_ipc::hidden::Hidden;
use verbsim_ipc::message::Refusal;
use verbsim_ipc::{Connection, Service};
use verbsim_shm::Readable;
use verbsim_shm::table::FaultRecord;
use verbsim_transport::{Event, Host, Tuning};
use verbsim_wire::{QpState, Qpn};

use self::link::Held;
use self::probe::Probes;
use crate::diagnosis::{Finding, Severity};
use crate::engine::Core;
use crate::{Engine, Error, Id, Qp, Result};

/// Go-back-N sends the whole window again after each loss, so a lossy link gets a short one.
const LOSSY_WINDOW: u32 = 32;
const SLOW_WINDOW: u32 = 1024;

struct Active {
    id: u32,
    trigger: Trigger,
    record: &'static FaultRecord,
    /// When a link with a rate limit will have sent what it has.
    free_at: Instant,
}

impl Active {
    fn effect(&self) -> &Effect {
        &self.trigger.fault.effect
    }

    fn strikes(&mut self, subject: Subject, now: Instant) -> bool {
        let strikes = self.trigger.strikes(subject, now);
        let (matched, struck) = self.trigger.counts();
        self.record.matched.set(matched);
        self.record.struck.set(struck);
        strikes
    }

    fn loses_packets(&self) -> bool {
        matches!(self.effect(), Effect::Drop | Effect::Corrupt | Effect::Reorder)
    }
}

#[derive(Default)]
pub(crate) struct Faults {
    /// Whether packets go through [`crate::adapter::Adapter::send_with_faults`].
    pub on_packets: bool,
    /// The version of the board's list that `active` follows.
    version: u64,
    active: Vec<Active>,
    service: Option<Hidden<Connection>>,
    /// Packets that are late, by when they are due and then in order.
    held: BTreeMap<(Instant, u64), Held>,
    serial: u64,
    /// Queue pairs that a fatal error has struck while they were sending.
    doomed: Vec<Id<Qp>>,
    /// Some queue pair's tuning may not suit the faults.
    retune: bool,
    probes: Probes,
}

impl Faults {
    fn call(&mut self, request: &Request) -> Option<Reply> {
        if self.service.is_none() {
            self.service = Some(Hidden::new(Connection::open(Service::Fault).ok()?.into_fd()));
        }
        let answer =
            self.service.as_mut()?.call::<_, std::result::Result<_, Refusal>>(request, &[]);
        answer.ok()?.0.ok()
    }

    /// A fault strikes single packets of one MTU, as on a real link.
    fn adjust(&self, tuning: Tuning) -> Tuning {
        if !self.on_packets {
            return tuning;
        }
        let lossy = self.active.iter().any(Active::loses_packets);
        let window = tuning.window.min(if lossy { LOSSY_WINDOW } else { SLOW_WINDOW });
        Tuning { segment: 0, window, lazy_acks: false, ..tuning }
    }

    /// The faults that have cost this process packets, as they were written.
    pub fn culprits(&self) -> Vec<&str> {
        let struck = self.active.iter().filter(|it| it.trigger.counts().1 > 0);
        let on_packets = struck.filter(|it| it.effect().shapes_packets());
        on_packets.map(|it| it.trigger.fault.text.as_str()).collect()
    }
}

impl Core {
    pub fn tuning(&self, device: u8) -> Tuning {
        self.faults.adjust(crate::link::tuning(&self.device(device).limits))
    }
}

impl Engine {
    /// Catches up with the fabric's list of faults.
    pub(crate) fn follow_faults(&mut self) {
        let (version, faults) = (self.core.board.faults(), &mut self.core.faults);
        if version != faults.version {
            faults.version = version;
            let armed = match faults.call(&Request::Armed) {
                Some(Reply::Armed(armed)) => armed,
                _ => Vec::new(),
            };
            self.arm(armed);
        }
        let core = &mut self.core;
        let fails = |it: &Active| matches!(it.effect(), Effect::Fail { .. });
        let watched = core.strict.on || core.trace || core.faults.active.iter().any(fails);
        core.calm = if watched { u64::MAX } else { version };
    }

    fn arm(&mut self, armed: Vec<Armed>) {
        let (core, now) = (&mut self.core, Instant::now());
        let faults = &mut core.faults;
        faults.active.retain(|active| armed.iter().any(|armed| armed.id == active.id));
        let known = faults.active.last().map_or(0, |active| active.id);
        for Armed { id, slot, fault, seed, age } in armed.into_iter().filter(|it| it.id > known) {
            let record = core.table.fault(slot);
            record.matched.set(0);
            record.struck.set(0);
            record.id.store(id, Release);
            let trigger = Trigger::new(fault, seed, now.checked_sub(age).unwrap_or(now));
            faults.active.push(Active { id, trigger, record, free_at: now });
        }
        faults.on_packets = faults.active.iter().any(|it| it.trigger.fault.watches_packets());
        core.links.shortcuts = !faults.on_packets && !core.me.wiring.capture;
        self.retune();
        self.release_held(None);
    }

    fn retune(&mut self) {
        let core = &mut self.core;
        core.faults.retune = false;
        for qp in self.qps.values_mut().filter(|qp| qp.binding.kind.is_connected()) {
            let tuning = qp.best_tuning(core);
            // A READ in progress must not be asked for again in larger parts.
            if qp.machine.is_waiting() && tuning.window > qp.machine.tuning().window {
                core.faults.retune = true;
            } else {
                qp.machine.tune(tuning);
            }
        }
    }

    /// Fails a call if a fault says so. `verb` has no `ibv_` prefix.
    pub(crate) fn inject_failure(&mut self, verb: &str, qp: Option<Qpn>) -> Result<()> {
        self.follow_faults();
        let mut result = Ok(());
        for active in &mut self.core.faults.active {
            if let Effect::Fail { verb: wanted, errno } = active.effect()
                && let (true, errno) = (wanted == verb, *errno)
                && active.strikes(Subject { qp, ..Subject::default() }, Instant::now())
            {
                result = Err(Error::Injected { fault: active.trigger.fault.text.clone(), errno });
            }
        }
        result
    }

    /// The time of a fatal error of queue pairs has come. It strikes them even if they are idle.
    pub(crate) fn fault_due(&mut self, id: u32) {
        self.follow_faults();
        let faults = &mut self.core.faults;
        let Some(active) = faults.active.iter_mut().find(|it| it.id == id) else { return };
        for qp in self.qps.values_mut().filter(|qp| qp.machine.state().receives()) {
            let subject = Subject { qp: Some(qp.binding.qpn), ..Subject::default() };
            if active.strikes(subject, Instant::now()) {
                faults.doomed.push(qp.binding.id);
            }
        }
        self.fail_doomed();
    }

    fn fail_doomed(&mut self) {
        for id in std::mem::take(&mut self.core.faults.doomed) {
            let Ok(qp) = self.qps.get_mut(id) else { continue };
            if !matches!(qp.machine.state(), QpState::Reset | QpState::Error) {
                let what = "the queue pair failed: IBV_EVENT_QP_FATAL";
                let finding = Finding::new(Severity::Error, what, "a qp-fatal fault was injected");
                finding.on(qp.binding.qpn).publish();
                qp.drive(&mut self.core, Readable::default(), |machine, adapter| {
                    adapter.raise(Event::Fatal);
                    machine.enter_error(adapter);
                });
            }
        }
    }

    pub(crate) fn inject_device_failure(&mut self, device: Option<u8>) {
        let what = "the device failed: IBV_EVENT_DEVICE_FATAL";
        Finding::new(Severity::Error, what, "a device-fatal fault was injected").publish();
        self.fail_device(device);
    }

    /// Does what is due, and says when more will be.
    pub(crate) fn tick_faults(&mut self) -> Option<Instant> {
        if self.core.faults.retune {
            self.retune();
        }
        if !self.core.faults.on_packets && self.core.faults.held.is_empty() {
            return None;
        }
        self.fail_doomed();
        let now = Instant::now();
        let probe = self.probe_stalls(now);
        self.release_held(Some(now));
        let next = self.core.faults.held.first_key_value().map(|((due, _), _)| *due);
        next.into_iter().chain(probe).min()
    }
}
