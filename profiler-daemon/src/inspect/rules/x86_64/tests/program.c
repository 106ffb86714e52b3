// Frames of the shapes that compilers make. It is compiled but never run.
#include <alloca.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noipa))

volatile long sink;

APART long leaf(long n) { return n * 3 + 1; }

APART long saves_registers(long a, long b, long c) {
    long x = leaf(a), y = leaf(b);
    return leaf(c) + x * y + a + b;
}

APART long large_frame(int n) {
    char buffer[5000];
    snprintf(buffer, sizeof buffer, "%d %d %d %d %d %d %d", n, n, n, n, n, n, n);
    return strlen(buffer);
}

APART long growing_frame(int n) {
    long total = 0;
    while (n--) total += snprintf(alloca(n + 8), 8, "%d", n);
    return total;
}

APART long jump_table(int n, long a) {
    long b = leaf(a);
    switch (n) {
    case 0: return leaf(a) + b;
    case 1: return saves_registers(a, b, 1) - b;
    case 2: return large_frame(n) * b;
    case 3: abort();
    case 4: return leaf(b);
    case 5: return a ^ b;
    default: return 0;
    }
}

APART void never_returns(long n) {
    printf("%ld\n", leaf(n) + n);
    exit(1);
}

// Only a pointer leads here, and it follows a call that does not return.
static APART int compare(const void *a, const void *b) {
    return leaf(*(const long *)a) < leaf(*(const long *)b);
}

static APART void spin(void) {
    for (;;) sink++;
}

#ifdef REALIGN
APART long realigned(int n) {
    _Alignas(64) char aligned[64];
    char variable[n];
    return snprintf(aligned, 64, "%p%d%d%d%d%d", (void *)variable, n, n, n, n, n) + n;
}
#endif

int main(int count, char **arguments) {
    long values[] = {growing_frame(count), jump_table(count, 2), large_frame(count)};
    qsort(values, 3, sizeof *values, compare);
    atexit(spin);
    if (values[0] == 7) never_returns(values[1]);
    return arguments[0][0];
}
