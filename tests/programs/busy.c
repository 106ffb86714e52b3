// busy SECONDS: spins on each CPU that it may use, up to eight, for that much CPU time. Then prints
// `busy CPU FROM UNTIL`, in nanoseconds since the epoch, for each stretch in which it kept running.
#define _GNU_SOURCE
#include <stdlib.h>

#include "report.h"

// A longer pause between two readings of the clock ends a stretch.
#define PAUSE 300000
#define STRETCHES 20000

static double seconds;

static long now(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

KEEP void *spin(void *cpu) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((long)cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
    long stretches[STRETCHES][2], count = 0;
    stretches[0][0] = stretches[0][1] = now();
    FOR_SECONDS(seconds)
    for (int i = 0; i < 1000 && count < STRETCHES - 1; i++) {
        long time = now();
        if (time > stretches[count][1] + PAUSE)
            stretches[++count][0] = time;
        stretches[count][1] = time;
    }
    for (long i = 0; i <= count; i++)
        printf("busy %ld %ld %ld\n", (long)cpu, stretches[i][0], stretches[i][1]);
    return 0;
}

int main(int argc, char **argv) {
    cpu_set_t allowed;
    pthread_t threads[8];
    int count = 0;
    seconds = atof(argv[1]);
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (long cpu = 0; cpu < CPU_SETSIZE && count < 8; cpu++)
        if (CPU_ISSET(cpu, &allowed))
            pthread_create(&threads[count++], 0, spin, (void *)cpu);
    while (count)
        pthread_join(threads[--count], 0);
    return 0;
}
