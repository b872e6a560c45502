/* Reaches the node's files through each of libc's families of functions. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "check.h"

#define CLASS "/sys/class/infiniband"
#define STATE CLASS "/vsim0/ports/1/state"
#define UVERBS "/dev/infiniband/uverbs0"

static int is_active(int fd)
{
	char text[32] = "";

	return read(fd, text, sizeof text - 1) > 0 && !close(fd) && strstr(text, "ACTIVE");
}

static void opening(void)
{
	/* With _FORTIFY_SOURCE, flags that are not constant make this __open_2. */
	volatile int flags = O_RDONLY;
	char line[32];

	CHECK(is_active(open(STATE, O_RDONLY)));
	CHECK(is_active(open(STATE, flags)));
	CHECK(is_active(openat(AT_FDCWD, STATE, flags)));
	CHECK(is_active(open("//sys/./class//infiniband/vsim0/ports/../ports/1/state", flags)));
	CHECK(is_active(openat(open("/sys/class", flags), "infiniband/vsim0/ports/1/state", flags)));
	CHECK(is_active(openat(open("/", flags), STATE + 1, flags)));
	CHECK(is_active(openat(open(CLASS "/vsim0/", flags), "ports/1/state", flags)));
	CHECK(strstr(fgets(line, sizeof line, fopen(STATE, "re")), "ACTIVE"));
	CHECK(strstr(fgets(line, sizeof line, freopen(STATE, "r", stdin)), "ACTIVE"));
	FAILS(open(STATE "/", flags), ENOTDIR);
	FAILS(open(CLASS "/vsim9", flags), ENOENT);
	FAILS(open(STATE, O_WRONLY | O_TRUNC), EACCES);
	FAILS(creat(CLASS "/new", 0600), EACCES);
	CHECK(!fopen(STATE, "w") && errno == EACCES);
}

static void runtime_files_are_ordinary(void)
{
	const char *name = "/run/daemon_vsim0.pid";
	struct stat status;
	FILE *file;

	CHECK((file = fopen(name, "w+")) && fputs("12345", file) >= 0 && !fclose(file));
	CHECK((file = fopen(name, "w")) && fputs("67", file) >= 0 && !fclose(file));
	CHECK(!stat(name, &status) && status.st_size == 2);
	CHECK(!fopen(name, "wx") && errno == EEXIST);
	umask(022);
	CHECK(!fstat(open("/run/vsim0.lock", O_CREAT | O_RDWR, 0640), &status));
	CHECK((status.st_mode & 0777) == 0640);
}

static void listing(void)
{
	struct dirent **names;
	glob_t found;

	CHECK(!closedir(opendir(CLASS)));
	CHECK(scandir(CLASS, &names, NULL, alphasort) == 3);
	SAME(names[2]->d_name, "vsim0");
	CHECK(!glob(CLASS "/*/ports/[0-9]/state", 0, NULL, &found) && found.gl_pathc == 1);
	SAME(found.gl_pathv[0], STATE);
	globfree(&found);
}

static int is_uverbs(struct stat *status)
{
	int is = S_ISCHR(status->st_mode) && status->st_rdev == makedev(231, 192);

	memset(status, 0, sizeof *status);
	return is;
}

static void examining(void)
{
	/* What programs built before glibc 2.33 call. */
	int (*old_stat)(int, const char *, struct stat *) = dlsym(RTLD_DEFAULT, "__xstat");
	int (*old_fstat)(int, int, struct stat *) = dlsym(RTLD_DEFAULT, "__fxstat");
	int fd = open(UVERBS, O_RDWR);
	struct stat status;
	struct statx extended;

	CHECK(!stat(UVERBS, &status) && is_uverbs(&status));
	CHECK(!lstat(UVERBS, &status) && is_uverbs(&status));
	CHECK(!fstat(fd, &status) && is_uverbs(&status));
	CHECK(!fstatat(fd, "", &status, AT_EMPTY_PATH) && is_uverbs(&status));
	CHECK(!fstatat(dirfd(opendir("/dev/infiniband")), "uverbs0", &status, 0) && is_uverbs(&status));
	CHECK(!old_stat(0, UVERBS, &status) && is_uverbs(&status));
	CHECK(!old_fstat(0, fd, &status) && is_uverbs(&status));
	CHECK(!statx(AT_FDCWD, UVERBS, 0, STATX_BASIC_STATS, &extended));
	CHECK(S_ISCHR(extended.stx_mode) && extended.stx_rdev_minor == 192);
	FAILS(stat("/dev/infiniband/uverbs9", &status), ENOENT);
	CHECK(!access(UVERBS, R_OK | W_OK) && !faccessat(AT_FDCWD, STATE, R_OK, 0));
	CHECK(!statfs(STATE, &(struct statfs){}));
	CHECK(getxattr(STATE, "user.none", NULL, 0) == -1 && errno != ENOENT);
}

static void naming(void)
{
	char path[PATH_MAX] = "";

	CHECK(readlink(CLASS "/vsim0", path, sizeof path) > 0 && path[0] == '.');
	CHECK(realpath(STATE, path) && !strncmp(path, "/sys/devices/", 13));
	CHECK(is_active(open(path, O_RDONLY)));
	SAME(realpath(STATE, NULL), path);
	SAME(canonicalize_file_name(STATE), path);
	CHECK(!chdir(CLASS "/vsim0/ports") && is_active(open("../ports/1/state", O_RDONLY)));
	CHECK(!chdir("/sys") && is_active(open("class/infiniband/vsim0/ports/1/state", O_RDONLY)));
}

static void other_paths_are_untouched(void)
{
	struct stat status;

	CHECK(!mkdir("infiniband", 0700));
	CHECK(!fstat(open("infiniband/file", O_CREAT | O_RDWR, 0600), &status));
	CHECK((status.st_mode & 0777) == 0600);
	errno = 0;
	CHECK(!access("infiniband/file", F_OK) && !access("/sys/class/net/lo/mtu", R_OK) && !errno);
	SAME(realpath("/dev/../dev/null", NULL), "/dev/null");
}

int main(void)
{
	other_paths_are_untouched();
	opening();
	runtime_files_are_ordinary();
	listing();
	examining();
	naming();
}
