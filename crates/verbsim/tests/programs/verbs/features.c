/* The corners of verbs: kinds of memory, completion options, domains, multicast and XRC. */
#include <arpa/inet.h>

#include "cases.h"

static void share(uint32_t rkey, void *address)
{
	typeof(peer) own = { .address = (uintptr_t)address, .rkey = rkey };

	SWAP(own);
	peer.address = own.address;
	peer.rkey = own.rkey;
}

/* The requester WRITEs its pattern over a new connection. */
static void write_gives(enum ibv_wc_status status, uint32_t length)
{
	struct ibv_qp *qp = connected(IBV_QPT_RC);

	if (requester) {
		fill(buffer, length, 0);
		FAILS(qp, request(IBV_WR_RDMA_WRITE, length), status);
	}
	meet();
	OK(ibv_destroy_qp(qp));
}

CASE(region_is_registered_again)
{
	unsigned char *elsewhere = map(SIZE);
	struct ibv_pd *other = MADE(ibv_alloc_pd(context));
	struct ibv_mr *target = MADE(ibv_reg_mr(pd, buffer, 8, 0));

	EQUAL(ibv_rereg_mr(target, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, NULL, 0, 0), IBV_REREG_MR_ERR_INPUT);
	OK(ibv_rereg_mr(target, IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS, NULL,
			elsewhere, SIZE, ALL_ACCESS));
	CHECK(target->addr == elsewhere && target->length == SIZE);
	EQUAL(ibv_rereg_mr(target, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, IBV_ACCESS_REMOTE_WRITE),
	      IBV_REREG_MR_ERR_CMD);
	share(target->rkey, elsewhere);
	write_gives(IBV_WC_SUCCESS, SIZE);
	CHECK(requester || filled(elsewhere, SIZE, 0));

	OK(ibv_rereg_mr(target, IBV_REREG_MR_CHANGE_PD, other, NULL, 0, 0));
	write_gives(IBV_WC_REM_ACCESS_ERR, SIZE);
	EQUAL(ibv_dealloc_pd(other), EBUSY);
	OK(ibv_dereg_mr(target));
	OK(ibv_dealloc_pd(other));
}

static bool resident(void *page)
{
	unsigned char state;

	OK(mincore(page, 1, &state));
	return state & 1;
}

CASE(pages_come_on_demand)
{
	int access = ALL_ACCESS | IBV_ACCESS_ON_DEMAND;
	struct ibv_mr *everything = MADE(ibv_reg_mr(pd, NULL, SIZE_MAX, access));
	unsigned char *later = map(SIZE), *advised = map(4096);
	struct ibv_sge entry = { (uintptr_t)advised, 4096, MADE(ibv_reg_mr(pd, advised, 4096, access))->lkey };

	CHECK(!resident(advised));
	OK(ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH, &entry, 1));
	CHECK(resident(advised));
	entry.length++;
	EQUAL(ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH, IBV_ADVISE_MR_FLAG_FLUSH, &entry, 1), EFAULT);
	entry = (struct ibv_sge){ (uintptr_t)buffer, 8, mr->lkey };
	EQUAL(ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, &entry, 1), EINVAL);

	mr = everything;
	share(everything->rkey, later);
	write_gives(IBV_WC_SUCCESS, SIZE);
	CHECK(requester || filled(later, SIZE, 0));
}

CASE(device_memory)
{
	struct ibv_device_attr_ex attr;

	OK(ibv_query_device_ex(context, NULL, &attr));
	struct ibv_dm *dm = MADE(ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ attr.max_dm_size }));
	REFUSED(ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ 64 }), ENOMEM);
	REFUSED(ibv_reg_dm_mr(pd, dm, 0, 64, ALL_ACCESS), EINVAL);
	struct ibv_mr *region = MADE(ibv_reg_dm_mr(pd, dm, 64, 8192, ALL_ACCESS | IBV_ACCESS_ZERO_BASED));
	share(region->rkey, (void *)4);
	write_gives(IBV_WC_SUCCESS, 8000);
	OK(ibv_memcpy_from_dm(buffer, dm, 64 + 4, 8000));
	CHECK(requester || filled(buffer, 8000, 0));
	EQUAL(ibv_memcpy_to_dm(dm, attr.max_dm_size - 4, buffer, 8), EINVAL);
	EQUAL(ibv_free_dm(dm), EBUSY);
	OK(ibv_dereg_mr(region));
	OK(ibv_free_dm(dm));
	MADE(ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ 64 }));
}

static struct ibv_mw_bind_info hundred_bytes(void)
{
	return (struct ibv_mw_bind_info){ mr, (uintptr_t)buffer + 8, 100, IBV_ACCESS_REMOTE_WRITE };
}

CASE(window_of_type_1)
{
	struct ibv_qp *qp = connected(IBV_QPT_RC);
	struct ibv_mw *window = MADE(ibv_alloc_mw(pd, IBV_MW_TYPE_1));
	struct ibv_mw_bind bind = { 0, IBV_SEND_SIGNALED, hundred_bytes() };

	OK(ibv_bind_mw(qp, window, &bind));
	EQUAL(COMPLETES(IBV_WC_SUCCESS).opcode, IBV_WC_BIND_MW);
	EQUAL(ibv_dereg_mr(mr), EBUSY);
	share(window->rkey, buffer + 8);
	write_gives(IBV_WC_SUCCESS, 100);
	CHECK(requester || filled(buffer + 8, 100, 0));
	write_gives(IBV_WC_REM_ACCESS_ERR, 101);

	/* A new binding ends the old key. */
	OK(ibv_bind_mw(qp, window, &bind));
	COMPLETES(IBV_WC_SUCCESS);
	write_gives(IBV_WC_REM_ACCESS_ERR, 100);
	OK(ibv_dealloc_mw(window));
	OK(ibv_dereg_mr(mr));
}

CASE(window_of_type_2)
{
	struct ibv_mw *window = MADE(ibv_alloc_mw(pd, IBV_MW_TYPE_2));

	for (int remotely = 0; remotely < 2; remotely++) {
		struct ibv_qp *qp = connected(IBV_QPT_RC);
		struct ibv_send_wr wr = request(IBV_WR_BIND_MW, 0);
		uint32_t rkey = window->rkey = ibv_inc_rkey(window->rkey);

		wr.bind_mw = (typeof(wr.bind_mw)){ window, rkey, hundred_bytes() };
		if (!requester)
			SUCCEEDS(qp, wr);
		share(rkey, buffer + 8);
		/* Only the queue pair that bound it may use it. */
		write_gives(IBV_WC_REM_ACCESS_ERR, 100);
		if (requester)
			SUCCEEDS(qp, request(IBV_WR_RDMA_WRITE, 100));
		meet();

		wr = request(remotely ? IBV_WR_SEND_WITH_INV : IBV_WR_LOCAL_INV, 0);
		wr.invalidate_rkey = remotely ? peer.rkey : rkey;
		if (requester == remotely) {
			SUCCEEDS(qp, wr);
		} else if (remotely) {
			OK(post_receive(qp, 0, 0));
			struct ibv_wc wc = COMPLETES(IBV_WC_SUCCESS);
			CHECK(wc.wc_flags & IBV_WC_WITH_INV && wc.invalidated_rkey == rkey);
		}
		meet();
		if (requester)
			FAILS(qp, request(IBV_WR_RDMA_WRITE, 100), IBV_WC_REM_ACCESS_ERR);
	}
}

CASE(atomic_write)
{
	struct ibv_qp *qp = MADE(ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
		.send_cq = cq, .recv_cq = cq, .cap = { DEPTH }, .qp_type = IBV_QPT_RC, .pd = pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_ATOMIC_WRITE }));
	struct ibv_qp_ex *builder = ibv_qp_to_qp_ex(start(qp, introduce(qp)));

	buffer[9] = 1;
	share(MADE(ibv_reg_mr(pd, buffer, 24, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE))->rkey, buffer);
	if (requester) {
		builder->wr_flags = IBV_SEND_SIGNALED;
		ibv_wr_start(builder);
		ibv_wr_atomic_write(builder, peer.rkey, peer.address + 8, "in order");
		ibv_wr_atomic_write(builder, peer.rkey, peer.address + 4, "unevenly");
		OK(ibv_wr_complete(builder));
		EQUAL(COMPLETES(IBV_WC_SUCCESS).opcode, IBV_WC_ATOMIC_WRITE);
		COMPLETES(IBV_WC_REM_INV_REQ_ERR);
	}
	meet();
	CHECK(requester || !memcmp(buffer + 7, "\0in order", 10));
}

CASE(resizing_keeps_completions)
{
	cq = MADE(ibv_create_cq(context, 3, NULL, NULL, 0));
	struct ibv_qp *qp = connected(IBV_QPT_RC);

	enter(qp, IBV_QPS_ERR);
	for (int id = 0; id < 10; id++) {
		OK(post_receive(qp, id, 0));
		if (id == 2)
			OK(ibv_resize_cq(cq, 10));
	}
	CHECK(cq->cqe >= 10);
	EQUAL(ibv_resize_cq(cq, 9), EINVAL);
	for (int id = 0; id < 10; id++)
		EQUAL(COMPLETES(IBV_WC_WR_FLUSH_ERR).wr_id, id);
}

static void moderate(int count, int microseconds)
{
	OK(ibv_modify_cq(cq, &(struct ibv_modify_cq_attr){ IBV_CQ_ATTR_MODERATE, { count, microseconds } }));
}

CASE(events_are_moderated)
{
	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(context));

	cq = MADE(ibv_create_cq(context, DEPTH, NULL, channel, 0));
	struct ibv_qp *qp = connected(IBV_QPT_RC);
	enter(qp, IBV_QPS_ERR);
	moderate(3, 60000);
	for (int completions = 1; completions <= 3; completions += 2) {
		double began = now_ms();

		OK(ibv_req_notify_cq(cq, 0));
		for (int i = 0; i < completions; i++)
			OK(post_receive(qp, 0, 0));
		/* Enough completions raise the event at once. Too few wait for the period. */
		CHECK(readable(channel->fd, completions == 3 ? 0 : PATIENCE_MS));
		CHECK(completions == 3 || now_ms() - began >= 60);
		OK(ibv_get_cq_event(channel, &cq, &(void *){ NULL }));
	}
}

CASE(wall_clock_timestamps)
{
	struct ibv_cq_ex *queue = MADE(ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){
		.cqe = 1, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK }));
	time_t before = time(NULL);

	cq = ibv_cq_ex_to_cq(queue);
	struct ibv_qp *qp = connected(IBV_QPT_RC);
	OK(post_receive(qp, 0, 0));
	enter(qp, IBV_QPS_ERR);
	OK(ibv_start_poll(queue, &(struct ibv_poll_cq_attr){}));
	time_t stamp = ibv_wc_read_completion_wallclock_ns(queue) / 1000000000;
	CHECK(before - 1 <= stamp && stamp <= time(NULL) + 1);
	ibv_end_poll(queue);
}

CASE(parent_and_thread_domains)
{
	struct ibv_td *threads = MADE(ibv_alloc_td(context, &(struct ibv_td_init_attr){}));

	pd = MADE(ibv_alloc_parent_domain(context, &(struct ibv_parent_domain_init_attr){ pd, threads }));
	write_gives(IBV_WC_SUCCESS, 100);
	CHECK(filled(buffer, 100, 0));
	EQUAL(ibv_dealloc_td(threads), EBUSY);
	OK(ibv_dealloc_pd(pd));
	OK(ibv_dealloc_td(threads));
}

CASE(multicast_reaches_each_member)
{
	struct ibv_qp *members[] = { connected(IBV_QPT_UD), connected(IBV_QPT_UD) };
	struct ibv_qp *sender = connected(IBV_QPT_UD);

	EQUAL(inet_pton(AF_INET6, gid_index ? "::ffff:239.1.2.3" : "ff12:401b:ffff::7", &peer.gid), 1);
	peer.lid = 0xc007;
	struct ibv_ah_attr group = path();
	group.is_global = 1;
	struct ibv_send_wr wr = request(IBV_WR_SEND, 8);
	wr.wr.ud = (typeof(wr.wr.ud)){ MADE(ibv_create_ah(pd, &group)), 0xffffff, QKEY };
	wr.send_flags = 0;
	for (int i = 0; i < 2; i++)
		OK(ibv_attach_mcast(members[i], &peer.gid, peer.lid));
	EQUAL(ibv_destroy_qp(members[0]), EBUSY);

	for (int attached = 2; attached; attached--) {
		for (int i = 0; i < 2; i++)
			OK(post_receive(members[i], i, SIZE));
		meet();
		if (requester)
			OK(post(sender, wr));
		/* An InfiniBand switch forwards only to ports that joined at the administrator. */
		for (int i = 0; i < attached && (requester || gid_index); i++)
			CHECK(COMPLETES(IBV_WC_SUCCESS).wr_id < attached);
		meet();
		NO_COMPLETION();
		OK(ibv_detach_mcast(members[attached - 1], &peer.gid, peer.lid));
	}
}

CASE(xrc_chooses_a_receive_queue)
{
	struct ibv_xrcd *domain = MADE(ibv_open_xrcd(context, &(struct ibv_xrcd_init_attr){
		IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT }));
	struct ibv_qp *qp = MADE(ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
		.qp_type = requester ? IBV_QPT_XRC_SEND : IBV_QPT_XRC_RECV, .send_cq = cq, .pd = pd,
		.cap = qp_shape(0).cap, .xrcd = domain,
		.comp_mask = requester ? IBV_QP_INIT_ATTR_PD : IBV_QP_INIT_ATTR_XRCD }));
	struct ibv_qp_attr attr = introduce(qp);
	uint32_t numbers[2];

	for (int id = 0; id < 2; id++) {
		struct ibv_srq *srq = MADE(ibv_create_srq_ex(context, &(struct ibv_srq_init_attr_ex){
			.attr = { 1, 1 }, .srq_type = IBV_SRQT_XRC, .pd = pd, .xrcd = domain, .cq = cq,
			.comp_mask = IBV_SRQ_INIT_ATTR_TM - 1 }));
		OK(ibv_get_srq_num(srq, &numbers[id]));
		OK(post_receive(&(struct ibv_qp){ .srq = srq }, id, 8));
	}
	if (requester) {
		start(qp, attr);
	} else {
		move(qp, IBV_QPS_INIT, attr, required(qp, IBV_QPS_INIT));
		move(qp, IBV_QPS_RTR, attr, required(qp, IBV_QPS_RTR));
		meet();
		/* A second opening keeps the target alive, and gets its events. */
		struct ibv_qp *first = qp;
		qp = MADE(ibv_open_qp(context, &(struct ibv_qp_open_attr){
			IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
			first->qp_num, domain, NULL, IBV_QPT_XRC_RECV }));
		OK(ibv_destroy_qp(first));
	}
	SWAP(numbers);
	for (int id = 1; id >= 0; id--) {
		struct ibv_send_wr wr = request(IBV_WR_SEND, 8);

		wr.qp_type.xrc.remote_srqn = numbers[id];
		if (requester)
			SUCCEEDS(qp, wr);
		else
			EQUAL(COMPLETES(IBV_WC_SUCCESS).wr_id, id);
	}
	CHECK(requester || EVENT(IBV_EVENT_COMM_EST).qp == qp);
	EQUAL(ibv_close_xrcd(domain), EBUSY);
}
