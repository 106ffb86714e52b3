package main

// #include <unistd.h>
// // It moves the variable in which Go keeps the goroutine.
// __thread char neighbour[100];
// static void call(int descriptor) { neighbour[0] = fsync(descriptor); }
import "C"

// C code runs on the thread's own stack, not on the goroutine's.
func init() { call = func(descriptor int) { C.call(C.int(descriptor)) } }
