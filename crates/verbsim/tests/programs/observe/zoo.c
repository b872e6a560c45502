/* Holds objects of every kind, and queue pairs in many states, until it is killed.
 *
 * Usage: zoo [MORE_QPS [PROCESS_NAME]]. It creates the file "ready" once they all exist.
 */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_ah_attr self = { .port_num = 1, .grh.hop_limit = 1 };

static struct ibv_qp *create(enum ibv_qp_type type, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr shape = {
		.send_cq = cq, .recv_cq = cq, .srq = srq, .qp_type = type, .cap = { 4, 4, 1, 1 },
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &shape);

	CHECK(qp);
	return qp;
}

static struct ibv_qp *raise_to(enum ibv_qp_state last, struct ibv_qp *qp, uint32_t peer, int sq_psn,
			       int rq_psn)
{
	int ud = qp->qp_type == IBV_QPT_UD, rc = qp->qp_type == IBV_QPT_RC;
	int masks[] = {
		[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS),
		[IBV_QPS_RTR] = (ud ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
				(rc ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0),
		[IBV_QPS_RTS] = IBV_QP_SQ_PSN | (rc ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
						      IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0),
	};
	struct ibv_qp_attr attr = {
		.port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE, .ah_attr = self,
		.path_mtu = IBV_MTU_1024, .dest_qp_num = peer, .sq_psn = sq_psn, .rq_psn = rq_psn,
		.timeout = 18, .retry_cnt = 7,
	};

	for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= last; attr.qp_state++)
		CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[attr.qp_state]));
	return qp;
}

/* Writes three packets, which moves the PSNs from 100 to 103. */
static void transfer(struct ibv_qp *qp)
{
	static char buffer[6000];
	struct ibv_mr *mr = ibv_reg_mr(pd, buffer, 6000, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	CHECK(mr);
	struct ibv_send_wr *bad, wr = {
		.sg_list = &(struct ibv_sge){ (uintptr_t)buffer, 3000, mr->lkey }, .num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { (uintptr_t)buffer + 3000, mr->rkey },
	};
	struct ibv_wc wc;

	CHECK(!ibv_post_send(qp, &wr, &bad));
	while (!ibv_poll_cq(cq, 1, &wc))
		usleep(1000);
	CHECK(wc.status == IBV_WC_SUCCESS);
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;
	struct ibv_port_attr port;
	struct ibv_srq *srq;

	if (argc > 2)
		prctl(PR_SET_NAME, argv[2]);
	CHECK(devices && devices[0] && (context = ibv_open_device(devices[0])));
	CHECK((pd = ibv_alloc_pd(context)) && (cq = ibv_create_cq(context, 63, NULL, NULL, 0)));
	CHECK(srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){ .attr = { 4, 1 } }));
	CHECK(!ibv_query_port(context, 1, &port));
	self.dlid = port.lid;
	self.grh.sgid_index = self.is_global = port.link_layer == IBV_LINK_LAYER_ETHERNET;
	CHECK(!ibv_query_gid(context, 1, self.grh.sgid_index, &self.grh.dgid));

	struct ibv_qp *writer = create(IBV_QPT_RC, NULL), *target = create(IBV_QPT_RC, srq);
	raise_to(IBV_QPS_RTR, target, writer->qp_num, 0, 100);
	transfer(raise_to(IBV_QPS_RTS, writer, target->qp_num, 100, 200));
	struct ibv_qp *looped = create(IBV_QPT_UC, NULL);
	raise_to(IBV_QPS_RTS, looped, looped->qp_num, 300, 300);
	raise_to(IBV_QPS_RTS, create(IBV_QPT_UD, srq), 0, 400, 0);
	struct ibv_qp *broken = raise_to(IBV_QPS_INIT, create(IBV_QPT_RC, NULL), 0, 0, 0);
	CHECK(!ibv_modify_qp(broken, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE));
	create(IBV_QPT_UD, NULL);
	for (int more = argc > 1 ? atoi(argv[1]) : 0; more > 0; more--)
		raise_to(IBV_QPS_INIT, create(IBV_QPT_RC, NULL), 0, 0, 0);

	CHECK(!fclose(fopen("ready", "w")));
	pause();
}
