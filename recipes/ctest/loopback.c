/* Writes a string through a queue pair that is connected to itself. */
#undef NDEBUG
#include <assert.h>
#include <infiniband/verbs.h>
#include <string.h>

int main(void)
{
	static char text[2][8] = { "hello" };
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_port_attr port;

	assert(devices && devices[0]);
	struct ibv_context *context = ibv_open_device(devices[0]);
	assert(context && !ibv_query_port(context, 1, &port));
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 2, NULL, NULL, 0);
	struct ibv_mr *mr = ibv_reg_mr(pd, text, sizeof(text), access);
	struct ibv_qp *qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_RC, .sq_sig_all = 1 });
	assert(mr && qp);

	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = access,
		.path_mtu = port.active_mtu, .dest_qp_num = qp->qp_num,
		.ah_attr = { .dlid = port.lid, .port_num = 1 }, .timeout = 14, .retry_cnt = 7,
	};
	assert(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	assert(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			      IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	assert(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
			      IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));

	struct ibv_sge from = { (uintptr_t)text[0], sizeof(text[0]), mr->lkey };
	struct ibv_send_wr *bad, write = {
		.sg_list = &from, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE,
		.wr.rdma = { (uintptr_t)text[1], mr->rkey },
	};
	struct ibv_wc done;
	assert(!ibv_post_send(qp, &write, &bad));
	while (!ibv_poll_cq(cq, 1, &done))
		;
	assert(done.status == IBV_WC_SUCCESS && !strcmp(text[1], "hello"));
	return 0;
}
