/* Programs that work without --strict, but only by luck. */
#include <pthread.h>

#include "twins.h"

/* Posts a WRITE, and does `harm` before its completion is polled, or in the twin after that. */
static void write_and(void (*harm)(void))
{
	struct ibv_qp *qp = connected(IBV_QPT_RC);

	if (!requester)
		return;
	OK(post(qp, request(IBV_WR_RDMA_WRITE, 9000)));
	if (WRONG)
		harm();
	next_completion();
	if (!WRONG)
		harm();
}

static void change(void) { buffer[8999]++; }
static void deregister(void) { OK(ibv_dereg_mr(mr)); }
static void unmap(void) { OK(mmap(buffer, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != buffer); }

CASE(buffer_changed) { write_and(change); }
CASE(deregistered_under_send) { write_and(deregister); }
CASE(unmapped_under_send) { write_and(unmap); }

CASE(inline_buffer_changed)
{
	struct ibv_qp *qp = connected(IBV_QPT_RC);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, 8);

	if (!requester)
		return;
	wr.send_flags = EITHER(0, IBV_SEND_INLINE);
	OK(post(qp, wr));
	buffer[0]++;
	SUCCEEDS(qp, request(IBV_WR_RDMA_WRITE, 8));
}

CASE(deregistered_under_receive)
{
	struct ibv_qp *qp = connected(IBV_QPT_RC);

	OK(post_receive(qp, 5, 8));
	if (!WRONG)
		OK(ibv_destroy_qp(qp));
	OK(ibv_dereg_mr(mr));
}

CASE(small_cq)
{
	cq = MADE(ibv_create_cq(context, 2 * DEPTH - EITHER(1, 0), NULL, NULL, 0));
	create_qp(IBV_QPT_RC);
}

CASE(different_mtus)
{
	struct ibv_qp *qp = create_qp(IBV_QPT_RC);
	struct ibv_qp_attr attr = introduce(qp);

	if (WRONG && requester)
		attr.path_mtu = IBV_MTU_512;
	start(qp, attr);
}

CASE(different_read_depths)
{
	struct ibv_qp *qp = create_qp(IBV_QPT_RC);
	struct ibv_qp_attr attr = introduce(qp);

	if (requester)
		attr.max_rd_atomic += EITHER(1, -1);
	start(qp, attr);
}

static struct ibv_cq *signalled;

static void *acknowledge_when_told(void *unused)
{
	/* The test's stderr is a file, which the finding makes longer. */
	while (WRONG && lseek(2, 0, SEEK_END) == 0)
		usleep(10000);
	ibv_ack_cq_events(signalled, 1);
	return NULL;
}

CASE(unacknowledged_event)
{
	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(context));
	pthread_t late;

	cq = MADE(ibv_create_cq(context, 2 * DEPTH, NULL, channel, 0));
	struct ibv_qp *qp = connected(IBV_QPT_RC);
	if (!requester)
		return;
	OK(ibv_req_notify_cq(cq, 0));
	SUCCEEDS(qp, request(IBV_WR_RDMA_WRITE, 8));
	OK(ibv_get_cq_event(channel, &signalled, &(void *){ NULL }));
	OK(ibv_destroy_qp(qp));
	OK(pthread_create(&late, NULL, acknowledge_when_told, NULL));
	if (!WRONG)
		OK(pthread_join(late, NULL));
	OK(ibv_destroy_cq(cq));
}

CASE(use_after_destroy)
{
	struct ibv_qp *qp = connected(IBV_QPT_RC);

	if (WRONG)
		OK(ibv_destroy_qp(qp));
	/* Without a quarantine this would take the memory of the first. */
	create_qp(IBV_QPT_UD);
	EQUAL(post_receive(qp, 0, 8), EITHER(EINVAL, 0));
}

CASE(use_in_child)
{
	struct ibv_qp *qp = connected(IBV_QPT_RC);
	pid_t child = fork();

	if (!child == WRONG)
		post_receive(qp, 0, 8);
	if (!child)
		_exit(0);
	waitpid(child, NULL, 0);
}

CASE(past_memlock)
{
	limit_locked_memory(2 * SIZE - EITHER(1, 0));
	if (WRONG)
		REFUSED(ibv_reg_mr(pd, buffer, SIZE, 0), ENOMEM);
	for (int i = 0; !WRONG && i < 3; i++)
		OK(ibv_dereg_mr(MADE(ibv_reg_mr(pd, buffer, SIZE, 0))));
}

/* Not a twin: the data is read after the post has returned. */
CASE(reads_late)
{
	struct ibv_qp *qp = connected(IBV_QPT_RC);
	int late = 0;

	for (int i = 0; requester && i < 100 && !late; i++) {
		OK(post(qp, request(IBV_WR_RDMA_WRITE, 1)));
		buffer[0]++;
		COMPLETES(IBV_WC_SUCCESS);
		struct ibv_send_wr back = request(IBV_WR_RDMA_READ, 1);
		back.sg_list->addr++;
		SUCCEEDS(qp, back);
		late = buffer[0] == buffer[1];
	}
	EQUAL(late, requester);
}
