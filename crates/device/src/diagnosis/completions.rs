//! Explaining a failed work request, from what both ends know.
//!
//! A responder that refuses a request leaves its reason in its shared table before it sends the NAK.
//! For a request that was never answered, the peer's record and the fabric's route tell why.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use verbsim_ipc::route::NoRoute;
use verbsim_shm::table::QpRecord;
use verbsim_transport::{Failure, Malformed, MemoryError, SendEntry, rnr_delay};
use verbsim_wire::packet::Syndrome;
use verbsim_wire::{Pkey, Psn, QpState, QpType, Qpn};

use super::{Code, Finding, Severity, count};
use crate::adapter::Adapter;
use crate::link::Peer;

/// A send that has been refused for this long, with retries that never end, gets a warning.
const RNR_PATIENCE: Duration = Duration::from_secs(1);
/// More RNR NAKs in a row than this mean that `rnr_retry` is 7.
const MAX_RNR_RETRIES: u32 = 7;
const POST_RECEIVES: &str = "post receives at the peer before sending to it";

/// A cause and its likely fix.
type Diagnosis<'a> = (String, Option<&'a str>);

/// The RNR NAKs that a queue pair has had since a request of its last ended.
pub(crate) struct RnrWatch {
    ended: u64,
    since: Instant,
    naks: u32,
    told: bool,
}

impl Adapter<'_> {
    /// A responder has no `request`, and gives the `receive` that it was filling, if any.
    #[cold]
    pub(crate) fn explain(
        &self,
        failure: &Failure,
        request: Option<&SendEntry>,
        receive: Option<u64>,
    ) {
        let (qpn, status) = (self.binding.qpn, failure.status());
        let heard = self.testimony();
        let (cause, fix) = match *failure {
            Failure::RetriesExceeded { psn, tries } => self.silence(psn, tries),
            Failure::NotReady { tries } => self.no_receives(&format!("rnr_retry is {}", tries - 1)),
            Failure::Refused(syndrome) => self.refusal(syndrome, heard.as_ref()),
            _ => self.own(failure),
        };
        let far_end = self.far_end();
        // The requester of a failed responder reads this, and says where it came from.
        let testimony = format!("{cause}\n{}", fix.unwrap_or_default());
        self.core.table.testimony(qpn.0).give(qpn.0, &testimony);

        let what = match (request, receive) {
            (Some(SendEntry { request, .. }), _) => {
                format!("{} wr_id {} failed", request.opcode.name(), request.id)
            }
            (None, Some(id)) => format!("receive wr_id {id} failed"),
            (None, None) if far_end.is_some() && !is_unmapped(failure) => return,
            (None, None) if self.binding.iwarp => "its connection ends".into(),
            (None, None) => {
                "a request of its peer was refused, so it enters the error state".into()
            }
        };
        let luck = super::SETTINGS.checks(super::Rule::Buffer) && is_unmapped(failure);
        let severity = if luck { Severity::Strict } else { Severity::Error };
        let completes = request.is_some() || receive.is_some();
        let code = completes.then_some(Code::Status(status as i32, status.name()));
        Finding { code, ..Finding::new(severity, what, cause).on(qpn).maybe_fix(fix) }.publish();
    }

    /// Warns of a send that will wait for ever.
    #[cold]
    pub(crate) fn watch_rnr(&mut self) {
        let (ended, now) = (self.binding.record.live.messages.get(), Instant::now());
        let watch = self.binding.rnr.take().filter(|watch| watch.ended == ended);
        let mut watch =
            watch.unwrap_or_else(|| Box::new(RnrWatch { ended, since: now, naks: 0, told: false }));
        watch.naks = watch.naks.saturating_add(1);
        if !watch.told && watch.naks > MAX_RNR_RETRIES && now - watch.since >= RNR_PATIENCE {
            watch.told = true;
            let (cause, fix) = self.no_receives("rnr_retry is 7, which retries for ever");
            let finding = Finding::new(Severity::Warning, "a send is waiting for a receive", cause);
            finding.on(self.binding.qpn).maybe_fix(fix).publish();
        }
        self.binding.rnr = Some(watch);
    }

    fn far_end(&self) -> Option<(&Peer, &QpRecord)> {
        self.core.links.far_end(&self.binding.connection)
    }

    fn remote_qpn(&self) -> Qpn {
        Qpn(self.binding.record.remote_qpn.load(Relaxed))
    }

    /// The far queue pair, in words.
    fn far_name(&self) -> String {
        let place =
            |(peer, _): (&Peer, _)| format!(" on {} (pid {})", peer.info.node, peer.info.pid);
        format!("QP {}{}", self.remote_qpn(), self.far_end().map(place).unwrap_or_default())
    }

    /// Why the far queue pair last failed, and its own idea of the fix.
    fn testimony(&self) -> Option<(String, String)> {
        let qpn = self.remote_qpn().0;
        let text = self.far_end()?.0.table.testimony(qpn).read(qpn)?;
        text.split_once('\n').map(|(cause, fix)| (cause.into(), fix.into()))
    }

    /// A failure that this side found.
    fn own(&self, failure: &Failure) -> Diagnosis<'static> {
        let node = &self.core.me.node;
        let fix = match *failure {
            Failure::Local(error) | Failure::Bind(error) => return memory(error, "lkey", node),
            Failure::Remote(error) => return memory(error, "rkey", node),
            Failure::TooLong { length, limit } if self.binding.kind == QpType::Ud => {
                let cause = format!(
                    "a UD message is one packet: the MTU is {limit}, and it has {length} bytes"
                );
                return (cause, Some("split the message, or use RC"));
            }
            Failure::ReceiveTooSmall { .. } if self.binding.kind == QpType::Ud => {
                Some("on UD, a receive needs 40 bytes more than the message, for the GRH")
            }
            Failure::ReceiveTooSmall { .. } => {
                Some("post receives as large as the largest message")
            }
            Failure::NoReceive => Some("post receives before the peer can send"),
            Failure::NotEnabled(_) => Some("set them at the responder, on the way to INIT"),
            Failure::Malformed(Malformed::Mtu { .. }) => Some("set the same path_mtu at both ends"),
            Failure::Malformed(Malformed::TooManyReads(_)) => {
                Some("make max_dest_rd_atomic at least the requester's max_rd_atomic")
            }
            _ => None,
        };
        (failure.to_string(), fix)
    }

    fn refusal<'a>(
        &self,
        syndrome: Syndrome,
        heard: Option<&'a (String, String)>,
    ) -> Diagnosis<'a> {
        let far = self.far_name();
        match (heard, syndrome) {
            (Some((cause, fix)), _) => {
                (format!("{far} refused it: {cause}"), (!fix.is_empty()).then_some(fix))
            }
            (None, Syndrome::Access) => (
                format!("{far} denied access to its memory"),
                Some("check the rkey, the range, and the access flags of its region and its QP"),
            ),
            (None, _) => (format!("{far} refused the request"), None),
        }
    }

    fn no_receives(&self, retries: &str) -> Diagnosis<'static> {
        let timer = self.far_end().map(|(_, far)| {
            let code = far.min_rnr_timer.load(Relaxed) as u8;
            let wait = rnr_delay(code).as_secs_f64() * 1e3;
            format!(", and its min_rnr_timer {code} means {wait:.2} ms between tries")
        });
        let (far, timer) = (self.far_name(), timer.unwrap_or_default());
        (format!("{far} has no receive posted; {retries}{timer}"), Some(POST_RECEIVES))
    }

    /// Why nothing answered `psn`.
    fn silence(&self, psn: Psn, tries: u8) -> Diagnosis<'static> {
        let (binding, name) = (&*self.binding, self.far_name());
        if let Some(no_route) = &binding.connection.no_route {
            return unreachable(no_route);
        }
        if let Some(found) = self.far_end().and_then(|(_, far)| self.mismatch(far, psn)) {
            return (format!("{name} {}", found.0), found.1);
        }
        let cause = format!("{name} did not acknowledge PSN {psn}, with retry_cnt {}", tries - 1);
        if let Some(route) = binding.connection.udp.filter(|_| self.core.board.faults() == 0) {
            let fix = "check the peer's QPN, PSN and state, that path_mtu fits active_mtu at both \
                       ends, and that no firewall drops the packets";
            return (format!("{cause}, over UDP to {}", route.to), Some(fix));
        }
        match (self.core.faults.culprits().join(" and "), self.core.board.faults()) {
            (_, 0) => (cause, Some("raise timeout or retry_cnt, if the peer or its link was late")),
            (faults, _) if faults.is_empty() => (cause, Some("see `verbsim fault list`")),
            (faults, _) => (format!("{cause}, under the injected fault {faults}"), None),
        }
    }

    /// What is wrong with the far queue pair, as the rest of a sentence about it.
    fn mismatch(&self, far: &QpRecord, psn: Psn) -> Option<Diagnosis<'static>> {
        let binding = &*self.binding;
        let state = QpState::from_code(far.state.load(Acquire))?;
        let kind = QpType::from_code(far.kind.load(Relaxed))?;
        let (pkey, answers_to) =
            (Pkey(far.pkey.load(Relaxed) as u16), Qpn(far.remote_qpn.load(Relaxed)));
        let expected = Psn::new(far.live.rq_psn.load(Acquire));
        let sent = Psn::new(binding.record.live.sq_psn.load(Relaxed)).since(psn);
        let (cause, fix) = if far.qpn.load(Acquire) != self.remote_qpn().0 {
            ("is gone: it was destroyed".into(), "keep a QP until its peer has all its completions")
        } else if state == QpState::Error {
            let why = self.testimony().map(|(cause, _)| format!(", because {cause}"));
            (
                format!("is in ERR{}", why.unwrap_or_default()),
                "look for the first error at the peer",
            )
        } else if !state.receives() {
            (
                format!("is in {state}, not yet in RTR"),
                "have the peer say when it is in RTR, and only then send",
            )
        } else if kind != binding.kind
            && (kind, binding.kind) != (QpType::XrcTarget, QpType::XrcInitiator)
        {
            (
                format!("is {kind}, and this one is {}", binding.kind),
                "check dest_qp_num and qp_type",
            )
        } else if !pkey.admits(binding.pkey) {
            (
                format!("has P_Key {pkey}, and this one {}", binding.pkey),
                "check pkey_index at both ends",
            )
        } else if answers_to != binding.qpn {
            (
                format!("is connected to QP {answers_to}, not to this one"),
                "check dest_qp_num at both ends",
            )
        } else if far.remote_process.load(Relaxed) != self.core.me.process.0 {
            ("has no route back to this port".into(), "check the peer's ah_attr: its dlid or dgid")
        } else if expected.since(psn) > sent {
            (
                format!("expects PSN {expected}, and this one sends PSN {psn}"),
                "make sq_psn equal to the peer's rq_psn",
            )
        } else {
            return None;
        };
        Some((cause, Some(fix)))
    }
}

pub(crate) fn explain_overrun(number: u32, entries: u32) {
    let what = format!("CQ {number} overran: IBV_EVENT_CQ_ERR");
    let cause =
        format!("all {entries} entries were unpolled when another came, so its queue pairs fail");
    Finding::new(Severity::Error, what, cause)
        .fix("poll more often, or make the CQ larger")
        .publish();
}

fn is_unmapped(failure: &Failure) -> bool {
    use MemoryError::Unmapped;
    matches!(failure, Failure::Local(Unmapped { .. }) | Failure::Remote(Unmapped { .. }))
}

fn unreachable(cause: &NoRoute) -> Diagnosis<'static> {
    let fix = match cause {
        NoRoute::LocalPortDown | NoRoute::Blocked(_) => {
            "see the ports in `verbsim stat`; a longer timeout or more retries outlast a flap"
        }
        NoRoute::UnknownLid(_) => "set ah_attr.dlid to the lid from the peer's ibv_query_port",
        NoRoute::UnknownGid(_) | NoRoute::WrongGid { .. } => {
            "set ah_attr.grh.dgid to a GID from the peer's ibv_query_gid"
        }
        NoRoute::UnknownQp { .. } => {
            "set dest_qp_num to the peer's qp_num, and check that the address is the peer's and that its QP still exists"
        }
        NoRoute::IdleNode { .. } => verbsim_ipc::route::SHARE_A_FABRIC,
        NoRoute::PeerGone { .. } => "find out why the peer ended first",
    };
    (cause.to_string(), Some(fix))
}

/// `name` is what the program calls the key.
fn memory(error: MemoryError, name: &str, node: &str) -> Diagnosis<'static> {
    let fix = match error {
        MemoryError::OutOfBounds { key, start, end, address, length } => {
            let miss = match start.checked_sub(address).filter(|before| *before > 0) {
                Some(before) => format!("starts {} before it", count(before, "byte")),
                None => {
                    let past = address.saturating_add(length).saturating_sub(end);
                    format!("ends {} past it", count(past, "byte"))
                }
            };
            let cause = format!(
                "{name} {key:#x} on {node} covers {start:#x}..{end:#x}, and the access at {address:#x} {miss}"
            );
            return (cause, Some("keep the address and the length within the registered region"));
        }
        MemoryError::UnknownKey { .. } => "use the key of a region that is still registered",
        MemoryError::OtherDomain { .. } => "register the memory in the PD of the queue pair",
        MemoryError::Forbidden { .. } => "add that to the access flags of ibv_reg_mr",
        MemoryError::Unmapped { .. } => {
            "keep memory mapped until its requests end and it is deregistered"
        }
        MemoryError::OtherQueuePair { .. } | MemoryError::Window { .. } => {
            "check how the window was bound"
        }
    };
    let sentence = error.to_string();
    let named = sentence.strip_prefix("key").map(|rest| format!("{name}{rest}"));
    (named.unwrap_or(sentence), Some(fix))
}
