/* Checks the results of point-to-point, collective and one-sided calls. */
#include <assert.h>
#include <mpi.h>
#include <stdio.h>

enum { COUNT = 1 << 17 };

static long ours[COUNT], theirs[COUNT];

static void holds(const long *values, int count, long first, long step)
{
	for (int i = 0; i < count; i++)
		assert(values[i] == first + i * step);
}

int main(int argc, char **argv)
{
	int rank, size;
	MPI_Win window;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	int next = (rank + 1) % size, previous = (rank + size - 1) % size;
	for (int i = 0; i < COUNT; i++)
		ours[i] = rank + i;

	for (int count = 1; count <= COUNT; count *= 2) {
		MPI_Sendrecv(ours, count, MPI_LONG, next, 0, theirs, count, MPI_LONG, previous, 0,
			     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		holds(theirs, count, previous, 1);
	}

	MPI_Allreduce(ours, theirs, COUNT, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	holds(theirs, COUNT, size * (size - 1) / 2, size);

	MPI_Win_create(theirs, sizeof theirs, sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	MPI_Win_fence(0, window);
	MPI_Put(ours, COUNT, MPI_LONG, next, 0, COUNT, MPI_LONG, window);
	MPI_Win_fence(0, window);
	holds(theirs, COUNT, previous, 1);
	MPI_Get(ours, COUNT, MPI_LONG, previous, 0, COUNT, MPI_LONG, window);
	MPI_Win_fence(0, window);
	holds(ours, COUNT, (previous + size - 1) % size, 1);

	long before;
	MPI_Fetch_and_op(&(long){ 100 }, &before, MPI_LONG, next, 0, MPI_SUM, window);
	MPI_Win_fence(0, window);
	assert(before == rank && theirs[0] == previous + 100);
	MPI_Win_free(&window);

	printf("rank %d of %d is right\n", rank, size);
	return MPI_Finalize();
}
