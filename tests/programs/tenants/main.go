// Calls fsync for two tenants under pprof labels, and for none: 300, 100 and 50 times.
// The descriptor says for whom: 1001, 1002 and 1000.
package main

import (
	"context"
	"fmt"
	"runtime"
	"runtime/pprof"
	"strconv"
	"syscall"
)

// Replaced where cgo is on.
var call = func(descriptor int) { syscall.Fsync(descriptor) }

func serve(descriptor, calls int) {
	for i := 0; i < calls; i++ {
		call(descriptor)
		if i%16 == 0 {
			runtime.Gosched()
		}
	}
}

// As many labels as fill several buckets of a map.
func many() []string {
	var pairs []string
	for i := 0; i < 13; i++ {
		pairs = append(pairs, "k"+strconv.Itoa(i), fmt.Sprint("v", i))
	}
	return append(pairs, "tenant", "many")
}

func main() {
	done := make(chan bool)
	start := func(pairs []string, descriptor, calls int) {
		pprof.Do(context.Background(), pprof.Labels(pairs...), func(context.Context) {
			// A goroutine inherits its labels.
			go func() { serve(descriptor, calls); done <- true }()
		})
	}
	start([]string{"tenant", "red", "http.route", "/cart"}, 1001, 300)
	start(many(), 1002, 100)
	serve(1000, 50)
	<-done
	<-done
}
