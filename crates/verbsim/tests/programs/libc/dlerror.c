/* Calls hooks for the first time while the loader has an error to report, or has none. */
#include <dirent.h>
#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"

int main(void)
{
	const char *error;

	CHECK(!dlerror() && !dlsym(RTLD_DEFAULT, "no_such_symbol"));
	CHECK(!access("/", F_OK) && !stat("/", &(struct stat){}) && !write(2, "", 0));
	CHECK((error = dlerror()) && strstr(error, "no_such_symbol"));

	CHECK(!dlopen("no_such_library.so", RTLD_NOW));
	CHECK(opendir("/") && fopen("/dev/null", "r"));
	CHECK((error = dlerror()) && strstr(error, "no_such_library"));
	CHECK(!dlerror());
}
