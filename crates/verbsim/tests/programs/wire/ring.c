/* An MPI job that checks every word of a ring exchange, an all-to-all and a reduction. */
#include <mpi.h>
#include <stdio.h>

enum { WORDS = 1 << 16 };

int main(void)
{
	static int out[WORDS], in[WORDS];
	int rank, size, wrong = 0, total;

	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	for (int at = 0; at < WORDS; at++)
		out[at] = rank * WORDS + at;
	for (int count = 1; count <= WORDS; count *= 2) {
		int next = (rank + 1) % size, previous = (rank + size - 1) % size, each = count / size;

		MPI_Sendrecv(out, count, MPI_INT, next, 0, in, count, MPI_INT, previous, 0, MPI_COMM_WORLD,
			     MPI_STATUS_IGNORE);
		for (int at = 0; at < count; at++)
			wrong += in[at] != previous * WORDS + at;
		MPI_Alltoall(out, each, MPI_INT, in, each, MPI_INT, MPI_COMM_WORLD);
		for (int at = 0; at < each * size; at++)
			wrong += in[at] != at / each * WORDS + rank * each + at % each;
	}
	MPI_Allreduce(&wrong, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	if (!rank)
		printf("%d ranks, %d wrong words\n", size, total);
	MPI_Finalize();
	return !!total;
}
