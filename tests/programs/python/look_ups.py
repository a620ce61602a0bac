"""Asks the preloaded profiler for the driver's functions by every route, and prints JSON.

Arguments: the names that the profiler wraps. --init calls cuInit first.
"""

import ctypes
import json
import os
import re
import sys
from ctypes import byref, c_char_p, c_int, c_uint64, c_void_p

names = [name for name in sys.argv[1:] if name != "--init"]
libc = ctypes.CDLL(None)
libc.dlvsym.restype = c_void_p
Dlsym = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_char_p)
# A look-up by version bypasses the profiler, and so gives the truth to compare with.
true_dlsym = Dlsym(libc.dlvsym(None, b"dlsym", b"GLIBC_2.34"))
hooked_dlsym = Dlsym(true_dlsym(None, b"dlsym"))
driver = ctypes.CDLL("libcuda.so.1")
profiler = ctypes.CDLL(os.environ["LD_PRELOAD"].split(":")[0])

real = {name: true_dlsym(driver._handle, name.encode()) for name in names}
wrapper = {name: true_dlsym(profiler._handle, name.encode()) for name in names}
name_at = {address: name for name, address in real.items() if address}
result = {"absent": [name for name in names if not real[name]], "wrong": []}
routes = ("export", "dlsym", "cuGetProcAddress", "cuGetProcAddress_v2")
unreached = {route: set(name_at.values()) for route in routes}
if "--init" in sys.argv:
    result["cuInit"] = driver.cuInit(0)


def judge(route, question, truth, answer):
    """An answer that we wrap must become that wrapper, and any other must stay as it is."""
    name = name_at.get(truth)
    if answer != (wrapper[name] if name else truth):
        result["wrong"].append(f"{route}: {question}")
    elif name:
        unreached[route].discard(name)


def ask(resolver, name, version, flags):
    address, found = c_void_p(), c_int(-1)
    signature = ctypes.CFUNCTYPE(c_int, c_char_p, c_void_p, c_int, c_uint64, c_void_p)
    status = signature(resolver)(name.encode(), byref(address), version, flags, byref(found))
    return address.value, (status, found.value)


for name in names:
    if real[name]:
        judge("export", name, real[name], true_dlsym(None, name.encode()))
for name in [*names, "cuDeviceGetName", "cuMemAdvise", "cuMemAlloc", "cuNoSuchFunction"]:
    symbol = name.encode()
    judge("dlsym", name, true_dlsym(driver._handle, symbol), hooked_dlsym(driver._handle, symbol))

stems = {re.sub(r"(_v\d)?(_pt[sd][sz])?$", "", name) for name in names}
versions = [0, *(major * 1000 + minor * 10 for major in range(2, 15) for minor in range(10))]
for route in routes[2:]:
    true_resolver = true_dlsym(driver._handle, route.encode())
    hooked_resolver = hooked_dlsym(driver._handle, route.encode())
    for stem in [*sorted(stems), "", "cuDeviceGetName", "cuMemAdvise", "cuNoSuchFunction"]:
        for question in ((stem, version, flags) for version in versions for flags in (0, 1, 2)):
            truth, true_status = ask(true_resolver, *question)
            answer, status = ask(hooked_resolver, *question)
            judge(route, question, truth, answer)
            if status != true_status:
                result["wrong"].append(f"{route}: status of {question}")

result["unreached"] = [f"{route}: {name}" for route in routes for name in sorted(unreached[route])]
print(json.dumps(result))
