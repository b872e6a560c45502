/* What this machine allows between two processes, with no RDMA stack in the way.
 *
 *   limits cache-line|memcpy|process-vm SIZE CPU PEER_CPU
 *
 * Prints the seconds that one operation takes.
 */
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096, MIB = 1 << 20 };

static double now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec * 1e-9;
}

static void pin(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	sched_setaffinity(0, sizeof set, &set);
}

static char *map(size_t size, int sharing)
{
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED) {
		perror("mmap");
		exit(1);
	}
	return memset(memory, 0, size);
}

/* Half a round trip of a counter that each side writes to its own cache line. */
static double ping_pong_seconds(int peer_cpu)
{
	const long trips = 300000;
	char *shared = map(2 * PAGE, MAP_SHARED);
	atomic_long *ping = (atomic_long *)shared, *pong = (atomic_long *)(shared + PAGE);
	pid_t peer = fork();

	if (peer == 0) {
		pin(peer_cpu);
		for (long i = 1; i <= trips; i++) {
			while (atomic_load_explicit(ping, memory_order_acquire) != i)
				;
			atomic_store_explicit(pong, i, memory_order_release);
		}
		_exit(0);
	}
	double start = now();
	for (long i = 1; i <= trips; i++) {
		atomic_store_explicit(ping, i, memory_order_release);
		while (atomic_load_explicit(pong, memory_order_acquire) != i)
			;
	}
	double elapsed = now() - start;
	waitpid(peer, NULL, 0);
	munmap(shared, 2 * PAGE);
	return elapsed / trips / 2;
}

/* One copy of `size` bytes, into shared memory or through the kernel into another process. */
static double copy_seconds(size_t size, int through_kernel)
{
	const long copies = size < PAGE ? 100000 : 1024L * MIB / size;
	char *from = map(size, MAP_PRIVATE);
	char *to = map(size, through_kernel ? MAP_PRIVATE : MAP_SHARED);
	struct iovec local = { from, size }, remote = { to, size };
	pid_t peer = fork();

	if (peer == 0)
		for (;;)
			pause();
	double start = now();
	for (long i = 0; i < copies; i++) {
		if (!through_kernel)
			memcpy(to, from, size);
		else if (process_vm_writev(peer, &local, 1, &remote, 1, 0) != (ssize_t)size)
			perror("process_vm_writev"), kill(peer, SIGKILL), exit(1);
		__asm__ volatile("" ::: "memory");
	}
	double elapsed = now() - start;
	kill(peer, SIGKILL);
	waitpid(peer, NULL, 0);
	munmap(from, size);
	munmap(to, size);
	return elapsed / copies;
}

int main(int argc, char **argv)
{
	if (argc != 5) {
		fputs("usage: limits cache-line|memcpy|process-vm SIZE CPU PEER_CPU\n", stderr);
		return 2;
	}
	pin(atoi(argv[3]));
	if (!strcmp(argv[1], "cache-line"))
		printf("%g\n", ping_pong_seconds(atoi(argv[4])));
	else
		printf("%g\n", copy_seconds(atol(argv[2]), !strcmp(argv[1], "process-vm")));
	return 0;
}
