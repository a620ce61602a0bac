"""Trains a small transformer in the way that its argument names, and prints the true figures."""

import os
import sys
from collections import OrderedDict

import torch
from torch import distributed, nn
from torch.utils.checkpoint import checkpoint
from torch.utils.hooks import RemovableHandle

way = sys.argv[1]
WIDTH = 256 if "track" in sys.argv else 2048


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, 4 * WIDTH)
        self.down = nn.Linear(4 * WIDTH, WIDTH)
        self.register_buffer("scale", torch.ones(WIDTH))
        if way == "lora":
            self.requires_grad_(False)
            self.adapter = nn.Sequential(nn.Linear(WIDTH, 8), nn.Linear(8, WIDTH))

    def forward(self, x):
        y = self.down(nn.functional.gelu(self.up(self.norm(x)))) * self.scale
        return x + y + self.adapter(x) if way == "lora" else x + y


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(512, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(6))

    def forward(self, x):
        x = self.words(x)
        for layer in self.layers:
            x = checkpoint(layer, x, use_reentrant=False) if way == "checkpoint" else layer(x)
        return x


def held(tensors):
    local = (it.to_local() if hasattr(it, "to_local") else it for it in tensors)
    return sum(-(-it.nbytes // 512) * 512 for it in local if it.is_cuda)


def step(model, optimizer, rows, after_pass=lambda: None):
    for _ in range(2 if way == "accumulate" else 1):
        with torch.autocast("cuda", torch.bfloat16, enabled=way == "autocast"):
            output = model(torch.zeros(rows, 128, dtype=torch.long, device="cuda"))
            # A large loss puts the peak where there is no scratch tensor for MemTracker to miss.
            loss = output.repeat(1, 1, 4).square().mean() if "track" in sys.argv else output.sum()
            del output
        loss.backward()
        after_pass()
    gradients = held(it.grad for it in model.parameters() if it.grad is not None)
    optimizer.step()
    optimizer.zero_grad()
    return gradients


def main():
    with torch.device("cuda"):
        model = Net()
    if way in ("ddp", "fsdp"):
        os.environ |= {"RANK": "0", "WORLD_SIZE": "1"}
        distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    if way == "ddp":
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    if way == "fsdp":
        from torch.distributed.fsdp import fully_shard

        for module in (*model.layers, model):
            fully_shard(module)
    optimizer = torch.optim.AdamW(it for it in model.parameters() if it.requires_grad)
    rows = int(sys.argv[2])
    if way == "lora" and "track" in sys.argv:  # MemTracker puts a hook on every parameter.
        for frozen in (it for it in model.parameters() if not it.requires_grad):
            frozen.register_hook = lambda _: RemovableHandle(OrderedDict())
            frozen.register_post_accumulate_grad_hook = frozen.register_hook
    for _ in range(3):
        gradients = step(model, optimizer, rows)
        world = distributed.group.WORLD
        if way == "ddp" and world._get_backend(torch.device("cuda")).name() == "nccl":
            # This backend's watchdog holds the step's buckets until its next round.
            world._wait_for_pending_works()
    print(f"parameter={held(model.parameters())}")
    print(f"buffer={held(model.buffers())}")
    print(f"gradient={gradients}")
    print(f"optimizer={held(it for state in optimizer.state.values() for it in state.values())}")
    print(f"peak={torch.cuda.max_memory_allocated()}")
    if "track" in sys.argv:
        from torch.distributed._tools.mem_tracker import MemTracker

        tracker = MemTracker()
        tracker.track_external(model, optimizer)
        with tracker:
            step(model, optimizer, rows, after_pass=tracker.reset_mod_stats)
        at_peak = tracker.get_tracker_snapshot("peak")[torch.device("cuda", 0)]
        print(f"activation={at_peak['Activation']}")


main()
