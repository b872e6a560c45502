/* Finds libibverbs at run time, as NCCL and TensorPipe do, and WRITEs to itself. */
#include <assert.h>
#include <dlfcn.h>
#include <infiniband/verbs.h>

#define PLAIN(name) ((typeof(&name))dlsym(library, #name))
#define VERSIONED(name) ((typeof(&name))dlvsym(library, #name, "IBVERBS_1.1"))

int main(void)
{
	static char buffer[2][4096] = { "found by name" };
	void *library = dlopen("libibverbs.so.1", RTLD_NOW);

	assert(library);
	struct ibv_device **devices = VERSIONED(ibv_get_device_list)(NULL);
	assert(devices && devices[0]);
	struct ibv_context *context = PLAIN(ibv_open_device)(devices[0]);
	struct ibv_pd *pd = VERSIONED(ibv_alloc_pd)(context);
	struct ibv_cq *cq = PLAIN(ibv_create_cq)(context, 1, NULL, NULL, 0);
	int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
	struct ibv_mr *mr = VERSIONED(ibv_reg_mr)(pd, buffer, sizeof buffer, access);
	struct ibv_qp *qp = VERSIONED(ibv_create_qp)(pd, &(struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1 }, .qp_type = IBV_QPT_UC, .sq_sig_all = 1 });
	struct ibv_port_attr port = {};

	assert(!VERSIONED(ibv_query_port)(context, 1, (void *)&port));
	struct ibv_qp_attr attr = {
		.port_num = 1, .qp_access_flags = access, .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num,
		.ah_attr = { .dlid = port.lid, .port_num = 1, .is_global = 1, .grh.hop_limit = 1 },
	};
	int masks[] = {
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
		IBV_QP_SQ_PSN,
	};
	assert(!VERSIONED(ibv_query_gid)(context, 1, 0, &attr.ah_attr.grh.dgid));
	for (int step = 0; step < 3; step++) {
		attr.qp_state = IBV_QPS_INIT + step;
		assert(!VERSIONED(ibv_modify_qp)(qp, &attr, IBV_QP_STATE | masks[step]));
	}
	struct ibv_send_wr *bad, wr = {
		.sg_list = &(struct ibv_sge){ (uintptr_t)buffer[0], 4096, mr->lkey }, .num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { (uintptr_t)buffer[1], mr->rkey },
	};
	struct ibv_wc wc;

	assert(!ibv_post_send(qp, &wr, &bad));
	while (!ibv_poll_cq(cq, 1, &wc))
		;
	assert(wc.status == IBV_WC_SUCCESS);
	while (strcmp(buffer[0], buffer[1]))
		ibv_poll_cq(cq, 1, &wc);
	return dlclose(library);
}
