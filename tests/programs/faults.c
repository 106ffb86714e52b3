// faults SECONDS: two threads take turns on one CPU, each for that much CPU time. `toucher` faults
// in `touch`, and `spinner` never does. Both sleep in `nap`. Each reports itself.
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/mman.h>

#include "report.h"

static double seconds;

KEEP void touch(volatile char *pages, long bytes, long page) {
    for (long at = 0; at < bytes; at += page)
        pages[at] = 1;
}

KEEP void spin(int turns) {
    for (int i = 0; i < turns; i++)
        STAY;
}

KEEP void nap(void) {
    usleep(50);
    STAY;
}

KEEP void *toucher(void *unused) {
    prctl(PR_SET_NAME, "toucher");
    long page = getpagesize(), bytes = 61 * page;
    char *pages = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, bytes, MADV_NOHUGEPAGE);
    FOR_SECONDS(seconds) {
        touch(pages, bytes, page);
        madvise(pages, bytes, MADV_DONTNEED);
        nap();
    }
    report(0);
    return 0;
}

KEEP void *spinner(void *unused) {
    prctl(PR_SET_NAME, "spinner");
    FOR_SECONDS(seconds) {
        spin(100000 + rand() % 400000);
        nap();
    }
    report(0);
    return 0;
}

int main(int argc, char **argv) {
    seconds = atof(argv[1]);
    run_pair(toucher, spinner);
    return 0;
}
