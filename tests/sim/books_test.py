"""Checks books.py, NVML and injection from another process. Usage: SIM_DIR INJECTION_LIBRARY."""

import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from books import read_books

SIM_DIR, INJECTION = sys.argv[1:3]

PROGRAM = """
import os, sys
from ctypes import *
runtime, nvml = CDLL("libcudart.so.13"), CDLL("libnvidia-ml.so.1")
block, device, memory = c_void_p(), c_void_p(), (c_uint64 * 3)()
runtime.cudaSetDevice(1)
runtime.cudaMalloc(byref(block), c_size_t(1000))
runtime.cudaFree(block)
runtime.cudaMallocAsync(byref(block), c_size_t(30), None)
runtime.cudaMallocManaged(byref(block), c_size_t(7), 1)
runtime.cudaEventCreate(byref(block))
nvml.nvmlInit_v2()
for index in range(2):
    nvml.nvmlDeviceGetHandleByIndex_v2(index, byref(device))
    nvml.nvmlDeviceGetMemoryInfo(device, memory)
    print(memory[2] >> 20, flush=True)
os.kill(os.getpid(), 9)
"""


class KilledProcess(unittest.TestCase):
    def test_books_nvml_and_injection(self):
        with tempfile.TemporaryDirectory() as folder:
            environment = {
                "LD_LIBRARY_PATH": SIM_DIR,
                "CUDA_INJECTION64_PATH": INJECTION,
                "CUDA_VISIBLE_DEVICES": "1,0",
                "GPUMEMTRACE_SIM": "2xh100",
                "GPUMEMTRACE_SIM_OTHERS": "100MiB",
                "GPUMEMTRACE_SIM_BOOKS": f"{folder}/%p",
            }
            command = [sys.executable, "-c", PROGRAM]
            with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
                output = process.communicate()[0].decode()
            books = read_books(Path(folder, str(process.pid)))
        self.assertEqual(process.returncode, -signal.SIGKILL)
        self.assertEqual(output.split(), ["injected", str(100 + 527 + 32), "100"])
        expected = {"live_bytes": 30, "peak_bytes": 1000, "frees": 1, "reserved_bytes": 32 << 20}
        self.assertEqual({key: books["devices"][1][key] for key in expected}, expected)
        self.assertEqual(books["devices"][0]["allocations"], 0)
        self.assertEqual(books["managed"]["leaked_bytes"], 7)
        self.assertEqual(books["handles"]["event"]["live"], 1)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
