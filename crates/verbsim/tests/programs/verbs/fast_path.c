/* SENDs to itself, and checks that the calling thread allocates nothing once it is warm.
 * Two calls of access() mark that stretch for strace. */
#include "cases.h"

enum { WARM_UP = 1000, MESSAGES = 10000 };

static __thread long allocations;

extern void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);

void *malloc(size_t size)
{
	allocations++;
	return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
	allocations++;
	return __libc_calloc(count, size);
}

void *realloc(void *memory, size_t size)
{
	allocations++;
	return __libc_realloc(memory, size);
}

static void exchange(struct ibv_qp *qp, int count)
{
	struct ibv_wc wc;

	while (count--) {
		OK(post_receive(qp, 0, 8));
		OK(post(qp, request(IBV_WR_SEND, 8)));
		for (int done = 0; done < 2;)
			if (ibv_poll_cq(cq, 1, &wc))
				done++, OK(wc.status);
	}
}

CASE(send_allocates_nothing)
{
	struct ibv_qp *qp = create_qp(IBV_QPT_RC);

	SWAP(peer);
	struct ibv_qp_attr attr = introduce(qp);
	attr.dest_qp_num = qp->qp_num;
	start(qp, attr);
	if (!requester)
		return;
	exchange(qp, WARM_UP);
	long before = allocations;
	CHECK(before > 0);
	CHECK(access("fast path begins", F_OK));
	exchange(qp, MESSAGES);
	CHECK(access("fast path ends", F_OK));
	EQUAL(allocations, before);
}
