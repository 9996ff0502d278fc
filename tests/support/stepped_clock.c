/* Preload this to step the system clock for one process, and for all the libraries in it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <time.h>

static int offset_seconds;

void step_clock(int seconds) { offset_seconds += seconds; }

int clock_gettime(clockid_t clock, struct timespec *time) {
    static int (*real)(clockid_t, struct timespec *);
    if (!real) real = dlsym(RTLD_NEXT, "clock_gettime");
    int result = real(clock, time);
    if (clock == CLOCK_REALTIME) time->tv_sec += offset_seconds;
    return result;
}
