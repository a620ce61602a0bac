"""Tries operations that take other paths through CUDA than train.py does, and says which ran."""

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

torch.set_default_device("cuda")


def attention():
    query = torch.randn(2, 4, 256, 64, dtype=torch.bfloat16, requires_grad=True)
    for name in "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH":
        with sdpa_kernel(getattr(SDPBackend, name)):
            nn.functional.scaled_dot_product_attention(query, query, query).sum().backward()


def tuned_convolution():
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        nn.Conv2d(3, 8, 3)(torch.randn(2, 3, 16, 16)).sum().backward()


def sort_and_scan():
    torch.randn(100_000).sort().values.cumsum(0).topk(5)


def round_trip():
    numbers = torch.arange(100, device="cpu").pin_memory()
    assert torch.equal(numbers.cuda(non_blocking=True).cpu(), numbers)


def graph():
    matrix, captured = torch.randn(64, 64), torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        (matrix @ matrix).relu()
    captured.replay()


def recurrent():
    nn.LSTM(8, 8)(torch.randn(3, 2, 8))


def fourier():
    torch.fft.fft(torch.randn(64))


def inverse():
    torch.linalg.inv(torch.randn(64, 64))


simulated = attention, tuned_convolution, sort_and_scan, round_trip, graph
for operation in *simulated, recurrent, fourier, inverse:
    try:
        operation()
        print(operation.__name__, "ran")
    except RuntimeError:
        print(operation.__name__, "failed")
