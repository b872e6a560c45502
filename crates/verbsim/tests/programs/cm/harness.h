/* Cases that use librdmacm, each in a fresh process with both ends of its connections.
 *
 * Usage: PROGRAM HOST [CASE], where HOST names the node that the program runs on.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/ib.h>
#include <netdb.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PATIENCE_MS = 20000 };

static struct { const char *name; void (*run)(void); } cases[64];
static int case_count, failures;
static const char *running;
static struct in_addr host;
static struct rdma_event_channel *active, *passive;

#define CASE(name)                                                             \
	static void name(void);                                                \
	__attribute__((constructor)) static void add_##name(void)              \
	{                                                                      \
		cases[case_count++] = (typeof(*cases)){ #name, name };         \
	}                                                                      \
	static void name(void)

#define EQUAL(actual, expected) equal((long)(actual), (long)(expected), #actual, __LINE__)
#define CHECK(condition) equal(!!(condition), 1, #condition, __LINE__)
#define FAILS(call, code) equal((call) < 0 ? errno : 0, code, "errno of " #call, __LINE__)
#define OK(call) FAILS(call, 0)
#define EXPECT(channel, kind, status) expect(channel, RDMA_CM_EVENT_##kind, status, __LINE__)

static inline void equal(long actual, long expected, const char *text, int line)
{
	if (actual == expected)
		return;
	fprintf(stderr, "%s, line %d: %s is %ld, not %ld\n", running, line, text, actual, expected);
	failures++;
}

static inline bool readable(struct rdma_event_channel *channel, int milliseconds)
{
	return poll(&(struct pollfd){ channel->fd, POLLIN }, 1, milliseconds) == 1;
}

/* Returns a copy of the next event, which lasts until the next call. */
static inline struct rdma_cm_event *expect(struct rdma_event_channel *channel, int kind, int status, int line)
{
	static struct rdma_cm_event copy;
	static char data[256];
	struct rdma_cm_event *event;

	if (!readable(channel, PATIENCE_MS) || rdma_get_cm_event(channel, &event)) {
		fprintf(stderr, "%s, line %d: no %s\n", running, line, rdma_event_str(kind));
		exit(1);
	}
	equal(event->event, kind, "the event", line);
	equal(event->status, status, "its status", line);
	copy = *event;
	if (copy.param.conn.private_data_len)
		copy.param.conn.private_data = memcpy(data, event->param.conn.private_data, copy.param.conn.private_data_len);
	rdma_ack_cm_event(event);
	return &copy;
}

static inline struct sockaddr *ip(const char *text, int port)
{
	struct sockaddr_in6 *v6 = calloc(1, sizeof(*v6));
	struct sockaddr_in *v4 = (void *)v6;

	*v4 = (struct sockaddr_in){ AF_INET, htons(port), host };
	if (text && inet_pton(AF_INET, text, &v4->sin_addr) != 1) {
		*v6 = (struct sockaddr_in6){ AF_INET6, htons(port) };
		EQUAL(inet_pton(AF_INET6, text, &v6->sin6_addr), 1);
	}
	return (void *)v6;
}

static inline struct sockaddr *here(int port)
{
	return ip(NULL, port);
}

static inline struct rdma_cm_id *new_id(struct rdma_event_channel *channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id = NULL;

	OK(rdma_create_id(channel, &id, NULL, space));
	return id;
}

static inline struct rdma_cm_id *listening(enum rdma_port_space space, struct sockaddr *address)
{
	struct rdma_cm_id *id = new_id(passive, space);

	OK(rdma_bind_addr(id, address));
	OK(rdma_listen(id, 8));
	return id;
}

static inline struct rdma_cm_id *routed(enum rdma_port_space space, struct sockaddr *address)
{
	struct rdma_cm_id *id = new_id(active, space);

	OK(rdma_resolve_addr(id, NULL, address, PATIENCE_MS));
	EXPECT(active, ADDR_RESOLVED, 0);
	OK(rdma_resolve_route(id, PATIENCE_MS));
	EXPECT(active, ROUTE_RESOLVED, 0);
	return id;
}

static inline int port_of(struct rdma_cm_id *id)
{
	return ntohs(rdma_get_src_port(id));
}

/* Terms for a queue pair that librdmacm does not manage, with `length` bytes that count up. */
static inline struct rdma_conn_param *terms(int length)
{
	static unsigned char data[255];
	static struct rdma_conn_param terms;
	static int count;

	for (int at = 0; at < length; at++)
		data[at] = at;
	terms = (struct rdma_conn_param){ data, length, .responder_resources = 4, .initiator_depth = 2,
					  .retry_count = 6, .rnr_retry_count = 5,
					  .qp_num = (getpid() & 0x7fff) << 8 | ++count };
	return &terms;
}

/* Whether an event holds the `length` bytes of terms(), padded with zeros to `padded`. */
static inline bool carries(struct rdma_cm_event *event, int length, int padded)
{
	const unsigned char *data = event->param.conn.private_data;
	bool same = event->param.conn.private_data_len == padded;

	for (int at = 0; same && at < padded; at++)
		same = data[at] == (at < length ? at : 0);
	return same;
}

/* Connects `client`, and returns the other end. */
static inline struct rdma_cm_id *establish(struct rdma_cm_id *client)
{
	struct rdma_cm_id *server;

	OK(rdma_connect(client, terms(0)));
	server = EXPECT(passive, CONNECT_REQUEST, 0)->id;
	OK(rdma_accept(server, terms(0)));
	EXPECT(active, CONNECT_RESPONSE, 0);
	OK(rdma_establish(client));
	EXPECT(passive, ESTABLISHED, 0);
	return server;
}

int main(int argc, char **argv)
{
	struct addrinfo *found;
	int status, failed = 0;

	if (argc < 2 || getaddrinfo(argv[1], NULL, &(struct addrinfo){ .ai_family = AF_INET }, &found))
		return 2;
	host = ((struct sockaddr_in *)found->ai_addr)->sin_addr;
	for (int at = 0; at < case_count; at++) {
		running = cases[at].name;
		if (argc > 2 && strcmp(argv[2], running))
			continue;
		if (!fork()) {
			active = rdma_create_event_channel();
			passive = rdma_create_event_channel();
			CHECK(active && passive);
			cases[at].run();
			exit(!!failures);
		}
		wait(&status);
		dprintf(1, "%s %s\n", status ? "FAILED" : "ok", running);
		failed |= status;
	}
	return !!failed;
}
