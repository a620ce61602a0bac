"""Trains through torch.compile, first with its plain kernels and then with CUDA graphs."""

import torch
from torch._dynamo.utils import counters
from torch._inductor import cudagraph_trees


def loss_of(x, weight):
    return (x @ weight).sin().cos().exp()


x = torch.randn(4096, 1024, device="cuda")
weight = torch.randn(1024, 1024, device="cuda", requires_grad=True)
for mode in ("eager", "default", "reduce-overhead"):
    step = loss_of if mode == "eager" else torch.compile(loss_of, mode=mode)
    for _ in range(3):
        torch.cuda.reset_peak_memory_stats()
        step(x, weight).backward(x)
        weight.grad = None
    print(f"{mode.replace('-', '_')}={torch.cuda.max_memory_allocated()}")
print(f"skipped_graphs={counters['inductor']['cudagraph_skips']}")
print(f"recorded_graphs={len(list(cudagraph_trees.get_manager(0).get_roots()))}")
