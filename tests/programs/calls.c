// calls MODE COUNT: makes known calls, at once and on one CPU, and prints nothing.
//
//   burst   main -> burst -> probed(number) -> getppid
//   mixed   getppid COUNT times, getuid twice as often and getgid three times
//   forks   children that exit
//   writes  write number i has descriptor 10 + i % 7, buffer BUFFER + i and length 1 + i % 100.
//           Descriptor 16 is closed.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "report.h"

#define BUFFER ((char *)0x7654320000)

KEEP void probed(long number) {
    getppid();
    STAY;
}

KEEP void burst(long count) {
    for (long i = 0; i < count; i++)
        probed(i);
}

KEEP void mixed(long count) {
    for (long i = 0; i < count; i++)
        getppid(), getuid(), getuid(), getgid(), getgid(), getgid();
}

KEEP void forks(long count) {
    for (long i = 0; i < count; i++) {
        if (fork() == 0)
            _exit(0);
        wait(0);
    }
}

KEEP void writes(long count) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    if (mmap(BUFFER, count + 100, PROT_READ, flags, -1, 0) != BUFFER)
        abort();
    int null = open("/dev/null", O_WRONLY);
    for (int descriptor = 10; descriptor < 16; descriptor++)
        dup2(null, descriptor);
    close(16);
    for (long i = 0; i < count; i++)
        if (write(10 + i % 7, BUFFER + i, 1 + i % 100) == 0)
            abort();
}

int main(int argc, char **argv) {
    stay_on_this_cpu();
    long count = atol(argv[2]);
    if (!strcmp(argv[1], "burst"))
        burst(count);
    else if (!strcmp(argv[1], "mixed"))
        mixed(count);
    else if (!strcmp(argv[1], "forks"))
        forks(count);
    else
        writes(count);
    return 0;
}
