/* An XRC domain that two processes of the responder's node share through a file. */
#include "cases.h"

enum { ROUNDS = 12, LONG = 70000 };

struct queue { uint32_t number, rkey; uint64_t address; };

static int file;

static struct ibv_xrcd *open_domain(int flags)
{
	return ibv_open_xrcd(context, &(struct ibv_xrcd_init_attr){
		IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, file, flags });
}

static struct ibv_qp *open_target(struct ibv_xrcd *domain, uint32_t qpn)
{
	return ibv_open_qp(context, &(struct ibv_qp_open_attr){
		IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE, qpn, domain, NULL,
		IBV_QPT_XRC_RECV });
}

static struct ibv_srq *make_queue(struct ibv_xrcd *domain, struct queue *queue)
{
	struct ibv_srq *srq = MADE(ibv_create_srq_ex(context, &(struct ibv_srq_init_attr_ex){
		.attr = { DEPTH, 1 }, .srq_type = IBV_SRQT_XRC, .pd = pd, .xrcd = domain, .cq = cq,
		.comp_mask = IBV_SRQ_INIT_ATTR_TM - 1 }));

	*queue = (struct queue){ 0, mr->rkey, (uintptr_t)buffer + SIZE / 2 };
	OK(ibv_get_srq_num(srq, &queue->number));
	for (int id = 0; id < DEPTH; id++)
		OK(post_receive(&(struct ibv_qp){ .srq = srq }, id, LONG));
	return srq;
}

static void receives(uint32_t qpn, uint32_t length)
{
	struct ibv_wc wc = COMPLETES(IBV_WC_SUCCESS);

	CHECK(wc.qp_num == qpn && wc.byte_len == length);
}

/* Every other message of the requester's is for this process. */
static void receives_its_share(uint32_t qpn, int first)
{
	for (int round = first; round < ROUNDS; round += 2)
		receives(qpn, round % 3 ? round : LONG);
	CHECK(filled(buffer, LONG, 1));
}

static void to_queue(struct ibv_qp *qp, struct queue queue, enum ibv_wr_opcode opcode, uint32_t length)
{
	struct ibv_send_wr wr = request(opcode, length);

	wr.qp_type.xrc.remote_srqn = queue.number;
	wr.wr.rdma = (typeof(wr.wr.rdma)){ queue.address, queue.rkey };
	OK(post(qp, wr));
}

static void second_process(uint32_t qpn, int parent)
{
	struct queue queue;

	context = MADE(ibv_open_device(*MADE(ibv_get_device_list(NULL))));
	pd = MADE(ibv_alloc_pd(context));
	cq = MADE(ibv_create_cq(context, DEPTH, NULL, NULL, 0));
	buffer = map(SIZE);
	mr = MADE(ibv_reg_mr(pd, buffer, SIZE, ALL_ACCESS));
	REFUSED(open_domain(O_CREAT | O_EXCL), EINVAL);
	struct ibv_xrcd *domain = MADE(open_domain(0));
	struct ibv_srq *srq = make_queue(domain, &queue);

	dup2(parent, PEER_FD);
	SWAP(queue);
	receives_its_share(qpn, 1);
	REFUSED(open_target(domain, qpn + 1), EINVAL);
	struct ibv_qp *handle = MADE(open_target(domain, qpn));
	meet();
	receives(qpn, 5);
	CHECK(filled(buffer + SIZE / 2, 100, 1));
	OK(ibv_destroy_qp(handle));
	meet();
	meet();
	OK(ibv_destroy_srq(srq));
	OK(ibv_close_xrcd(domain));
	exit(0);
}

static void swap_with(int fd, void *value, size_t size)
{
	EQUAL(send(fd, value, size, 0), size);
	EQUAL(recv(fd, value, size, MSG_WAITALL), size);
}

CASE(one_target_serves_both_and_lasts_while_either_holds_it)
{
	struct ibv_xrcd *domain = NULL;
	struct queue queues[2] = {};
	int ends[2], status;

	if (!requester) {
		file = fileno(MADE(tmpfile()));
		domain = MADE(open_domain(O_CREAT | O_EXCL));
	}
	struct ibv_qp *qp = MADE(ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
		.qp_type = requester ? IBV_QPT_XRC_SEND : IBV_QPT_XRC_RECV, .send_cq = cq, .pd = pd,
		.cap = qp_shape(0).cap, .xrcd = domain,
		.comp_mask = requester ? IBV_QP_INIT_ATTR_PD : IBV_QP_INIT_ATTR_XRCD }));
	struct ibv_qp_attr attr = introduce(qp);

	if (requester) {
		attr.timeout = 14;
		start(qp, attr);
		SWAP(queues);
		fill(buffer, LONG, 1);
		for (int round = 0; round < ROUNDS; round++)
			to_queue(qp, queues[round % 2], IBV_WR_SEND, round % 3 ? round : LONG);
		for (int round = 0; round < ROUNDS; round++)
			COMPLETES(IBV_WC_SUCCESS);
		meet();
		meet();
		to_queue(qp, queues[1], IBV_WR_RDMA_WRITE, 100);
		to_queue(qp, queues[1], IBV_WR_SEND, 5);
		COMPLETES(IBV_WC_SUCCESS);
		COMPLETES(IBV_WC_SUCCESS);
		meet();
		to_queue(qp, queues[1], IBV_WR_SEND, 6);
		COMPLETES(IBV_WC_RETRY_EXC_ERR);
		meet();
		return;
	}
	uint32_t qpn = qp->qp_num;

	move(qp, IBV_QPS_INIT, attr, required(qp, IBV_QPS_INIT));
	move(qp, IBV_QPS_RTR, attr, required(qp, IBV_QPS_RTR));
	meet();
	make_queue(domain, &queues[0]);
	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	if (!fork())
		second_process(qpn, ends[1]);
	close(ends[1]);
	swap_with(ends[0], &queues[1], sizeof(*queues));
	SWAP(queues);
	receives_its_share(qpn, 0);
	meet();
	swap_with(ends[0], &status, 1);
	OK(ibv_destroy_qp(qp));
	meet();
	swap_with(ends[0], &status, 1);
	meet();
	meet();
	swap_with(ends[0], &status, 1);
	CHECK(wait(&status) > 0 && status == 0);
}
