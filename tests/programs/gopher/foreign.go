package main

// void c_spin(void), c_calls_back(int), c_starts_thread(void);
import "C"

func init() {
	modes["toC"], modes["andBack"], modes["fromThread"] = toC, andBack, fromThread
}

func toC()        { C.c_spin() }
func andBack()    { C.c_calls_back(1) }
func fromThread() { C.c_starts_thread() }

//export calledBack
func calledBack(again C.int) {
	if again > 0 {
		C.c_calls_back(again - 1)
	} else {
		inlines()
		callers()
	}
}
