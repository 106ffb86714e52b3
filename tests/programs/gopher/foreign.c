//go:build cgo

#include <pthread.h>

#include "_cgo_export.h"

static volatile unsigned long sink;

__attribute__((noinline)) static void hidden(void) {
    for (int i = 0; i < 1000000; i++) sink += i;
}

void c_spin(void) {
    hidden();
    sink++;
}

__attribute__((noinline)) void c_calls_back(int again) {
    calledBack(again);
    sink++;
}

static void *c_thread(void *unused) {
    for (int i = 0; i < 5; i++) c_calls_back(0);
    return unused;
}

void c_starts_thread(void) {
    pthread_t thread;
    pthread_create(&thread, 0, c_thread, 0);
    pthread_join(thread, 0);
}
