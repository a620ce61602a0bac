"""Loads the driver and the plug-ins that are named, and prints what the last one answers."""

import ctypes
import sys

plugins = [ctypes.CDLL(path) for path in ("libcuda.so.1", *sys.argv[1:])]
print(f"answer={plugins[-1].start()}")
