"""Reads the trace of a cache from a recording or a snapshot, through the product's own readers."""

import json
from collections import namedtuple

TYPES = (
    *("alloc", "free_requested", "free_completed"),
    *("segment_alloc", "segment_free", "segment_map", "segment_unmap", "oom"),
    *("stream_use", "emptying", "pool_retained", "pool_released"),
)
CALLS = TYPES[8:]
FACTS = ("actions", "calls", "settings", "earlier_settings")
NO_POOL, UNKNOWN_POOL = (0, 0), (2**64 - 1, 2**64 - 1)

Action = namedtuple("Action", "type device address size stream pool free_bytes")


class CacheTrace:
    """`held` has the actions before the trace's start, and `entries` PyTorch's own after it."""

    def __init__(self, lab, path):
        self.held, self.actions, self.unknown, self.settings, self.limits = None, [], [], [], []
        for line in lab.execute(lab.programs / "cache_trace", path).stdout.splitlines():
            number, cache, *fields = json.loads(line)
            assert cache == "pytorch"
            if number == 110:
                self.held, self.actions = self.actions, []
            elif number == 111:
                self.unknown.append(FACTS[fields[0]])
            elif number == 112:
                action = Action(*fields[:-1])
                self.actions.append(action._replace(type=TYPES[fields[0]], pool=tuple(action.pool)))
            elif number == 113:
                self.settings.append(fields[0])
            else:
                self.limits.append(tuple(fields))
        self.entries = [it for it in self.actions if it.type not in CALLS]

    def of_type(self, *types):
        return [it for it in self.actions if it.type in types]
