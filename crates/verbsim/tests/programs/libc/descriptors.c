/* Copies, closes and blocks on descriptors, with an RDMA netlink socket and uverbs0 as devices. */
#include <fcntl.h>
#include <linux/netlink.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static int open_device(void)
{
	return open("/dev/infiniband/uverbs0", O_RDWR);
}

static int is_device(int fd)
{
	struct stat status;

	return !fstat(fd, &status) && S_ISCHR(status.st_mode);
}

static void copies_are_devices_too(void)
{
	int fd = open_device(), copy = dup(fd), ends[2];

	CHECK(!(fcntl(fd, F_GETFD) & FD_CLOEXEC));
	CHECK(is_device(dup2(fd, 40)) && is_device(fcntl(fd, F_DUPFD_CLOEXEC, 50)));
	CHECK(!close(fd) && is_device(copy));
	CHECK(!pipe(ends) && !is_device(dup2(ends[0], copy)));
}

static void a_number_closed_in_secret_is_forgotten(void)
{
	int fd = open_device();

	syscall(SYS_close, fd);
	CHECK(open("plain", O_CREAT | O_RDWR, 0600) == fd);
	CHECK(write(fd, "x", 1) == 1 && !is_device(fd));
}

static void a_vfork_child_closes_only_its_own(void)
{
	int fd = open_device();

	if (!vfork()) {
		closefrom(3);
		_exit(0);
	}
	wait(NULL);
	CHECK(is_device(fd));
}

static int open_descriptors(void)
{
	int count = 0;

	for (int fd = 0; fd < 1024; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

static void a_forked_child_releases_what_it_closes(void)
{
	int before = open_descriptors(), fd = open("/dev/infiniband/umad0", O_RDWR), status;

	/* The file has a hidden connection too. */
	CHECK(open_descriptors() == before + 2);
	if (!fork())
		_exit(close(fd) || open_descriptors() != before);
	CHECK(wait(&status) > 0 && status == 0 && is_device(fd));
}

static int cleaned_up;

static void clean_up(void *unused)
{
	cleaned_up++;
}

static void *block(void *fd)
{
	char byte;

	pthread_cleanup_push(clean_up, NULL);
	if ((long)fd < 0)
		(void)!read(-(long)fd, &byte, 1);
	else
		recvfrom((long)fd, &byte, 1, 0, NULL, NULL);
	pthread_cleanup_pop(0);
	return NULL;
}

static void blocked_threads_can_be_cancelled(void)
{
	long fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA);

	/* The cancellation comes before the call, or during it. */
	for (int round = 0; round < 4; round++) {
		pthread_t thread;
		void *result;

		CHECK(!pthread_create(&thread, NULL, block, (void *)(round % 2 ? fd : -fd)));
		if (round >= 2)
			usleep(50000);
		CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result));
		CHECK(result == PTHREAD_CANCELED && cleaned_up == round + 1);
	}
}

int main(void)
{
	copies_are_devices_too();
	a_number_closed_in_secret_is_forgotten();
	a_vfork_child_closes_only_its_own();
	a_forked_child_releases_what_it_closes();
	blocked_threads_can_be_cancelled();
}
