// gloo RANK SIZE: sums 4 MiB over all ranks, which meet in the working directory, and checks the sum.
#include <cassert>
#include <cstdlib>
#include <string>
#include <vector>

#include <gloo/allreduce_ring.h>
#include <gloo/barrier_all_to_all.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

int main(int, char **argv)
{
	int rank = atoi(argv[1]), size = atoi(argv[2]), count = 1 << 20;
	auto device = gloo::transport::ibverbs::CreateDevice({ "vsim0", 1, 0 });
	auto context = std::make_shared<gloo::rendezvous::Context>(rank, size);
	gloo::rendezvous::FileStore store(".");
	context->connectFullMesh(store, device);

	std::vector<float> values(count, rank + 1);
	gloo::AllreduceRing<float> sum(context, { values.data() }, count);
	gloo::BarrierAllToAll barrier(context);
	sum.run();
	for (float value : values)
		assert(value == size * (size + 1) / 2);
	barrier.run();
	// The barrier does not wait for its own sends, so no rank may end before all have passed it.
	store.set("passed" + std::to_string(rank), { 1 });
	for (int other = 0; other < size; other++)
		store.wait({ "passed" + std::to_string(other) });
	// Its destructor throws if a send is pending.
	_Exit(0);
}
