// owned: says "ready", then works in HOT for a tenth of the time, for ever. Compile it with
// -DHOT=NAME, and -DDUMPABLE=0 or 1.
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "burn.h"

BURNER(HOT)

int main(void) {
    if (!DUMPABLE)
        prctl(PR_SET_DUMPABLE, 0);
    puts("ready");
    fflush(stdout);
    for (;;) {
        HOT(0.005);
        usleep(45000);
    }
}
