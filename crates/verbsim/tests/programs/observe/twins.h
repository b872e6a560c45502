/* Each case is a wrong program if $WRONG is set, and otherwise its corrected twin. */
#include <sys/resource.h>

#include "verbs/cases.h"

#define WRONG (getenv("WRONG") != NULL)
#define EITHER(wrong, right) (WRONG ? (wrong) : (right))

static inline void limit_locked_memory(rlim_t bytes)
{
	struct rlimit limit;

	OK(getrlimit(RLIMIT_MEMLOCK, &limit));
	limit.rlim_cur = bytes;
	OK(setrlimit(RLIMIT_MEMLOCK, &limit));
}
