/* Threads that use one queue pair and one completion queue at once. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "cases.h"

enum { THREADS = 4, ROUNDS = 300 };

static struct ibv_qp_ex *builder;
static struct ibv_cq_ex *queue;
static atomic_int completed[THREADS];

static void reap(void)
{
	if (ibv_start_poll(queue, &(struct ibv_poll_cq_attr){})) {
		sched_yield();
		return;
	}
	do {
		OK(queue->status);
		completed[queue->wr_id]++;
	} while (!ibv_next_poll(queue));
	ibv_end_poll(queue);
}

/* Each round registers memory of its own, and adds 1 and 2 to the peer's counter. */
static void *add(void *argument)
{
	long id = (long)argument;
	uint64_t found[2];

	for (int round = 1; round <= ROUNDS; round++) {
		struct ibv_mr *region = MADE(ibv_reg_mr(pd, found, sizeof found, IBV_ACCESS_LOCAL_WRITE));

		ibv_wr_start(builder);
		builder->wr_id = id;
		builder->wr_flags = IBV_SEND_SIGNALED;
		for (int i = 0; i < 2; i++) {
			ibv_wr_atomic_fetch_add(builder, peer.rkey, peer.address, i + 1);
			ibv_wr_set_sge(builder, region->lkey, (uintptr_t)&found[i], 8);
		}
		OK(ibv_wr_complete(builder));
		while (completed[id] < 2 * round)
			reap();
		/* No other thread's request came between the two. */
		EQUAL(found[1], found[0] + 1);
		OK(ibv_dereg_mr(region));
	}
	return NULL;
}

CASE(batches_stay_whole)
{
	pthread_t threads[THREADS];

	queue = MADE(ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){ .cqe = DEPTH }));
	cq = ibv_cq_ex_to_cq(queue);
	struct ibv_qp *qp = MADE(ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
		.send_cq = cq, .recv_cq = cq, .cap = qp_shape(0).cap, .qp_type = IBV_QPT_RC, .pd = pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD }));
	builder = ibv_qp_to_qp_ex(start(qp, introduce(qp)));
	for (long id = 0; id < THREADS; id++)
		OK(pthread_create(&threads[id], NULL, add, (void *)id));
	for (int id = 0; id < THREADS; id++)
		OK(pthread_join(threads[id], NULL));
	meet();
	EQUAL(*(uint64_t *)buffer, 3 * THREADS * ROUNDS);
}
