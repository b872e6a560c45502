use verbsim_abi::nldev::CLIENT;

use crate::compile;

/// As `constants!`, for names that C spells with a prefix.
macro_rules! prefixed {
    ($prefix:literal, $module:ident: $($name:ident),*) => {
        [$((stringify!($name), verbsim_abi::nldev::$module::$name)),*].map(|(name, value)| {
            let name = format!("{}{name}", $prefix).replace("ATTR_SYS_NET", "SYS_ATTR_NET");
            let name = name.replace("ATTR_SYS_COPY", "SYS_ATTR_COPY");
            format!("_Static_assert({name} == {value}, \"{name}\");\n")
        }).concat()
    };
}

#[test]
fn netlink_numbers_match_the_header() {
    let commands = prefixed! { "RDMA_NLDEV_CMD_", command:
        GET, SET, NEWLINK, DELLINK, PORT_GET, SYS_GET, SYS_SET, RES_GET, RES_QP_GET,
        RES_CM_ID_GET, RES_CQ_GET, RES_MR_GET, RES_PD_GET, GET_CHARDEV, STAT_SET, STAT_GET,
        STAT_DEL, RES_QP_GET_RAW, RES_CQ_GET_RAW, RES_MR_GET_RAW, RES_CTX_GET, RES_SRQ_GET,
        STAT_GET_STATUS
    };
    let attributes = prefixed! { "RDMA_NLDEV_ATTR_", attr:
        DEV_INDEX, DEV_NAME, PORT_INDEX, CAP_FLAGS, FW_VERSION, NODE_GUID, SYS_IMAGE_GUID,
        SUBNET_PREFIX, LID, SM_LID, LMC, PORT_STATE, PORT_PHYS_STATE, DEV_NODE_TYPE,
        RES_SUMMARY, RES_SUMMARY_ENTRY, RES_SUMMARY_ENTRY_NAME, RES_SUMMARY_ENTRY_CURR,
        RES_QP, RES_QP_ENTRY, RES_LQPN, RES_RQPN, RES_RQ_PSN, RES_SQ_PSN,
        RES_PATH_MIG_STATE, RES_TYPE, RES_STATE, RES_PID, RES_KERN_NAME, RES_CM_ID,
        RES_CM_ID_ENTRY, RES_PS, RES_SRC_ADDR, RES_DST_ADDR, RES_CQ, RES_CQ_ENTRY, RES_CQE,
        RES_USECNT, RES_POLL_CTX, RES_MR, RES_MR_ENTRY, RES_RKEY, RES_LKEY, RES_IOVA,
        RES_MRLEN, RES_PD, RES_PD_ENTRY, RES_LOCAL_DMA_LKEY, RES_UNSAFE_GLOBAL_RKEY,
        NDEV_INDEX, NDEV_NAME, DRIVER, DRIVER_ENTRY, DRIVER_STRING, DRIVER_PRINT_TYPE,
        DRIVER_S32, DRIVER_U32, DRIVER_S64, DRIVER_U64, RES_PDN, RES_CQN, RES_MRN,
        RES_CM_IDN, RES_CTXN, LINK_TYPE, SYS_NETNS_MODE, DEV_PROTOCOL, CHARDEV_TYPE,
        CHARDEV_NAME, CHARDEV_ABI, CHARDEV, UVERBS_DRIVER_ID, STAT_MODE, STAT_RES,
        STAT_AUTO_MODE_MASK, STAT_COUNTER, STAT_COUNTER_ENTRY, STAT_COUNTER_ID,
        STAT_HWCOUNTERS, STAT_HWCOUNTER_ENTRY, STAT_HWCOUNTER_ENTRY_NAME,
        STAT_HWCOUNTER_ENTRY_VALUE, DEV_DIM, RES_RAW, RES_CTX, RES_CTX_ENTRY, RES_SRQ,
        RES_SRQ_ENTRY, RES_SRQN, MIN_RANGE, MAX_RANGE, SYS_COPY_ON_FORK,
        STAT_HWCOUNTER_INDEX, STAT_HWCOUNTER_DYNAMIC
    };
    let client = format!("_Static_assert(RDMA_NL_NLDEV == {CLIENT}, \"client\");\n");
    compile(&["rdma/rdma_netlink.h"], &[commands, attributes, client]);
}
