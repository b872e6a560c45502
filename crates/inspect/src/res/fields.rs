//! The fields of each kind of object: their names, their order and where they come from.

use std::collections::HashMap;

use verbsim_abi::nldev::attr;
use verbsim_wire::{MigrationState, QpState, QpType};

use super::row::Cell;
use crate::netlink::{Attributes, Malformed, Value};
use crate::nldev::{PEER_NODE, PEER_PID, PEER_STATE};
use crate::view::Kind;

/// The name of a value that has none.
pub(super) const UNKNOWN: &str = "UNKNOWN";
/// Above every code that has a name.
const CODE_LIMIT: u32 = 0x200;

#[derive(Clone, Copy, Debug)]
pub(super) struct Field {
    pub name: &'static str,
    pub source: Source,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Number(u16),
    Key(u16),
    /// A code, and the function that names it.
    Word(u16, fn(u32) -> Option<&'static str>),
    Address(u16),
    /// The queue pairs of an SRQ.
    Qps,
    Pid,
    Command,
    /// The driver attribute that has the field's name.
    Peer,
    PeerCommand,
}

const fn field(name: &'static str, source: Source) -> Field {
    Field { name, source }
}

const fn number(name: &'static str, attribute: u16) -> Field {
    field(name, Source::Number(attribute))
}

const PID: Field = field("pid", Source::Pid);
const COMM: Field = field("comm", Source::Command);
const PDN: Field = number("pdn", attr::RES_PDN);
const CQN: Field = number("cqn", attr::RES_CQN);
const CTXN: Field = number("ctxn", attr::RES_CTXN);
const LQPN: Field = number("lqpn", attr::RES_LQPN);
const USERS: Field = number("users", attr::RES_USECNT);
const QP_TYPE: Source = Source::Word(attr::RES_TYPE, |c| QpType::from_code(c).map(QpType::name));

const QP: &[Field] = &[
    LQPN,
    number("rqpn", attr::RES_RQPN),
    field("type", QP_TYPE),
    field("state", Source::Word(attr::RES_STATE, |c| QpState::from_code(c).map(QpState::name))),
    number("rq-psn", attr::RES_RQ_PSN),
    number("sq-psn", attr::RES_SQ_PSN),
    field("path-mig-state", Source::Word(attr::RES_PATH_MIG_STATE, migration_state)),
    PID,
    COMM,
    field(PEER_NODE, Source::Peer),
    field(PEER_STATE, Source::Peer),
    field(PEER_PID, Source::Peer),
    field("peer-comm", Source::PeerCommand),
];

const CQ: &[Field] = &[
    CQN,
    number("cqe", attr::RES_CQE),
    USERS,
    field("poll-ctx", Source::Word(attr::RES_POLL_CTX, poll_context)),
    CTXN,
    PID,
    COMM,
];

const MR: &[Field] = &[
    number("mrn", attr::RES_MRN),
    field("rkey", Source::Key(attr::RES_RKEY)),
    field("lkey", Source::Key(attr::RES_LKEY)),
    number("mrlen", attr::RES_MRLEN),
    PDN,
    PID,
    COMM,
];

const SRQ: &[Field] = &[
    number("srqn", attr::RES_SRQN),
    field("type", Source::Word(attr::RES_TYPE, srq_type)),
    field("lqpn", Source::Qps),
    PDN,
    CQN,
    PID,
    COMM,
];

const CM_ID: &[Field] = &[
    number("cm-idn", attr::RES_CM_IDN),
    LQPN,
    field("qp-type", QP_TYPE),
    field("state", Source::Word(attr::RES_STATE, cm_state)),
    field("ps", Source::Word(attr::RES_PS, port_space)),
    PID,
    COMM,
    field("src-addr", Source::Address(attr::RES_SRC_ADDR)),
    field("dst-addr", Source::Address(attr::RES_DST_ADDR)),
];

pub(super) fn fields(kind: Kind) -> &'static [Field] {
    match kind {
        Kind::Qp => QP,
        Kind::Cq => CQ,
        Kind::Mr => MR,
        Kind::Srq => SRQ,
        Kind::CmId => CM_ID,
        Kind::Pd => &[PDN, USERS, CTXN, PID, COMM],
        Kind::Context => &[CTXN, PID, COMM],
    }
}

fn migration_state(code: u32) -> Option<&'static str> {
    MigrationState::from_code(code).map(MigrationState::name)
}

fn poll_context(code: u32) -> Option<&'static str> {
    ["SOFTIRQ", "WORKQUEUE", "UNBOUND_WORKQUEUE", "DIRECT"].get(code as usize).copied()
}

fn srq_type(code: u32) -> Option<&'static str> {
    ["BASIC", "XRC", "TM"].get(code as usize).copied()
}

fn cm_state(code: u32) -> Option<&'static str> {
    let names = "IDLE ADDR_QUERY ADDR_RESOLVED ROUTE_QUERY ROUTE_RESOLVED CONNECT DISCONNECT \
                 ADDR_BOUND LISTEN DEVICE_REMOVAL DESTROYING";
    names.split(' ').nth(code as usize)
}

fn port_space(code: u32) -> Option<&'static str> {
    match code {
        0x002 => Some("IPoIB"),
        0x106 => Some("TCP"),
        0x111 => Some("UDP"),
        0x13f => Some("IB"),
        _ => None,
    }
}

/// Every word that `name` can give.
pub(super) fn words(name: fn(u32) -> Option<&'static str>) -> Vec<&'static str> {
    (0..CODE_LIMIT).filter_map(name).chain([UNKNOWN]).collect()
}

/// The names of processes, each read once.
#[derive(Default)]
pub(super) struct Names(HashMap<u64, String>);

impl Names {
    fn of(&mut self, pid: u64) -> Cell {
        Cell::Text(self.0.entry(pid).or_insert_with(|| process_name(pid as u32)).clone())
    }
}

/// A process's name, or `?` if it has gone or is in another namespace.
pub fn process_name(pid: u32) -> String {
    let Ok(name) = std::fs::read(format!("/proc/{pid}/comm")) else { return "?".into() };
    String::from_utf8_lossy(name.strip_suffix(b"\n").unwrap_or(&name)).into()
}

impl Field {
    pub fn is_about_peer(&self) -> bool {
        matches!(self.source, Source::Peer | Source::PeerCommand)
    }

    /// The field's value in `entry`, if the object has it.
    pub fn read(
        &self,
        entry: &Attributes<'_>,
        names: &mut Names,
    ) -> Result<Option<Cell>, Malformed> {
        let pid = || entry.number(attr::RES_PID).unwrap_or(0);
        Ok(match self.source {
            Source::Number(kind) => entry.number(kind).map(Cell::Number),
            Source::Key(kind) => entry.number(kind).map(Cell::Key),
            Source::Word(kind, name) => {
                entry.number(kind).map(|code| Cell::Word(name(code as u32).unwrap_or(UNKNOWN)))
            }
            Source::Address(kind) => entry.get(kind).and_then(Value::address).map(Cell::Address),
            Source::Qps => {
                let range = |qps: &Attributes<'_>| match qps.number(attr::RES_LQPN) {
                    Some(qpn) => Some(qpn..=qpn),
                    None => Some(qps.number(attr::MIN_RANGE)?..=qps.number(attr::MAX_RANGE)?),
                };
                let ranges: Vec<_> = entry.table(attr::RES_QP)?.iter().filter_map(range).collect();
                (!ranges.is_empty()).then_some(Cell::Ranges(ranges))
            }
            Source::Pid => Some(Cell::Number(pid())),
            Source::Command => Some(match entry.get(attr::RES_KERN_NAME) {
                Some(name) => Cell::Kernel(name.text()),
                None => names.of(pid()),
            }),
            Source::Peer => driver_value(entry, self.name)?.and_then(|(kind, value)| match kind {
                attr::DRIVER_STRING => Some(Cell::Text(value.text())),
                _ => value.number().map(Cell::Number),
            }),
            Source::PeerCommand => {
                let pid = driver_value(entry, PEER_PID)?.and_then(|(_, value)| value.number());
                pid.map(|pid| names.of(pid))
            }
        })
    }
}

/// Driver attributes come in pairs: a key, and then its value.
fn driver_value<'a>(
    entry: &Attributes<'a>,
    key: &str,
) -> Result<Option<(u16, Value<'a>)>, Malformed> {
    let Some(pairs) = entry.get(attr::DRIVER) else { return Ok(None) };
    let is_key = |value: Value<'_>| value.0.strip_suffix(&[0]) == Some(key.as_bytes());
    Ok(pairs.nested()?.0.chunks_exact(2).find(|pair| is_key(pair[0].1)).map(|pair| pair[1]))
}
