//go:build shares

package main

import (
	"os"
	"runtime/pprof"
	"time"
)

func init() { modes["shares"] = shares }

//go:noinline
func half() { spin() }

//go:noinline
func third() { spin() }

//go:noinline
func sixth() { spin() }

func spin() {
	for i := 0; i < 1_000_000; i++ {
		sink = sink*3 + 1
	}
}

// Writes Go's own profile to cpu.pprof. Each function runs in one stretch, so few samples measure it well.
func shares() {
	file, _ := os.Create("cpu.pprof")
	pprof.StartCPUProfile(file)
	for i, function := range []func(){sixth, third, half} {
		for end := used() + time.Duration(i+1)*400*time.Millisecond; used() < end; {
			function()
		}
	}
	pprof.StopCPUProfile()
}
