// Sets labels with the library of the custom-labels crate. The first argument says what it does.
// Most parts show their labels by calling fsync, with a descriptor that says which part it is.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "burn.h"
#include "customlabels.h"

// It moves the library's variable, and makes padding necessary.
alignas(64) __thread char neighbour[100] = {1};

static custom_labels_string_t text(const char *string) {
    return {strlen(string), (const unsigned char *)string};
}

static void clear() { custom_labels_replace(custom_labels_new(0)); }

static void set(const char *key, const char *value) {
    custom_labels_set(custom_labels_current(), text(key), text(value), NULL);
}

static void set_number(const char *key, int number) {
    char value[16];
    snprintf(value, sizeof value, "%d", number);
    set(key, value);
}

BURNER(red)
BURNER(blue)
BURNER(plain)

// Three fifths for one tenant, one for another, and one for none.
static void shares(double seconds) {
    for (int turn = 0; turn < 10; turn++) {
        set("tenant", "red");
        set_number("turn", turn);
        red(seconds * 0.06);
        set("tenant", "blue");
        blue(seconds * 0.02);
        clear();
        plain(seconds * 0.02);
    }
}

extern "C" KEEP void serve() {
    fsync(1000);
    *(volatile char *)mmap(NULL, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
    usleep(1000);
    STAY;
}

static void events() {
    set("tenant", "red");
    for (int i = 0; i < 20; i++)
        serve();
}

static void texts() {
    char value[200];
    snprintf(value, sizeof value, "%062d€ and more", 0);
    set("long", value);
    set("bytes", "a\xff\x1b");
    set("user name=", "ann");
    fsync(1001);

    clear();
    const char *ours[] = {"uid", "comm", "private", "pod", "event", "node", "zone", "tenant"};
    for (const char *key : ours)
        set(key, "forged");
    fsync(1002);

    clear();
    for (int i = 0; i < 20; i++) {
        snprintf(value, sizeof value, "k%02d", i);
        set(value, "v");
    }
    fsync(1003);
}

static void nonsense() {
    custom_labels_label_t huge = {text("key"), {-1ul, (const unsigned char *)"value"}};
    custom_labels_label_t wild = {text("key"), {5, (const unsigned char *)8}};
    custom_labels_label_t good = {text("key"), text("value")};
    struct {
        void *storage;
        size_t count;
    } sets[] = {{(void *)8, 1}, {&good, -1ul}, {&huge, 1}, {&wild, 1}, {NULL, 1}};
    for (auto &bad : sets) {
        custom_labels_current_set = (custom_labels_labelset_t *)&bad;
        fsync(1004);
    }
    custom_labels_current_set = (custom_labels_labelset_t *)-8;
    fsync(1004);
    clear();
}

static void in_child(void (*work)()) {
    if (fork() == 0) {
        work();
        _exit(0);
    }
    wait(NULL);
}

static void flood() {
    for (int i = 0; i < 1500; i++) {
        set_number("request", i);
        fsync(1005);
    }
    in_child([] { fsync(1006); });
}

static void *await(void *tenant) {
    clear();
    set("tenant", (const char *)tenant);
    puts("waiting");
    fflush(stdout);
    pause();
    return NULL;
}

int main(int, char **argv) {
    clear();
    auto is = [=](const char *part) { return !strcmp(argv[1], part); };
    if (is("shares")) {
        shares(atof(argv[2]));
        set("tenant", "heir");
        in_child([] { fsync(1000); });
    } else if (is("events")) {
        events();
    } else if (is("texts")) {
        texts();
        nonsense();
        flood();
    } else if (is("exec")) {
        set("program", strrchr(argv[0], '/') + 1);
        fsync(1000);
        if (argv[2])
            execv(argv[2], argv + 2);
    } else if (is("wait")) {
        pthread_t thread;
        pthread_create(&thread, NULL, await, (void *)"red");
        await((void *)"blue");
    }
    return !neighbour[0];
}
