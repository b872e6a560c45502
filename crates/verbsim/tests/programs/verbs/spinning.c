/* A thread that polls for long takes neither lock nor fence. These cases then disturb it. */
#include <pthread.h>
#include <stdatomic.h>

#include "cases.h"

static atomic_bool finished;

static struct ibv_wc spin(void)
{
	double deadline = now_ms() + PATIENCE_MS;
	struct ibv_wc wc;

	while (!ibv_poll_cq(cq, 1, &wc))
		CHECK(now_ms() < deadline);
	OK(wc.status);
	return wc;
}

/* The responder sends back each number, plus one. */
static void echo(struct ibv_qp *qp, uint64_t rounds)
{
	uint64_t *number = (uint64_t *)buffer;

	*number = 0;
	OK(post_receive(qp, 0, 8));
	meet();
	for (uint64_t turn = 0; turn < 2 * rounds; turn++) {
		if (turn % 2 != requester) {
			++*number;
			OK(post(qp, request(IBV_WR_SEND, 8)));
			EQUAL(spin().opcode, IBV_WC_SEND);
			continue;
		}
		EQUAL(spin().opcode, IBV_WC_RECV);
		EQUAL(*number, turn + 1);
		if (turn + 2 < 2 * rounds)
			OK(post_receive(qp, 0, 8));
	}
}

static void *disturb(void *forking)
{
	while (!finished) {
		OK(ibv_dereg_mr(MADE(ibv_reg_mr(pd, buffer, SIZE, ALL_ACCESS))));
		if (forking) {
			int status;
			pid_t child = fork();

			if (child == 0)
				_exit(!ibv_create_cq(context, 1, NULL, NULL, 0));
			EQUAL(waitpid(child, &status, 0), child);
			OK(status);
		}
		usleep(2000);
	}
	return NULL;
}

static void echo_while_disturbed(void *forking)
{
	struct ibv_qp *qp = connected(IBV_QPT_RC);
	pthread_t thread;

	OK(pthread_create(&thread, NULL, disturb, forking));
	echo(qp, 20000);
	finished = true;
	OK(pthread_join(thread, NULL));
}

CASE(another_thread_makes_calls)
{
	echo_while_disturbed(NULL);
}

CASE(another_thread_forks)
{
	echo_while_disturbed("");
}

CASE(a_poller_that_goes_to_sleep_is_woken)
{
	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(context));

	cq = MADE(ibv_create_cq(context, DEPTH, NULL, channel, 0));
	struct ibv_qp *qp = connected(IBV_QPT_RC);

	for (int round = 0; round < 20; round++) {
		struct ibv_cq *fired;
		void *unused;

		echo(qp, 2000);
		if (requester) {
			meet();
			SUCCEEDS(qp, request(IBV_WR_SEND, 8));
			continue;
		}
		OK(post_receive(qp, 1, 8));
		OK(ibv_req_notify_cq(cq, 0));
		meet();
		CHECK(readable(channel->fd, PATIENCE_MS));
		OK(ibv_get_cq_event(channel, &fired, &unused));
		ibv_ack_cq_events(fired, 1);
		EQUAL(spin().wr_id, 1);
	}
}
