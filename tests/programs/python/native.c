// An extension for any CPython.
#include <Python.h>

typedef PyObject object;

static object *call_back(object *module, object *function) {
    object *volatile result = PyObject_CallObject(function, NULL);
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
#if PY_MINOR_VERSION < 11
    void **frame = (void **)PyEval_GetFrame();
    void **code = &frame[4], **previous = &frame[3], **last = previous;
#else
    void **frame = ((void ***)PyEval_GetFrame())[sizeof(object) / 8 + 1];
    int is_3_11 = PY_MINOR_VERSION == 11;
    void **code = &frame[is_3_11 ? 4 : 0], **previous = &frame[is_3_11 ? 6 : 1], **last = &frame[7];
#endif
    void **places[] = {previous, previous, code, code, last};
    void *values[] = {(void *)16, frame, junk, way, junk};
    long chosen = PyLong_AsLong(way);
    void *volatile *place = places[chosen];
    void *kept = *place;
    *place = values[chosen];
    while_spoiled();
    *place = kept;
    return PyLong_FromLong(0);
}

static PyMethodDef methods[] = {
    {"call_back", call_back, METH_O},
    {"even", even, METH_O},
    {"odd", odd, METH_O},
    {"spoil", spoil, METH_O},
    {0},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native", NULL, -1, methods};

object *PyInit_native(void) {
    object *module = PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
    PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
