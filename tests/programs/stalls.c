// stalls MODE SECONDS THREADS [RATE]
//
//   naps   Each thread sleeps for 1 ms eight times in `doze`, and for 8 ms once in `nap`, over and
//          over. The first then sleeps for 1.5 s in `stall`.
//   storm  The threads share one CPU, and pass a byte round a ring of pipes in `relay`, at most
//          RATE times a second.
//   spin   The threads share one CPU, and never block in `spin`.
//
// The threads are called `worker`. It prints as JSON how many seconds they were off their CPUs in each
// function, and how often.
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>

#include "report.h"

enum { MOST = 256 };
enum { DOZE, NAP, STALL, RELAY, SPIN, PLACES };
static const char *const names[] = {"doze", "nap", "stall", "relay", "spin"};

static double seconds[MOST][PLACES], end, interval, next_turn;
static long waits[MOST][PLACES], threads;
static int pipes[MOST][2];

static double now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

#define TIMED(thread, place, call)                                                                 \
    do {                                                                                           \
        double start = now();                                                                      \
        call;                                                                                      \
        seconds[thread][place] += now() - start, waits[thread][place]++;                           \
    } while (0)

KEEP void doze(long thread) { TIMED(thread, DOZE, usleep(1000)); }
KEEP void nap(long thread) { TIMED(thread, NAP, usleep(8000)); }
KEEP void stall(long thread) { TIMED(thread, STALL, usleep(1500000)); }

KEEP void *naps(void *number) {
    while (now() < end) {
        for (int i = 0; i < 8; i++)
            doze((long)number);
        nap((long)number);
    }
    if (!number)
        stall(0);
    STAY;
    return 0;
}

// The byte says whether to go on.
KEEP void *relay(void *number) {
    long thread = (long)number;
    for (char goes_on = 1; goes_on;) {
        TIMED(thread, RELAY, if (read(pipes[thread][0], &goes_on, 1) != 1) abort());
        for (next_turn += interval; now() < next_turn;) {}
        goes_on = goes_on && now() < end;
        if (write(pipes[(thread + 1) % threads][1], &goes_on, 1) != 1)
            abort();
    }
    return 0;
}

KEEP void *spin(void *number) {
    double start = now();
    while (now() < end)
        for (int i = 0; i < 20000; i++)
            STAY;
    seconds[(long)number][SPIN] = now() - start - thread_seconds();
    return 0;
}

int main(int argc, char **argv) {
    pthread_t all[MOST];
    void *(*run)(void *) = !strcmp(argv[1], "naps") ? naps : !strcmp(argv[1], "storm") ? relay : spin;
    end = now() + atof(argv[2]), threads = atol(argv[3]);
    next_turn = now(), interval = argc > 4 ? 1 / atof(argv[4]) : 0;
    if (run != naps)
        stay_on_this_cpu();
    for (long i = 0; i < threads; i++)
        if (pipe(pipes[i]))
            abort();
    for (long i = 0; i < threads; i++) {
        pthread_create(&all[i], 0, run, (void *)i);
        pthread_setname_np(all[i], "worker");
    }
    if (write(pipes[0][1], "\1", 1) != 1)
        abort();
    for (long i = 0; i < threads; i++)
        pthread_join(all[i], 0);
    for (int place = 0; place < PLACES; place++) {
        for (long i = 1; i < threads; i++)
            seconds[0][place] += seconds[i][place], waits[0][place] += waits[i][place];
        printf("%s\"%s\": {\"seconds\": %f, \"waits\": %ld}", place ? ", " : "{", names[place],
               seconds[0][place], waits[0][place]);
    }
    puts("}");
    return 0;
}
