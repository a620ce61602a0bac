"""What the scripts that call the stand-ins share: device memory, and the simulator's own counts."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p

process, runtime = ctypes.CDLL(None), ctypes.CDLL("libcudart.so.13")
driver = ctypes.CDLL("libcuda.so.1")
driver.gpumemtrace_sim_unwatched_kernels.restype = POINTER(c_int64)
REFUSAL, GUESS, READ_BACK, ESTIMATE = range(4)
ANY_DIRECTION = 4

remarks = []
listener = CFUNCTYPE(None, c_int, c_char_p)(
    lambda kind, text: remarks.append((kind, text.decode()))
)


def heard(kind):
    """The texts of the remarks of one kind so far."""
    driver.gpumemtrace_sim_listen(listener)
    return [text for other, text in remarks if other == kind]


def kernels():
    return driver.gpumemtrace_sim_unwatched_kernels()[0]


def make(function, *arguments, then=()):
    """Calls a function that returns an object through the argument after these."""
    result = c_void_p()
    status = getattr(process, function)(*arguments, byref(result), *then)
    assert status == 0, f"{function} gave {status}"
    return result


def free_bytes():
    free, total = c_size_t(), c_size_t()
    assert runtime.cudaMemGetInfo(byref(free), byref(total)) == 0
    return free.value


class Block:
    """An array on the device, which can be passed as a pointer."""

    def __init__(self, values, element=c_int):
        self.host = (element * len(values))(*values)
        self.size = c_size_t(ctypes.sizeof(self.host))
        self._as_parameter_ = make("cudaMalloc", then=[self.size])
        assert runtime.cudaMemcpy(self, self.host, self.size, ANY_DIRECTION) == 0

    def read(self):
        assert runtime.cudaMemcpy(self.host, self, self.size, ANY_DIRECTION) == 0
        return list(self.host)

    def __del__(self):
        runtime.cudaFree(self)
