"""Trains among threads, signals, forks and generators, and prints what it could notice of us.

restless.py SEED. The output is the same in every run that nothing disturbs.
"""

import contextlib
import gc
import os
import random
import signal
import sys
import threading
import time
import warnings
from collections import Counter

import torch
from torch import nn

MiB = 1 << 20
chance = random.Random(int(sys.argv[1]))
noticed, counts, is_over = set(), Counter(), threading.Event()
warnings.simplefilter("ignore")
sys.setswitchinterval(1e-4)
threading.excepthook = lambda it: noticed.add(f"a thread died of {it.exc_value!r}")
sys.unraisablehook = lambda it: counts.update(caught=it.exc_type is Alarm)


class Alarm(Exception):
    pass


def look_around(who):
    if not gc.isenabled():
        noticed.add(f"{who} found the collector off")


def on_alarm(*_):
    look_around("a handler")
    if counts["is_armed"]:
        counts["is_armed"] = 0
        counts["raised"] += 1
        raise Alarm


def prefetch():
    def load():
        time.sleep(0.001)
        look_around("a thread")
        return torch.zeros(2)

    while not is_over.is_set():
        tuple(load() for _ in range(2))


def fork():
    while not is_over.wait(0.1):
        if not (child := os.fork()):
            os._exit(0 if gc.isenabled() else 1)
        if os.waitpid(child, 0)[1]:
            noticed.add("a child found the collector off")


class Spy(nn.Parameter):
    @classmethod
    def __torch_function__(cls, function, *_, **__):
        noticed.add(f"a tensor was asked for {function}")


class Idle(nn.Module):
    """Is never called, is frozen, and notices any use."""

    def __init__(self):
        super().__init__()
        self._parameters["weight"] = Spy(torch.empty(MiB, device="cuda"))

    def __getattr__(self, name):
        noticed.add(f"a module was asked for {name}")


def step():
    model(torch.ones(8, 256, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    counts["steps"] += 1


def new_model():
    # A new class, so that no earlier module is taken for this one.
    body = {"forward": lambda _: torch.empty(1, device="cuda")}
    type("New", (nn.Module,), body)()()


def failure():
    with contextlib.suppress(torch.OutOfMemoryError):
        torch.empty(1 << 50, dtype=torch.uint8, device="cuda")


def on_a_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def in_a_generator(work):
    tuple(work() for _ in range(2))


def under_an_alarm(work):
    delay = chance.uniform(0.001, 0.02)
    try:
        counts["is_armed"] = 1
        signal.setitimer(signal.ITIMER_REAL, delay)
        work()
        while counts["is_armed"]:
            time.sleep(0.001)
    except Alarm:
        counts["caught"] += 1


def at_the_limit_of_recursion(work):
    try:
        at_the_limit_of_recursion(work)
    except RecursionError:
        work()


def without_the_collector(work):
    thresholds = gc.get_threshold()
    gc.set_threshold(0)
    before = gc.get_stats()
    work()
    if gc.get_stats() != before:
        noticed.add("garbage was collected")
    gc.set_threshold(*thresholds)


idle = Idle()
gc.freeze()
model = nn.Sequential(nn.Linear(256, 256), torch.jit._script.script(nn.Linear(256, 256))).cuda()
optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
signal.signal(signal.SIGALRM, on_alarm)
helpers = [threading.Thread(target=it, daemon=True) for it in (prefetch, fork)]
for helper in helpers:
    helper.start()

on_a_thread(step)
ways = on_a_thread, in_a_generator, without_the_collector
plan = [(way, work) for way in ways for work in (step, new_model, failure)]
plan += [(under_an_alarm, work) for work in (new_model, failure) * 3]
plan += [(at_the_limit_of_recursion, failure)]
chance.shuffle(plan)
for way, work in plan:
    way(work)
torch.empty(256 * MiB, dtype=torch.uint8, device="cuda")

is_over.set()
for helper in helpers:
    helper.join()
print(f"steps={counts['steps']}\nraised={counts['raised']}\ncaught={counts['caught']}")
print("noticed", sorted(noticed))
