"""Keeps 100 MiB, and as many more each second as its argument says. Two forks share 64 MiB."""

import mmap
import os
import sys
import time

shared = mmap.mmap(-1, 64 << 20)
is_child = os.fork() == 0
shared.write(b"x" * len(shared))
kept = [] if is_child else [b"x" * (100 << 20)]
print("ready", flush=True)
while True:
    kept.append(b"x" * (0 if is_child else int(sys.argv[1]) << 18))
    time.sleep(0.25)
