/* The umad and issm devices through the stock libibumad, on a host with two ports. */

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/umad.h>
#include <infiniband/umad_types.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { VENDOR = 0x34, OUI = 0x001405, HEADERS = 40, SEGMENT = 216, LONG = 700001, WAIT = 20000 };
enum { GET = UMAD_METHOD_GET, SET = UMAD_METHOD_SET, IS_SM = 2 };

static int near, far;
static void *buffer;
static struct umad_vendor_packet *mad;

/* Returns the agent, or minus the errno. */
static int add_agent(int fd, int method, uint32_t oui, int rmpp, uint32_t flags)
{
	struct umad_reg_attr wanted = {
		.mgmt_class = VENDOR, .mgmt_class_version = 1, .oui = oui, .rmpp_version = rmpp,
		.flags = flags, .method_mask = { method ? 1 << method : 0 },
	};
	uint32_t agent;
	int error = umad_register2(fd, &wanted, &agent);
	return error ? -error : (int)agent;
}

/* A request from port 1 to port 2, which has LID 2. */
static void prepare(int method, uint32_t tid, int rmpp)
{
	memset(buffer, 0, umad_size() + 256);
	mad->mad_hdr = (struct umad_hdr){
		.base_version = 1, .mgmt_class = VENDOR, .class_version = 1, .method = method,
		.tid = htobe64(tid),
	};
	mad->rmpp_hdr = (struct umad_rmpp_hdr){ .rmpp_version = rmpp, .rmpp_type = rmpp, .rmpp_rtime_flags = rmpp };
	memcpy(mad->oui, "\x00\x14\x05", 3);
	umad_set_addr(buffer, 2, 1, 0, UMAD_QKEY);
}

static int receive(int fd, int room, int expected)
{
	assert(umad_recv(fd, buffer, &room, WAIT) == expected);
	return room;
}

static void answer(int agent, int length)
{
	mad->mad_hdr.method = UMAD_METHOD_GET_RESP;
	umad_get_mad_addr(buffer)->qkey = htobe32(UMAD_QKEY);
	assert(umad_send(far, agent, buffer, length, 0, 0) == 0);
}

static void registration(void)
{
	long methods[16 / sizeof(long)] = { 1 << GET };
	int first = umad_register_oui(far, VENDOR, 0, (uint8_t[]){ 0x00, 0x14, 0x05 }, methods);
	assert(first == 0);
	assert(add_agent(far, GET, OUI, 0, 0) == -EINVAL);
	assert(add_agent(far, GET, 0, 0, 0) == -EINVAL);
	assert(add_agent(far, 0, OUI, 2, 0) == -EINVAL);
	assert(add_agent(far, 0, OUI, 1, 0x80) == -EINVAL);
	assert(add_agent(far, SET, OUI, 0, 0) == 1);
	assert(add_agent(far, GET, OUI + 1, 0, 0) == 2);
	assert(add_agent(near, GET, OUI, 0, 0) == 0);
	assert(umad_unregister(far, first) == 0);
	assert(umad_unregister(far, first) < 0 && errno == EINVAL);
	assert(umad_unregister(far, 99) < 0 && errno == EINVAL);
	assert(add_agent(far, GET, OUI, 0, 0) == 0);
	for (int agent = 3; agent < 32; agent++)
		assert(add_agent(far, 0, OUI, 0, 0) == agent);
	assert(add_agent(far, 0, OUI, 0, 0) == -ENOMEM);
}

static void transactions(void)
{
	int client = add_agent(near, 0, OUI, 0, 0), server = add_agent(far, GET, OUI, 0, 0);
	prepare(GET, 7, 0);
	assert(umad_send(near, client, buffer, 256, WAIT, 0) == 0);
	assert(receive(far, 256, server) == 256);
	uint64_t tid = be64toh(mad->mad_hdr.tid);
	assert((uint32_t)tid == 7 && tid >> 32 != 0 && be16toh(umad_get_mad_addr(buffer)->lid) == 1);
	answer(server, 256);
	assert(umad_poll(near, WAIT) == 0);
	assert(read(near, buffer, umad_size() + 255) < 0 && errno == EINVAL);
	receive(near, 256, client);
	assert(umad_status(buffer) == 0 && be64toh(mad->mad_hdr.tid) == tid);

	prepare(GET, 8, 0);
	assert(umad_send(near, client, buffer, 256, 10, 2) == 0);
	assert(receive(near, 256, client) == sizeof(struct umad_hdr));
	assert(umad_status(buffer) == ETIMEDOUT && (uint32_t)be64toh(mad->mad_hdr.tid) == 8);
	for (int tries = 0; tries < 3; tries++)
		receive(far, 256, server);
	assert(read(far, buffer, 1000) < 0 && errno == EAGAIN);

	prepare(GET, 9, 0);
	assert(umad_send(near, client, buffer, 257, 0, 0) < 0 && errno == EINVAL);
	assert(umad_send(near, client, buffer, 20, 0, 0) < 0 && errno == EINVAL);
	assert(umad_send(near, 32, buffer, 256, 0, 0) < 0 && errno == EINVAL);
}

static void fill(int seed)
{
	for (int at = HEADERS; at < LONG; at++)
		((uint8_t *)mad)[at] = at % 251 + seed;
}

static void receive_long(int fd, int agent, int seed)
{
	for (int tries = 0; tries < 2; tries++)
		assert(receive(fd, 256, -ENOSPC) == LONG && mad->mad_hdr.mgmt_class == VENDOR);
	memset(mad, 0, LONG);
	assert(receive(fd, LONG, agent) == LONG);
	for (int at = HEADERS; at < LONG; at++)
		assert(((uint8_t *)mad)[at] == (uint8_t)(at % 251 + seed));
}

static void long_messages(void)
{
	int client = add_agent(near, 0, OUI, 1, 0), server = add_agent(far, SET, OUI, 1, 0);
	prepare(SET, 1, 1);
	fill(1);
	assert(umad_send(near, client, buffer, LONG, WAIT, 0) == 0);
	receive_long(far, server, 1);
	fill(2);
	answer(server, LONG);
	receive_long(near, client, 2);
}

static void segments_for_the_program(void)
{
	int client = add_agent(near, 0, OUI, 1, 0), server = add_agent(far, SET, OUI, 1, UMAD_USER_RMPP);
	prepare(SET, 1, 1);
	assert(umad_send(near, client, buffer, HEADERS + 2 * SEGMENT + 5, 0, 0) == 0);
	for (uint32_t segment = 1; segment <= 3; segment++) {
		/* On a slow machine the sender's timer may repeat a segment. */
		do
			assert(receive(far, 256, server) == 256);
		while (be32toh(mad->rmpp_hdr.seg_num) < segment);
		assert(be32toh(mad->rmpp_hdr.seg_num) == segment);
		assert(be32toh(mad->rmpp_hdr.paylen_newwin) == ((uint32_t[]){ 449, 0, 9 })[segment - 1]);
		mad->rmpp_hdr.rmpp_type = 2;
		mad->rmpp_hdr.paylen_newwin = htobe32(segment + 1);
		answer(server, 256);
	}
}

static int has_manager(void)
{
	umad_port_t port;
	assert(umad_get_port("vsim0", 2, &port) == 0);
	int mask = be32toh(port.capmask);
	umad_release_port(&port);
	return mask & IS_SM;
}

static void issm(void)
{
	char path[256];
	struct stat status;
	assert(umad_get_issm_path("vsim0", 2, path, sizeof path) == 0 && !has_manager());
	int held = open(path, O_RDWR), outcome;
	assert(held >= 0 && has_manager());
	assert(fstat(held, &status) == 0 && S_ISCHR(status.st_mode));
	assert(open(path, O_RDWR | O_NONBLOCK) < 0 && errno == EAGAIN);
	assert(open("/dev/infiniband/umad2", O_RDWR) < 0 && errno == ENOENT);
	if (fork() == 0) {
		close(held);
		exit(open(path, O_RDWR) < 0 || !has_manager());
	}
	usleep(50000);
	assert(waitpid(-1, &outcome, WNOHANG) == 0);
	close(held);
	assert(wait(&outcome) > 0 && outcome == 0 && !has_manager());
}

int main(void)
{
	void (*cases[])(void) = { registration, transactions, long_messages, segments_for_the_program, issm };
	for (size_t at = 0; at < sizeof cases / sizeof *cases; at++) {
		near = umad_open_port("vsim0", 1);
		far = umad_open_port("vsim0", 2);
		buffer = umad_alloc(1, umad_size() + LONG);
		mad = umad_get_mad(buffer);
		assert(near >= 0 && far >= 0 && buffer);
		cases[at]();
		umad_free(buffer);
		umad_close_port(near);
		umad_close_port(far);
	}
	puts("done");
	return 0;
}
