"""Runs out of memory beside garbage, under libstepped_clock.so: hurried.py caught|fatal.

The clock moves so fast that no search of the heap can be finished within one pause.
"""

import atexit
import ctypes
import gc
import sys
import time

import torch
from torch import nn

ctypes.c_long.in_dll(ctypes.CDLL(None), "step_ns").value = 2_000_000
gc.disable()


def milliseconds_of(work):
    start = time.thread_time_ns()
    work()
    return (time.thread_time_ns() - start) // 1_000_000


def note_time(name):
    print(f"{name}={time.thread_time_ns() // 1_000_000}")


def fail():
    torch.empty(1 << 50, dtype=torch.uint8, device="cuda")


def fail_and_go_on():
    try:
        fail()
    except torch.OutOfMemoryError:
        return


atexit.register(note_time, "last_handler")
model = nn.Sequential(nn.Linear(1024, 1024, bias=False))
gc.collect()
newer = [[] for _ in range(600_000)]
model.cuda()(torch.ones(1024, device="cuda"))
cycle = [torch.empty(1 << 30, dtype=torch.uint8, device="cuda")]
cycle.append(cycle)
del cycle

pauses = [milliseconds_of(fail_and_go_on) for _ in range(60)]
print(f"first={pauses[0]}\nlongest={max(pauses)}\nleast={min(pauses)}")
atexit.register(note_time, "first_handler")
if sys.argv[1] == "fatal":
    fail()
