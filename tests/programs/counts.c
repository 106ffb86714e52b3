// counts MODE NUMBER, for arm64
//
//   work    Two threads take turns on one CPU. `more` runs 3 × NUMBER million instructions and
//           `less` a third of that. Each reports itself, with those instructions as its count.
//   share   Has NUMBER counters count instructions on CPU 0, prints "counting" and waits.
//   occupy  The same with counters that nothing displaces, as many as leave NUMBER free.
#define _GNU_SOURCE
#include <linux/perf_event.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

#include "report.h"

static long goal;

// A turn is shorter than any period that a test uses.
KEEP void take_turns(const char *name, long weight) {
    long done = 0;
    unsigned seed = weight;
    prctl(PR_SET_NAME, name);
    while (done < weight * goal) {
        long pairs = weight * (20000 + rand_r(&seed) % 100000);
        done += 2 * pairs;
        __asm__ volatile("1: subs %0, %0, 1\n b.ne 1b" : "+r"(pairs) : : "cc");
        sched_yield();
    }
    report(done);
}

KEEP void *more(void *unused) { return take_turns("more", 3), NULL; }
KEEP void *less(void *unused) { return take_turns("less", 1), NULL; }

static int open_counter(int is_pinned) {
    struct perf_event_attr counter = {
        PERF_TYPE_HARDWARE, sizeof counter, PERF_COUNT_HW_INSTRUCTIONS, .pinned = is_pinned};
    int descriptor = syscall(SYS_perf_event_open, &counter, -1, 0, -1, 0);
    if (descriptor < 0)
        perror("perf_event_open"), exit(1);
    return descriptor;
}

int main(int argc, char **argv) {
    long number = atol(argv[2]), value;
    if (!strcmp(argv[1], "work")) {
        // A profiler reads rules and names at its first samples. It then rests while the pair runs.
        goal = 50000000;
        take_turns("first", 1);
        sleep(5);
        goal = number * 1000000;
        run_pair(more, less);
        return 0;
    }
    if (!strcmp(argv[1], "share")) {
        while (number--)
            open_counter(0);
    } else {
        // A pinned counter that finds no room reads as empty.
        int last;
        while (read(last = open_counter(1), &value, sizeof value) > 0)
            ;
        for (number++; number--;)
            close(last--);
    }
    puts("counting");
    fflush(stdout);
    pause();
}
