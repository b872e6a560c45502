/* A library whose constructor opens a device, and with -DHOST a program that opens it with dlopen
 * and then ends its main thread before its other one. */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#ifdef HOST
static void *outlive(void *unused)
{
	usleep(200000);
	puts("outlived");
	return unused;
}

int main(void)
{
	pthread_t thread;

	if (!dlopen("./early.so", RTLD_NOW) || pthread_create(&thread, NULL, outlive, NULL))
		return 1;
	pthread_exit(NULL);
}
#else
__attribute__((constructor)) static void open_early(void)
{
	if (ibv_open_device(ibv_get_device_list(NULL)[0]))
		puts("opened");
}
#endif
