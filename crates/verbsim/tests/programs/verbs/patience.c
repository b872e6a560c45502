/* An adapter answers whatever its program is doing. */
#include "cases.h"

/* Eight tries of 4 ms each. */
static struct ibv_qp *impatient(void)
{
	struct ibv_qp *qp = create_qp(IBV_QPT_RC);
	struct ibv_qp_attr attr = introduce(qp);

	attr.timeout = 10;
	OK(post_receive(start(qp, attr), 1, 8));
	meet();
	return qp;
}

CASE(a_stopped_peer_outlasts_the_retries)
{
	struct ibv_qp *qp = impatient();
	pid_t other = getpid();

	SWAP(other);
	if (requester) {
		OK(kill(other, SIGSTOP));
		usleep(50000);
		OK(post(qp, request(IBV_WR_SEND, 8)));
		usleep(400000);
		OK(kill(other, SIGCONT));
	}
	COMPLETES(IBV_WC_SUCCESS);
}

CASE(a_message_that_arrived_completes_though_its_receiver_ends_at_once)
{
	struct ibv_qp *qp = impatient();
	struct ibv_wc wc;

	if (requester) {
		SUCCEEDS(qp, request(IBV_WR_SEND, 8));
		exit(0);
	}
	while (!ibv_poll_cq(cq, 1, &wc))
		;
	raise(SIGKILL);
}
