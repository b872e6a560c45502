/* Streams from one process to another for a second, and prints what the receiver got in a second:
 * payload bytes, or messages for the two small modes.
 *
 *     frames MODE SENDER_CPU RECEIVER_CPU
 *
 * tso    64 KiB TSO requests at an MSS of 1,448
 * self   the same frames, segmented and summed here, and posted as one list for each 64 KiB
 * tcp    64 KiB writes to a TCP socket over loopback
 * small  64-byte frames
 * rc     8-byte SENDs on a reliable connection
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <infiniband/verbs.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { BLOCK = 1 << 16, MSS = 1448, SEGMENTS = BLOCK / MSS + 1, DEPTH = 512, BATCH = 32, SLOT = 1536 };
enum mode { TSO, SELF, TCP, SMALL, RC };

#define NEED(call) ({ typeof(call) made = (call); if (!made) err(1, #call); made; })
#define TRY(call) ((errno = (call)) ? err(1, #call) : (void)0)

struct __attribute__((packed)) header {
	struct ether_header ether;
	struct ip ip;
	struct tcphdr tcp;
	char options[12];
};

static struct {
	char block[BLOCK];
	char slots[DEPTH][SLOT];
	struct header headers[2][SEGMENTS];
} memory __attribute__((aligned(4096)));

static enum mode mode;
static struct ibv_qp *qp;
static uint32_t lkey;

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

/* Makes a queue pair ready, together with the process at the other end of `peer`. */
static void open_queue_pair(int peer, int receives)
{
	struct ibv_context *context = NEED(ibv_open_device(NEED(NEED(ibv_get_device_list(NULL))[0])));
	struct ibv_pd *pd = NEED(ibv_alloc_pd(context));
	struct ibv_cq *cq = NEED(ibv_create_cq(context, DEPTH, NULL, NULL, 0));

	lkey = NEED(ibv_reg_mr(pd, &memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE))->lkey;
	qp = NEED(ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
		.qp_type = mode == RC ? IBV_QPT_RC : IBV_QPT_RAW_PACKET, .send_cq = cq, .recv_cq = cq,
		.cap = { DEPTH, DEPTH, 2, 1 }, .pd = pd, .max_tso_header = sizeof(struct header),
		.comp_mask = IBV_QP_INIT_ATTR_PD | (mode == TSO ? IBV_QP_INIT_ATTR_MAX_TSO_HEADER : 0) }));
	struct ibv_qp_attr attr = {
		.port_num = 1, .path_mtu = IBV_MTU_4096, .dest_qp_num = qp->qp_num, .min_rnr_timer = 1,
		.timeout = 18, .retry_cnt = 7, .rnr_retry = 7,
		.ah_attr = { .port_num = 1, .is_global = 1, .grh = { .sgid_index = 1, .hop_limit = 1 } },
	};
	const int reliable[] = {
		IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
	};

	TRY(ibv_query_gid(context, 1, 1, &attr.ah_attr.grh.dgid));
	NEED(write(peer, &attr.dest_qp_num, 4) == 4 && read(peer, &attr.dest_qp_num, 4) == 4);
	for (int step = 0; step < 3; step++) {
		attr.qp_state = IBV_QPS_INIT + step;
		TRY(ibv_modify_qp(qp, &attr, IBV_QP_STATE | (step ? 0 : IBV_QP_PORT) |
					     (mode == RC ? reliable[step] : 0)));
	}
	if (receives && mode != RC)
		NEED(ibv_create_flow(qp, &(struct ibv_flow_attr){ .size = sizeof(struct ibv_flow_attr), .port = 1 }));
}

/* A fair rival: the compiler makes this a loop of the CPU's vector instructions. */
#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
__attribute__((optimize("O3")))
static uint64_t sum(const char *bytes, size_t length)
{
	typedef uint32_t __attribute__((aligned(1), may_alias)) word;
	uint64_t total = 0;

	for (size_t at = 0; at < length / 4; at++)
		total += ((const word *)bytes)[at];
	return total;
}

static uint16_t fold(uint64_t total)
{
	while (total >> 16)
		total = (total & 0xffff) + (total >> 16);
	return ~total;
}

static const struct header *template(void)
{
	static struct header header;

	header = (struct header){
		.ether = { { 2, 0, 0, 0, 0, 1 }, { 2, 0, 0, 0, 0, 2 }, htons(ETHERTYPE_IP) },
		.ip = { .ip_v = 4, .ip_hl = 5, .ip_ttl = 64, .ip_p = IPPROTO_TCP, .ip_len = htons(50) },
		.tcp = { .th_off = mode == SMALL ? 5 : 8, .th_flags = TH_ACK },
	};
	return &header;
}

static void segment(struct header *header, const struct header *model, int index, size_t length)
{
	const char *ip = (char *)header + ETHER_HDR_LEN;
	uint16_t tcp_length = sizeof *header - ETHER_HDR_LEN - 20 + length;

	*header = *model;
	header->ip.ip_len = htons(20 + tcp_length);
	header->ip.ip_id = htons(index);
	header->ip.ip_sum = fold(sum(ip, 20));
	header->tcp.th_seq = htonl(index * MSS);
	header->tcp.th_sum = fold(sum(ip + 12, 8 + tcp_length - length) + htons(IPPROTO_TCP) +
				  htons(tcp_length) + sum(memory.block + index * MSS, length));
}

/* Keeps two lists of requests in flight. */
static void send_for_ever(void)
{
	const struct header *model = template();
	int count = mode == TSO ? 1 : mode == SELF ? SEGMENTS : BATCH;
	struct ibv_send_wr *bad, wrs[SEGMENTS];
	struct ibv_sge lists[SEGMENTS][2];
	struct ibv_wc wc;

	memcpy(memory.block, model, sizeof *model);
	for (int at = 0; at < count; at++) {
		uint32_t length = mode == TSO ? BLOCK : mode == SMALL ? 64 : 8;

		lists[at][0] = (struct ibv_sge){ (uintptr_t)memory.block, length, lkey };
		lists[at][1] = (struct ibv_sge){ (uintptr_t)memory.block + at * MSS, MIN(MSS, BLOCK - at * MSS), lkey };
		wrs[at] = (struct ibv_send_wr){
			.next = at + 1 < count ? &wrs[at + 1] : NULL, .sg_list = lists[at],
			.num_sge = mode == SELF ? 2 : 1, .opcode = mode == TSO ? IBV_WR_TSO : IBV_WR_SEND,
			.send_flags = at + 1 < count ? 0 : IBV_SEND_SIGNALED,
			.tso = { (void *)model, sizeof *model, MSS },
		};
	}
	for (unsigned long round = 0;; round++) {
		for (int at = 0; mode == SELF && at < count; at++) {
			struct header *header = &memory.headers[round % 2][at];

			segment(header, model, at, lists[at][1].length);
			lists[at][0] = (struct ibv_sge){ (uintptr_t)header, sizeof *header, lkey };
		}
		TRY(ibv_post_send(qp, wrs, &bad));
		while (round && !ibv_poll_cq(qp->send_cq, 1, &wc))
			;
		NEED(!round || !wc.status);
	}
}

static void post_receive(uint64_t slot)
{
	uint32_t size = mode >= SMALL ? 64 : SLOT;
	struct ibv_sge entry = { (uintptr_t)memory.slots + slot * size, size, lkey };
	struct ibv_recv_wr *bad, wr = { slot, NULL, &entry, 1 };

	TRY(ibv_post_recv(qp, &wr, &bad));
}

static long receive_some(void)
{
	struct ibv_wc wcs[BATCH];
	int count = ibv_poll_cq(qp->recv_cq, BATCH, wcs);
	long amount = 0;

	for (struct ibv_wc *wc = wcs; wc < wcs + count; wc++) {
		NEED(!wc->status && (mode >= SMALL || wc->wc_flags & IBV_WC_IP_CSUM_OK));
		amount += mode >= SMALL ? 1 : wc->byte_len - sizeof(struct header);
		post_receive(wc->wr_id);
	}
	return amount;
}

static void connect_over_loopback(int ends[2])
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	socklen_t size = sizeof address;
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	ends[0] = socket(AF_INET, SOCK_STREAM, 0);
	NEED(!bind(listener, &address, size) && !listen(listener, 1) &&
	     !getsockname(listener, &address, &size) && !connect(ends[0], &address, size));
	ends[1] = accept(listener, NULL, NULL);
}

int main(int argc, char **argv)
{
	const char *names[] = { "tso", "self", "tcp", "small", "rc" };
	cpu_set_t cpus = {};
	int ends[2];

	while (argc == 4 && mode <= RC && strcmp(argv[1], names[mode]))
		mode++;
	if (argc != 4 || mode > RC)
		errx(2, "usage: frames tso|self|tcp|small|rc SENDER_CPU RECEIVER_CPU");
	connect_over_loopback(ends);
	pid_t sender = fork();
	int receives = sender != 0, peer = ends[receives];

	memset(&memory, 1, sizeof memory);
	CPU_SET(atoi(argv[2 + receives]), &cpus);
	NEED(!sched_setaffinity(0, sizeof cpus, &cpus));
	if (mode != TCP)
		open_queue_pair(peer, receives);
	if (!receives) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		NEED(read(peer, &(char){ 0 }, 1) == 1);
		while (mode == TCP)
			NEED(write(peer, memory.block, BLOCK) > 0);
		send_for_ever();
	}
	for (int slot = 0; mode != TCP && slot < DEPTH; slot++)
		post_receive(slot);
	NEED(write(peer, "", 1) == 1);

	double start = now(), amount = 0;
	while (now() < start + 1)
		for (int turn = 0; turn < 64; turn++)
			amount += mode == TCP ? read(peer, memory.block, BLOCK) : receive_some();
	printf("%.0f\n", amount / (now() - start));
	kill(sender, SIGKILL);
	return !amount;
}
