/* The device file itself: malformed commands, and waiting for an event.
 * These cases also pass on Linux 6.12's soft-RoCE. */
#include <pthread.h>
#include <stddef.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/time.h>

#include "harness.h"

/* From <rdma/rdma_user_cm.h>, which cannot be included beside librdmacm's header. */
enum { CREATE_ID, DESTROY_ID, GET_OPTION = 13, SET_OPTION, MIGRATE_ID = 18, BIND = 20 };

struct command {
	uint32_t number;
	uint16_t in, out;
	union {
		struct { uint64_t uid; void *response; uint16_t space; } create;
		struct { void *response; uint32_t id, fd; } on_id;
		struct { void *value; uint32_t id, level, name, length; } option;
		struct { uint32_t id; uint16_t size, reserved; struct sockaddr_storage address; } bind;
		char room[4096];
	};
};

#define WRITE(length, ...) write(active->fd, &(struct command){ __VA_ARGS__ }, length)

CASE(a_malformed_command_gets_an_errno)
{
	uint32_t id, count;
	int ends[2];

	FAILS(WRITE(7, CREATE_ID), EINVAL);
	FAILS(WRITE(32, 1000, 24, 4), EINVAL);
	FAILS(WRITE(32, GET_OPTION, 24, 4), ENOSYS);
	FAILS(WRITE(32, CREATE_ID, 25, 4, .create = { 1, &id, RDMA_PS_TCP }), EINVAL);
	FAILS(WRITE(32, CREATE_ID, 24, 3, .create = { 1, &id, RDMA_PS_TCP }), ENOSPC);
	FAILS(WRITE(32, CREATE_ID, 24, 4, .create = { 1, &id, 7 }), EINVAL);
	FAILS(WRITE(32, CREATE_ID, 24, 4, .create = { 1, (void *)8, RDMA_PS_TCP }), EFAULT);
	FAILS(WRITE(24, DESTROY_ID, 16, 4, .on_id = { &count, 123456 }), ENOENT);
	EQUAL(WRITE(4096, CREATE_ID, 24, 4, .create = { 1, &id, RDMA_PS_TCP }), 4096);

	FAILS(WRITE(144, BIND, 136, .bind = { id, 16, .address.ss_family = AF_UNIX }), EINVAL);
	FAILS(WRITE(144, BIND, 136, .bind = { id, 17, .address.ss_family = AF_INET }), EINVAL);
	FAILS(WRITE(32, SET_OPTION, 24, .option = { (void *)8, id, .length = 1 }), EFAULT);
	OK(pipe(ends));
	FAILS(WRITE(24, MIGRATE_ID, 16, 4, .on_id = { &count, id, ends[0] }), EINVAL);
	FAILS(WRITE(24, MIGRATE_ID, 16, 4, .on_id = { &count, id, 999 }), ENOENT);
	FAILS(write(passive->fd, &(struct command){ DESTROY_ID, 16, 4, .on_id = { &count, id } }, 24), EINVAL);
	EQUAL(WRITE(24, DESTROY_ID, 16, 4, .on_id = { &count, id }), 24);
	FAILS(read(active->fd, &id, sizeof(id)), EINVAL);
}

CASE(it_is_a_character_device_that_can_be_copied)
{
	struct stat status;
	int copy = dup(active->fd);

	OK(close(active->fd));
	active->fd = copy;
	OK(fstat(copy, &status));
	CHECK(S_ISCHR(status.st_mode));
	routed(RDMA_PS_TCP, here(9));
}

static void ignore(int signal)
{
}

CASE(a_wait_can_be_interrupted_or_declined)
{
	struct rdma_cm_event *event;

	OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore }, NULL));
	OK(setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 20000 }, { 0, 20000 } }, NULL));
	FAILS(rdma_get_cm_event(active, &event), EINTR);
	OK(fcntl(active->fd, F_SETFL, O_NONBLOCK));
	FAILS(rdma_get_cm_event(active, &event), EAGAIN);
}

static void *take_event(void *unused)
{
	struct rdma_cm_event *event;

	return rdma_get_cm_event(active, &event) ? NULL : event;
}

CASE(a_waiting_thread_can_be_cancelled_and_blocks_no_other)
{
	pthread_t threads[2];
	void *result;

	for (int at = 0; at < 2; at++)
		OK(pthread_create(&threads[at], NULL, take_event, NULL));
	usleep(20000);
	OK(pthread_cancel(threads[0]));
	OK(pthread_join(threads[0], &result));
	CHECK(result == PTHREAD_CANCELED);
	OK(rdma_resolve_addr(new_id(active, RDMA_PS_TCP), NULL, here(9), PATIENCE_MS));
	OK(pthread_join(threads[1], &result));
	EQUAL(((struct rdma_cm_event *)result)->event, RDMA_CM_EVENT_ADDR_RESOLVED);
}

CASE(each_event_is_an_edge_and_a_long_queue_stays_readable)
{
	struct epoll_event ready = { EPOLLIN | EPOLLET };
	int poller = epoll_create1(0);

	OK(epoll_ctl(poller, EPOLL_CTL_ADD, active->fd, &ready));
	for (int count = 0; count < 300; count++) {
		OK(rdma_resolve_addr(new_id(active, RDMA_PS_TCP), NULL, here(9), PATIENCE_MS));
		if (count < 3)
			EQUAL(epoll_wait(poller, &ready, 1, PATIENCE_MS), 1);
	}
	for (int count = 0; count < 300; count++)
		EXPECT(active, ADDR_RESOLVED, 0);
	CHECK(!readable(active, 0));
}
