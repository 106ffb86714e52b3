// waits MODE NUMBER
//
//   mixed  For NUMBER seconds, a quarter of the time in `work` and the rest in `rest`. Reports the
//          microseconds in each by the clock, as the counts of the threads `work` and `rest`.
//   stuck  NUMBER threads called `stuck` block for good in sleeper -> wait_for_good -> read. On
//          SIGUSR1 the main thread erases their return addresses, and prints "erased".
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "report.h"

static double now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

KEEP double work(double seconds) {
    double start = now();
    while (now() < start + seconds)
        for (int i = 0; i < 20000; i++)
            STAY;
    return now() - start;
}

KEEP double rest(double seconds) {
    double start = now();
    if (seconds > 0)
        usleep(seconds * 1e6);
    return now() - start;
}

KEEP void mixed(double seconds) {
    double worked = 0, rested = 0;
    while (worked + rested < seconds) {
        worked += work(0.002 + 0.006 * drand48());
        // This makes up for a late wake or a stolen CPU.
        rested += rest(3 * worked - rested);
    }
    prctl(PR_SET_NAME, "work"), report(worked * 1e6);
    prctl(PR_SET_NAME, "rest"), report(rested * 1e6);
}

static int never[2];
static void *volatile *frames[1000];

KEEP void wait_for_good(long number) {
    char byte;
    prctl(PR_SET_NAME, "stuck");
    frames[number] = __builtin_frame_address(0);
    // It must neither return nor be interrupted.
    exit(10 + read(never[0], &byte, 1));
}

KEEP void *sleeper(void *number) {
    wait_for_good((long)number);
    STAY;
    return 0;
}

KEEP void stuck(long count) {
    int signal;
    pthread_t thread;
    sigset_t erase;
    sigemptyset(&erase);
    sigaddset(&erase, SIGUSR1);
    sigprocmask(SIG_BLOCK, &erase, 0);
    if (pipe(never))
        abort();
    for (long i = 0; i < count; i++)
        pthread_create(&thread, 0, sleeper, (void *)i);
    for (;;) {
        sigwait(&erase, &signal);
        // The return address lies above the saved frame pointer.
        for (long i = 0; i < count; i++)
            frames[i][1] = 0;
        puts("erased");
        fflush(stdout);
    }
}

int main(int argc, char **argv) {
    if (!strcmp(argv[1], "mixed"))
        mixed(atof(argv[2]));
    else
        stuck(atol(argv[2]));
    return 0;
}
