# Prints each function of each BPF program that the verifier has kept, with the number of its
# branches, calls and stores. What a kernel adds when it inlines a helper is left out.
count='
    /^[^ ;]/ { sub(/\(.*/, ""); name = program "/" $NF; next }
    / if r0 >= 0x/ || /\(r10 / { next }
    / if | call pc|\) = / { kept[name]++ }
    END { for (name in kept) print "kept", name, kept[name] }'
dump() {
    /root/bpftool prog show | awk '/^[0-9]+:/ { print $1 + 0, $4 }' | while read -r id program; do
        /root/bpftool prog dump xlated id "$id" | awk -v program="$1/$program" "$count"
    done
}
mkfifo /tmp/started /tmp/ended
(profiler record -o /tmp/a.pprof -e wall -e heap -e alloc -e page-faults -e sched:sched_switch -- \
    sh -c 'echo >/tmp/started; read _ </tmp/ended' >/dev/null || echo failed >/tmp/started) &
read -r failure </tmp/started
[ -z "$failure" ] || exit 1
# It fails at its end in any case, since the shell has no allocator to probe.
rm /tmp/started
dump record
echo >/tmp/ended
wait
# No counters, since kernels differ in the helper that reads them, and so in that code.
profiler run -e 'off-cpu{service=a}' -e run-queue --thread-label a &
until profiler status >/dev/null 2>&1; do kill -0 $! || exit; sleep 1; done
dump run
