// An extension for every CPython since 3.11, declared by hand from the stable ABI.
#include <stdint.h>
#include <stdlib.h>

typedef struct object object;
struct method {
    const char *name;
    object *(*function)(object *, object *);
    int flags;
    const char *doc;
};
struct module {
    intptr_t references;
    void *base[4];
    const char *name, *doc;
    intptr_t size;
    struct method *methods;
    void *hooks[4];
};
enum { ONE_ARGUMENT = 8, STABLE_ABI = 3 };

object *PyObject_CallNoArgs(object *);
object *PyLong_FromLong(long);
long PyLong_AsLong(object *);
object *PyEval_GetFrame(void);
object *PyModule_Create2(struct module *, int);
extern const unsigned long Py_Version;

static object *call_back(object *module, object *function) {
    object *volatile result = PyObject_CallNoArgs(function);
    return result;
}

static object *even(object *module, object *rounds) {
    for (volatile long left = PyLong_AsLong(rounds); left > 0; left--) {}
    return PyLong_FromLong(0);
}

static object *odd(object *module, object *rounds) {
    for (volatile long left = PyLong_AsLong(rounds); left > 0; left--) {}
    return PyLong_FromLong(1);
}

__attribute__((noinline)) static void while_spoiled(void) {
    for (volatile long left = 10000000; left > 0; left--) {}
}

// Spins while the calling frame has a word of nonsense, in one of five ways.
static object *spoil(object *module, object *way) {
    static uint64_t junk[64];
    for (int i = 0; i < 64; i++) junk[i] = (uint64_t)&junk[rand() % 32];
    void **frame = ((void ***)PyEval_GetFrame())[3];
    int is_3_11 = Py_Version >> 16 == 0x30b;
    void **code = &frame[is_3_11 ? 4 : 0], **previous = &frame[is_3_11 ? 6 : 1];
    void **places[] = {previous, previous, code, code, &frame[7]};
    void *values[] = {(void *)16, frame, junk, way, junk};
    long chosen = PyLong_AsLong(way);
    void *volatile *place = places[chosen];
    void *kept = *place;
    *place = values[chosen];
    while_spoiled();
    *place = kept;
    return PyLong_FromLong(0);
}

static struct method methods[] = {
    {"call_back", call_back, ONE_ARGUMENT},
    {"even", even, ONE_ARGUMENT},
    {"odd", odd, ONE_ARGUMENT},
    {"spoil", spoil, ONE_ARGUMENT},
    {0},
};
static struct module module = {.references = 1, .name = "native", .size = -1, .methods = methods};

object *PyInit_native(void) { return PyModule_Create2(&module, STABLE_ABI); }
