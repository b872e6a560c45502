/* Addresses whose meaning depends on the fabric: loopback, link-local, GIDs and strangers. */
#include "harness.h"

static struct sockaddr *by_gid(union ibv_gid gid, uint64_t service_id)
{
	struct sockaddr_ib *address = calloc(1, sizeof(*address));

	*address = (struct sockaddr_ib){ AF_IB, 0xffff, .sib_sid = htobe64(service_id), .sib_sid_mask = ~0ULL };
	memcpy(&address->sib_addr, &gid, sizeof(gid));
	return (void *)address;
}

static union ibv_gid first_gid(void)
{
	union ibv_gid gid;

	OK(ibv_query_gid(rdma_get_devices(NULL)[0], 1, 0, &gid));
	return gid;
}

CASE(an_address_outside_the_fabric_does_not_resolve)
{
	const char *strangers[] = { "203.0.113.9", "127.9.9.9", "2001:db8::1" };

	for (int at = 0; at < 3; at++) {
		OK(rdma_resolve_addr(new_id(active, RDMA_PS_TCP), NULL, ip(strangers[at], 9), PATIENCE_MS));
		EXPECT(active, ADDR_ERROR, -ENODEV);
	}
}

CASE(loopback_is_the_own_node)
{
	establish(routed(RDMA_PS_TCP, ip("127.0.0.1", port_of(listening(RDMA_PS_TCP, ip("0.0.0.0", 0))))));
	establish(routed(RDMA_PS_TCP, ip("127.0.0.1", port_of(listening(RDMA_PS_TCP, here(0))))));
	establish(routed(RDMA_PS_TCP, ip("::1", port_of(listening(RDMA_PS_TCP, ip("::", 0))))));
}

CASE(the_first_gid_is_an_ipv6_address)
{
	struct sockaddr_in6 address = { AF_INET6, .sin6_scope_id = 1 };
	union ibv_gid gid = first_gid();
	struct rdma_cm_id *server;

	memcpy(&address.sin6_addr, &gid, sizeof(gid));
	address.sin6_port = rdma_get_src_port(listening(RDMA_PS_TCP, (void *)&address));
	server = establish(routed(RDMA_PS_TCP, (void *)&address));
	EQUAL(memcmp(&server->route.addr.dst_sin6.sin6_addr, &gid, sizeof(gid)), 0);
}

CASE(a_gid_and_a_service_id_need_no_ip_header)
{
	struct sockaddr *address = by_gid(first_gid(), RDMA_IB_PS_IB | 7471);
	struct rdma_cm_id *client;
	struct rdma_cm_event *event;

	listening(RDMA_PS_IB, address);
	client = routed(RDMA_PS_IB, address);
	FAILS(rdma_connect(client, terms(93)), EINVAL);
	OK(rdma_connect(client, terms(92)));
	event = EXPECT(passive, CONNECT_REQUEST, 0);
	CHECK(carries(event, 92, 92));
	EQUAL(rdma_get_peer_addr(event->id)->sa_family, AF_IB);
	FAILS(rdma_bind_addr(new_id(active, RDMA_PS_IB), by_gid((union ibv_gid){ { 7 } }, RDMA_IB_PS_IB)), ENODEV);
}

CASE(a_program_can_supply_the_path)
{
	struct rdma_cm_id *id = new_id(active, RDMA_PS_TCP);
	struct sockaddr *address = here(port_of(listening(RDMA_PS_TCP, here(0))));
	struct ibv_sa_path_rec *found = routed(RDMA_PS_TCP, address)->route.path_rec;
	struct ibv_path_data data = {
		IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL,
		.path = { .dgid = found->dgid, .sgid = found->sgid, .dlid = found->dlid, .slid = found->slid,
			  .pkey = found->pkey, .mtu = IBV_MTU_512 },
	};

	OK(rdma_resolve_addr(id, NULL, address, PATIENCE_MS));
	EXPECT(active, ADDR_RESOLVED, 0);
	FAILS(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof(data) - 1), EINVAL);
	OK(rdma_set_option(id, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, &data, sizeof(data)));
	EXPECT(active, ROUTE_RESOLVED, 0);
	EQUAL(establish(id)->route.path_rec->mtu, IBV_MTU_512);
}

CASE(low_ports_are_for_root)
{
	FAILS(rdma_bind_addr(new_id(active, RDMA_PS_TCP), here(80)), geteuid() ? EACCES : 0);
}
