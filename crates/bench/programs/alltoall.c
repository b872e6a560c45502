/* Every rank sends every other 1 KiB, twenty times, and checks what it gets. */
#include <mpi.h>
#include <stdlib.h>

enum { WORDS = 256, ROUNDS = 20 };

int main(int argc, char **argv)
{
	int rank, size;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	int *sent = calloc(size * WORDS, sizeof(int)), *received = calloc(size * WORDS, sizeof(int));

	for (int round = 0; round < ROUNDS; round++) {
		for (int at = 0; at < size * WORDS; at++)
			sent[at] = (round * size + rank) * size * WORDS + at;
		MPI_Alltoall(sent, WORDS, MPI_INT, received, WORDS, MPI_INT, MPI_COMM_WORLD);
		for (int at = 0; at < size * WORDS; at++)
			if (received[at] != ((round * size + at / WORDS) * size + rank) * WORDS + at % WORDS)
				MPI_Abort(MPI_COMM_WORLD, 1);
	}
	return MPI_Finalize();
}
