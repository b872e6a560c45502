/* Each way to read an RDMA netlink socket, before and after the command in argv[1] ends the fabric. */
#include <linux/netlink.h>
#include <rdma/rdma_netlink.h>
#include <sys/socket.h>
#include <unistd.h>

#include "check.h"

static struct { struct nlmsghdr header; char rest[4096]; } reply;

static ssize_t receive(int fd, int way)
{
	if (way == 0)
		return read(fd, &reply, sizeof reply);
	return way == 1 ? recv(fd, &reply, sizeof reply, 0) : recvfrom(fd, &reply, sizeof reply, 0, NULL, NULL);
}

int main(int argc, char **argv)
{
	int fd = socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA);
	struct sockaddr_nl own = { AF_NETLINK, .nl_pid = 4242 };
	struct nlmsghdr request = { sizeof request, RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, 999), NLM_F_REQUEST };

	CHECK(!bind(fd, (struct sockaddr *)&own, sizeof own));
	for (int way = 0; way < 3; way++) {
		CHECK(send(fd, &request, sizeof request, 0) == sizeof request);
		CHECK(receive(fd, way) > 0 && reply.header.nlmsg_pid == 4242);
	}
	CHECK(!system(argv[1]));
	for (int way = 0; way < 3; way++)
		FAILS(receive(fd, way), EIO);
}
