"""Works in a subinterpreter, from the thread that made it and from another."""

import sys
import threading
import time

if sys.version_info >= (3, 13):
    import _interpreters as interpreters
else:
    import _xxsubinterpreters as interpreters

CODE = """
import time
def inside():
    end = time.thread_time() + 0.1
    while time.thread_time() < end:
        sum(range(20000))
"""


def from_its_maker():
    interpreters.run_string(inner, "inside()")


def from_another():
    interpreters.run_string(inner, "inside()")


# The profiler has yet to look at this interpreter.
time.sleep(0.2)
inner = interpreters.create()
interpreters.run_string(inner, CODE)
from_its_maker()
thread = threading.Thread(target=from_another)
thread.start()
thread.join()
interpreters.destroy(inner)
