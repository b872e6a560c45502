/* Prints what the functions that need no device return, for values that rdma-core 44 knows. */
#include <infiniband/verbs.h>
#include <stdio.h>

int main(void)
{
	for (int code = -1; code < 20; code++)
		printf("%s, %s, %s\n", ibv_node_type_str(code), ibv_port_state_str(code),
		       ibv_event_type_str(code));
	for (int status = -1; status <= IBV_WC_TM_RNDV_INCOMPLETE; status++)
		puts(ibv_wc_status_str(status));
	for (int rate = -1; rate <= IBV_RATE_600_GBPS; rate++) {
		int mbps = ibv_rate_to_mbps(rate), multiple = ibv_rate_to_mult(rate);

		printf("%d %d %d %d\n", mbps, multiple, mbps_to_ibv_rate(mbps), mult_to_ibv_rate(multiple));
	}
	return 0;
}
