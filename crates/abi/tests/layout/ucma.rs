use verbsim_abi::ucma::*;

use crate::compile;

const HEADERS: &[&str] = &["rdma/rdma_user_cm.h"];

macro_rules! same {
    ($($name:ident $fields:tt)*) => { [$(layout!($name = $name $fields)),*] };
}

#[test]
fn commands_match_the_headers() {
    let layouts = same! {
        rdma_ucm_cmd_hdr { cmd, in_, out }
        rdma_ucm_create_id { uid, response, ps, qp_type }
        rdma_ucm_destroy_id { response, id }
        rdma_ucm_bind_ip { response, addr, id }
        rdma_ucm_bind { id, addr_size, addr }
        rdma_ucm_resolve_ip { src_addr, dst_addr, id, timeout_ms }
        rdma_ucm_resolve_addr { id, timeout_ms, src_size, dst_size, src_addr, dst_addr }
        rdma_ucm_resolve_route { id, timeout_ms }
        rdma_ucm_query { response, id, option }
        ib_user_path_rec {
            dgid, sgid, dlid, slid, raw_traffic, flow_label, reversible, mtu, pkey, hop_limit,
            traffic_class, numb_path, sl, mtu_selector, rate_selector, rate,
            packet_life_time_selector, packet_life_time, preference,
        }
        ib_path_rec_data { flags, path_rec }
        rdma_ucm_query_route_resp {
            node_guid, ib_route, src_addr, dst_addr, num_paths, port_num, ibdev_index,
        }
        rdma_ucm_query_addr_resp {
            node_guid, port_num, pkey, src_size, dst_size, src_addr, dst_addr, ibdev_index,
        }
        rdma_ucm_query_path_resp { num_paths }
        ib_uverbs_global_route { dgid, flow_label, sgid_index, hop_limit, traffic_class }
        ib_uverbs_ah_attr { grh, dlid, sl, src_path_bits, static_rate, is_global, port_num }
        ib_uverbs_qp_attr {
            qp_attr_mask, qp_state, cur_qp_state, path_mtu, path_mig_state, qkey, rq_psn, sq_psn,
            dest_qp_num, qp_access_flags, ah_attr, alt_ah_attr, max_send_wr, max_recv_wr,
            max_send_sge, max_recv_sge, max_inline_data, pkey_index, alt_pkey_index,
            en_sqd_async_notify, sq_draining, max_rd_atomic, max_dest_rd_atomic, min_rnr_timer,
            port_num, timeout, retry_cnt, rnr_retry, alt_port_num, alt_timeout,
        }
        rdma_ucm_conn_param {
            qp_num, qkey, private_data, private_data_len, srq, responder_resources, initiator_depth,
            flow_control, retry_count, rnr_retry_count, valid,
        }
        rdma_ucm_ud_param { qp_num, qkey, ah_attr, private_data, private_data_len }
        rdma_ucm_ece { vendor_id, attr_mod }
        rdma_ucm_connect { conn_param, id, ece }
        rdma_ucm_listen { id, backlog }
        rdma_ucm_accept { uid, conn_param, id, ece }
        rdma_ucm_reject { id, private_data_len, reason, private_data }
        rdma_ucm_disconnect { id }
        rdma_ucm_init_qp_attr { response, id, qp_state }
        rdma_ucm_notify { id, event }
        rdma_ucm_join_ip_mcast { response, uid, addr, id }
        rdma_ucm_join_mcast { response, uid, id, addr_size, join_flags, addr }
        rdma_ucm_get_event { response }
        rdma_ucm_event_resp { uid, id, event, status, param, ece }
        rdma_ucm_set_option { optval, id, level, optname, optlen }
        rdma_ucm_migrate_id { response, id, fd }
    };
    compile(HEADERS, &layouts);
    compile(&["infiniband/ib.h"], &same! { sockaddr_ib { sib_addr, sib_sid, sib_scope_id } });
}

#[test]
fn constants_match_the_headers() {
    let constants = constants! {
        RDMA_USER_CM_ABI_VERSION, RDMA_USER_CM_CMD_CREATE_ID, RDMA_USER_CM_CMD_DESTROY_ID,
        RDMA_USER_CM_CMD_BIND_IP, RDMA_USER_CM_CMD_RESOLVE_IP, RDMA_USER_CM_CMD_RESOLVE_ROUTE,
        RDMA_USER_CM_CMD_QUERY_ROUTE, RDMA_USER_CM_CMD_CONNECT, RDMA_USER_CM_CMD_LISTEN,
        RDMA_USER_CM_CMD_ACCEPT, RDMA_USER_CM_CMD_REJECT, RDMA_USER_CM_CMD_DISCONNECT,
        RDMA_USER_CM_CMD_INIT_QP_ATTR, RDMA_USER_CM_CMD_GET_EVENT, RDMA_USER_CM_CMD_GET_OPTION,
        RDMA_USER_CM_CMD_SET_OPTION, RDMA_USER_CM_CMD_NOTIFY, RDMA_USER_CM_CMD_JOIN_IP_MCAST,
        RDMA_USER_CM_CMD_LEAVE_MCAST, RDMA_USER_CM_CMD_MIGRATE_ID, RDMA_USER_CM_CMD_QUERY,
        RDMA_USER_CM_CMD_BIND, RDMA_USER_CM_CMD_RESOLVE_ADDR, RDMA_USER_CM_CMD_JOIN_MCAST,
        RDMA_USER_CM_QUERY_ADDR, RDMA_USER_CM_QUERY_PATH, RDMA_USER_CM_QUERY_GID, RDMA_OPTION_ID,
        RDMA_OPTION_IB, RDMA_OPTION_ID_TOS, RDMA_OPTION_ID_REUSEADDR, RDMA_OPTION_ID_AFONLY,
        RDMA_OPTION_ID_ACK_TIMEOUT, RDMA_OPTION_IB_PATH, RDMA_MC_JOIN_FLAG_FULLMEMBER,
        RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, IB_PATH_GMP, IB_PATH_PRIMARY, IB_PATH_BIDIRECTIONAL,
    };
    compile(HEADERS, &[constants]);
}
