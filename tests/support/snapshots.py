"""Makes small snapshots in the shape that PyTorch writes."""

import pickle
import sys
from pathlib import Path

FRAMES = [{"name": "forward", "filename": "model.py", "line": 7}]


def event(action, address, size_bytes, time_us):
    fields = {"action": action, "addr": address, "size": size_bytes, "stream": 0}
    return fields | {"time_us": time_us, "frames": list(FRAMES)}


def snapshot():
    """One segment of 4,096 bytes. Its tensors peak at 1,500 bytes and end at 500."""
    base = 1 << 40
    blocks = [
        {"size": 512, "requested_size": 500, "state": "active_allocated", "frames": FRAMES},
        {"size": 3584, "requested_size": 0, "state": "inactive", "frames": []},
    ]
    segment = {"device": 0, "address": base, "total_size": 4096, "segment_pool_id": (0, 0)}
    trace = [
        event("alloc", base + 512, 1000, 10),
        event("free_requested", base + 512, 1000, 20),
        event("segment_map", base + 8192, 1024, 30),
        event("segment_unmap", base + 8192, 1024, 40),
        event("oom", 0, 9999, 50) | {"device_free": 7},
    ]
    return {"segments": [segment | {"blocks": blocks}], "device_traces": [trace], "ratio": 0.5}


def with_whole_segments():
    """Two devices, whose segments are not expandable, and a stack from the backward pass."""
    node = {"name": "torch::autograd::generated::MmBackward0::apply", "filename": "??", "line": 0}
    first = [
        event("segment_alloc", 4096, 4096, 10),
        event("alloc", 4096, 512, 20) | {"frames": [node]},
    ]
    second = [event("free_requested", 8192, 64, 15), event("segment_free", 8192, 4096, 30)]
    segment = {"device": 0, "address": 4096, "total_size": 4096, "blocks": []}
    return {"segments": [segment], "device_traces": [first, second], "x": [None, True, b"", (1,)]}


if __name__ == "__main__":  # Writes the fuzzer's seeds into a folder.
    for make in (snapshot, with_whole_segments):
        for protocol in (2, 4):
            path = Path(sys.argv[1], f"{make.__name__}-{protocol}")
            path.write_bytes(pickle.dumps(make(), protocol))
