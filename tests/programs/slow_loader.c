// An LD_AUDIT library that holds the loader up, as a busy host may, while it loads the library whose
// name has $SLOW_LIBRARY in it: once before its data are mapped, and once before they are relocated.
// It burns CPU meanwhile, so that the process is sampled, and says so on standard error.
#define _GNU_SOURCE
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static enum { BEFORE, LOADING, AFTER } phase;

static void hold_up(void) {
    clock_t end = clock() + CLOCKS_PER_SEC * 6 / 10;
    while (clock() < end)
        for (volatile int i = 0; i < 100000; i++) {}
    static const char line[] = "the loader was held up\n";
    if (write(2, line, sizeof line - 1) < 0) abort();
}

// Makes the call that was trapped, without the flag that the filter knows it by.
static void map_data(int signal, siginfo_t *info, void *context) {
    (void)signal, (void)info;
    greg_t *r = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (phase == LOADING) hold_up();
    r[REG_RAX] = syscall(SYS_mmap, r[REG_RDI], r[REG_RSI], r[REG_RDX], r[REG_R10] & ~MAP_DENYWRITE,
                         r[REG_R8], r[REG_R9]);
}

#define UNLESS_EQUAL_SKIP(field, value, count)                               \
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field)), \
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, count)

static void trap_maps_of_data(void) {
    struct sock_filter filter[] = {
        UNLESS_EQUAL_SKIP(nr, SYS_mmap, 5),
        UNLESS_EQUAL_SKIP(args[2], PROT_READ | PROT_WRITE, 3),
        UNLESS_EQUAL_SKIP(args[3], MAP_PRIVATE | MAP_FIXED | MAP_DENYWRITE, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};
    struct sigaction action = {.sa_sigaction = map_data, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSYS, &action, NULL) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        abort();
}

unsigned la_version(unsigned version) { return version; }

char *la_objsearch(const char *name, uintptr_t *cookie, unsigned flag) {
    (void)cookie, (void)flag;
    if (phase == BEFORE && strstr(name, getenv("SLOW_LIBRARY"))) {
        phase = LOADING;
        trap_maps_of_data();
    }
    return (char *)name;
}

unsigned la_objopen(struct link_map *library, Lmid_t list, uintptr_t *cookie) {
    (void)library, (void)list, (void)cookie;
    if (phase == LOADING) {
        phase = AFTER;
        hold_up();
    }
    return 0;
}
