// paths FIRST COUNT MICROSECONDS [REST]: spends that much CPU time in each of COUNT call paths, and
// sleeps for REST microseconds after each.
//
// Path N calls digit_X for each of the six hex digits of N, lowest first, and then check_X, where X
// is N modulo 13. So a stack tells which path it is, and whether its leaf belongs to it.
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

typedef void Digit(unsigned path, int place);
typedef void Check(void);

static volatile unsigned long sink;
static unsigned long steps;
static Digit *digits[16];
static Check *checks[16];

// The work after each call keeps it from becoming a jump.
#define DEFINE(x)                                                                                  \
    __attribute__((noipa)) void digit_##x(unsigned path, int place) {                              \
        if (place == 6)                                                                            \
            checks[path % 13]();                                                                   \
        else                                                                                       \
            digits[path >> 4 * place & 15](path, place + 1);                                       \
        sink++;                                                                                    \
    }                                                                                              \
    __attribute__((noipa)) void check_##x(void) {                                                  \
        unsigned long state = steps;                                                               \
        for (unsigned long left = steps; left; left--)                                             \
            state = state * state + 1;                                                             \
        sink = state;                                                                              \
    }
#define ENTER(x) digits[0x##x] = digit_##x, checks[0x##x] = check_##x;
#define EACH(F) F(0) F(1) F(2) F(3) F(4) F(5) F(6) F(7) F(8) F(9) F(a) F(b) F(c) F(d) F(e) F(f)

EACH(DEFINE)

int main(int argc, char **argv) {
    if (argc < 4)
        return 2;
    EACH(ENTER)
    unsigned first = atoi(argv[1]), count = atoi(argv[2]);
    double microseconds = atof(argv[3]);

    // The number of steps follows the speed measured over the last 256 paths.
    steps = 200 * microseconds;
    clock_t then = clock();
    for (unsigned done = 1, path = first; done <= count; done++, path++) {
        digits[path & 15](path, 1);
        if (argc > 4)
            usleep(atoi(argv[4]));
        if (done % 256 == 0) {
            clock_t now = clock();
            steps = 1 + steps * 256 * microseconds / (now - then + 1);
            then = now;
        }
    }
    return 0;
}
