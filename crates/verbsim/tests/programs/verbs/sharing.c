/* Registered memory under --share-pages. */
#include "cases.h"

/* Whether the page at `address` is a shared mapping. */
static bool is_shared(const void *address)
{
	FILE *maps = MADE(fopen("/proc/self/maps", "r"));
	uintptr_t start, end;
	char access[5] = "";

	while (fscanf(maps, "%lx-%lx %4s%*[^\n]", &start, &end, access) == 3 && end <= (uintptr_t)address)
		;
	fclose(maps);
	return access[3] == 's';
}

static bool maps_peer_pages(void)
{
	char command[96];

	sprintf(command, "test $(grep -c verbsim-pages /proc/%d/maps) -gt 1", getpid());
	return system(command) == 0;
}

CASE(writes_and_reads_go_through_a_mapping)
{
	struct ibv_qp *qp = connected(IBV_QPT_RC);

	CHECK(is_shared(buffer));
	if (requester) {
		fill(buffer, SIZE, 1);
		SUCCEEDS(qp, request(IBV_WR_RDMA_WRITE, SIZE));
		memset(buffer, 0, SIZE);
		SUCCEEDS(qp, request(IBV_WR_RDMA_READ, SIZE));
		CHECK(maps_peer_pages());
	}
	meet();
	CHECK(filled(buffer, SIZE, 1));
}

CASE(the_edges_of_a_region_stay_private_and_still_work)
{
	struct ibv_qp *qp = connected(IBV_QPT_RC);
	size_t page = getpagesize(), length = 3 * page;
	unsigned char *memory = map(4 * page);
	struct ibv_mr *region = MADE(ibv_reg_mr(pd, memory + 100, length, ALL_ACCESS));
	struct ibv_send_wr write = request(IBV_WR_RDMA_WRITE, length);

	CHECK(!is_shared(memory) && is_shared(memory + page) && !is_shared(memory + 3 * page));
	write.wr.rdma = (typeof(write.wr.rdma)){ (uintptr_t)region->addr, region->rkey };
	SWAP(write.wr.rdma);
	fill(buffer, length, 2);
	SUCCEEDS(qp, write);
	meet();
	CHECK(filled(memory + 100, length, 2));
}

CASE(pages_become_private_with_their_last_region)
{
	struct ibv_mr *inner = MADE(ibv_reg_mr(pd, buffer + SIZE / 2, SIZE / 4, ALL_ACCESS));

	fill(buffer, SIZE, 3);
	OK(ibv_dereg_mr(mr));
	CHECK(!is_shared(buffer) && is_shared(buffer + SIZE / 2) && !is_shared(buffer + SIZE - 1));
	OK(ibv_dereg_mr(inner));
	CHECK(!is_shared(buffer + SIZE / 2) && filled(buffer, SIZE, 3));
}

CASE(a_new_mapping_under_an_old_region_is_left_alone)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;

	CHECK(mmap(buffer, SIZE, PROT_READ | PROT_WRITE, flags, -1, 0) == buffer);
	fill(buffer, SIZE, 4);
	OK(ibv_dereg_mr(mr));
	CHECK(filled(buffer, SIZE, 4));
}

CASE(a_forked_child_has_its_own_copy)
{
	int status;

	fill(buffer, SIZE, 5);
	if (fork() == 0) {
		bool inherited = filled(buffer, SIZE, 5);

		memset(buffer, 0, SIZE);
		_exit(!inherited);
	}
	OK(ibv_dereg_mr(mr));
	wait(&status);
	CHECK(status == 0 && filled(buffer, SIZE, 5));
}
