/* Checks that name their line. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "line %d: %s (%m)\n", __LINE__, #condition), exit(1)))
#define FAILS(call, code) CHECK((call) == -1 && errno == (code))
#define SAME(a, b) CHECK(!strcmp(a, b))
