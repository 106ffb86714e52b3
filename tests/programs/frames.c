// frames MODE SECONDS [DEPTH]: spends its time in frames that are hard to walk.
// Each mode runs under main -> run -> MODE.
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "burn.h"

BURNER(burn)

static double seconds;
static int depth;

KEEP void plain(void) {
    burn(seconds);
    STAY;
}

KEEP void descend(int left) {
    left > 1 ? descend(left - 1) : burn(seconds);
    STAY;
}

KEEP void recursion(void) {
    descend(depth);
    STAY;
}

static volatile sig_atomic_t handled;

KEEP void inner_handler(int signal) {
    burn(seconds);
    handled = signal;
}

KEEP void outer_handler(int signal) {
    raise(SIGUSR1);
    handled = signal;
}

// One handler interrupts another, which has interrupted a loop at any instruction.
KEEP void signals(void) {
    signal(SIGUSR1, inner_handler);
    signal(SIGALRM, outer_handler);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1000}, NULL);
    while (!handled) {
    }
}

KEEP void signal_stack(void) {
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = inner_handler, .sa_flags = SA_ONSTACK}, 0);
    raise(SIGUSR1);
    STAY;
}

KEEP void vdso(void) {
    struct timespec now;
    FOR_SECONDS(seconds)
    for (int i = 0; i < 10000; i++)
        clock_gettime(CLOCK_MONOTONIC, &now);
}

// Needs -fno-builtin.
KEEP void stubs(void) {
    FOR_SECONDS(seconds)
    for (int i = 0; i < 100000; i++)
        depth += labs(i);
}

KEEP void saves_all(void) {
    volatile char room[200];
#ifdef __aarch64__
    __asm__ volatile("" : : "m"(room) : "x19", "x20", "x21", "x22", "x23", "x30");
#else
    __asm__ volatile("" : : "m"(room) : "rbx", "r12", "r13", "r14", "r15");
#endif
}

// Nearly all of it is prologue and epilogue.
KEEP void prologues(void) {
    FOR_SECONDS(seconds)
    for (int i = 0; i < 100000; i++)
        saves_all();
}

KEEP void leaf(void) {
    for (int i = 0; i < 200000; i++)
        STAY;
}

// On arm64, the caller of such a function is only in the link register.
KEEP void leaves(void) {
    FOR_SECONDS(seconds)
    leaf();
}

KEEP void system_calls(void) {
    FOR_SECONDS(seconds)
    for (int i = 0; i < 1000; i++)
        getppid();
}

static int compare(const void *a, const void *b) {
    burn(0.0002);
    return *(int *)a - *(int *)b;
}

KEEP void callbacks(void) {
    FOR_SECONDS(seconds) {
        int numbers[] = {5, 3, 9, 1, 7, 2, 8, 4, 6, 0};
        qsort(numbers, 10, sizeof *numbers, compare);
    }
}

// Over-aligned and of a varying size: gcc finds such a frame through a DWARF expression.
KEEP void realigned(void) {
    _Alignas(128) char aligned[128];
    char *varying = alloca(depth + 64);
    __asm__ volatile("" : : "r"(aligned), "r"(varying) : "memory");
    burn(seconds);
    STAY;
}

// Most of its pages are never touched, so they cannot be copied.
KEEP void large(void) {
    char buffer[300 << 10];
    __asm__ volatile("" : : "r"(buffer) : "memory");
    burn(seconds);
    STAY;
}

// Larger than a copy of the stack.
KEEP void huge(void) {
    char buffer[3 << 20];
    __asm__ volatile("" : : "r"(buffer) : "memory");
    burn(seconds);
    STAY;
}

KEEP void *thread_start(void *unused) {
    burn(seconds);
    return unused;
}

KEEP void thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, thread_start, NULL);
    pthread_join(thread, NULL);
}

KEEP void *nothing(void *unused) { return unused; }

// Time inside vfork and clone, whose unwind data is odd or missing.
KEEP void spawns(void) {
    FOR_SECONDS(seconds / 2) {
        pthread_t thread;
        pthread_create(&thread, NULL, nothing, NULL);
        pthread_join(thread, NULL);
        if (vfork() == 0)
            _exit(0);
        wait(NULL);
    }
}

#ifdef __GLIBC__
KEEP void coroutine(void) {
    ucontext_t here, there;
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
    there.uc_link = &here;
    makecontext(&there, plain, 0);
    swapcontext(&here, &there);
}
#endif

static void run_generated(const char *code, int size) {
    void *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANON, -1, 0);
    __builtin___clear_cache(memcpy(page, code, size), (char *)page + size);
    ((void (*)(void (*)(void)))page)(plain);
    STAY;
}

#ifdef __aarch64__
// stp x29, x30, [sp, -48]!; mov x29, sp; blr x0; ldp x29, x30, [sp], 48; ret
KEEP void jit(void) {
    run_generated((char *)(unsigned[]){0xa9bd7bfd, 0x910003fd, 0xd63f0000, 0xa8c37bfd, 0xd65f03c0}, 20);
    STAY;
}

// The same, with mov x29, 0.
KEEP void jit_without_pointer(void) {
    run_generated((char *)(unsigned[]){0xa9bd7bfd, 0xd280001d, 0xd63f0000, 0xa8c37bfd, 0xd65f03c0}, 20);
}
#else
// push %rbp; mov %rsp,%rbp; call *%rdi; pop %rbp; ret
KEEP void jit(void) { run_generated("\x55\x48\x89\xe5\xff\xd7\x5d\xc3", 8); }

// push %rbp; xor %ebp,%ebp; call *%rdi; pop %rbp; ret
KEEP void jit_without_pointer(void) { run_generated("\x55\x31\xed\xff\xd7\x5d\xc3", 7); }
#endif

KEEP int run(const char *mode) {
#define MODE(name)                                                                                 \
    if (!strcmp(mode, #name))                                                                      \
        return name(), 0;
    MODE(plain) MODE(recursion) MODE(signals) MODE(signal_stack) MODE(vdso) MODE(stubs)
    MODE(prologues) MODE(system_calls) MODE(callbacks) MODE(realigned) MODE(large) MODE(thread)
    MODE(huge) MODE(leaves) MODE(spawns) MODE(jit) MODE(jit_without_pointer)
#ifdef __GLIBC__
    MODE(coroutine)
#endif
    return 2;
}

int main(int argc, char **argv) {
    seconds = atof(argv[2]);
    depth = argc > 3 ? atoi(argv[3]) : 0;
    int status = run(argv[1]);
    STAY;
    return status;
}
