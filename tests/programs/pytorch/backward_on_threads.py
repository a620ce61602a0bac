"""Two threads call backward() in ranges of their own, while a loader waits in a third."""

import threading

import torch
from torch.cuda import nvtx
from torch.utils.checkpoint import checkpoint

MiB = 1 << 20


class Scratch(torch.autograd.Function):
    """Its backward pass makes a temporary, perhaps inside a range."""

    @staticmethod
    def forward(context, tensor, size, name):
        context.size, context.range = size, name
        return tensor.clone()

    @staticmethod
    def backward(context, gradient):
        if context.range:
            nvtx.range_push(context.range)
        torch.empty(context.size, dtype=torch.uint8, device="cuda")
        if context.range:
            nvtx.range_pop()
        return gradient, None, None


def train(name, size, inner_name=None, is_nested=False):
    def forward(tensor):
        return Scratch.apply(tensor, size, inner_name)

    leaf = torch.ones(1, device="cuda", requires_grad=True)
    loss = checkpoint(forward, leaf, use_reentrant=True) if is_nested else forward(leaf)
    with nvtx.range(name):
        loss.backward()


def load():
    with nvtx.range("prefetch"):
        is_loading.set()
        is_done.wait()


def train_often(*arguments):
    for _ in range(10):
        train(*arguments)


is_loading, is_done = threading.Event(), threading.Event()
threading.Thread(target=load).start()
is_loading.wait()
rival = threading.Thread(target=train_often, args=("small", 8 * MiB))
rival.start()
train_often("large", 64 * MiB)
rival.join()
train("hooked", 32 * MiB, inner_name="hook")
train("checkpointed", 16 * MiB, is_nested=True)
is_done.set()
