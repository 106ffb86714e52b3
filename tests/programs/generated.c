// Burns time under generated code at 0x200000000000, or a page further once /tmp/move exists.
// The test writes its perf map.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "burn.h"

BURNER(burn)

int main(void) {
    // push %rbp; mov %rsp, %rbp; call *%rdi; pop %rbp; ret
    static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
    char *pages = mmap((void *)0x200000000000, 8192, PROT_READ | PROT_WRITE | PROT_EXEC,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    if (pages == MAP_FAILED)
        return 1;
    memcpy(pages, code, sizeof code);
    memcpy(pages + 4096, code, sizeof code);
    puts("ready");
    fflush(stdout);
    for (;;) {
        char *page = pages + (access("/tmp/move", F_OK) ? 0 : 4096);
        ((void (*)(void (*)(double), double))page)(burn, 0.01);
        usleep(20000);
    }
}
