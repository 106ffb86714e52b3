// storm SECONDS: 128 threads signal each other and yield, each for that much CPU time. The one
// called tAB runs in work_AB, for A from 0 to 7 and B from 0 to f. Each reports itself, with the
// signals that it handled as its count. The first 100 of those call getppid.
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>

#include "report.h"

#define THREADS 128

static double seconds;
static pthread_barrier_t barrier;
static pid_t process, ids[THREADS];
static __thread volatile long handled;

KEEP void handler(int signal) {
    if (handled++ < 100)
        getppid();
    STAY;
}

KEEP void storm(int number) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    ids[number] = gettid();
    pthread_barrier_wait(&barrier);
    pthread_sigmask(SIG_UNBLOCK, &signals, 0);
    unsigned seed = number;
    FOR_SECONDS(seconds) {
        for (int i = rand_r(&seed) % 100000; i > 0; i--)
            STAY;
        tgkill(process, ids[rand_r(&seed) % THREADS], SIGUSR1);
        kill(process, SIGUSR1);
        sched_yield();
    }
    pthread_sigmask(SIG_BLOCK, &signals, 0);
    report(handled);
    pthread_barrier_wait(&barrier);
}

#define ROW(each, a)                                                                               \
    each(a##0) each(a##1) each(a##2) each(a##3) each(a##4) each(a##5) each(a##6) each(a##7)        \
    each(a##8) each(a##9) EACH_LETTER(each, a)
#define EACH_LETTER(each, row) each(row##a) each(row##b) each(row##c) each(row##d) each(row##e) each(row##f)
#define ALL(each) ROW(each, 0) ROW(each, 1) ROW(each, 2) ROW(each, 3) ROW(each, 4) ROW(each, 5) ROW(each, 6) ROW(each, 7)
#define LIST(id) work_##id,
#define DEFINE(id)                                                                                 \
    KEEP void work_##id(void) {                                                                    \
        storm(0x##id);                                                                             \
        STAY;                                                                                      \
    }
ALL(DEFINE)
static void (*const works[])(void) = {ALL(LIST)};

KEEP void *start(void *number) {
    char name[16];
    snprintf(name, sizeof name, "t%02x", (unsigned char)(long)number);
    prctl(PR_SET_NAME, name);
    works[(long)number]();
    return 0;
}

int main(int argc, char **argv) {
    pthread_t threads[THREADS];
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, 0);
    signal(SIGUSR1, handler);
    seconds = atof(argv[1]), process = getpid();
    pthread_barrier_init(&barrier, 0, THREADS);
    for (long i = 0; i < THREADS; i++)
        pthread_create(&threads[i], 0, start, (void *)i);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], 0);
    return 0;
}
