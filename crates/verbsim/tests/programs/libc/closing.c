/* A program that closes every descriptor keeps its queue pairs. */
#include "../verbs/cases.h"

static void survives(void (*close_all)(void))
{
	struct ibv_qp *qp = connected(IBV_QPT_RC);
	int spare = fcntl(0, F_DUPFD, 1000);

	OK(post_receive(qp, 1, 64));
	meet();
	close_all();
	EQUAL(fcntl(spare, F_GETFD), -1);
	struct ibv_qp *later = connected(IBV_QPT_RC);
	if (requester) {
		SUCCEEDS(qp, request(IBV_WR_SEND, 64));
		SUCCEEDS(later, request(IBV_WR_RDMA_WRITE, SIZE));
	} else {
		COMPLETES(IBV_WC_SUCCESS);
	}
}

static void one_by_one(void)
{
	for (int fd = 3; fd < 1024; fd++)
		if (fd != PEER_FD)
			close(fd);
}

static void as_ranges(void)
{
	OK(close_range(3, PEER_FD - 1, 0));
	OK(close_range(PEER_FD + 1, ~0u, 0));
}

static void from_a_number(void)
{
	closefrom(PEER_FD + 1);
}

static void by_replacing(void)
{
	for (int fd = 3; fd < 1024; fd++)
		if (fd != PEER_FD)
			CHECK(dup2(0, fd) == fd ? !close(fd) : errno == EBUSY);
}

CASE(close_each) { survives(one_by_one); }
CASE(close_ranges) { survives(as_ranges); }
CASE(close_from) { survives(from_a_number); }
CASE(replace_each) { survives(by_replacing); }
