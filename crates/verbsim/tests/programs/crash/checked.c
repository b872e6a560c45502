/* Uses verbs as a careful program does, so that any report from a checking tool is a false one.
 *
 * Its buffers come from malloc uninitialised, the other side or the adapter fills them, and the
 * program then branches on what they hold. A second thread posts while the first polls.
 */
#include "crash/stream.h"

#include <pthread.h>

static const uint32_t lengths[] = { 8, 700, 100000 };

static struct ibv_mr *fresh(uint32_t length)
{
	return MADE(ibv_reg_mr(pd, MADE(malloc(length)), length, ALL_ACCESS));
}

static void consume(struct ibv_mr *region, int seed)
{
	void *memory = region->addr;

	CHECK(filled(memory, region->length, seed));
	OK(ibv_dereg_mr(region));
	free(memory);
}

static struct ibv_sge entry_of(struct ibv_mr *region)
{
	return (struct ibv_sge){ (uintptr_t)region->addr, region->length, region->lkey };
}

static void send_and_read(struct ibv_qp *qp, uint32_t length)
{
	struct ibv_mr *region = fresh(length);
	struct ibv_sge entry = entry_of(region);
	struct ibv_recv_wr *bad, receive = { 0, NULL, &entry, 1 };

	fill(buffer, length, 1);
	OK(ibv_post_recv(qp, &receive, &bad));
	OK(post(qp, request(IBV_WR_SEND, length)));
	COMPLETES(IBV_WC_SUCCESS);
	COMPLETES(IBV_WC_SUCCESS);
	consume(region, 1);

	struct ibv_send_wr read = request(IBV_WR_RDMA_READ, length);
	*read.sg_list = entry_of(region = fresh(length));
	SUCCEEDS(qp, read);
	consume(region, 1);
	meet();
}

static void write_with_immediate(struct ibv_qp *qp, uint32_t length)
{
	struct ibv_mr *region = fresh(length);
	struct ibv_send_wr write = request(IBV_WR_RDMA_WRITE_WITH_IMM, length);
	uint64_t target[] = { (uintptr_t)region->addr, region->rkey };

	fill(buffer, length, 2);
	OK(post_receive(qp, 0, 0));
	SWAP(target);
	write.wr.rdma.remote_addr = target[0];
	write.wr.rdma.rkey = target[1];
	OK(post(qp, write));
	COMPLETES(IBV_WC_SUCCESS);
	COMPLETES(IBV_WC_SUCCESS);
	consume(region, 2);
	meet();
}

static void *post_from_a_thread(void *qp)
{
	OK(post(qp, request(IBV_WR_RDMA_WRITE, 0)));
	return NULL;
}

CASE(transfers)
{
	struct ibv_qp *qp = connected(IBV_QPT_RC);
	struct ibv_cq *first = cq;
	struct stream stream;
	pthread_t thread;

	for (int i = 0; i < 3; i++) {
		send_and_read(qp, lengths[i]);
		write_with_immediate(qp, lengths[i]);
	}
	OK(pthread_create(&thread, NULL, post_from_a_thread, qp));
	COMPLETES(IBV_WC_SUCCESS);
	OK(pthread_join(thread, NULL));

	CHECK(open_stream(&stream, PEER_FD, 22) && stream_for(&stream, 14));
	/* The peer may still need receives posted. */
	EQUAL(write(PEER_FD, "", 1), 1);
	while (!readable(PEER_FD, 0))
		CHECK(advance(&stream));
	EQUAL(read(PEER_FD, &(char){ 0 }, 1), 1);
	close_stream(&stream);

	OK(ibv_destroy_qp(qp));
	OK(ibv_destroy_cq(first));
	OK(ibv_dereg_mr(mr));
	OK(ibv_dealloc_pd(pd));
	OK(ibv_close_device(context));
}
