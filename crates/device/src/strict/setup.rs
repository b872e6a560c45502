//! Sizes and attributes that hold only while the load is light or the machine generous.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use verbsim_shm::table::QpRecord;
use verbsim_wire::{Mtu, QpState};

use crate::diagnosis::{Finding, Rule, SETTINGS, Severity};
use crate::engine::Core;
use crate::{Access, Cq, Engine, Error, Id, Key, Memory, Qp, QpInit, Result, Srq};

pub(crate) const MEMLOCK_FIX: &str = "raise `ulimit -l`, or register less at a time";

/// The limit of Linux 5.16 and later, where nobody has set one.
const STOCK_MEMLOCK: u64 = 8 << 20;

/// The most completions that a completion queue's work queues can have outstanding.
#[derive(Default)]
pub(super) struct Demand {
    own: u64,
    /// How many queue pairs bring in each shared receive queue.
    shared: FxHashMap<u64, u64>,
}

fn cqs(init: &QpInit) -> impl Iterator<Item = Id<Cq>> {
    init.send_cq.into_iter().chain(init.recv_cq.filter(|_| init.recv_cq != init.send_cq))
}

/// What hardware would pin for a region.
fn pinned_bytes(memory: &Memory, access: Access) -> u64 {
    if access.contains(Access::ON_DEMAND) || !memory.is_the_programs() {
        return 0;
    }
    let page = rustix::param::page_size() as u64;
    (memory.address() % page).saturating_add(memory.length()).div_ceil(page).saturating_mul(page)
}

impl Core {
    /// Checks a registration against RLIMIT_MEMLOCK, which is enforced only under `--strict`.
    /// The stock limit never is: machines with adapters raise it, and UCX would retry for ever.
    pub fn check_memlock(&self, memory: &Memory, access: Access) -> Result<()> {
        let (asked, held) = (pinned_bytes(memory, access), self.strict.pinned);
        let limit = getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX);
        let exempt =
            || capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::IPC_LOCK));
        if asked == 0 || held.saturating_add(asked) <= limit || exempt() {
            return Ok(());
        }
        let error = Error::Memlock { asked, held, limit };
        let severity = match (SETTINGS.checks(Rule::Memlock), limit == STOCK_MEMLOCK) {
            (true, false) => return Err(error),
            (true, true) => Severity::Strict,
            (false, false) => Severity::Warning,
            (false, true) => Severity::StockMemlock,
        };
        let what = "on hardware this ibv_reg_mr would fail with ENOMEM";
        Finding::new(severity, what, error.to_string()).fix(MEMLOCK_FIX).publish();
        Ok(())
    }

    /// Counts a region as it now is.
    pub fn count_pinned(&mut self, id: Id<Key>) {
        self.forget_pinned(id);
        let Key { memory, access, .. } = &self.keys[id];
        let bytes = memory.as_ref().map_or(0, |memory| pinned_bytes(memory, *access));
        self.strict.pins.insert(id.slot, bytes);
        self.strict.pinned += bytes;
    }

    pub fn forget_pinned(&mut self, id: Id<Key>) {
        self.strict.pinned -= self.strict.pins.remove(&id.slot).unwrap_or(0);
    }

    /// `change` is 1 for a new queue pair and -1 for one that goes.
    #[cold]
    pub fn count_demand(&mut self, init: &QpInit, change: i64) {
        let size = &init.capacity;
        let queues =
            [(init.send_cq, size.max_send_wr, None), (init.recv_cq, size.max_recv_wr, init.srq)];
        for (cq, depth, srq) in queues {
            let Some(cq) = cq else { continue };
            let demand = self.strict.demands.entry(cq.slot).or_default();
            demand.own = demand.own.saturating_add_signed(i64::from(depth) * change);
            if let Some(srq) = srq {
                let users = demand.shared.entry(srq.to_bits()).or_default();
                *users = users.saturating_add_signed(change);
                demand.shared.retain(|_, users| *users > 0);
            }
        }
        // Programs probe a device with queue pairs that stay in RESET, on a CQ of one entry.
        for cq in cqs(init).filter(|&cq| change > 0 && self.cqs[cq].capacity() != Some(1)) {
            self.check_demand(cq);
        }
    }

    #[cold]
    pub fn check_demand(&self, id: Id<Cq>) {
        let (Some(demand), cq) = (self.strict.demands.get(&id.slot), &self.cqs[id]) else { return };
        let shared =
            demand.shared.keys().filter_map(|&srq| self.srqs.get(Id::<Srq>::from_bits(srq)).ok());
        let needed = demand.own + shared.map(|srq| u64::from(srq.queue.depth())).sum::<u64>();
        if let Some(entries) = cq.capacity().filter(|entries| needed > u64::from(*entries))
            && SETTINGS.checks(Rule::CqSize)
        {
            let cause = format!(
                "CQ {} has {entries} entries, and its work queues hold {needed} requests; after an \
                 error every one of them completes, signalled or not",
                cq.number.0
            );
            let fix = "make cqe the sum of max_send_wr and max_recv_wr over the queues that use it";
            Finding::new(Severity::Strict, "a CQ is too small for its queues", cause)
                .fix(fix)
                .publish();
        }
    }
}

impl Engine {
    /// Compares a queue pair with its peer. Whichever is modified last sees both.
    pub(crate) fn check_modification(&mut self, id: Id<Qp>) {
        let qp = &self.qps[id];
        if qp.machine.state() == QpState::Reset {
            self.core.strict.posted.remove(&id.slot);
        }
        if qp.machine.state() == QpState::Init {
            let least = cqs(&qp.init).filter(|&cq| self.core.cqs[cq].capacity() == Some(1));
            least.for_each(|cq| self.core.check_demand(cq));
        }
        if !SETTINGS.checks(Rule::Mismatch) {
            return;
        }
        fence(SeqCst);
        let (own, core) = (qp.binding.record, &self.core);
        let Some((peer, far)) = core.links.far_end(&qp.binding.connection) else { return };
        let live = |it: &QpRecord| {
            QpState::from_code(it.state.load(Relaxed)).is_some_and(QpState::receives)
        };
        if !live(own) || !live(far) || !core.is_mutual(&qp.binding, far) {
            return;
        }
        let there = format!("at QP {:#x} on {}", far.qpn.load(Relaxed), peer.info.node);
        let report = |what: &str, cause: String, fix: &str| {
            Finding::new(Severity::Strict, what, cause).on(qp.binding.qpn).fix(fix).publish();
        };
        let mtu = |it: &QpRecord| Mtu::from_code(it.mtu.load(Relaxed)).map_or(0, Mtu::bytes);
        if mtu(own) != mtu(far) {
            let cause = format!(
                "path_mtu is {} here and {} {there}; a message longer than the smaller one fails",
                mtu(own),
                mtu(far)
            );
            report("the MTUs of the two ends differ", cause, "set the same path_mtu at both ends");
        }
        for ((requester, at), (responder, other)) in
            [((own, "here"), (far, &*there)), ((far, &there), (own, "here"))]
        {
            let asks = requester.max_requester_reads.load(Relaxed);
            let serves = responder.max_responder_reads.load(Relaxed);
            if asks > serves && qp.binding.kind.is_reliable() {
                let cause = format!(
                    "max_rd_atomic is {asks} {at}, and max_dest_rd_atomic is {serves} {other}"
                );
                let fix = "make max_dest_rd_atomic at least the peer's max_rd_atomic";
                report("the READ depths of the two ends differ", cause, fix);
            }
        }
    }
}
