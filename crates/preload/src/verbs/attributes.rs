//! Address vectors and queue-pair attributes, between C and Rust.

use verbsim_abi::verbs::*;
use verbsim_device::{Access, AddressVector, AttrMask, GlobalRoute, Path, QpAttr};
use verbsim_wire::{Gid, Lid, MigrationState, Mtu, Psn, QpState, Qpn};

use super::outcome::{Result, invalid};

fn gid(gid: &ibv_gid) -> Gid {
    // SAFETY: a GID is sixteen bytes, however it is viewed.
    Gid(unsafe { gid.raw })
}

pub fn address(attr: &ibv_ah_attr) -> AddressVector {
    AddressVector {
        global: (attr.is_global != 0).then(|| GlobalRoute {
            gid: gid(&attr.grh.dgid),
            flow_label: attr.grh.flow_label,
            source_index: attr.grh.sgid_index,
            hop_limit: attr.grh.hop_limit,
            traffic_class: attr.grh.traffic_class,
        }),
        lid: Lid(attr.dlid),
        service_level: attr.sl,
        path_bits: attr.src_path_bits,
        static_rate: attr.static_rate,
        port: attr.port_num,
    }
}

pub fn c_address(address: &AddressVector) -> ibv_ah_attr {
    let route = address.global.unwrap_or_default();
    ibv_ah_attr {
        grh: ibv_global_route {
            dgid: ibv_gid { raw: route.gid.0 },
            flow_label: route.flow_label,
            sgid_index: route.source_index,
            hop_limit: route.hop_limit,
            traffic_class: route.traffic_class,
        },
        dlid: address.lid.0,
        sl: address.service_level,
        src_path_bits: address.path_bits,
        static_rate: address.static_rate,
        is_global: address.global.is_some().into(),
        port_num: address.port,
    }
}

fn known<T>(name: &str, code: u32, decode: fn(u32) -> Option<T>) -> Result<T> {
    decode(code).ok_or_else(|| invalid(format!("{name} cannot be {code}")))
}

/// Reads only what `mask` names: programs leave the rest uninitialised.
pub fn qp(from: &ibv_qp_attr, mask: AttrMask) -> Result<QpAttr> {
    let mut to = QpAttr::default();
    macro_rules! take {
        ($($bit:ident => $($field:ident).+ = $value:expr;)*) => {$(
            if mask.contains(AttrMask::$bit) {
                to.$($field).+ = $value;
            }
        )*};
    }
    take! {
        STATE => state = known("qp_state", from.qp_state, QpState::from_code)?;
        CUR_STATE => assumed_state = known("cur_qp_state", from.cur_qp_state, QpState::from_code)?;
        EN_SQD_ASYNC_NOTIFY => notify_drained = from.en_sqd_async_notify != 0;
        ACCESS_FLAGS => access = Access::from_bits_truncate(from.qp_access_flags);
        PKEY_INDEX => path.pkey_index = from.pkey_index;
        PORT => path.port = from.port_num;
        QKEY => qkey = from.qkey;
        AV => path.address = address(&from.ah_attr);
        PATH_MTU => mtu = known("path_mtu", from.path_mtu, Mtu::from_code)?;
        TIMEOUT => path.timeout = from.timeout;
        RETRY_CNT => retry_count = from.retry_cnt;
        RNR_RETRY => rnr_retry = from.rnr_retry;
        RQ_PSN => rq_psn = Psn::new(from.rq_psn);
        SQ_PSN => sq_psn = Psn::new(from.sq_psn);
        MAX_QP_RD_ATOMIC => max_rd_atomic = from.max_rd_atomic;
        MAX_DEST_RD_ATOMIC => max_dest_rd_atomic = from.max_dest_rd_atomic;
        MIN_RNR_TIMER => min_rnr_timer = from.min_rnr_timer;
        PATH_MIG_STATE => migration =
            known("path_mig_state", from.path_mig_state, MigrationState::from_code)?;
        DEST_QPN => remote_qpn = Qpn(from.dest_qp_num);
        ALT_PATH => alternate = Path {
            address: address(&from.alt_ah_attr),
            pkey_index: from.alt_pkey_index,
            port: from.alt_port_num,
            timeout: from.alt_timeout,
        };
    }
    Ok(to)
}

pub fn c_qp(attr: &QpAttr, cap: ibv_qp_cap) -> ibv_qp_attr {
    ibv_qp_attr {
        qp_state: attr.state as u32,
        cur_qp_state: attr.state as u32,
        path_mtu: attr.mtu as u32,
        path_mig_state: attr.migration as u32,
        qkey: attr.qkey,
        rq_psn: attr.rq_psn.get(),
        sq_psn: attr.sq_psn.get(),
        dest_qp_num: attr.remote_qpn.0,
        qp_access_flags: attr.access.bits(),
        cap,
        ah_attr: c_address(&attr.path.address),
        alt_ah_attr: c_address(&attr.alternate.address),
        pkey_index: attr.path.pkey_index,
        alt_pkey_index: attr.alternate.pkey_index,
        en_sqd_async_notify: attr.notify_drained.into(),
        sq_draining: attr.draining.into(),
        max_rd_atomic: attr.max_rd_atomic,
        max_dest_rd_atomic: attr.max_dest_rd_atomic,
        min_rnr_timer: attr.min_rnr_timer,
        port_num: attr.path.port,
        timeout: attr.path.timeout,
        retry_cnt: attr.retry_count,
        rnr_retry: attr.rnr_retry,
        alt_port_num: attr.alternate.port,
        alt_timeout: attr.alternate.timeout,
        rate_limit: 0,
    }
}
