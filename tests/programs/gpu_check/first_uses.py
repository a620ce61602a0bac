"""Prints what PyTorch's first use of each library takes: first_uses.py OPERATION..."""

import sys

import torch
from card import make_context, used_bytes
from torch.nn import functional


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype, device="cuda", requires_grad=True)


def context():
    """The device's figure starts at 0, so this row is a context with PyTorch's first tensor."""
    torch.empty(1, device="cuda")


def elementwise():
    ones(1024, 1024).exp().sum().backward()


def product():
    (ones(1024, 1024) @ ones(1024, 1024)).sum().backward()


def half_product():
    inputs = (ones(*shape, dtype=torch.bfloat16) for shape in ((1024, 1024), (1024, 1024), (1024,)))
    functional.linear(*inputs).sum().backward()


def convolution():
    functional.conv2d(ones(32, 64, 56, 56), ones(64, 64, 3, 3), padding=1).sum().backward()


def attention():
    inputs = (ones(8, 16, 1024, 64, dtype=torch.bfloat16) for _ in range(3))
    functional.scaled_dot_product_attention(*inputs, is_causal=True).sum().backward()


def recurrent():
    torch.nn.LSTM(512, 512, 2, device="cuda")(ones(128, 32, 512))[0].sum().backward()


def fourier():
    torch.fft.rfft2(ones(16, 1000, 1000))


def solver():
    torch.linalg.cholesky_ex(torch.eye(2048, device="cuda"))


def sparse():
    torch.eye(1024).to_sparse_csr().cuda() @ ones(1024, 1024).detach()


def collective():
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    torch.distributed.all_reduce(ones(1024).detach())


make_context()
for name in sys.argv[1:]:
    device = 0 if name == "context" else used_bytes()
    cache, tensors = torch.cuda.memory_reserved(), torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    try:
        globals()[name]()
    except RuntimeError as error:
        print(f"{name} failed: {error}")
        continue
    print(f"{name}_device={used_bytes() - device}")
    print(f"{name}_cache={torch.cuda.memory_reserved() - cache}")
    print(f"{name}_tensors={torch.cuda.max_memory_allocated() - tensors}\n{name}=1")
if torch.distributed.is_initialized():
    torch.distributed.destroy_process_group()
