// Spends the same time in each of 100 stacks, for ever. SEED makes each build another binary.

static volatile unsigned long sink;

#define TEN(EACH) EACH(0) EACH(1) EACH(2) EACH(3) EACH(4) EACH(5) EACH(6) EACH(7) EACH(8) EACH(9)

#define LEAF(N)                                                 \
    __attribute__((noipa)) static void leaf_##N(void) {         \
        for (int i = 0; i < 20000; i++) sink += SEED + 1000 * N; \
    }
TEN(LEAF)

#define CALL_LEAF(N) leaf_##N();
#define BRANCH(N)                                         \
    __attribute__((noipa)) static void branch_##N(void) { \
        TEN(CALL_LEAF)                                    \
        sink += N;                                        \
    }
BRANCH(0) BRANCH(1) BRANCH(2) BRANCH(3) BRANCH(4) BRANCH(5) BRANCH(6) BRANCH(7) BRANCH(8) BRANCH(9)

#define CALL_BRANCH(N) branch_##N();
int main(void) {
    for (;;) {
        TEN(CALL_BRANCH)
    }
}
