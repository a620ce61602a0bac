"""Keeps a symmetric tensor to the very end, as PyTorch's own persistent buffers are kept."""

import ctypes

from torch.distributed import _symmetric_memory

tensor = _symmetric_memory.empty(1 << 22, device="cuda")
ctypes.pythonapi.Py_IncRef(ctypes.py_object(tensor))
