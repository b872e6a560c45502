/* Every way to move data, with the data checked. */
#include "cases.h"

static const uint32_t LENGTHS[] = { 0, 1, 8, 63, 1024, 1025, 4097, 70001, SIZE };

#define EACH_LENGTH(i) for (unsigned i = 0; i < sizeof LENGTHS / sizeof *LENGTHS; i++)

static void prepare(bool source, int seed)
{
	memset(buffer, 0, SIZE);
	if (source)
		fill(buffer, SIZE, seed);
}

static void arrived(uint32_t length, int seed)
{
	CHECK(filled(buffer, length, seed));
	CHECK(length == SIZE || buffer[length] == 0);
}

static void with_immediate(enum ibv_qp_type type, enum ibv_wr_opcode opcode, enum ibv_wc_opcode seen)
{
	struct ibv_qp *qp = connected(type);

	EACH_LENGTH(i) {
		prepare(requester, i);
		if (!requester)
			OK(post_receive(qp, i, seen == IBV_WC_RECV ? SIZE : 0));
		meet();
		if (requester) {
			struct ibv_send_wr wr = request(opcode, LENGTHS[i]);

			wr.imm_data = 0x01020304 + i;
			EQUAL(SUCCEEDS(qp, wr).opcode, seen == IBV_WC_RECV ? IBV_WC_SEND : IBV_WC_RDMA_WRITE);
			continue;
		}
		struct ibv_wc wc = COMPLETES(IBV_WC_SUCCESS);
		EQUAL(wc.wr_id, i);
		EQUAL(wc.opcode, seen);
		EQUAL(wc.qp_num, qp->qp_num);
		EQUAL(wc.byte_len, LENGTHS[i]);
		CHECK(wc.wc_flags & IBV_WC_WITH_IMM);
		EQUAL(wc.imm_data, 0x01020304 + i);
		arrived(LENGTHS[i], i);
	}
}

CASE(send_and_write_with_immediate)
{
	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UC; type++) {
		with_immediate(type, IBV_WR_SEND_WITH_IMM, IBV_WC_RECV);
		with_immediate(type, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WC_RECV_RDMA_WITH_IMM);
	}
}

CASE(one_sided_while_the_target_makes_no_call)
{
	struct ibv_qp *qp = connected(IBV_QPT_RC);

	for (int reading = 0; reading < 2; reading++) {
		EACH_LENGTH(i) {
			prepare(requester != reading, i);
			meet();
			if (requester)
				SUCCEEDS(qp, request(reading ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, LENGTHS[i]));
			meet();
			if (requester == reading)
				arrived(LENGTHS[i], i);
		}
	}
}

CASE(atomics)
{
	struct ibv_qp *qp = connected(IBV_QPT_RC);
	uint64_t *word = (uint64_t *)buffer;

	*word = 40;
	meet();
	if (requester) {
		struct ibv_send_wr wr = request(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);

		wr.wr.atomic.compare_add = 2;
		EQUAL(SUCCEEDS(qp, wr).opcode, IBV_WC_FETCH_ADD);
		EQUAL(*word, 40);
		wr.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
		wr.wr.atomic.swap = 7;
		EQUAL(SUCCEEDS(qp, wr).opcode, IBV_WC_COMP_SWAP);
		EQUAL(*word, 42);
		wr.wr.atomic.compare_add = 42;
		SUCCEEDS(qp, wr);
	}
	meet();
	EQUAL(*word, requester ? 42 : 7);
}

CASE(scatter_and_gather)
{
	struct ibv_qp *qp = connected(IBV_QPT_RC);
	uint32_t first = requester ? 3 : 50000, rest = 90000 - first;
	struct ibv_sge entries[] = {
		{ (uintptr_t)buffer + SIZE / 2, first, mr->lkey },
		{ (uintptr_t)buffer, rest, mr->lkey },
	};
	struct ibv_send_wr wr = request(IBV_WR_SEND, 0);

	wr.sg_list = entries;
	wr.num_sge = 2;
	if (requester) {
		fill(buffer + SIZE / 2, first, 0);
		fill(buffer, rest, first);
		OK(post(qp, wr));
	} else {
		OK(ibv_post_recv(qp, &(struct ibv_recv_wr){ 0, NULL, entries, 2 }, &(struct ibv_recv_wr *){ 0 }));
	}
	COMPLETES(IBV_WC_SUCCESS);
	CHECK(filled(buffer + SIZE / 2, first, 0) && filled(buffer, rest, first));
}

CASE(inline_data_is_taken_at_once_and_needs_no_key)
{
	struct ibv_qp *qp = connected(IBV_QPT_RC);
	unsigned char text[128];

	if (requester) {
		struct ibv_send_wr wr = request(IBV_WR_SEND, 0);

		fill(text, sizeof text, 5);
		*wr.sg_list = (struct ibv_sge){ (uintptr_t)text, sizeof text, 0xbad };
		wr.send_flags |= IBV_SEND_INLINE;
		OK(post(qp, wr));
		explicit_bzero(text, sizeof text);
	}
	meet();
	if (!requester)
		OK(post_receive(qp, 0, SIZE));
	COMPLETES(IBV_WC_SUCCESS);
	if (!requester)
		arrived(sizeof text, 5);
}

CASE(empty_write_needs_no_key)
{
	peer.rkey = peer.address = 0;
	struct ibv_qp *qp = connected(IBV_QPT_RC);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, 0);

	wr.num_sge = 0;
	SUCCEEDS(qp, wr);
}

CASE(fence_waits_for_a_read)
{
	struct ibv_qp *qp = connected(IBV_QPT_RC);

	prepare(!requester, 3);
	meet();
	if (requester) {
		struct ibv_send_wr wr = request(IBV_WR_RDMA_READ, SIZE / 2);

		wr.send_flags = 0;
		OK(post(qp, wr));
		wr.opcode = IBV_WR_RDMA_WRITE;
		wr.send_flags = IBV_SEND_FENCE | IBV_SEND_SIGNALED;
		wr.wr.rdma.remote_addr += SIZE / 2;
		EQUAL(SUCCEEDS(qp, wr).opcode, IBV_WC_RDMA_WRITE);
	}
	meet();
	if (!requester)
		CHECK(filled(buffer + SIZE / 2, SIZE / 2, 3));
}

CASE(write_does_not_pass_a_waiting_send)
{
	struct ibv_qp *qp = connected(IBV_QPT_RC);

	prepare(requester, 0);
	meet();
	if (requester) {
		OK(post(qp, request(IBV_WR_SEND, 0)));
		OK(post(qp, request(IBV_WR_RDMA_WRITE, 100000)));
		usleep(10000);
	}
	meet();
	if (requester) {
		EQUAL(COMPLETES(IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
		EQUAL(COMPLETES(IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_WRITE);
	} else {
		EQUAL(buffer[0], 0);
		OK(post_receive(qp, 0, 0));
	}
}

CASE(region_with_an_iova)
{
	struct ibv_qp *qp = connected(IBV_QPT_RC);

	mr = MADE(ibv_reg_mr_iova(pd, buffer, SIZE, 0x7000, ALL_ACCESS | IBV_ACCESS_RELAXED_ORDERING));
	peer.rkey = mr->rkey;
	peer.address = 0x7000;
	prepare(requester, 0);
	SWAP(peer.rkey);
	struct ibv_send_wr wr = request(IBV_WR_RDMA_WRITE, 9000);
	wr.sg_list->addr = 0x7000 + 11;
	if (requester)
		SUCCEEDS(qp, wr);
	meet();
	if (!requester)
		arrived(9000, 11);
}

CASE(queue_pair_connected_to_itself)
{
	struct ibv_qp *qp = create_qp(IBV_QPT_RC);

	SWAP(peer);
	struct ibv_qp_attr attr = introduce(qp);
	attr.dest_qp_num = qp->qp_num;
	start(qp, attr);
	fill(buffer, SIZE / 2, 0);
	peer.address += SIZE / 2;
	SUCCEEDS(qp, request(IBV_WR_RDMA_WRITE, SIZE / 2));
	CHECK(filled(buffer + SIZE / 2, SIZE / 2, 0));
}

CASE(datagram_is_answered_from_its_completion)
{
	struct ibv_qp *qp = create_qp(IBV_QPT_UD);
	struct ibv_qp_attr attr = introduce(qp);
	struct ibv_send_wr wr = datagram(attr.dest_qp_num, 100);

	start(qp, attr);
	OK(post_receive(qp, 0, SIZE));
	fill(buffer + 4096, 100, requester);
	wr.sg_list->addr += 4096;
	wr.send_flags = 0;
	meet();
	if (requester) {
		wr.wr.ud.remote_qkey = QKEY + 1;
		wr.sg_list->length--;
		OK(post(qp, wr));
		wr.wr.ud.remote_qkey = QKEY;
		wr.sg_list->length++;
		OK(post(qp, wr));
	}
	struct ibv_wc wc = COMPLETES(IBV_WC_SUCCESS);
	EQUAL(wc.byte_len, GRH + 100);
	EQUAL(wc.src_qp, attr.dest_qp_num);
	EQUAL(!!(wc.wc_flags & IBV_WC_GRH), attr.ah_attr.is_global);
	CHECK(filled(buffer + GRH, 100, !requester));
	if (!requester) {
		wr.wr.ud.ah = MADE(ibv_create_ah_from_wc(pd, &wc, (void *)buffer, 1));
		OK(post(qp, wr));
	}
}

CASE(extended_posting_and_polling)
{
	struct ibv_cq_ex *queue = MADE(ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){
		.cqe = DEPTH, .wc_flags = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP }));
	cq = ibv_cq_ex_to_cq(queue);
	struct ibv_qp *qp = MADE(ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
		.send_cq = cq, .recv_cq = cq, .cap = qp_shape(0).cap, .qp_type = IBV_QPT_RC, .pd = pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE }));
	struct ibv_qp_ex *builder = MADE(ibv_qp_to_qp_ex(qp));
	struct ibv_values_ex before = { IBV_VALUES_MASK_RAW_CLOCK };
	unsigned char text[10];

	start(qp, introduce(qp));
	prepare(requester, 0);
	OK(ibv_query_rt_values_ex(context, &before));
	meet();
	if (requester) {
		builder->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_start(builder);
		ibv_wr_send_imm(builder, 1);
		ibv_wr_abort(builder);

		/* One bad request, and none of the batch is posted. */
		ibv_wr_start(builder);
		ibv_wr_send_imm(builder, 2);
		ibv_wr_send_imm(builder, 3);
		ibv_wr_set_inline_data(builder, buffer, SIZE);
		CHECK(ibv_wr_complete(builder));

		ibv_wr_start(builder);
		builder->wr_flags = 0;
		ibv_wr_rdma_write(builder, peer.rkey, peer.address + 10);
		ibv_wr_set_sge(builder, mr->lkey, (uintptr_t)buffer + 10, 5000);
		builder->wr_id = 8;
		builder->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_send_imm(builder, 4);
		fill(text, sizeof text, 0);
		ibv_wr_set_inline_data_list(builder, 2, (struct ibv_data_buf[]){ { text, 3 }, { text + 3, 7 } });
		explicit_bzero(text, sizeof text);
		OK(ibv_wr_complete(builder));
	} else {
		OK(post_receive(qp, 8, 10));
	}
	while (ibv_start_poll(queue, &(struct ibv_poll_cq_attr){}) == ENOENT)
		usleep(100);
	EQUAL(queue->status, IBV_WC_SUCCESS);
	EQUAL(queue->wr_id, 8);
	CHECK(ibv_wc_read_completion_ts(queue) > before.raw_clock.tv_nsec);
	if (!requester) {
		EQUAL(ibv_wc_read_opcode(queue), IBV_WC_RECV);
		EQUAL(ibv_wc_read_imm_data(queue), 4);
		EQUAL(ibv_wc_read_byte_len(queue), 10);
		arrived(5010, 0);
	}
	EQUAL(ibv_next_poll(queue), ENOENT);
	ibv_end_poll(queue);
}
