use std::mem::offset_of;

use verbsim_abi::verbs::*;

use crate::compile;

const HEADERS: &[&str] =
    &["infiniband/verbs.h", "infiniband/sa.h", "rdma/ib_user_verbs.h", "rdma/ib_user_sa.h"];

macro_rules! same {
    ($($name:ident $fields:tt)*) => { [$(layout!($name = $name $fields)),*] };
}

#[test]
fn objects_match_the_headers() {
    let layouts = same! {
        ibv_device { node_type, name, dev_name, dev_path, ibdev_path }
        ibv_context { ops, cmd_fd, async_fd, num_comp_vectors, mutex, abi_compat }
        ibv_context_ops { alloc_mw, poll_cq, req_notify_cq, post_srq_recv, post_send, post_recv }
        ibv_pd { handle }
        ibv_wq { cq, wq_num, state, post_recv, mutex, events_completed }
        ibv_wq_init_attr { wq_type, max_wr, max_sge, pd, cq, comp_mask, create_flags }
        ibv_rwq_ind_table { ind_tbl_num, comp_mask }
        ibv_mr { addr, length, handle, lkey, rkey }
        ibv_mw { rkey, handle, type_ }
        ibv_dm { memcpy_to_dm, memcpy_from_dm, handle }
        ibv_ah { pd, handle }
        ibv_comp_channel { fd, refcnt }
        ibv_cq { cq_context, cqe, cond, comp_events_completed, async_events_completed }
        ibv_cq_ex { status, wr_id, start_poll, read_opcode, read_completion_wallclock_ns }
        ibv_srq { handle, cond, events_completed }
        ibv_qp { qp_num, state, qp_type, cond, events_completed }
        ibv_qp_ex { wr_id, wr_flags, wr_atomic_cmp_swp, wr_start, wr_abort; .. }
    };
    compile(HEADERS, &layouts);
}

#[test]
fn arguments_match_the_headers() {
    let layouts = same! {
        ibv_device_attr { node_guid, max_qp, atomic_cap, max_srq_sge, phys_port_cnt }
        ibv_device_attr_ex { odp_caps, tso_caps, cq_mod_caps, max_dm_size, phys_port_cnt_ex; .. }
        ibv_port_attr { lid, active_speed, link_layer, port_cap_flags2; .. }
        ibv_gid_entry { gid_index, gid_type, ndev_ifindex }
        ibv_async_event { event_type }
        ibv_ah_attr { dlid, is_global, port_num }
        ibv_cq_init_attr_ex { wc_flags, flags, parent_domain }
        ibv_srq_init_attr_ex { comp_mask, srq_type, xrcd, cq }
        ibv_qp_init_attr { cap, qp_type, sq_sig_all }
        ibv_qp_init_attr_ex { comp_mask, xrcd, create_flags, source_qpn, send_ops_flags }
        ibv_qp_attr { cap, ah_attr, alt_ah_attr, pkey_index, alt_timeout, rate_limit }
        ibv_send_wr { sg_list, opcode, send_flags, wr, qp_type }
        ibv_recv_wr { sg_list, num_sge }
        ibv_sge { length, lkey }
        ibv_wc { status, byte_len, qp_num, wc_flags, slid, dlid_path_bits }
        ibv_sa_path_rec { dlid, flow_label, reversible, pkey, preference }
        ib_user_path_rec { dlid, flow_label, mtu, pkey, preference }
        ib_uverbs_qp_attr { ah_attr, alt_ah_attr, max_send_wr, pkey_index, alt_timeout }
    };
    compile(HEADERS, &layouts);
}

/// `verbs_context` grows at its front, so its members are placed from its end.
#[test]
fn extended_operations_match_the_headers() {
    macro_rules! from_the_end {
        ($($field:ident),*) => {
            [$(format!(
                "_Static_assert(sizeof(struct verbs_context) \
                 - offsetof(struct verbs_context, {0}) == {1}, \"{0}\");\n",
                stringify!($field),
                size_of::<verbs_context>() - offset_of!(verbs_context, $field),
            )),*]
        };
    }
    compile(HEADERS, &from_the_end!(query_port, alloc_dm, create_cq_ex, create_qp_ex, sz, context));
}

#[test]
fn constants_match_the_headers() {
    let constants = constants!(
        IBV_WR_SEND_WITH_INV,
        IBV_WC_RECV_RDMA_WITH_IMM,
        IBV_WC_RETRY_EXC_ERR,
        IBV_QP_DEST_QPN,
        IBV_EVENT_GID_CHANGE,
        IBV_ACCESS_RELAXED_ORDERING,
    );
    compile(HEADERS, &[constants]);
}
