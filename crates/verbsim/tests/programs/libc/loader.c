/* As a library: calls libibverbs. As a program: loads that library, by its RUNPATH, and calls it. */
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include "check.h"

#ifdef PLUGIN
const char *first_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	return devices && *devices ? ibv_get_device_name(*devices) : "none";
}
#else
int main(int argc, char **argv)
{
	void *plugin = dlopen("plugin.so", RTLD_NOW | (argc > 1 ? RTLD_DEEPBIND : 0));

	CHECK(plugin);
	puts(((const char *(*)(void))dlsym(plugin, "first_device"))());
}
#endif
