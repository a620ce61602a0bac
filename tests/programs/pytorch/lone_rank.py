"""A script that is written for many ranks, and prints the bytes of each way to shard a model."""

import sys

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

# PyTorch's own thread aborts the process if it is still letting go of a pass as Python shuts down.
torch.autograd.set_multithreading_enabled(False)


def new_model():
    with torch.device("cuda"):
        return nn.Sequential(nn.Linear(1024, 1024, bias=False), nn.Linear(1024, 1024, bias=False))


def train(name, model):
    model(torch.randn(8, 1024, device="cuda")).square().mean().backward()
    shards = (getattr(it.grad, "_local_tensor", it.grad) for it in model.parameters())
    print(f"{name}={sum(it.nbytes for it in shards)}")


distributed.init_process_group(device_id=torch.device("cuda", 0))
size = distributed.get_world_size()
print(f"size={size}")
distributed.barrier(distributed.new_group(backend="gloo"))
names = [None] * size
distributed.all_gather_object(names, "rank")
print(f"names={names.count('rank')}")

sent = torch.zeros((), dtype=torch.long, device="cuda")
distributed.broadcast(sent, 1)
if sys.argv[1:] == ["listen"] and sent > 0:
    print("another rank has sent something")

train("ddp", nn.parallel.DistributedDataParallel(new_model()))
train("fsdp", fully_shard(new_model()))
mesh = init_device_mesh("cuda", (size // 4, 4), mesh_dim_names=("data", "tensor"))
plan = {"0": ColwiseParallel(), "1": RowwiseParallel()}
train("tensor_parallel", parallelize_module(new_model(), mesh["tensor"], plan))
sharded = parallelize_module(new_model(), mesh["tensor"], plan)
train("mesh", fully_shard(sharded, mesh=mesh["data"]))
