/* What the two halves of the double share. See ps5000a.c. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HIDDEN __attribute__((visibility("hidden")))
#define PRINTF(n) __attribute__((format(printf, n, n + 1)))

/* violate records a misuse of the library and ends the process. */
HIDDEN _Noreturn void violate(const char *format, ...) PRINTF(1);
#define REQUIRE(condition) ((condition) ? (void)0 : violate("%s: %s", __func__, #condition))

/* note appends a line to the file "calls". */
HIDDEN void note(const char *format, ...) PRINTF(1);

/* unit_is says whether the file "unit" has a word. */
HIDDEN bool unit_is(const char *word);

/* take_fault returns, once, the action that the file "fault" has for a function; "" if none. */
HIDDEN const char *take_fault(const char *function);

/* bench sends a line to the simulated bench and returns the number in its answer. */
HIDDEN long bench(const char *format, ...) PRINTF(1);
HIDDEN void bench_read(void *data, size_t size);
