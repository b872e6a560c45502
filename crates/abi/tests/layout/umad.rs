use verbsim_abi::umad::*;

use crate::compile;

#[test]
fn structures_and_requests_match_the_headers() {
    let assertions = [
        layout!(
            ib_user_mad_hdr = ib_user_mad_hdr {
                status,
                timeout_ms,
                retries,
                length,
                qpn,
                qkey,
                lid,
                sl,
                path_bits,
                grh_present,
                gid_index,
                hop_limit,
                traffic_class,
                gid,
                flow_label,
                pkey_index
            }
        ),
        layout!(
            ib_user_mad_reg_req = ib_user_mad_reg_req {
                method_mask,
                qpn,
                mgmt_class,
                mgmt_class_version,
                oui,
                rmpp_version
            }
        ),
        layout!(
            ib_user_mad_reg_req2 = ib_user_mad_reg_req2 {
                qpn,
                mgmt_class,
                mgmt_class_version,
                flags,
                method_mask,
                oui,
                rmpp_version
            }
        ),
        constants!(
            IB_USER_MAD_REGISTER_AGENT,
            IB_USER_MAD_UNREGISTER_AGENT,
            IB_USER_MAD_ENABLE_PKEY,
            IB_USER_MAD_REGISTER_AGENT2,
            IB_USER_MAD_USER_RMPP,
        ),
        format!(
            "_Static_assert(sizeof(struct ib_user_mad_hdr_old) == {OLD_HEADER_SIZE}, \"old\");"
        ),
    ];
    compile(&["rdma/ib_user_mad.h"], &assertions);
}
