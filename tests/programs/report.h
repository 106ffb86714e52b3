// What a program measured of itself, for a test to compare with: a line of JSON for each thread.
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "burn.h"

// `count` is whatever the program says it is.
static inline void report(long count) {
    char name[16];
    struct rusage usage;
    prctl(PR_GET_NAME, name);
    getrusage(RUSAGE_THREAD, &usage);
    printf("{\"thread\": \"%s\", \"tid\": %d, \"seconds\": %f, \"faults\": %ld, \"switches\": %ld, "
           "\"count\": %ld}\n",
           name, gettid(), thread_seconds(), usage.ru_minflt + usage.ru_majflt,
           usage.ru_nvcsw + usage.ru_nivcsw, count);
}

static inline void stay_on_this_cpu(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
}

// Runs two threads that take turns on one CPU.
static inline void run_pair(void *first(void *), void *second(void *)) {
    pthread_t threads[2];
    stay_on_this_cpu();
    pthread_create(&threads[0], 0, first, 0);
    pthread_create(&threads[1], 0, second, 0);
    pthread_join(threads[0], 0);
    pthread_join(threads[1], 0);
}
