"""Runs each way in which Python frames can lie on a stack, for a moment."""

import asyncio
import os
import sys
import threading
import time

sys.path.insert(0, sys.argv[1])
import native  # noqa: E402


def burn():
    end = time.thread_time() + 0.04
    while time.thread_time() < end:
        native.even(20000)  # the hot line


def read_zeros():
    zeros, end = os.open("/dev/zero", os.O_RDONLY), time.thread_time() + 0.06
    while time.thread_time() < end:
        os.read(zeros, 100000)


def through_c():
    native.call_back(read_zeros)


class Shop:
    def __init__(self):
        def größe_λ():
            burn()

        größe_λ()


def produce():
    for _ in range(20):
        yield
    burn()


def consume():
    for _ in produce():
        pass


async def fetch():
    await asyncio.sleep(0)
    burn()


async def serve():
    await fetch()


def work():
    burn()


def recurse(depth):
    return recurse(depth - 1) if depth else burn()


def churn():
    """Each function is freed before the next, whose name says which way it calls, is made."""
    for number in range(400):
        way, names = ("even", "odd")[number % 2], {"native": native}
        name = f"{('', 'ж', 'x' * 70)[number // 134]}calls_{way:_<4}"
        exec(f"def {name}(): native.{way}(400000)", names)
        names[name]()
        names.clear()


def in_a_fork():
    if os.fork() == 0:
        time.sleep(0.05)
        burn()
        os._exit(0)
    os.wait()


def spoiled():
    for way in range(5):
        native.spoil(way)


# The profiler has yet to look at this interpreter.
time.sleep(0.2)
in_a_fork()
through_c()
Shop()
consume()
asyncio.run(serve())
threads = [threading.Thread(target=work) for _ in range(3)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
sys.setrecursionlimit(5000)
recurse(600)
churn()
spoiled()
