/* Usage: hold_qps COUNT COMMAND...
 *
 * Makes COUNT queue pairs, and prints the least milliseconds that COMMAND takes while they exist.
 */
#include <err.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { TRIES = 5 };

extern char **environ;

static double now_ms(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static double run(char **command)
{
	posix_spawn_file_actions_t quiet;
	double began = now_ms();
	int status;
	pid_t child;

	posix_spawn_file_actions_init(&quiet);
	posix_spawn_file_actions_addopen(&quiet, 1, "/dev/null", O_WRONLY, 0);
	if (posix_spawnp(&child, command[0], &quiet, NULL, command, environ) ||
	    waitpid(child, &status, 0) < 0 || status)
		errx(1, "%s failed", command[0]);
	return now_ms() - began;
}

int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;

	if (argc < 3 || !context)
		errx(1, "needs a device, a count and a command");
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_cq *cq = ibv_create_cq(context, 1, NULL, NULL, 0);
	for (int count = atoi(argv[1]); count > 0; count--) {
		struct ibv_qp_init_attr shape = {
			.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = { 1, 1, 1, 1 },
		};

		if (!ibv_create_qp(pd, &shape))
			err(1, "ibv_create_qp");
	}
	double least = run(argv + 2);
	for (int try = 1; try < TRIES; try++) {
		double took = run(argv + 2);

		least = took < least ? took : least;
	}
	printf("%f\n", least);
}
