/* Sends a file to an ordinary TCP socket through a raw packet queue pair, with segmentation offload.
 *
 *     tso_send OWN_IP PEER_IP PORT FILE
 *
 * This is just enough of ARP and TCP to be a client on the peer's own network. It keeps one request
 * in flight, and sends again from the last acknowledged byte when no answer comes.
 */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <netinet/if_ether.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { MSS = 1460, RECEIVES = 128, FRAME = 2048, PATIENCE_MS = 200, TRIES = 50 };

union frame {
	struct __attribute__((packed)) {
		struct ether_header ether;
		union {
			struct ether_arp arp;
			struct { struct ip ip; struct tcphdr tcp; };
		};
	};
	char bytes[FRAME];
};

enum { TCP_HEADERS = ETHER_HDR_LEN + sizeof(struct ip) + sizeof(struct tcphdr) };

static const struct ether_addr own_mac = { { 2, 0, 0, 0, 0, 7 } };
static struct ether_addr peer_mac;
static struct in_addr own_ip, peer_ip;
static uint16_t own_port, peer_port, window;
/* Our sequence numbers: the SYN is 0, and so byte N of the file is N + 1. */
static uint64_t acknowledged;
static uint32_t peer_sequence;
static bool resolved;

static struct ibv_qp *qp;
static struct ibv_mr *file_mr, *frames_mr;
static union frame frames[RECEIVES];

#define NEED(call) ({ typeof(call) made = (call); if (!made) err(1, #call); made; })
#define TRY(call) ((errno = (call)) ? err(1, #call) : (void)0)

static void post_receive(int index)
{
	struct ibv_sge entry = { (uintptr_t)&frames[index], FRAME, frames_mr->lkey };
	struct ibv_recv_wr *bad, wr = { .wr_id = index, .sg_list = &entry, .num_sge = 1 };

	TRY(ibv_post_recv(qp, &wr, &bad));
}

static void open_queue_pair(void *file, size_t size)
{
	struct ibv_context *context = NEED(ibv_open_device(NEED(NEED(ibv_get_device_list(NULL))[0])));
	struct ibv_pd *pd = NEED(ibv_alloc_pd(context));

	qp = NEED(ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
		.qp_type = IBV_QPT_RAW_PACKET,
		.send_cq = NEED(ibv_create_cq(context, 1, NULL, NULL, 0)),
		.recv_cq = NEED(ibv_create_cq(context, RECEIVES, NULL, NULL, 0)),
		.cap = { .max_send_wr = 1, .max_recv_wr = RECEIVES, .max_send_sge = 1,
			 .max_recv_sge = 1, .max_inline_data = 64 },
		.sq_sig_all = 1,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_MAX_TSO_HEADER,
		.pd = pd,
		.max_tso_header = TCP_HEADERS,
	}));
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		TRY(ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = state, .port_num = 1 },
				  IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0)));
	file_mr = NEED(ibv_reg_mr(pd, file, size, 0));
	frames_mr = NEED(ibv_reg_mr(pd, frames, sizeof frames, IBV_ACCESS_LOCAL_WRITE));
	for (int index = 0; index < RECEIVES; index++)
		post_receive(index);
	NEED(ibv_create_flow(qp, &(struct ibv_flow_attr){ .type = IBV_FLOW_ATTR_ALL_DEFAULT, .port = 1 }));
}

static void transmit(struct ibv_send_wr *wr)
{
	struct ibv_wc wc;

	TRY(ibv_post_send(qp, wr, &wr));
	while (!ibv_poll_cq(qp->send_cq, 1, &wc))
		;
	if (wc.status)
		errx(1, "send: %s", ibv_wc_status_str(wc.status));
}

static struct ether_header ethernet(const struct ether_addr *to, uint16_t type)
{
	struct ether_header header = { .ether_type = htons(type) };

	memcpy(header.ether_dhost, to, ETH_ALEN);
	memcpy(header.ether_shost, &own_mac, ETH_ALEN);
	return header;
}

static void send_arp(uint16_t operation)
{
	static const struct ether_addr everyone = { { 255, 255, 255, 255, 255, 255 } };
	union frame frame = {
		.ether = ethernet(resolved ? &peer_mac : &everyone, ETHERTYPE_ARP),
		.arp.ea_hdr = { htons(ARPHRD_ETHER), htons(ETHERTYPE_IP), ETH_ALEN, 4, htons(operation) },
	};
	struct ibv_sge entry = { (uintptr_t)&frame, ETHER_HDR_LEN + sizeof frame.arp };

	memcpy(frame.arp.arp_sha, &own_mac, ETH_ALEN);
	memcpy(frame.arp.arp_spa, &own_ip, 4);
	memcpy(frame.arp.arp_tha, &peer_mac, ETH_ALEN);
	memcpy(frame.arp.arp_tpa, &peer_ip, 4);
	transmit(&(struct ibv_send_wr){
		.sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE });
}

/* The adapter fills in each segment's length, identification, sequence number and checksums. */
static void send_tcp(uint8_t flags, uint32_t length)
{
	union frame header = {
		.ether = ethernet(&peer_mac, ETHERTYPE_IP),
		.ip = { .ip_v = 4, .ip_hl = 5, .ip_off = htons(IP_DF), .ip_ttl = 64, .ip_p = IPPROTO_TCP,
			.ip_src = own_ip, .ip_dst = peer_ip },
		.tcp = { .th_sport = own_port, .th_dport = peer_port, .th_seq = htonl(acknowledged),
			 .th_ack = htonl(peer_sequence), .th_off = 5, .th_flags = flags, .th_win = 0xffff },
	};
	struct ibv_sge entry = { (uintptr_t)file_mr->addr + acknowledged - 1, length, file_mr->lkey };

	transmit(&(struct ibv_send_wr){
		.sg_list = &entry, .num_sge = length > 0, .opcode = IBV_WR_TSO,
		.tso = { .hdr = &header, .hdr_sz = TCP_HEADERS, .mss = MSS } });
}

static void take(const union frame *frame, bool checksums_hold)
{
	if (frame->ether.ether_type == htons(ETHERTYPE_ARP)) {
		if (memcmp(frame->arp.arp_spa, &peer_ip, 4) || memcmp(frame->arp.arp_tpa, &own_ip, 4))
			return;
		memcpy(&peer_mac, frame->arp.arp_sha, ETH_ALEN);
		resolved = true;
		if (frame->arp.arp_op == htons(ARPOP_REQUEST))
			send_arp(ARPOP_REPLY);
	} else if (frame->ether.ether_type == htons(ETHERTYPE_IP) && checksums_hold &&
		   frame->ip.ip_p == IPPROTO_TCP && frame->tcp.th_dport == own_port) {
		if (frame->tcp.th_flags & TH_RST)
			errx(1, "the peer refused or reset the connection");
		if (frame->tcp.th_flags & (TH_SYN | TH_FIN))
			peer_sequence = ntohl(frame->tcp.th_seq) + 1;
		acknowledged += MAX((int32_t)(ntohl(frame->tcp.th_ack) - (uint32_t)acknowledged), 0);
		window = ntohs(frame->tcp.th_win);
	}
}

static double now_ms(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

/* Takes frames until the peer has acknowledged `goal`, and gives up after many silences in a row. */
static void await(uint64_t goal)
{
	static int silences;
	double deadline = now_ms() + PATIENCE_MS;
	uint64_t before = acknowledged;
	struct ibv_wc wc;

	while ((!resolved || acknowledged < goal) && now_ms() < deadline) {
		if (ibv_poll_cq(qp->recv_cq, 1, &wc) != 1) {
			usleep(20);
			continue;
		}
		if (wc.status)
			errx(1, "receive: %s", ibv_wc_status_str(wc.status));
		take(&frames[wc.wr_id], wc.wc_flags & IBV_WC_IP_CSUM_OK);
		post_receive(wc.wr_id);
	}
	silences = acknowledged > before ? 0 : silences + 1;
	if (silences > TRIES)
		errx(1, "the peer does not answer");
}

int main(int argc, char **argv)
{
	struct stat status;
	int fd;

	if (argc != 5 || !inet_aton(argv[1], &own_ip) || !inet_aton(argv[2], &peer_ip))
		errx(2, "usage: tso_send OWN_IP PEER_IP PORT FILE");
	if ((fd = open(argv[4], O_RDONLY)) < 0 || fstat(fd, &status))
		err(1, "%s", argv[4]);
	uint64_t size = status.st_size;
	void *file = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0) : frames;
	if (file == MAP_FAILED)
		err(1, "%s", argv[4]);
	own_port = htons(0x8000 | getpid());
	peer_port = htons(atoi(argv[3]));
	open_queue_pair(file, MAX(size, 1));

	while (!resolved) {
		send_arp(ARPOP_REQUEST);
		await(0);
	}
	while (!acknowledged) {
		send_tcp(TH_SYN, 0);
		await(1);
	}
	/* The FIN takes a sequence number too. A closed window is probed with one byte. */
	while (acknowledged < size + 2) {
		uint64_t left = size + 1 - acknowledged, length = MIN(left, MAX(window, 1));

		send_tcp(TH_ACK | TH_PUSH | (length == left ? TH_FIN : 0), length);
		await(acknowledged + length + (length == left));
	}
	send_tcp(TH_ACK, 0);
	printf("sent %lu bytes\n", size);
}
