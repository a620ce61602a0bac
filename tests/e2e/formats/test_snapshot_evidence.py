"""What a snapshot shows, and what it cannot. These snapshots are made up, event by event."""

import json
import pickle

import pytest
from harness import MiB, expect, functions, one
from steps import check

CALL = ("/lib/torch/nn/modules/module.py", 1, "_call_impl")
LINEAR = (CALL, ("/lib/torch/nn/modules/linear.py", 125, "forward"))
OPTIMIZER = (("/lib/torch/optim/optimizer.py", 3, "wrapper"), ("own_adam.py", 5, "step"))


def main(line, *inner):
    """A stack, from the outermost frame in."""
    return (("train.py", line, "main"), *inner)


class Allocator:
    """Gives each tensor a segment of its own."""

    def __init__(self):
        self.live, self.trace, self.records = {}, [], True

    def frames(self, stack):
        names = "filename", "line", "name"
        return [dict(zip(names, it, strict=True)) for it in reversed(stack) if self.records]

    def note(self, action, address, stack=(), size_bytes=MiB):
        event = {"action": action, "addr": address, "size": size_bytes, "time_us": len(self.trace)}
        self.trace.append(event | {"frames": self.frames(stack)})

    def make(self, stack, size_bytes=MiB):
        address = (len(self.trace) + 1) << 30
        self.note("segment_alloc", address, stack)
        self.note("alloc", address, stack, size_bytes)
        self.live[address] = self.frames(stack)
        return address

    def free(self, *addresses):
        for address in addresses:
            self.note("free_requested", address)
            self.note("segment_free", address)
            del self.live[address]

    def forward(self, line):
        """Calls a model that has an embedding and 40 layers."""
        tensors = [self.make(main(line, CALL, ("model.py", 1, "forward"), *LINEAR))]
        layer = main(line, CALL, ("model.py", 3, "forward"), *LINEAR)
        for _ in range(40):
            scratch = self.make((*layer, ("model.py", 9, "attend")))
            tensors.append(self.make(layer))
            self.free(scratch)
        return tensors

    def dump(self, lab, first_event=0):
        block = {"size": MiB, "requested_size": MiB, "state": "active_allocated"}
        segments = [
            {"device": 0, "address": at, "total_size": MiB, "blocks": [block | {"frames": frames}]}
            for at, frames in self.live.items()
        ]
        return write(lab, segments, self.trace[first_event:])


def write(lab, segments, trace):
    path = lab.folder / "memory.pickle"
    path.write_bytes(pickle.dumps({"segments": segments, "device_traces": [trace]}))
    return path


def report_of(lab, path):
    return json.loads(lab.cli("report", path, "--format=json").stdout)


def test_an_empty_segment_is_cache_and_a_history_has_stacks(lab):
    frames = Allocator().frames(main(7))
    history = {"size": MiB, "history": [{"real_size": 1000, "frames": frames}]}
    states = ["active_allocated"] * 40 + ["inactive"] * 20
    segments = [
        {"device": 0, "address": at << 30, "total_size": MiB, "blocks": [history | {"state": it}]}
        for at, it in enumerate(states, 1)
    ]
    report = report_of(lab, write(lab, segments, []))

    expect(report["devices"][0], live_bytes=60 * MiB, peak_in_use_bytes=40_000)
    assert functions(one(report["devices"][0]["framework"]["peak"]["holders"])) == ["main"]
    assert report["growth"] == []


@pytest.mark.parametrize(
    ("records_start", "first_event", "peak", "growth", "way_out"),
    [
        (True, 0, 0, 0, ""),
        (False, 80, 0, 0, ""),
        (True, 80, 3, 3, "a larger max_entries"),
        (False, -1, 3, 3, "its default arguments"),
        (False, 999, 3, 3, "its default arguments"),
    ],
)
def test_a_trace_is_in_doubt_for_what_it_lacks(
    lab, records_start, first_event, peak, growth, way_out
):
    allocator = Allocator()
    allocator.records = records_start
    for _ in range(40):
        allocator.make(main(1, ("/lib/torch/nn/modules/module.py", 9, "_apply")))
    allocator.records = True
    allocator.free(allocator.make(main(2)))
    path = allocator.dump(lab, first_event)

    assert way_out in check(lab, path, "--max-peak=1GiB", status=peak)
    check(lab, path, "--max-peak=1MiB", status=1)
    check(lab, path, "--max-growth=0", status=growth)


@pytest.mark.parametrize("rounds", [1, 2, 12])
@pytest.mark.parametrize("leaks", [False, True])
def test_growth_is_from_one_call_of_a_model_to_the_next(lab, rounds, leaks):
    allocator, gradients = Allocator(), []
    for step in range(rounds):
        allocator.free(*gradients)
        activations = allocator.forward(10)
        gradients = [allocator.make(()) for _ in activations]
        for _ in range(40 if step == 0 else 0):
            allocator.make(main(12, *OPTIMIZER))
        if not leaks and step < rounds - 1:
            allocator.free(*activations)
    growth = report_of(lab, allocator.dump(lab))["growth"]

    assert sum(it["bytes_per_call"] for it in growth) == (41 * MiB if leaks and rounds > 2 else 0)


def test_a_loop_with_no_model_grows_but_a_full_cache_does_not(lab):
    allocator = Allocator()
    allocator.records = False
    cache = [allocator.make(main(1)) for _ in range(100)]
    allocator.records, start = True, len(allocator.trace)
    for _ in range(80):
        allocator.free(cache.pop(0))
        cache.append(allocator.make(main(1)))
    check(lab, allocator.dump(lab, start), "--max-growth=0", status=0)

    for _ in range(400):
        allocator.make(main(1))
    assert "train.py:1" in check(lab, allocator.dump(lab, start), "--max-growth=0", status=1)


def test_a_loop_over_parameters_is_not_growth(lab):
    allocator = Allocator()
    allocator.free(*allocator.forward(10))
    for number in range(400):
        allocator.make(main(11), MiB >> number % 2)
    check(lab, allocator.dump(lab), "--max-growth=0", status=0)


def test_layers_that_cannot_be_told_from_rounds_get_no_verdict(lab):
    allocator = Allocator()
    sequential = CALL, ("/lib/torch/nn/modules/container.py", 250, "forward")
    for _ in range(40):
        allocator.make(main(1, *sequential, *LINEAR))
    assert "cannot tell the layers" in check(lab, allocator.dump(lab), "--max-growth=0", status=3)

    for _ in range(40):
        allocator.make(main(2, *LINEAR))
        allocator.free(allocator.make(main(2, *LINEAR), 512))
    assert "adds 1.00 MiB" in check(lab, allocator.dump(lab), "--max-growth=0", status=1)


@pytest.mark.parametrize(("together", "peak_bytes"), [(True, 3 * MiB), (False, MiB)])
def test_diff_adds_up_the_lines_of_a_function_that_hold_memory_together(lab, together, peak_bytes):
    allocator = Allocator()
    allocator.make(main(1))
    before = allocator.dump(lab).rename(lab.folder / "before.pickle")
    for line in range(3):
        buffer = allocator.make(main(2, ("train.py", line, "add_buffers")))
        if not together:
            allocator.free(buffer)
    diff = json.loads(lab.cli("diff", before, allocator.dump(lab), "--format=json").stdout)

    expect(one(diff["sites"], status="new")["after"], peak_bytes=peak_bytes)
