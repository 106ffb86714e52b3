// family: starts a child every few milliseconds, and every other child execs. After SIGUSR1 each
// child calls getppid once and ends. It then reports itself, with their number as its count.
#define _GNU_SOURCE
#include <signal.h>
#include <sys/wait.h>

#include "report.h"

static volatile sig_atomic_t is_told;

static void tell(int signal) { is_told = 1; }

// Its input ends when the parent closes the pipe.
KEEP void child(void) {
    char byte;
    if (read(0, &byte, 1) == 0)
        getppid();
    _exit(0);
}

int main(int argc, char **argv) {
    if (argc > 1)
        child();
    int gate[2];
    long count = 0;
    if (pipe(gate))
        return 1;
    signal(SIGUSR1, tell);
    puts("ready");
    fflush(stdout);
    // It slows down, so that there are never too many.
    for (; !is_told; usleep(1000 + 10 * count++))
        if (fork() == 0) {
            dup2(gate[0], 0);
            close(gate[1]);
            if (count % 2)
                execl(argv[0], argv[0], "child", NULL);
            child();
        }
    close(gate[1]);
    while (wait(0) > 0)
        ;
    report(count);
    return 0;
}
