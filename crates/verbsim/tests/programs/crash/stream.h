/* An endless, checked exchange on one RC connection. Both ends do the same.
 *
 * In each step an end WRITEs a block to its peer, READs it back, adds one to the peer's counter
 * and SENDs the block. Every byte that arrives and every completion is checked.
 */
#include "verbs/cases.h"

enum { BLOCK = 160 << 10, RECEIVES = 2, RECEIVE_ID = 1 << 30 };
enum { STEP_WRITE, STEP_READ, STEP_ADD, STEP_SEND, STEP_REQUESTS };

struct memory {
	uint64_t counter, fetched;
	unsigned char out[BLOCK], back[BLOCK], target[BLOCK], in[RECEIVES][BLOCK];
};

struct card { uint16_t lid; union ibv_gid gid; uint64_t address; uint32_t rkey, qpn; };

struct stream {
	struct memory *memory;
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct card peer;
	/* Steps finished, messages received, and requests of this step not yet complete. */
	int steps, received, pending;
	/* The status of the first send request that failed. */
	enum ibv_wc_status error;
	/* The peer is known to misbehave, so its data proves nothing. */
	bool unchecked;
};

static inline uint32_t step_length(int step)
{
	static const uint32_t lengths[] = { 8, 40, 900, 5000, 33000, BLOCK, 1 };

	return lengths[step % 7];
}

static inline void await_message(struct stream *s, int slot)
{
	struct ibv_sge entry = { (uintptr_t)s->memory->in[slot], BLOCK, s->mr->lkey };
	struct ibv_recv_wr *bad, wr = { RECEIVE_ID + slot, NULL, &entry, 1 };

	OK(ibv_post_recv(s->qp, &wr, &bad));
}

/* Swaps a value over `socket`. False if the other end has gone. */
static inline bool trade(int socket, void *value, size_t size)
{
	return send(socket, value, size, MSG_NOSIGNAL) == size && recv(socket, value, size, MSG_WAITALL) == size;
}

/* False if the peer died before the connection was up. Either way, close_stream() must follow. */
static inline bool open_stream(struct stream *s, int socket, int timeout)
{
	*s = (struct stream){ .memory = map(sizeof(struct memory)) };
	s->mr = MADE(ibv_reg_mr(pd, s->memory, sizeof(struct memory), ALL_ACCESS));
	s->cq = cq = MADE(ibv_create_cq(context, 2 * DEPTH, NULL, NULL, 0));
	s->qp = create_qp(IBV_QPT_RC);
	s->peer = (struct card){ port.lid, {}, (uintptr_t)s->memory, s->mr->rkey, s->qp->qp_num };
	OK(ibv_query_gid(context, 1, gid_index, &s->peer.gid));
	if (!trade(socket, &s->peer, sizeof(s->peer)))
		return false;
	peer.lid = s->peer.lid;
	peer.gid = s->peer.gid;
	struct ibv_qp_attr attr = {
		.port_num = 1, .qp_access_flags = ALL_ACCESS, .ah_attr = path(), .path_mtu = IBV_MTU_1024,
		.dest_qp_num = s->peer.qpn, .max_rd_atomic = 4, .max_dest_rd_atomic = 4,
		.min_rnr_timer = 8, .timeout = timeout, .retry_cnt = 7, .rnr_retry = 7,
	};
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		move(s->qp, state, attr, required(s->qp, state));
	for (int slot = 0; slot < RECEIVES; slot++)
		await_message(s, slot);
	return trade(socket, &(char){ 0 }, 1);
}

static inline void close_stream(struct stream *s)
{
	OK(ibv_destroy_qp(s->qp));
	OK(ibv_destroy_cq(s->cq));
	OK(ibv_dereg_mr(s->mr));
	OK(munmap(s->memory, sizeof(struct memory)));
}

static inline void begin_step(struct stream *s)
{
	struct memory *m = s->memory, *far = (struct memory *)s->peer.address;
	uint32_t length = step_length(s->steps), lkey = s->mr->lkey, rkey = s->peer.rkey;
	struct ibv_sge entries[STEP_REQUESTS] = {
		{ (uintptr_t)m->out, length, lkey }, { (uintptr_t)m->back, length, lkey },
		{ (uintptr_t)&m->fetched, 8, lkey }, { (uintptr_t)m->out, length, lkey },
	};
	struct ibv_send_wr requests[STEP_REQUESTS] = {
		{ .opcode = IBV_WR_RDMA_WRITE, .wr.rdma = { (uintptr_t)far->target, rkey } },
		{ .opcode = IBV_WR_RDMA_READ, .wr.rdma = { (uintptr_t)far->target, rkey } },
		{ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .wr.atomic = { (uintptr_t)&far->counter, 1, 0, rkey } },
		{ .opcode = IBV_WR_SEND },
	};

	fill(m->out, length, s->steps);
	for (int i = 0; i < STEP_REQUESTS; i++) {
		requests[i].wr_id = i;
		requests[i].sg_list = &entries[i];
		requests[i].num_sge = 1;
		requests[i].send_flags = IBV_SEND_SIGNALED;
		OK(post(s->qp, requests[i]));
		s->pending++;
	}
}

static inline void take_message(struct stream *s, struct ibv_wc *wc)
{
	int slot = wc->wr_id - RECEIVE_ID;

	if (wc->status != IBV_WC_SUCCESS) {
		CHECK(s->unchecked || wc->status == IBV_WC_WR_FLUSH_ERR);
		return;
	}
	if (!s->unchecked) {
		EQUAL(wc->byte_len, step_length(s->received));
		CHECK(filled(s->memory->in[slot], wc->byte_len, s->received));
	}
	s->received++;
	await_message(s, slot);
}

static inline void take_result(struct stream *s, struct ibv_wc *wc)
{
	EQUAL(wc->wr_id, STEP_REQUESTS - s->pending--);
	if (s->error)
		EQUAL(wc->status, IBV_WC_WR_FLUSH_ERR);
	else if (wc->status != IBV_WC_SUCCESS)
		s->error = wc->status;
	else if (wc->wr_id == STEP_READ)
		CHECK(s->unchecked || filled(s->memory->back, step_length(s->steps), s->steps));
	else if (wc->wr_id == STEP_ADD)
		CHECK(s->unchecked || s->memory->fetched == s->steps);
	else if (wc->wr_id == STEP_SEND)
		s->steps++;
}

/* Does what can be done now. False once the connection has failed and every request is complete. */
static inline bool advance(struct stream *s)
{
	struct ibv_wc wc;

	if (!s->pending && s->error)
		return false;
	if (!s->pending)
		begin_step(s);
	int count = ibv_poll_cq(s->cq, 1, &wc);
	CHECK(count >= 0);
	if (count == 0)
		usleep(50);
	else if (wc.wr_id >= RECEIVE_ID)
		take_message(s, &wc);
	else
		take_result(s, &wc);
	return true;
}

/* Goes on for `steps` more steps. False if the connection failed first. It may not just stall. */
static inline bool stream_for(struct stream *s, int steps)
{
	double deadline = now_ms() + PATIENCE_MS;

	for (int first = s->steps; s->steps - first < steps;) {
		if (!advance(s))
			return false;
		CHECK(now_ms() < deadline);
	}
	return true;
}
