//! Tracked objects as attributes.

use verbsim_abi::nldev::attr;
use verbsim_wire::QpType;

use super::{Listing, PEER_NODE, PEER_PID, PEER_STATE};
use crate::netlink::Writer;
use crate::view::{CmId, Detail, Kind, Object, Owner, Qp};

/// How many runs of consecutive QPNs an SRQ lists, so that its entry fits one message.
const MAX_SRQ_RANGES: usize = 160;

pub(super) fn write(out: &mut Writer, kind: Kind, object: &Object) {
    out.u32(Listing::of(kind).number, object.number);
    out.optional_u32(attr::PORT_INDEX, object.port.map(u32::from));
    match &object.detail {
        Detail::Context => {}
        Detail::Pd { context, users } => {
            out.u32(attr::RES_LOCAL_DMA_LKEY, 0).u64(attr::RES_USECNT, *users);
            out.u32(attr::RES_CTXN, *context);
        }
        Detail::Cq { context, entries, users } => {
            out.u32(attr::RES_CQE, *entries).u64(attr::RES_USECNT, *users).u8(attr::DEV_DIM, 0);
            out.u32(attr::RES_CTXN, *context);
        }
        Detail::Mr { pd, lkey, rkey, length } => {
            out.u32(attr::RES_RKEY, *rkey).u32(attr::RES_LKEY, *lkey);
            out.u64(attr::RES_MRLEN, *length).u32(attr::RES_PDN, *pd);
        }
        Detail::Srq { pd, cq, qps } => {
            out.u8(attr::RES_TYPE, cq.is_some().into()).u32(attr::RES_PDN, *pd);
            out.optional_u32(attr::RES_CQN, *cq).nest(attr::RES_QP, |table| ranges(table, qps));
        }
        Detail::Qp(qp) => queue_pair(out, qp),
        Detail::CmId(id) => cm_id(out, id),
    }
    match object.owner {
        Owner::Kernel(name) => out.text(attr::RES_KERN_NAME, name),
        Owner::Process(pid) => out.u32(attr::RES_PID, pid),
    };
}

fn queue_pair(out: &mut Writer, qp: &Qp) {
    if matches!(qp.kind, QpType::Rc | QpType::Uc) {
        out.u32(attr::RES_RQPN, qp.remote_qpn).u32(attr::RES_RQ_PSN, qp.rq_psn);
    }
    out.u32(attr::RES_SQ_PSN, qp.sq_psn);
    if qp.kind.is_connected() {
        out.u8(attr::RES_PATH_MIG_STATE, qp.migration as u8);
    }
    out.u8(attr::RES_TYPE, qp.kind as u8).u8(attr::RES_STATE, qp.state as u8);
    out.optional_u32(attr::RES_PDN, qp.pd);
    if let Some(peer) = &qp.peer {
        out.nest(attr::DRIVER, |pairs| {
            pairs.text(attr::DRIVER_STRING, PEER_NODE).text(attr::DRIVER_STRING, &peer.node);
            pairs.text(attr::DRIVER_STRING, PEER_PID).u32(attr::DRIVER_U32, peer.pid);
            pairs.text(attr::DRIVER_STRING, PEER_STATE);
            pairs.text(attr::DRIVER_STRING, peer.state.name());
        });
    }
}

fn cm_id(out: &mut Writer, id: &CmId) {
    if let Some((qpn, kind)) = id.qp {
        out.u32(attr::RES_LQPN, qpn).u8(attr::RES_TYPE, kind as u8);
    }
    out.u32(attr::RES_PS, id.port_space).u8(attr::RES_STATE, id.state);
    for (kind, address) in [(attr::RES_SRC_ADDR, id.source), (attr::RES_DST_ADDR, id.destination)] {
        if let Some(address) = address {
            out.address(kind, address);
        }
    }
}

fn ranges(table: &mut Writer, qps: &[u32]) {
    for run in qps.chunk_by(|a, b| a + 1 == *b).take(MAX_SRQ_RANGES) {
        table.nest(attr::RES_QP_ENTRY, |entry| match *run {
            [first, .., last] => _ = entry.u32(attr::MIN_RANGE, first).u32(attr::MAX_RANGE, last),
            _ => _ = entry.u32(attr::RES_LQPN, run[0]),
        });
    }
}
