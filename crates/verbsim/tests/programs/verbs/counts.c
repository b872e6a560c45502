/* The counts of objects that ibv_query_device reports. Run with a profile in which they are small. */
#include "cases.h"

static struct ibv_device_attr limits(void)
{
	struct ibv_device_attr attr;

	OK(ibv_query_device(context, &attr));
	return attr;
}

CASE(address_handles_run_out_and_come_back)
{
	struct ibv_ah_attr to = path();
	struct ibv_ah *last = NULL;

	if (!requester)
		return;
	for (int left = limits().max_ah; left > 0; left--)
		last = MADE(ibv_create_ah(pd, &to));
	REFUSED(ibv_create_ah(pd, &to), ENOMEM);
	OK(ibv_destroy_ah(last));
	MADE(ibv_create_ah(pd, &to));
}

CASE(a_group_takes_so_many_queue_pairs)
{
	union ibv_gid group = { .raw = { 0xff, 0x0e, [15] = 1 } };

	if (!requester)
		return;
	for (int left = limits().max_mcast_qp_attach; left > 0; left--)
		OK(ibv_attach_mcast(create_qp(IBV_QPT_UD), &group, 0xc000));
	EQUAL(ibv_attach_mcast(create_qp(IBV_QPT_UD), &group, 0xc000), ENOMEM);
}
