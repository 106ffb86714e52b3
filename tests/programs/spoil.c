// Preloaded into Debian's PHP, Ruby or Perl. Its getppid, which PHP reaches through getloadavg,
// spins while the interpreter's frames are overwritten with nonsense, of each of several kinds in turn.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

typedef void **words;
enum { SPOILED_WORDS = 40, JUNK_WORDS = 512 };

static words frames(void) {
    words *variable;
    if ((variable = dlsym(RTLD_DEFAULT, "executor_globals"))) return variable[488 / 8];
    if ((variable = dlsym(RTLD_DEFAULT, "ruby_current_ec"))) return (*variable)[2];
    words record = (*(words *)dlsym(RTLD_DEFAULT, "PL_curinterp"))[224 / 8];
    return record[1];
}

__attribute__((noinline)) static void while_spoiled(void) {
    for (volatile long left = 1000000; left > 0; left--) {}
}

int getppid(void) {
    static void *junk[JUNK_WORDS], *kept[SPOILED_WORDS];
    words spoiled = frames();
    memcpy(kept, spoiled, sizeof kept);
    for (int round = 0; round < 100; round++) {
        for (int i = 0; i < JUNK_WORDS; i++) {
            void *kinds[] = {&junk[rand() % 400], (void *)(long)(rand() % 16), spoiled};
            junk[i] = kinds[rand() % 3];
        }
        for (int i = 0; i < SPOILED_WORDS; i++) {
            if (rand() % 4 <= round % 4) spoiled[i] = junk[i];
        }
        while_spoiled();
        memcpy(spoiled, kept, sizeof kept);
    }
    return 1;
}

int getloadavg(double loads[], int count) { return -getppid(); }
