/* A port that is down for a moment: its owner hears of it, and RC outlasts it. */
#include "cases.h"

CASE(reliable_connection_survives)
{
	struct ibv_qp *qp = create_qp(IBV_QPT_RC);
	struct ibv_qp_attr attr = introduce(qp);

	attr.timeout = 17;
	start(qp, attr);
	if (requester) {
		OK(system("verbsim link down node0"));
		EQUAL(EVENT(IBV_EVENT_PORT_ERR).port_num, 1);
		OK(post(qp, request(IBV_WR_SEND, 8)));
		usleep(10000);
		NO_COMPLETION();
		OK(system("verbsim link up node0"));
		struct ibv_async_event event;
		do {
			OK(ibv_get_async_event(context, &event));
			ibv_ack_async_event(&event);
		} while (event.event_type != IBV_EVENT_PORT_ACTIVE);
	} else {
		OK(post_receive(qp, 0, 8));
	}
	COMPLETES(IBV_WC_SUCCESS);
}
