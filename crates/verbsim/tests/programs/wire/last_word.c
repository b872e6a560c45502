/* Usage: last_word [HOST]. The server takes one message and exits with no further call. */
#include <rdma/rdma_verbs.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	static char word[8];
	struct rdma_addrinfo *address, hints = { .ai_flags = argc > 1 ? 0 : RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr init = { .cap = { 1, 1, 1, 1 }, .sq_sig_all = 1 };
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	struct ibv_wc wc;

	if (rdma_getaddrinfo(argv[1], "7471", &hints, &address) || rdma_create_ep(&id, address, NULL, &init))
		return 2;
	if (argc == 1 && (rdma_listen(id, 1) || rdma_get_request(id, &id)))
		return 2;
	mr = rdma_reg_msgs(id, word, sizeof(word));
	if (argc > 1) {
		if (rdma_connect(id, NULL) || rdma_post_send(id, NULL, word, sizeof(word), mr, 0))
			return 2;
	} else if (rdma_post_recv(id, NULL, word, sizeof(word), mr) || rdma_accept(id, NULL)) {
		return 2;
	}
	while (!ibv_poll_cq(argc > 1 ? id->send_cq : id->recv_cq, 1, &wc))
		;
	_exit(wc.status);
}
