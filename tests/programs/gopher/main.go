// gopher MILLISECONDS MODE...: spends that long in each mode, in a function of the mode's name.
package main

import (
	"os"
	"runtime"
	"syscall"
	"time"
)

var (
	modes = map[string]func(){
		"inlines": inlines, "leaves": leaves, "callers": callers, "clock": clock, "signals": signals,
		"grows": grows, "collects": collects, "yields": yields, "large": large,
	}
	sink    uint64
	garbage [1 << 14]*[8]*int
)

func main() {
	length, _ := time.ParseDuration(os.Args[1] + "ms")
	for _, mode := range os.Args[2:] {
		for end := used() + length; used() < end; {
			modes[mode]()
		}
	}
}

func used() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func inner(x uint64) uint64 {
	return (x*x + 1) % (x | 3) // line of inner
}

func outer(x uint64) uint64 {
	return inner(x) + 7 // line of outer
}

func inlines() {
	x := sink
	for i := 0; i < 300_000; i++ {
		x = outer(x) // line of inlines
	}
	sink = x
}

//go:noinline
func leaf(x uint64) uint64 { return x*3 + 1 }

//go:noinline
func framed(x uint64) uint64 { return leaf(x) + 1 }

var from, to [512]byte

// Prologues, functions without a frame, and the runtime's assembly.
func leaves() {
	for i := 0; i < 100_000; i++ {
		sink = framed(sink)
		copy(to[:], from[:i%512])
	}
}

func large() {
	var frame [4096]uint64
	for i := 0; i < 300_000; i++ {
		frame[sink%4096] = framed(frame[i%4096])
	}
}

func callers() {
	var addresses [32]uintptr
	for i := 0; i < 1000; i++ {
		runtime.Callers(0, addresses[:])
	}
}

func clock() {
	for i := 0; i < 10_000; i++ {
		time.Now()
	}
}

// The runtime handles this signal, and drops it.
func signals() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	process, thread := syscall.Getpid(), syscall.Gettid()
	for i := 0; i < 300; i++ {
		syscall.Tgkill(process, thread, syscall.SIGWINCH)
	}
}

//go:noinline
func descend(depth int) uint64 {
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + 1
}

func grows() {
	done := make(chan uint64)
	for i := 0; i < 30; i++ {
		go func() { done <- descend(400) }()
		<-done
	}
}

func collects() {
	for i := range garbage {
		garbage[i] = new([8]*int)
	}
	runtime.GC()
}

func yields() {
	for i := 0; i < 3000; i++ {
		runtime.Gosched()
	}
}
