"""Device 0, through the driver and NVML alone. As a script, it describes it."""

import ctypes
import uuid
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

driver = ctypes.CDLL("libcuda.so.1")


def call(library, function, *arguments):
    if status := getattr(library, function)(*arguments):
        raise RuntimeError(f"{function} gave {status}")


def make_context():
    context = c_void_p()
    call(driver, "cuInit", 0)
    call(driver, "cuDevicePrimaryCtxRetain", byref(context), 0)
    call(driver, "cuCtxSetCurrent", context)


def used_bytes():
    free, total = c_size_t(), c_size_t()
    call(driver, "cuCtxSynchronize")
    call(driver, "cuMemGetInfo_v2", byref(free), byref(total))
    return total.value - free.value


def note_nvml(key):
    """Prints what NVML says is in use on the whole device, or why it does not."""
    identity, device, memory = ctypes.create_string_buffer(16), c_void_p(), (c_uint64 * 3)()
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        call(driver, "cuDeviceGetUuid_v2", identity, 0)
        name = f"GPU-{uuid.UUID(bytes=identity.raw)}".encode()
        call(nvml, "nvmlInit_v2")
        call(nvml, "nvmlDeviceGetHandleByUUID", name, byref(device))
        call(nvml, "nvmlDeviceGetMemoryInfo", device, memory)
        print(f"{key}={memory[2]}")
    except (OSError, RuntimeError) as error:
        print(f"{key} failed: {error}")


if __name__ == "__main__":
    name, count, total = ctypes.create_string_buffer(256), c_int(), c_size_t()
    call(driver, "cuInit", 0)
    call(driver, "cuDeviceGetCount", byref(count))
    call(driver, "cuDeviceGetName", name, len(name), 0)
    call(driver, "cuDeviceTotalMem_v2", byref(total), 0)
    print(f"name: {name.value.decode()}\ncount={count.value}\ntotal_bytes={total.value}")
